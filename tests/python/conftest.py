import os
import subprocess
import sys

import pytest

from tests.python.helpers import LONG, PACKAGES, foveal


@pytest.fixture(scope="package")
def llm(checkpoint):
    model = foveal.LLM(checkpoint("qwen3_vl"), dtype="float32", **LONG)
    yield model
    model.shutdown()


@pytest.fixture(scope="session")
def python():
    """python(*arguments): a new interpreter that can import foveal, with its output piped."""

    def start(*arguments):
        environment = {**os.environ, "PYTHONPATH": str(PACKAGES), "CUDA_VISIBLE_DEVICES": ""}
        command = [sys.executable, *map(str, arguments)]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, env=environment, **pipes)

    return start
