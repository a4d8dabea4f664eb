"""foveal with the faulty back ends of inject.cc."""

import contextlib
import functools
import subprocess

import pytest

from tests.net.mock_server import clean_environment
from tools.families import recipes
from tools.server import Server


@pytest.fixture(scope="session")
def dummy_model(tmp_path_factory):
    """dummy_model(name): the words that load a tiny model with random weights on the CPU."""

    @functools.cache
    def words(name):
        folder = recipes()[name].write_without_weights(tmp_path_factory.mktemp(name))
        return [folder, "--load-format", "dummy", "--device", "cpu"]

    return words


@pytest.fixture
def orders(tmp_path):
    """orders(word) tells the device what to do; see device_faults.cc."""

    def give(word):
        (tmp_path / "next").write_text(word)
        (tmp_path / "next").replace(tmp_path / "orders")

    return give


@pytest.fixture
def faulty_environment(tmp_path):
    return functools.partial(clean_environment, DEVICE_ORDERS=tmp_path / "orders")


@pytest.fixture
def launch(bin_folder, faulty_environment, tmp_path):
    """launch(*words, **variables): the running program. All it prints goes to tmp_path / "log"."""
    with contextlib.ExitStack() as stack:

        def start(*words, **variables):
            log = stack.enter_context(open(tmp_path / "log", "wb"))
            command = [bin_folder / "fault_probe", *map(str, words)]
            environment = faulty_environment(**variables)
            process = subprocess.Popen(command, stdout=log, stderr=log, env=environment)
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def faulty_server(launch, tmp_path):
    """faulty_server(*words, **variables): a Server, which may end badly."""

    def start(*words, **variables):
        process = launch("serve", *words, "--host", "127.0.0.1", "--port", 0, **variables)
        return Server(process, tmp_path / "log")

    return start
