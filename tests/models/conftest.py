import shutil

import pytest
from safetensors.torch import load_file, save_file

from tests.support.conversations import conversations_for
from tests.support.edited import write_edited
from tests.support.oracle import ask
from tools.server import StartError


@pytest.fixture
def copy_of(checkpoint, tmp_path):
    return lambda name: shutil.copytree(checkpoint(name), tmp_path / name)


@pytest.fixture
def refusal(serve):
    """refusal(folder, *flags): the log of a server that must not start."""

    def run(folder, *flags):
        with pytest.raises(StartError) as error, serve(folder, *flags):
            pass
        return str(error.value)

    return run


@pytest.fixture
def logprobs(serve):
    def run(folder, *flags, sees=False):
        with serve(folder, "--dtype", "float32", *flags) as server:
            return ask(server, conversations_for(sees)[-1]).logprobs

    return run


@pytest.fixture
def rewrite_tensors():
    """rewrite_tensors(folder, change): leaves one model.safetensors with change(all tensors)."""

    def run(folder, change):
        tensors = {}
        for path in folder.glob("*.safetensors"):
            tensors.update({name: value.clone() for name, value in load_file(path).items()})
        for path in folder.glob("model*"):
            path.unlink()
        save_file(change(tensors), folder / "model.safetensors", {"format": "pt"})
        return folder

    return run


@pytest.fixture
def edited(checkpoint, tmp_path_factory):
    """edited(name, edits): that checkpoint with other settings, as write_edited takes them."""
    return lambda name, edits: write_edited(checkpoint(name), tmp_path_factory.mktemp(name), edits)
