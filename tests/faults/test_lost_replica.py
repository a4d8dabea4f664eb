"""One replica's lost device ends the requests of all replicas, and then the server."""

import contextlib
import json

import pytest

from tests.support.traffic import COMPLETIONS, SHORT

LONG = ["--hf-overrides.text_config.max_position_embeddings", 65536]
UNENDING = SHORT | {"max_tokens": 65000, "stream": True}


@pytest.mark.parametrize("ranks", [1, 2])
def test_every_stream_hears_which_replica_failed(ranks, dummy_model, faulty_server, orders):
    flags = ["-dp", 2, "-tp", ranks, *LONG]
    server = faulty_server(*dummy_model("qwen3_vl"), *flags, FAULTY_RANK=2 * ranks - 1)
    with contextlib.ExitStack() as stack:
        streams = []
        for replica in "01":
            pin = {"X-data-parallel-rank": replica}
            reply = server.http.stream("POST", COMPLETIONS, json=UNENDING, headers=pin)
            streams.append(stack.enter_context(reply).iter_lines())
            next(streams[-1])
        orders("throw")
        for lines in streams:
            *_, last, _ = filter(None, lines)
            error = json.loads(last.removeprefix("data: "))["error"]
            assert error["code"] == 503
            assert "replica 1 failed" in error["message"]
            assert "fallen off the bus" in error["message"]
    assert server.process.wait(60) == 1
    assert "The engine has stopped: replica 1 failed" in server.log()
