"""How fast foveal answers one request, or a steady batch of them."""

from __future__ import annotations

import random
from collections.abc import Sequence
from typing import Any

from bench import costs
from bench.ceilings import json_of
from bench.client import Call, Reply, call, play, rate_of
from bench.results import Figure
from bench.rig import Rig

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

_rng = random.Random(0)


def random_prompt(rig: Rig, tokens: int) -> dict[str, Any]:
    ordinary = costs.text_config(rig.model.config)["vocab_size"] * 3 // 4
    return {"prompt": _rng.choices(range(ordinary // 8, ordinary), k=tokens)}


def text_calls(rig: Rig, count: int, prompt_tokens: int, tokens: int) -> list[Call]:
    return [call(random_prompt(rig, prompt_tokens), tokens) for _ in range(count)]


def step_seconds(rig: Rig, context: int, streams: int = 1, cache_value_bytes: int = 2) -> float:
    """The ceiling of a decode step."""
    config = rig.model.config
    cache = streams * costs.cache_bytes(config, context, cache_value_bytes)
    return (costs.weight_bytes(config, streams) + cache) / rig.ceilings.bytes_per_second


def prefill_seconds(rig: Rig, tokens: int) -> float:
    return costs.prefill_flops(rig.model.config, tokens) / rig.ceilings.flops


def tower_seconds(rig: Rig) -> float:
    return costs.vision_flops(rig.model.config, rig.sizes.photo_side) / rig.ceilings.flops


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


def prefill(rig: Rig) -> Figure:
    tokens = rig.sizes.long_prompt
    seconds = _latencies(rig, text_calls(rig, 11, tokens, 1))
    return Figure([1000 * each for each in seconds], 1000 * prefill_seconds(rig, tokens))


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


def step(rig: Rig, streams: int) -> Figure:
    tokens, context = rig.sizes.reply, rig.sizes.prompt
    replies = play(rig.server().url, text_calls(rig, streams, context - tokens // 2, tokens))
    milliseconds = [1000 / rate for rate in steady_rates(replies)]
    return Figure(milliseconds, 1000 * step_seconds(rig, context, streams))


def saturated(rig: Rig) -> Figure:
    config, prompt, tokens = rig.model.config, rig.sizes.prompt, rig.sizes.reply
    replies = play(rig.server().url, text_calls(rig, rig.sizes.requests, prompt, tokens))
    seconds = max(reply.arrivals[-1] for reply in replies) - replies[0].sent
    flops = costs.prefill_flops(config, prompt) + tokens * costs.decode_flops(config)
    reads = tokens * costs.cache_bytes(config, prompt + tokens // 2)
    each = flops / rig.ceilings.sustained_flops + reads / rig.ceilings.bytes_per_second
    return Figure([len(replies) * (prompt + tokens) / seconds], (prompt + tokens) / each)


def constrained(rig: Rig) -> Figure:
    """As a percentage of the free speed."""
    schema = {"type": "json_schema", "json_schema": {"name": "items", "schema": LONG_SCHEMA}}
    held = {"response_format": schema, "ignore_eos": False}
    url = rig.server().url

    def rate(fields: dict[str, Any], streams: int, tokens: int) -> float:
        prompts = [random_prompt(rig, rig.sizes.short_prompt) for _ in range(streams)]
        replies = play(url, [call(prompt | fields, tokens) for prompt in prompts])
        return sum(steady_rates(replies))

    play(url, [call(random_prompt(rig, 8) | held, 4)])  # Compiles the grammar.
    rig.session.settle()
    free, bound = (rate(each, CONSTRAINED_STREAMS, 2 * rig.sizes.reply) for each in ({}, held))
    return Figure([100 * bound / free], note=f"{bound:,.0f} against {free:,.0f} tok/s")
