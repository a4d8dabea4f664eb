"""How fast foveal answers one request, or a steady batch of them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bench import costs
from bench.ceilings import json_of
from bench.client import Call, Reply, call, play, rate_of
from bench.loads import Load, random_prompt
from bench.results import Figure
from bench.rig import Rig
from bench.routing import experts_touched

CONSTRAINED_STREAMS = 32
# No reply of a few hundred tokens can complete it.
LONG_SCHEMA = {
    "type": "array",
    "minItems": 64,
    "items": {
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "count": {"type": "integer"},
            "state": {"enum": ["open", "closed"]},
            "tags": {"type": "array", "items": {"type": "string"}},
        },
        "required": ["name", "count", "state", "tags"],
        "additionalProperties": False,
    },
}


def text_calls(rig: Rig, count: int, prompt_tokens: int, tokens: int) -> list[Call]:
    return Load(count, prompt_tokens, tokens).calls(rig.model.config)


def step_seconds(
    rig: Rig,
    context: int,
    streams: int = 1,
    touched: float | None = None,
    cache_value_bytes: int = 2,
) -> float:
    """The ceiling of a decode step that touches that share of the experts."""
    config = rig.model.config
    cache = streams * costs.cache_bytes(config, context, cache_value_bytes)
    return (costs.weight_bytes(config, touched) + cache) / rig.ceilings.bytes_per_second


def load_seconds(rig: Rig, load: Load, touched: float | None, sustained: bool) -> float:
    """The ceiling of a whole load.

    Its GEMMs take their FLOPs, or one read of the weights for each token of a reply, whichever is
    longer. Attention adds its FLOPs for the prompts, and its cache traffic for the replies.
    """
    config, ceilings = rig.model.config, rig.ceilings
    decoded = load.reply_tokens - 1
    flops = costs.gemm_flops(config, load.prompt_tokens + decoded, load.reply_tokens)
    reads = load.reply_tokens * costs.weight_bytes(config, touched) / ceilings.bytes_per_second
    gemms = max(load.streams * ceilings.seconds(flops, sustained), reads)
    attention = ceilings.seconds(costs.attention_flops(config, load.prompt_tokens), sustained)
    attention += decoded * costs.cache_bytes(config, load.mean_context) / ceilings.bytes_per_second
    return gemms + load.streams * attention


def prefill_seconds(rig: Rig, tokens: int, touched: float | None = None) -> float:
    return load_seconds(rig, Load(1, tokens, 1), touched, sustained=False)


def tower_seconds(rig: Rig) -> float:
    return rig.ceilings.seconds(costs.vision_flops(rig.model.config, rig.sizes.photo_side))


def _one_stream(rig: Rig, prompt_tokens: int, runs: int, fp8_cache: bool = False) -> Figure:
    tokens = rig.sizes.reply
    server = rig.server("--kv-cache-dtype", "fp8") if fp8_cache else rig.server()
    calls = text_calls(rig, 1, 8, 8) + text_calls(rig, runs, prompt_tokens, tokens)
    rates = [reply.later_tokens_per_second for reply in play(server.url, calls, most_open=1)[1:]]
    context = prompt_tokens + tokens // 2
    return Figure(rates, 1 / step_seconds(rig, context, cache_value_bytes=1 if fp8_cache else 2))


def decode(rig: Rig) -> Figure:
    return _one_stream(rig, rig.sizes.short_prompt, runs=3)


def long_decode(rig: Rig, fp8_cache: bool = False) -> Figure:
    return _one_stream(rig, rig.sizes.long_context - rig.sizes.reply // 2, 1, fp8_cache)


def _latencies(rig: Rig, calls: Sequence[Call]) -> list[float]:
    """In seconds, one request at a time, after two that warm up."""
    server = rig.server()
    rig.session.settle()
    return [reply.first_token_seconds for reply in play(server.url, calls, most_open=1)[2:]]


def prefill(rig: Rig, load: Load, runs: int) -> Figure:
    touched = experts_touched(rig, load)
    seconds = _latencies(rig, load.calls(rig.model.config, rounds=2 + runs))
    ceiling = prefill_seconds(rig, load.prompt_tokens, touched)
    return Figure([1000 * each for each in seconds], 1000 * ceiling, experts_touched=touched)


def prefill_rate(rig: Rig) -> Figure:
    tokens = rig.sizes.cpu_prompt
    seconds = _latencies(rig, text_calls(rig, 7, tokens, 1))
    return Figure([tokens / each for each in seconds], tokens / prefill_seconds(rig, tokens))


def jpeg(rig: Rig) -> Figure:
    seconds = _latencies(rig, [call(chat, 1) for chat in rig.photos().result()])
    tokens = costs.patches_of(rig.model.config, rig.sizes.photo_side) // 4
    ceiling = tower_seconds(rig) + prefill_seconds(rig, tokens)
    return Figure([1000 * each for each in seconds], 1000 * ceiling)


def tower(rig: Rig) -> Figure:
    rig.release()
    program = rig.session.programs / "vision_tower"
    found = json_of(program, rig.folder().result(), rig.sizes.photo_side)
    return Figure(found["milliseconds"], 1000 * tower_seconds(rig))


def steady_rates(replies: Sequence[Reply]) -> list[float]:
    """Each stream's tokens a second while all decode: after the last has begun, and the steps then
    in flight are out, until the first ends."""
    begin = max(reply.arrivals[2] for reply in replies)
    end = min(reply.arrivals[-1] for reply in replies)
    return [rate_of([t for t in reply.arrivals if begin <= t <= end]) for reply in replies]


def step(rig: Rig, load: Load) -> Figure:
    touched = experts_touched(rig, load)
    replies = play(rig.server().url, load.calls(rig.model.config))
    milliseconds = [1000 / rate for rate in steady_rates(replies)]
    ceiling = step_seconds(rig, load.mean_context, load.streams, touched)
    return Figure(milliseconds, 1000 * ceiling, experts_touched=touched)


def throughput(rig: Rig, load: Load, with_prompts: bool = False) -> Figure:
    """Tokens a second, from sending the first request to the last token."""
    touched = experts_touched(rig, load)
    config, url = rig.model.config, rig.server().url
    rig.session.settle()
    play(url, replace(load, prompt_tokens=rig.sizes.short_prompt, reply_tokens=4).calls(config))
    replies = play(url, load.calls(config))
    seconds = max(reply.arrivals[-1] for reply in replies) - replies[0].sent
    tokens = load.streams * (load.reply_tokens + with_prompts * load.prompt_tokens)
    ceiling = tokens / load_seconds(rig, load, touched, sustained=True)
    return Figure([tokens / seconds], ceiling, experts_touched=touched)


def constrained(rig: Rig) -> Figure:
    """As a percentage of the free speed."""
    schema = {"type": "json_schema", "json_schema": {"name": "items", "schema": LONG_SCHEMA}}
    held = {"response_format": schema, "ignore_eos": False}
    url = rig.server().url

    def rate(fields: dict[str, Any], streams: int, tokens: int) -> float:
        prompts = [random_prompt(rig.model.config, rig.sizes.short_prompt) for _ in range(streams)]
        replies = play(url, [call(prompt | fields, tokens) for prompt in prompts])
        return sum(steady_rates(replies))

    play(url, [call(random_prompt(rig.model.config, 8) | held, 4)])  # Compiles the grammar.
    rig.session.settle()
    free, bound = (rate(each, CONSTRAINED_STREAMS, 2 * rig.sizes.reply) for each in ({}, held))
    return Figure([100 * bound / free], note=f"{bound:,.0f} against {free:,.0f} tok/s")
