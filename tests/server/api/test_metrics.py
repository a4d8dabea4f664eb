"""/metrics tells the truth about the traffic, under vLLM's names."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

NAME = 'a "name"\\\nof two lines'
PROMPT = list(range(100, 140))


def read_metrics(server):
    response = server.http.get("/metrics")
    assert response.headers["content-type"].startswith("text/plain")
    values = {}
    for family in text_string_to_metric_families(response.text):
        for sample in family.samples:
            labels = dict(sample.labels)
            assert (labels.pop("model_name"), labels.pop("engine")) == (NAME, "0")
            values[" ".join([sample.name.removeprefix("vllm:"), *labels.values()])] = sample.value
    return values


@pytest.fixture
def fresh(serve, checkpoint):
    with serve(checkpoint("llama"), "--served-model-name", NAME) as running:
        yield running


def test_counts_equal_the_traffic(fresh):
    request = {"prompt": PROMPT, "max_tokens": 5, "ignore_eos": True}
    replies = [fresh.post("/v1/completions", request).json() for _ in range(2)]
    # Token 64 is "a", so this one is stopped by its text after one token.
    stopped = {**request, "logit_bias": {64: 100}, "stop": "a", "cache_salt": "other"}
    assert fresh.post("/v1/completions", stopped).json()["choices"][0]["finish_reason"] == "stop"
    assert fresh.post("/v1/completions", {**request, "top_p": 7}).status_code == 400

    values = read_metrics(fresh)
    assert values["prompt_tokens_total"] == values["prefix_cache_queries_total"] == 3 * len(PROMPT)
    cached = replies[1]["usage"]["prompt_tokens_details"]["cached_tokens"]
    assert values["prefix_cache_hits_total"] == cached > 0
    assert values["generation_tokens_total"] == 11
    endings = [
        values[f"request_success_total {why}"] for why in ("length", "stop", "abort", "error")
    ]
    assert endings == [2, 1, 0, 0]
    assert values["inter_token_latency_seconds_count"] == 8
    assert values["request_time_per_output_token_seconds_count"] == 2
    assert values["time_to_first_token_seconds_bucket +Inf"] == 3

    queue, prefill, decode, inference = (
        values[f"request_{phase}_time_seconds_sum"]
        for phase in ("queue", "prefill", "decode", "inference")
    )
    assert prefill + decode == pytest.approx(inference)
    assert 0 < queue < queue + inference < values["e2e_request_latency_seconds_sum"]


def test_gauges_show_a_request_while_it_runs(fresh):
    assert read_metrics(fresh)["kv_cache_usage_perc"] == 0
    request = {"prompt": PROMPT, "max_tokens": 4000, "n": 8, "ignore_eos": True, "stream": True}
    with fresh.http.stream("POST", "/v1/completions", json=request) as response:
        lines = response.iter_lines()
        next(lines)
        values = read_metrics(fresh)
    assert values["num_requests_running"] >= 1
    assert 0 < values["kv_cache_usage_perc"] < 1
