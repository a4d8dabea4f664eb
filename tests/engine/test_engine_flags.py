"""Flags that change what the engine admits and reports."""

import math
import shutil

import pytest

ENDLESS = {"prompt": [5, 6], "max_tokens": 4000, "ignore_eos": True, "stream": True}


def complete(server, **fields):
    return server.post("/v1/completions", {"prompt": [5, 6, 7], "max_tokens": 2, **fields})


@pytest.fixture(scope="module")
def server(serve, checkpoint, tmp_path_factory):
    """Its config.json lies apart from its weights."""
    folder = shutil.copytree(checkpoint("llama"), tmp_path_factory.mktemp("apart") / "model")
    shutil.move(folder / "config.json", folder.parent)
    flags = ["--hf-config-path", folder.parent, "--logprobs-mode", "processed_logprobs"]
    flags += ["--max-num-seqs", 1, "--max-num-queued-reqs", 12, "--max-num-queued-tokens", 30]
    with serve(folder, *flags, "--scheduling-policy", "priority") as running:
        yield running


def test_processed_logprobs_cover_only_what_can_be_drawn(server):
    reply = complete(server, top_k=3, logprobs=5, return_tokens_as_token_ids=True).json()
    for row in reply["choices"][0]["logprobs"]["top_logprobs"]:
        assert len(row) == 3
        assert sum(map(math.exp, row.values())) == pytest.approx(1, abs=1e-5)


def test_a_request_enters_the_queue_whole_or_not_at_all(server):
    refused = complete(server, n=13)
    assert refused.status_code == 400 and "--max-num-queued-reqs is 12" in refused.text
    assert complete(server, n=7, prompt=[[5], [6]]).status_code == 400
    for _ in range(2):
        assert len(complete(server, n=12).json()["choices"]) == 12


def test_waiting_prompts_count_against_the_limit_and_urgent_ones_pass_them(server):
    with server.http.stream("POST", "/v1/completions", json={**ENDLESS, "n": 8}) as first:
        lines = first.iter_lines()
        next(lines)
        assert complete(server, priority=-1).status_code == 200
        long = {**ENDLESS, "prompt": [5] * 40}
        with server.http.stream("POST", "/v1/completions", json=long) as second:
            refused = complete(server)
            assert second.status_code == 200
    assert refused.status_code == 503 and "--max-num-queued-tokens" in refused.text
