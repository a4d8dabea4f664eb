"""Work ends when its client leaves, and one request does not hold up another."""

import contextlib
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.net.mock_server import LOOPBACK_MEDIA
from tests.server.api.helpers import (
    CHAT,
    COMPLETIONS,
    CONTEXT,
    chat,
    complete,
    data_url,
    png,
    refusal,
    sent,
    showing,
    tokens_of,
)

PATIENCE_SECONDS = 30

# One sequence at a time, this is millions of steps: far more than any test waits for.
ENDLESS = dict(prompt="Hi", n=8000, max_tokens=CONTEXT - 8, ignore_eos=True)


@pytest.fixture
def host():
    """Serves /pair only to two requests at once, and /stall never."""
    pair = threading.Barrier(2, timeout=PATIENCE_SECONDS)
    events = queue.Queue()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if self.path == "/stall":
                events.put("arrived")
                self.connection.recv(1)
                events.put("left")
            elif self.path.startswith("/pair/"):
                pair.wait()
                file = png(int(self.path[-1]))
                self.send_response(200)
                self.send_header("Content-Length", str(len(file)))
                self.end_headers()
                self.wfile.write(file)
            else:
                self.send_error(404)

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=(0.01,), daemon=True).start()
        http.url = f"http://127.0.0.1:{http.server_port}"
        http.next_event = lambda: events.get(timeout=PATIENCE_SECONDS)
        yield http
        http.shutdown()


@pytest.fixture(scope="module")
def patient(serve, checkpoint):
    """A server that would wait on a stalled host for longer than the tests do."""
    with serve(
        checkpoint("qwen3_vl"), *LOOPBACK_MEDIA, env={"VLLM_IMAGE_FETCH_TIMEOUT": "600"}
    ) as running:
        yield running


def test_leaving_a_stream_frees_the_engine(narrow):
    with sent(narrow, COMPLETIONS, {**ENDLESS, "stream": True}) as connection:
        assert connection.recv(12) == b"HTTP/1.1 200"
    assert complete(narrow, ignore_eos=True)["usage"]["completion_tokens"] == 16


def test_leaving_before_a_whole_reply_frees_the_engine(narrow):
    streamed = {**ENDLESS, "stream": True}
    with sent(narrow, COMPLETIONS, ENDLESS), sent(narrow, COMPLETIONS, streamed) as later:
        # A stream's headers come once it is queued; by then the request before it has been read.
        assert later.recv(12) == b"HTTP/1.1 200"
    assert complete(narrow, ignore_eos=True)["usage"]["completion_tokens"] == 16


def test_a_stop_string_frees_the_engine(narrow):
    body = {**ENDLESS, "n": 500, "allowed_token_ids": tokens_of(narrow, "a"), "stop": "a"}
    assert complete(narrow, **body)["usage"]["completion_tokens"] == 500


def test_no_prompt_of_a_refused_list_runs(narrow):
    refusal(narrow, COMPLETIONS, "prompt[1]", **{**ENDLESS, "prompt": ["Hi", [10**8]]})
    assert complete(narrow, ignore_eos=True)["usage"]["completion_tokens"] == 16


def test_a_requests_images_are_fetched_together_and_bound_in_order(patient, host):
    fetched = chat(patient, showing(host.url + "/pair/1", host.url + "/pair/2"))
    inline = chat(patient, showing(data_url(png(1)), data_url(png(2))))
    assert fetched["choices"] == inline["choices"]
    assert inline["usage"]["prompt_tokens_details"]["cached_tokens"] > 0


def test_stalled_downloads_hold_up_nothing_and_end_with_their_client(patient, host):
    threads = 8  # The server's default for downloads.
    with sent(patient, CHAT, {"messages": showing(*[host.url + "/stall"] * 20)}):
        assert [host.next_event() for _ in range(threads)] == ["arrived"] * threads
        chat(patient)
        chat(patient, showing(data_url(png(9))))
    assert [host.next_event() for _ in range(threads)] == ["left"] * threads


def test_one_dead_url_fails_its_request_without_waiting_for_the_rest(patient, host):
    messages = showing(host.url + "/stall", host.url + "/missing")
    assert "404" in refusal(patient, CHAT, "messages[0].content[1]", 422, messages=messages)


def test_the_server_stops_cleanly_with_work_at_every_stage(serve, checkpoint, host):
    with (
        contextlib.ExitStack() as clients,
        serve(checkpoint("qwen3_vl"), *LOOPBACK_MEDIA) as server,
    ):
        clients.enter_context(sent(server, CHAT, {"messages": showing(host.url + "/stall")}))
        assert host.next_event() == "arrived"
        stream = clients.enter_context(sent(server, COMPLETIONS, {**ENDLESS, "stream": True}))
        assert stream.recv(12) == b"HTTP/1.1 200"
    assert server.process.returncode == 0
