"""/metrics and the periodic log line tell the truth about the traffic, under vLLM's names."""

import re
import time
from collections import Counter

import pytest

from tests.net.mock_server import LOOPBACK_MEDIA, MockServer
from tests.server.api.helpers import ask, chat, data_url, png, showing
from tests.support.scripted import hermes_call, saying
from tests.support.traffic import (
    COMPLETIONS,
    ENDLESS,
    PROMPT,
    SHORT,
    metrics_once,
    open_stream,
    read_metrics,
    read_samples,
    wait_for,
)

NAME = 'a "name"\\\nof two lines'
BUCKETS = {
    ".001 .005 .01 .02 .04 .06 .08 .1 .25 .5 .75 1 2.5 5 7.5 10 20 40 80 160 640 2560": [
        "time_to_first_token_seconds"
    ],
    ".01 .025 .05 .075 .1 .15 .2 .3 .4 .5 .75 1 2.5 5 7.5 10 20 40 80": [
        "inter_token_latency_seconds",
        "request_time_per_output_token_seconds",
        "time_per_output_token_seconds",
    ],
    ".3 .5 .8 1 1.5 2 2.5 5 10 15 20 30 40 50 60 120 240 480 960 1920 7680": [
        "e2e_request_latency_seconds",
        *(f"request_{part}_time_seconds" for part in ("queue", "inference", "prefill", "decode")),
    ],
    "1 2 5 10 20 50 100 200 500 1000": [
        "request_prompt_tokens",
        "request_generation_tokens",
        "request_params_max_tokens",
        "request_max_num_generation_tokens",
        "request_prefill_kv_computed_tokens",
    ],
    "1 2 3 4 5 10 20": ["request_num_preemptions"],
    "1 2 5 10 20": ["request_params_n"],
    "1 8 16 32 64 128 256 512 1024 2048 4096 8192 16384": ["iteration_tokens_total"],
}


@pytest.fixture
def fresh(serve, checkpoint):
    flags = ["--served-model-name", NAME, "--max-model-len", 1024, "--max-num-seqs", 2]
    with serve(checkpoint("qwen3_vl"), *flags, env={"VLLM_LOG_STATS_INTERVAL": "0.05"}) as running:
        yield running


def test_labels_and_buckets_are_those_of_vllm(fresh):
    samples = read_samples(fresh)
    for sample in samples:
        model = None if sample.name == "vllm:cache_config_info" else NAME
        is_shared = re.match("vllm:(admission_rej|request_render|tool_call_parser)", sample.name)
        engine = None if is_shared else "0"
        assert (sample.labels.get("model_name"), sample.labels.get("engine")) == (model, engine)
    for bounds, names in BUCKETS.items():
        for name in names:
            found = [float(s.labels["le"]) for s in samples if s.name == f"vllm:{name}_bucket"]
            assert found == [*map(float, bounds.split()), float("inf")], name

    (cache,) = (sample for sample in samples if sample.name == "vllm:cache_config_info")
    assert cache.value == 1
    assert int(cache.labels["block_size"]) * int(cache.labels["num_gpu_blocks"]) >= 1024
    tokens = int(cache.labels["kv_cache_size_tokens"])
    assert 1024 <= tokens <= int(cache.labels["block_size"]) * int(cache.labels["num_gpu_blocks"])
    context = fresh.http.get("/v1/models").json()["data"][0]["max_model_len"]
    assert round(tokens / context, 2) == float(cache.labels["kv_cache_max_concurrency"])
    assert {key: value for key, value in read_metrics(fresh).items() if value}.keys() == {
        "engine_sleep_state awake",
        " ".join(["cache_config_info", *(v for k, v in cache.labels.items() if k != "engine")]),
    }


def test_rendering_and_tool_parsing_are_counted(scripted):
    def counts():
        wanted = "vllm:(request_render.*_count|tool_call_parser)"
        return Counter(
            {
                " ".join(
                    s.labels[key] for key in ("request_type", "mode", "outcome") if key in s.labels
                ): s.value
                for s in read_samples(scripted)
                if re.match(wanted, s.name)
            }
        )

    before = counts()
    tools = [{"type": "function", "function": {"name": "f"}}]
    for text in [hermes_call("f", {}), "No.", "<think>Hm.</think>Never."]:
        times = chat(scripted, tools=tools, max_tokens=200, **saying(text))["metrics"]
    assert times["time_to_first_content_token_ms"] > times["time_to_first_token_ms"]
    assert counts() - before == {
        "chat": 3,
        "chat_completions non_streaming tool_call": 1,
        "chat_completions non_streaming no_tool_call": 2,
    }
    response = ask(scripted, "/v1/responses", input="Hi", max_output_tokens=2)
    assert response["metrics"].keys() == times.keys()


