"""Fixtures that every Python test may use."""

import functools
import os
import signal
from importlib import metadata
from pathlib import Path

import pytest
from packaging.version import Version

from tools import server
from tools.families import recipes

ROOT = Path(__file__).resolve().parent.parent
# The oracle is transformers' own code. From 5.27 on, it would otherwise fetch kernels from the hub.
os.environ["USE_HUB_KERNELS"] = "0"


@pytest.fixture(scope="session")
def bin_folder():
    """Where the built programs are: foveal, and the probes that tests drive."""
    return Path(os.environ.get("FOVEAL_BIN", ROOT / "build" / "bin")).resolve()


@pytest.fixture(scope="session")
def published_models():
    """A folder of the configs and templates of published checkpoints, one subfolder each."""
    folder = Path(os.environ.get("FOVEAL_PUBLISHED_MODELS", ROOT.parent / "shared" / "models"))
    if not folder.is_dir():
        pytest.skip("set FOVEAL_PUBLISHED_MODELS to test against published model files")
    return folder


@pytest.fixture(scope="session")
def trained_model_id():
    """A small trained chat model that tests download by name."""
    return "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """checkpoint(name): the folder of a tiny seeded model of tools/families. Do not change it."""
    return functools.cache(lambda name: recipes()[name].write(tmp_path_factory.mktemp(name)))


@pytest.fixture(scope="session")
def serve(bin_folder):
    """serve(model, *flags, env=None, program="foveal"): a context manager that gives a Server.

    It runs on the CPU unless the flags name a device.
    """

    def start(model, *flags, env=None, program="foveal"):
        device = [] if "--device" in flags else ["--device", "cpu"]
        return server.serve(bin_folder / program, model, *flags, *device, env=env)

    return start


@pytest.fixture
def exact_resizing(monkeypatch):
    """transformers resizes with Pillow, as foveal does."""
    from transformers.image_processing_backends import TorchvisionBackend

    from tests.support.edited import resize_with_pillow

    monkeypatch.setattr(TorchvisionBackend, "resize", resize_with_pillow)


def pytest_configure():
    """A shell's background job ignores Ctrl-C, and so would the programs that tests interrupt."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_modifyitems(items):
    if Version(metadata.version("transformers")) >= Version("5.27"):
        return
    skip = pytest.mark.skip(reason="needs transformers 5.27, as with PYTHONPATH=.env/oracle")
    for item in items:
        if item.get_closest_marker("later_transformers"):
            item.add_marker(skip)


def pytest_terminal_summary(terminalreporter):
    """A table of the tests that recorded what they measured."""
    rows = [
        (report.nodeid.partition("::")[2], report.outcome, dict(report.user_properties)["measured"])
        for outcome in ("passed", "failed")
        for report in terminalreporter.stats.get(outcome, [])
        if "measured" in dict(report.user_properties)
    ]
    if rows:
        terminalreporter.section("measured")
    for name, outcome, measured in rows:
        terminalreporter.line(f"{name:<56} {outcome:<7} {measured}")
