"""Queue limits and priorities, as a client meets them."""

import contextlib

import pytest

from tests.net.mock_server import LOOPBACK_MEDIA, MockServer, Request
from tests.server.api.helpers import CHAT, data_url, error_of, sent, showing
from tests.support.traffic import (
    COMPLETIONS,
    ENDLESS,
    PROMPT,
    SHORT,
    metrics_once,
    open_stream,
    read_metrics,
)


@pytest.mark.parametrize(
    ("limit", "most"),
    [("max_num_queued_reqs", ENDLESS["n"]), ("max_num_queued_tokens", 10 * len(PROMPT))],
)
def test_a_full_queue_answers_503_until_there_is_room(serve, checkpoint, limit, most):
    with serve(checkpoint("qwen3_vl"), "--max-num-seqs", 1, f"--{limit}", most) as server:
        with open_stream(server, ENDLESS):
            for stream in (False, True):
                error = error_of(server.post(COMPLETIONS, {**ENDLESS, "stream": stream}), 503)
                assert limit.replace("_", "-") in error["message"]
            # A picture is not looked at, or this one would get a 400.
            error_of(server.post(CHAT, {"messages": showing(data_url(b"no picture"))}), 503)
            assert server.http.get("/health").status_code == 200
        metrics_once(server, "num_requests_waiting", 0)
        assert server.post(COMPLETIONS, SHORT).status_code == 200
        assert read_metrics(server)[f"admission_rejections_total {limit}"] == 3


def test_requests_whose_media_is_not_ready_are_counted_and_limited(serve, checkpoint):
    flags = ["--max-num-queued-reqs", 12, *LOOPBACK_MEDIA]
    env = {"VLLM_IMAGE_FETCH_TIMEOUT": "600", "no_proxy": "127.0.0.1"}
    with MockServer(Request.hang) as host, serve(checkpoint("qwen3_vl"), *flags, env=env) as server:
        stuck = {"messages": showing(host.url)}
        with contextlib.ExitStack() as clients:
            for n in [1] * 9 + [3]:
                clients.enter_context(sent(server, CHAT, {**stuck, "n": n}))
            values = metrics_once(server, "num_requests_waiting", 12)
            assert values["num_requests_waiting_by_reason deferred"] == 12
            for path, body in [(CHAT, stuck), (COMPLETIONS, SHORT)]:
                assert "max-num-queued-reqs" in error_of(server.post(path, body), 503)["message"]
        values = metrics_once(server, "num_requests_waiting", 0)
        assert values["admission_rejections_total max_num_queued_reqs"] == 2
        # A refusal frees its places, and an admitted request is not counted twice.
        error_of(server.post(CHAT, {"messages": showing(data_url(b"no picture")), "n": 12}))
        assert server.post(COMPLETIONS, {**SHORT, "n": 12}).status_code == 200


def test_a_lower_priority_number_goes_first(serve, checkpoint):
    flags = ["--max-num-seqs", 1, "--scheduling-policy", "priority"]
    with serve(checkpoint("llama"), *flags) as server, open_stream(server, ENDLESS):
        assert server.post(COMPLETIONS, {**SHORT, "priority": -1}).status_code == 200
        assert read_metrics(server)["num_requests_waiting"] > ENDLESS["n"] / 2
