"""Fixtures that every Python test may use."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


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
