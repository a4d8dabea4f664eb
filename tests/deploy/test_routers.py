"""What the routers made for vLLM read from a server. docs/scaling.md names the versions.

The Gateway API Inference Extension's endpoint picker now lives in llm-d-router.
"""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.server.api.helpers import CHAT, COMPLETIONS, ask
from tests.support.traffic import ENDLESS, SHORT, open_stream, wait_for

ENDPOINT_PICKER = {
    "vllm:num_requests_waiting": "gauge",
    "vllm:num_requests_running": "gauge",
    "vllm:kv_cache_usage_perc": "gauge",
    "vllm:cache_config_info": "gauge",
}
PRODUCTION_STACK_ROUTER = {
    "vllm:num_requests_running": "gauge",
    "vllm:num_requests_waiting": "gauge",
    "vllm:gpu_cache_usage_perc": "gauge",
    "vllm:gpu_prefix_cache_hit_rate": "gauge",
    "vllm:gpu_prefix_cache_hits_total": "counter",
    "vllm:gpu_prefix_cache_queries_total": "counter",
}
PRODUCTION_STACK_DASHBOARDS = {
    "vllm:generation_tokens_total": "counter",
    "vllm:prompt_tokens_total": "counter",
    "vllm:request_success_total": "counter",
    "vllm:e2e_request_latency_seconds_bucket": "histogram",
    "vllm:request_decode_time_seconds_sum": "histogram",
    "vllm:request_generation_tokens_bucket": "histogram",
    "vllm:request_max_num_generation_tokens_sum": "histogram",
    "vllm:request_prefill_time_seconds_sum": "histogram",
    "vllm:request_prompt_tokens_bucket": "histogram",
    "vllm:request_queue_time_seconds_sum": "histogram",
    "vllm:request_time_per_output_token_seconds_bucket": "histogram",
    "vllm:time_to_first_token_seconds_bucket": "histogram",
}


@pytest.fixture(scope="module")
def server(serve, checkpoint):
    flags = ["--served-model-name", "tiny", "--max-num-seqs", 2, "--max-model-len", 1024]
    with serve(checkpoint("qwen3_vl"), *flags) as running:
        yield running


def scrape(server):
    """By name, the type and the last sample."""
    families = text_string_to_metric_families(server.http.get("/metrics").text)
    return {sample.name: (family.type, sample) for family in families for sample in family.samples}


@pytest.mark.parametrize(
    "wanted",
    [ENDPOINT_PICKER, PRODUCTION_STACK_ROUTER, PRODUCTION_STACK_DASHBOARDS],
    ids=["endpoint picker", "production-stack router", "production-stack dashboards"],
)
def test_every_series_is_there_with_its_type(server, wanted):
    found = scrape(server)
    assert {name: found[name][0] for name in wanted if name in found} == wanted


def test_the_series_show_the_load_and_the_cache(server):
    def under_load():
        values = {name[5:]: sample.value for name, (_, sample) in scrape(server).items()}
        return values["num_requests_running"] and values["num_requests_waiting"] and values

    for _ in range(2):
        ask(server, COMPLETIONS, **SHORT)
    with open_stream(server, ENDLESS):
        values = wait_for(under_load)
    assert 0 < values["kv_cache_usage_perc"] == values["gpu_cache_usage_perc"] <= 1
    rate = values["gpu_prefix_cache_hits_total"] / values["gpu_prefix_cache_queries_total"]
    assert 0 < values["gpu_prefix_cache_hit_rate"] == pytest.approx(rate)

    labels = scrape(server)["vllm:cache_config_info"][1].labels
    assert int(labels["block_size"]) * int(labels["num_gpu_blocks"]) >= 1024


def test_the_routes_of_discovery_and_health_checks_answer(server):
    (model,) = server.http.get("/v1/models").json()["data"]
    assert (model["id"], model["object"], model["parent"]) == ("tiny", "model", None)
    assert isinstance(model["created"], int) and isinstance(model["owned_by"], str)
    assert server.http.get("/health").status_code == 200

    hello = [{"role": "user", "content": "Hello"}]
    assert ask(server, CHAT, model="tiny", messages=hello, temperature=0.0, max_tokens=3)["usage"]
    assert ask(server, COMPLETIONS, model="tiny", prompt="Hello", max_tokens=3)["usage"]
    assert ask(server, "/tokenize", model="tiny", prompt="Hello")["tokens"]
