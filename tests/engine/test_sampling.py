"""Sampling state lives on the device, and survives everything that the scheduler does."""

import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from safetensors.torch import load_file, save_file

from tools.checkpoints import TINY_VOCABULARY

PROMPT = [5, 300, 301, 302, 5, 77]
SMALL_POOL = ["--kv-cache-memory-bytes", "300K", "--max-model-len", 200]


def complete(server, **fields):
    request = {"prompt": PROMPT, "ignore_eos": True, "return_token_ids": True, **fields}
    response = server.post("/v1/completions", {"return_tokens_as_token_ids": True, **request})
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]


def complete_together(server, requests):
    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(lambda fields: complete(server, **fields), requests))


@pytest.fixture(scope="module")
def server(serve, checkpoint):
    with serve(checkpoint("llama"), "--dtype", "float32", "--max-logprobs", -1) as running:
        yield running


def test_frequency_and_presence_count_the_output_but_not_the_prompt(server):
    bias = {5: 6.0, 9: 5.0}
    choice = complete(
        server,
        max_tokens=40,
        temperature=0,
        logprobs=TINY_VOCABULARY,
        logit_bias=bias,
        frequency_penalty=0.4,
        presence_penalty=0.7,
    )
    counts = Counter()
    for token, row in zip(choice["token_ids"], choice["logprobs"]["top_logprobs"], strict=True):
        scores = {int(name.removeprefix("token_id:")): value for name, value in row.items()}
        assert len(scores) == TINY_VOCABULARY
        for each in scores:
            scores[each] += bias.get(each, 0) - 0.4 * counts[each] - 0.7 * (counts[each] > 0)
        assert token == max(scores, key=scores.get)
        counts[token] += 1
    assert max(counts.values()) > 2


def test_preemption_changes_no_seeded_draw_and_no_penalty(server, serve, checkpoint):
    penalties = {"repetition_penalty": 1.3, "frequency_penalty": 0.5}
    requests = [
        {
            "prompt": [*PROMPT, seed],
            "seed": seed,
            "max_tokens": 120,
            **(penalties if seed % 2 else {}),
        }
        for seed in range(8)
    ]
    alone = [complete(server, **fields)["token_ids"] for fields in requests]
    with serve(checkpoint("llama"), "--dtype", "float32", *SMALL_POOL) as crowded:
        together = [choice["token_ids"] for choice in complete_together(crowded, requests)]
        assert "preemptions" in crowded.log()
    assert together == alone
    assert len({tuple(tokens) for tokens in alone}) == len(requests)


def test_settings_too_large_for_one_sampler_call_limit_no_other_request(server):
    def everything_but(kept):
        return {token: -100 for token in range(TINY_VOCABULARY) if token != kept}

    requests = [{"logit_bias": everything_but(kept), "max_tokens": 30} for kept in range(6)]
    requests += [{"allowed_token_ids": [kept], "max_tokens": 30} for kept in range(6, 90)]
    choices = complete_together(server, requests)
    assert [choice["token_ids"] for choice in choices] == [[kept] * 30 for kept in range(90)]


def test_the_whole_vocabulary_of_prompt_logprobs(server):
    prompt = list(range(10, 60))
    full = complete(server, prompt=prompt, max_tokens=1, prompt_logprobs=TINY_VOCABULARY)
    short = complete(server, prompt=prompt, max_tokens=1, prompt_logprobs=2)
    for every, few in zip(full["prompt_logprobs"][1:], short["prompt_logprobs"][1:], strict=True):
        assert len(every) == TINY_VOCABULARY
        assert all(every[token]["logprob"] == few[token]["logprob"] for token in few)


def test_non_finite_logits_fail_their_request_alone(server, serve, checkpoint, tmp_path):
    poisoned = 400
    folder = shutil.copytree(checkpoint("llama"), tmp_path / "model")
    tensors = load_file(checkpoint("llama") / "model.safetensors")
    tensors["model.embed_tokens.weight"][poisoned] = float("nan")
    save_file(tensors, folder / "model.safetensors")

    good = {"max_tokens": 100, "temperature": 0, "logit_bias": {poisoned: -100}}
    expected = complete(server, **good)["token_ids"]
    with serve(folder, "--dtype", "float32", *SMALL_POOL) as flawed, ThreadPoolExecutor(1) as pool:
        beside = pool.submit(complete, flawed, **good)
        for length in range(1, 120, 9):  # Until NaN has been through every free page.
            bad = flawed.post("/v1/completions", {"prompt": [*PROMPT, poisoned, *[7] * length]})
            assert bad.status_code == 500 and "finite" in bad.json()["error"]["message"]
        assert beside.result()["token_ids"] == expected
        assert complete(flawed, **good)["token_ids"] == expected
        assert flawed.http.get("/health").status_code == 200
