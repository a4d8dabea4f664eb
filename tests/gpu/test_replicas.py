"""Two replicas, both on the first card."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tools.pictures import data_url, picture

CHAT = "/v1/chat/completions"
FLAGS = ["--device", "cuda", "--max-model-len", 2048, "--kv-cache-memory-bytes", "512M"]
FLAGS += ["--spec-method", "none"]  # Timing decides which steps have drafts, and so the rounding.


def answers(server, rank):
    """One after another, so that batches are the same wherever they run."""
    tokens, logprobs = [], []
    for seed in range(6):
        content = [{"image_url": data_url(picture(256, 192, seed), "PNG")}, "What is this?"]
        request = {"messages": [{"role": "user", "content": content}], "cache_salt": f"{seed}"}
        request |= {"max_tokens": 32, "ignore_eos": True, "seed": seed, "logprobs": True}
        headers = {"X-data-parallel-rank": str(rank)}
        reply = server.http.post(CHAT, json={**request, "return_token_ids": True}, headers=headers)
        assert reply.status_code == 200, reply.text
        (choice,) = reply.json()["choices"]
        tokens += choice["token_ids"]
        logprobs += [each["logprob"] for each in choice["logprobs"]["content"]]
    return tokens, logprobs


def test_replicas_that_run_at_once_each_answer_as_one_engine_does(serve, checkpoint):
    model = checkpoint("qwen3_vl")
    with serve(model, *FLAGS) as server:
        expected_tokens, expected_logprobs = answers(server, 0)
    with (
        serve(model, *FLAGS, "-dp", 2, env={"SHARE_GPU": "1"}, program="fault_probe") as server,
        ThreadPoolExecutor(2) as pool,
    ):
        for tokens, logprobs in pool.map(lambda rank: answers(server, rank), (0, 1)):
            assert tokens == expected_tokens
            assert logprobs == pytest.approx(expected_logprobs, abs=1e-3)