def test_counts_equal_the_traffic(fresh):
    # Token 64 is "a", so the last is stopped by its text after one token.
    stopped = {**SHORT, "logit_bias": {64: 100}, "stop": "a", "cache_salt": "other"}
    replies = [fresh.post(COMPLETIONS, request).json() for request in (SHORT, SHORT, stopped)]
    assert replies[2]["choices"][0]["finish_reason"] == "stop"
    assert fresh.post(COMPLETIONS, {**SHORT, "top_p": 7}).status_code == 400
    prompt = sum(reply["usage"]["prompt_tokens"] for reply in replies)
    generated = sum(reply["usage"]["completion_tokens"] for reply in replies)
    cached = sum(reply["usage"]["prompt_tokens_details"]["cached_tokens"] for reply in replies)
    assert (prompt, generated) == (3 * len(PROMPT), 11)
    assert cached > 0

    values = metrics_once(fresh, "num_requests_running", 0)
    expected = {
        "prompt_tokens_total": prompt,
        "request_prompt_tokens_sum": prompt,
        "prefix_cache_queries_total": prompt,
        "gpu_prefix_cache_queries_total": prompt,
        "prefix_cache_hits_total": cached,
        "gpu_prefix_cache_hits_total": cached,
        "prompt_tokens_cached_total": cached,
        "prompt_tokens_by_source_total local_cache_hit": cached,
        "prompt_tokens_by_source_total local_compute": prompt - cached,
        "request_prefill_kv_computed_tokens_sum": prompt - cached,
        "generation_tokens_total": generated,
        "request_generation_tokens_sum": generated,
        "request_max_num_generation_tokens_sum": generated,
        "request_generation_tokens_bucket 1": 1,
        "request_params_max_tokens_sum": 15,
        "request_success_total length": 2,
        "request_success_total stop": 1,
        "request_success_total abort": 0,
        "request_success_total error": 0,
        "request_success_total repetition": 0,
        "inter_token_latency_seconds_count": 8,
        "time_per_output_token_seconds_count": 8,
        "request_time_per_output_token_seconds_count": 2,
        "time_to_first_token_seconds_bucket +Inf": 3,
    }
    assert {name: values[name] for name in expected} == expected

    queue, prefill, decode, inference = (
        values[f"request_{phase}_time_seconds_sum"]
        for phase in ("queue", "prefill", "decode", "inference")
    )
    assert prefill + decode == pytest.approx(inference)
    assert 0 < queue < queue + inference < values["e2e_request_latency_seconds_sum"]


def test_steps_and_choices_are_counted(fresh):
    fresh.post(COMPLETIONS, SHORT)
    values = metrics_once(fresh, "iteration_tokens_total_count", 5)
    assert values["iteration_tokens_total_sum"] == len(PROMPT) + 4
    assert [values[f"iteration_tokens_total_bucket {most}"] for most in (1, 32, 64)] == [4, 4, 5]

    fresh.post(COMPLETIONS, {**SHORT, "n": 3})
    values = read_metrics(fresh)
    assert (values["request_params_n_count"], values["request_params_n_sum"]) == (2, 4)
    assert values["request_max_num_generation_tokens_sum"] == 10
    assert values["request_generation_tokens_count"] == values["request_success_total length"] == 4


def test_gauges_follow_a_request_until_its_client_leaves(fresh):
    with open_stream(fresh, ENDLESS):
        values = wait_for(lambda: (now := read_metrics(fresh))["num_requests_running"] and now)
    assert values["num_requests_running"] <= 2 < values["num_requests_waiting"]
    assert values["num_requests_waiting"] == sum(
        values[f"num_requests_waiting_by_reason {why}"] for why in ("capacity", "deferred")
    )
    assert 0 < values["kv_cache_usage_perc"] == values["gpu_cache_usage_perc"] < 1

    metrics_once(fresh, "request_queue_time_seconds_count", ENDLESS["n"])
    values = metrics_once(fresh, "kv_cache_usage_perc", 0)
    aborted = values["request_success_total abort"]
    assert aborted + values["request_success_total length"] == ENDLESS["n"]
    assert aborted > 0
    assert values["request_generation_tokens_sum"] == values["generation_tokens_total"]
    assert values["num_requests_running"] == values["num_requests_waiting"] == 0


def test_every_choice_of_a_failed_request_is_an_error(fresh):
    # The grammar allows none of the allowed tokens, which shows only once the request runs.
    request = {"prompt": PROMPT, "n": 5, "allowed_token_ids": [64]}
    reply = fresh.post(COMPLETIONS, {**request, "structured_outputs": {"choice": ["yes"]}})
    assert reply.status_code == 400
    values = metrics_once(fresh, "request_success_total error", 5)
    assert values["request_success_total abort"] == values["generation_tokens_total"] == 0


def test_the_times_of_fetching_decoding_and_encoding_media(serve, checkpoint):
    def answer(request):
        time.sleep(0.05)
        request.reply(body=png(1))

    env = {"no_proxy": "127.0.0.1"}
    with (
        MockServer(answer) as web,
        serve(checkpoint("qwen3_vl"), *LOOPBACK_MEDIA, env=env) as server,
    ):
        for url in (web.url, data_url(png(1)), data_url(png(2))):  # The second is cached.
            chat(server, showing(url))
        values = read_metrics(server)
    for stage, count in [("fetch", 1), ("decode", 2), ("encode", 2)]:
        name = f"foveal:media_{stage}_time_seconds"
        assert values[f"{name}_count"] == values[f"{name}_bucket +Inf"] == count
        assert 0 < values[f"{name}_sum"] < values["e2e_request_latency_seconds_sum"]
    assert values["foveal:media_fetch_time_seconds_sum"] >= 0.05


def test_media_lookups_reach_the_metrics_and_the_log(fresh):
    for seed in (1, 2, 3, 1):
        chat(fresh, showing(data_url(png(seed))))
    values = read_metrics(fresh)
    assert (values["mm_cache_queries_total"], values["mm_cache_hits_total"]) == (4, 1)

    rate = 100 * values["prefix_cache_hits_total"] / values["prefix_cache_queries_total"]
    line = (
        r"info: Engine 000: Avg prompt throughput: \d+\.\d tokens/s, Avg generation throughput: "
        r"\d+\.\d tokens/s, Running: 0 reqs, Waiting: 0 reqs, GPU KV cache usage: 0\.0%, "
        rf"Prefix cache hit rate: {rate:.1f}%, MM cache hit rate: 25\.0%\n"
    )
    wait_for(lambda: re.search(line, fresh.log()))
