"""The tests of `make test-clients`: clients from PyPI, unmodified, against the built server.

A model with random weights says what a test tells it to, through a field that the client passes on.
"""

import importlib.util
import os
import sys

import pytest

from tests.support.scripted import scripted_flags
from tools.families import qwen3_5

LOOPBACK = ("127.0.0.1", b"127.0.0.1")
outside_hosts = []


def keep_to_loopback(event, arguments):
    """Stops a lookup of, or a connection to, any other host before it is made."""
    if event in ("socket.getaddrinfo", "socket.gethostbyname"):
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto"):
        host = arguments[1][0]
    else:
        return
    if host not in LOOPBACK:
        outside_hosts.append(host)
        raise OSError(f"a client tried to reach {host}")


if importlib.util.find_spec("litellm"):
    os.environ["OPENAI_AGENTS_DISABLE_TRACING"] = "1"
    os.environ["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
    os.environ["LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"] = "True"
    os.environ["NO_PROXY"] = os.environ["no_proxy"] = "127.0.0.1"
    sys.addaudithook(keep_to_loopback)
else:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(autouse=True)
def nothing_left_the_machine():
    """A client may swallow the error, so the attempt itself fails the test."""
    yield
    assert outside_hosts == []


@pytest.fixture(scope="session")
def agent_server(serve, checkpoint):
    """A hybrid vision-language model with Qwen3.5's parsers, which logs its prompts."""
    flags = [
        *scripted_flags("qwen3_coder"),
        *("--chat-template", qwen3_5.TEMPLATE, "--served-model-name", "tiny"),
        "--enable-log-requests",
    ]
    env = {"VLLM_ENABLE_RESPONSES_API_STORE": "1"}
    with serve(checkpoint("qwen3_5"), *flags, env=env) as running:
        yield running
