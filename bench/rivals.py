"""The same work in other engines, against the same ceilings."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable

from bench import speed, weights
from bench.ceilings import Unavailable, json_of
from bench.peer import Peer
from bench.resources import LAUNCH_PROMPT
from bench.results import Figure
from bench.rig import Rig

REPLY_TOKENS = 24


def _best_rates(rig: Rig, ceiling: float, measure: Callable[[Peer], list[float]]) -> Figure:
    """A CPU may be far slower in bfloat16 than in float32, so both are tried there."""
    peer = rig.peer()
    rates = {}
    for dtype in ["float32", "bfloat16"] if rig.model.device == "cpu" else ["bfloat16"]:
        peer.ask("convert", dtype)
        rates[dtype] = measure(peer)
    best = max(rates, key=lambda dtype: statistics.median(rates[dtype]))
    return Figure(rates[best], ceiling, note=f"{peer.version}, {best}")


def _decode_ceiling(rig: Rig) -> float:
    return 1 / speed.step_seconds(rig, rig.sizes.short_prompt + REPLY_TOKENS // 2)


def decode(rig: Rig) -> Figure:
    shape = (rig.sizes.short_prompt, REPLY_TOKENS)
    return _best_rates(rig, _decode_ceiling(rig), lambda peer: peer.ask("decode", *shape))


def prefill_rate(rig: Rig) -> Figure:
    tokens = rig.sizes.cpu_prompt
    ceiling = tokens / speed.prefill_seconds(rig, tokens)
    return _best_rates(rig, ceiling, lambda peer: [tokens / s for s in peer.ask("prefill", tokens)])


def prefill(rig: Rig) -> Figure:
    tokens = rig.sizes.long_prompt
    milliseconds = [1000 * seconds for seconds in rig.peer().ask("prefill", tokens)]
    return Figure(milliseconds, 1000 * speed.prefill_seconds(rig, tokens))


def tower(rig: Rig) -> Figure:
    milliseconds = [1000 * seconds for seconds in rig.peer().ask("tower", rig.sizes.photo_side)]
    return Figure(milliseconds, 1000 * speed.tower_seconds(rig))


def launch(rig: Rig) -> Figure:
    folder = rig.checkpoint().result()
    rig.close()
    rig.session.settle()
    ceiling = min(weights.read_seconds(folder, rig.ceilings.threads) for _ in range(2))
    start = time.perf_counter()
    rig.peer(folder).ask("first_token", LAUNCH_PROMPT)
    rig.peer_seconds_to_launch = time.perf_counter() - start
    return Figure([rig.peer_seconds_to_launch], ceiling)


def _llama_bench(rig: Rig, prompt_tokens: int, tokens: int) -> list[float]:
    if not rig.session.llama_bench:
        raise Unavailable("--llama-bench was not given")
    program, file = rig.session.llama_bench
    rig.close()
    flags = ["-m", file, "-p", prompt_tokens, "-n", tokens, "-t", rig.ceilings.threads]
    (test,) = json_of(program, *flags, "-ngl", 0, "-r", 3, "-o", "json")
    return list(test["samples_ts"])


def llama_decode(rig: Rig) -> Figure:
    tokens = rig.sizes.reply
    return Figure(_llama_bench(rig, 0, tokens), 1 / speed.step_seconds(rig, tokens // 2))


def llama_prefill_rate(rig: Rig) -> Figure:
    tokens = rig.sizes.cpu_prompt
    return Figure(_llama_bench(rig, tokens, 0), tokens / speed.prefill_seconds(rig, tokens))
