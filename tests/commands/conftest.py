import subprocess

import pytest

from tests.commands.batch_files import lines, request
from tests.net.mock_server import clean_environment


@pytest.fixture(scope="session")
def start(bin_folder):
    """start(*words, env={}, **options): the program as a Popen, by default with pipes."""

    def begin(*words, env=None, **options):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [bin_folder / "foveal", *map(str, words)]
        variables = clean_environment(**{"OPENAI_API_KEY": "", "TERM": "xterm", **(env or {})})
        return subprocess.Popen(command, env=variables, **pipes | options)

    return begin


@pytest.fixture(scope="session")
def foveal(start):
    """foveal(*words, input=b"", ...): the finished run, with its output as exact text."""

    def run(*words, input=b"", **options):
        with start(*words, **options) as process:
            try:
                out, errors = process.communicate(input, timeout=120)
            finally:
                process.kill()
        return subprocess.CompletedProcess(
            words, process.returncode, (out or b"").decode(), (errors or b"").decode()
        )

    return run


@pytest.fixture
def batch(checkpoint):
    """The words before -i and -o."""
    return ["run-batch", checkpoint("qwen3_vl"), "--device", "cpu", "--max-model-len", 1024]


@pytest.fixture
def files(tmp_path):
    """An input of three requests, and the path for an output."""
    source, output = tmp_path / "in put.jsonl", tmp_path / "out.jsonl"
    source.write_bytes(lines(*map(request, range(3))))
    return source, output
