"""What happens to open requests after SIGTERM."""

import json
import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.net.mock_server import LOOPBACK_MEDIA
from tests.server.api.helpers import CHAT, error_of, png, showing
from tests.support.traffic import COMPLETIONS, ENDLESS, open_stream, read_metrics, wait_for


@pytest.fixture
def pool():
    with ThreadPoolExecutor() as threads:
        yield threads


def start(serve, checkpoint, seconds):
    flags = ["--shutdown-timeout", seconds, "--max-num-seqs", 1, "--max-model-len", 1024]
    env = {"VLLM_IMAGE_FETCH_TIMEOUT": "600", "no_proxy": "127.0.0.1"}
    return serve(checkpoint("qwen3_vl"), *flags, *LOOPBACK_MEDIA, env=env)


def ask_about_picture(server, pool, host):
    """The future reply, and the server's connection to `host`."""
    messages = showing(f"http://127.0.0.1:{host.getsockname()[1]}/a.png")
    request = {"messages": messages, "max_tokens": 5, "ignore_eos": True}
    reply = pool.submit(server.post, CHAT, request)
    fetch = host.accept()[0]
    fetch.recv(65536)
    return reply, fetch


def terminate(server):
    server.process.terminate()
    wait_for(lambda: "Shutting down" in server.log())


def test_open_requests_finish_and_new_ones_are_turned_away(pool, serve, checkpoint, listener):
    with start(serve, checkpoint, 600) as server:
        reply, fetch = ask_about_picture(server, pool, listener)
        assert server.http.get("/health").status_code == 200  # It leaves an idle connection.
        terminate(server)
        with pytest.raises(httpx.ConnectError):
            server.http.get("/health")
        with fetch:
            fetch.sendall(b"HTTP/1.0 200 OK\r\n\r\n" + png(1))
        assert reply.result().json()["usage"]["completion_tokens"] == 5
        assert reply.result().headers["connection"] == "close"
        assert server.process.wait(60) == 0


@pytest.mark.parametrize("seconds", [0, 0.2])
def test_what_outlasts_the_timeout_gets_an_error(pool, serve, checkpoint, listener, seconds):
    with start(serve, checkpoint, seconds) as server, open_stream(server, ENDLESS) as lines:
        queued = pool.submit(server.post, COMPLETIONS, ENDLESS)
        fetching, fetch = ask_about_picture(server, pool, listener)
        wait_for(lambda: read_metrics(server)["num_requests_waiting"] > ENDLESS["n"])
        with fetch:
            terminate(server)
            *_, last, done = filter(None, lines)
            errors = [error_of(reply.result(), 503) for reply in (queued, fetching)]
            assert server.process.wait(60) == 0
        assert done == "data: [DONE]"
        for error in [*errors, json.loads(last.removeprefix("data: "))["error"]]:
            assert (error["code"], error["message"]) == (503, "the server is shutting down")


def test_a_second_signal_ends_it_at_once(serve, checkpoint):
    status = 128 + signal.SIGTERM
    with (
        pytest.raises(RuntimeError, match=f"exited with {status}"),
        start(serve, checkpoint, 600) as server,
        open_stream(server, ENDLESS),
    ):
        terminate(server)
        server.process.terminate()
        server.process.wait(60)
