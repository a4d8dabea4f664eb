"""NaN that comes and goes: its request fails, and leaves no trace for the same request later."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.traffic import COMPLETIONS, SHORT, open_requests, read_metrics, wait_for
from tools.pictures import data_url, picture

GREEDY = {"temperature": 0, "max_tokens": 4, "ignore_eos": True}
CHAT = "/v1/chat/completions"
POISONED_TOKEN = 400


def poisoned_requests(seed):
    text = {"prompt": [seed, POISONED_TOKEN, *range(100, 200)], "logprobs": 1}
    image = {"type": "image_url", "image_url": {"url": data_url(picture(192, 160, seed))}}
    content = [image, {"type": "text", "text": "What is this?"}]
    chat = {"messages": [{"role": "user", "content": content}], "logprobs": True}
    return [(COMPLETIONS, text | GREEDY), (CHAT, chat | GREEDY)]


def error_of(server, route, request, stream):
    response = server.post(route, request | {"stream": stream})
    if response.status_code != 200:
        assert response.status_code == 500
        return response.json()["error"]["message"]
    events = [line[6:] for line in response.text.splitlines() if line.startswith("data: {")]
    return json.loads(events[-1])["error"]["message"]


def scores(response):
    logprobs = response.json()["choices"][0]["logprobs"]
    return logprobs.get("token_logprobs") or [each["logprob"] for each in logprobs["content"]]


def cached_tokens(response):
    return response.json()["usage"]["prompt_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("name", ["qwen3_vl", "qwen3_5"])
def test_nothing_of_a_failed_request_stays_cached(name, dummy_model, faulty_server, orders, serve):
    # Prompts take several steps, so that pages are full before any logits are seen.
    model = [*dummy_model(name), "--max-num-batched-tokens", 32, "--dtype", "float32"]
    server = faulty_server(*model)
    with serve(*model) as sound:
        for seed, stream in [(1, False), (2, True)]:
            for route, request in poisoned_requests(seed):
                orders("nan")
                assert "non-finite logits" in error_of(server, route, request, stream)
                orders("")
                after, expected = server.post(route, request), sound.post(route, request)
                assert cached_tokens(after) <= cached_tokens(expected)
                assert scores(after) == pytest.approx(scores(expected), abs=1e-4)
                assert cached_tokens(server.post(route, request)) > cached_tokens(after) + 16
    assert server.http.get("/health").status_code == 200
    assert read_metrics(server)["corrupted_requests_total"] == 4


def test_a_stream_beside_it_is_unharmed(dummy_model, faulty_server, orders):
    server = faulty_server(*dummy_model("qwen3_vl"), "--dtype", "float32")
    request = SHORT | {"max_tokens": 60, "temperature": 0, "logprobs": 1}
    request["logit_bias"] = {POISONED_TOKEN: -100}
    expected = scores(server.post(COMPLETIONS, request))

    # The device waits until all three are in the engine, so they share its next steps.
    orders("hold")
    with ThreadPoolExecutor(3) as pool:
        beside = pool.submit(server.post, COMPLETIONS, request | {"stream": True})
        wait_for(lambda: open_requests(server) == 1)
        errors = [pool.submit(error_of, server, *each, True) for each in poisoned_requests(3)]
        wait_for(lambda: open_requests(server) == 3)
        orders("nan")
        assert all("non-finite logits" in error.result() for error in errors)
    events = [line[6:] for line in beside.result().text.splitlines() if line.startswith("data: {")]
    chunks = [json.loads(event)["choices"][0]["logprobs"]["token_logprobs"] for event in events]
    assert [value for chunk in chunks for value in chunk] == pytest.approx(expected, abs=1e-4)
