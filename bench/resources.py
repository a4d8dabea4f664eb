"""What foveal does with the card and the host: under pictures, at its limits, and at launch."""

from __future__ import annotations

import itertools
import re
import statistics
import time

import numpy as np

from bench import monitor, weights
from bench.client import call, play
from bench.results import Figure
from bench.rig import Rig
from bench.speed import random_prompt, text_calls

MIXED_STREAMS = 32
OPEN_PICTURES = 32
LAUNCH_PROMPT = "Hello"
LAUNCH_SHARE_OF_PEER = 0.2


def _mixed_gaps(rig: Rig) -> list[float]:
    """In milliseconds, from the first picture until an interval after the last."""
    url, interval = rig.server().url, rig.sizes.photo_interval_seconds
    warm_up, *photos = rig.large_photos().result()
    rig.session.settle()
    play(url, [call(warm_up, 1)])
    prompts = [random_prompt(rig, rig.sizes.short_prompt) for _ in range(MIXED_STREAMS)]
    calls = [call(prompt, 3000, background=True) for prompt in prompts]
    calls += [call(chat, 16, at=0.3 + i * interval) for i, chat in enumerate(photos)]
    replies = play(url, calls, seconds=calls[-1].at + interval)
    streams, pictured = replies[:MIXED_STREAMS], replies[MIXED_STREAMS:]
    if any(len(stream.arrivals) == calls[0].tokens for stream in streams):
        raise RuntimeError("a text stream ended before the pictures did")
    pairs = (pair for stream in streams for pair in itertools.pairwise(stream.arrivals))
    return [1000 * (later - earlier) for earlier, later in pairs if later > pictured[0].sent]


def mixed_gap(rig: Rig, percentile: float) -> Figure:
    gaps = rig.once(_mixed_gaps)
    note = f"of {len(gaps):,} gaps; the longest {max(gaps):.0f} ms"
    return Figure([float(np.percentile(gaps, percentile))], note=note)


def busy(rig: Rig) -> Figure:
    url, calls = rig.server().url, [call(chat, 8) for chat in rig.many_photos().result()]
    rig.session.settle()
    with monitor.sampling(monitor.Card().busy_percent) as samples:
        replies = play(url, calls, most_open=OPEN_PICTURES)
    # A reading looks back by up to a second, so the load's first third is left out.
    start, end = replies[0].sent, max(reply.arrivals[0] for reply in replies)
    inside = [value for when, value in samples if start + (end - start) / 3 <= when <= end]
    note = f"{len(replies) / (end - start):.1f} pictures a second"
    return Figure([statistics.fmean(inside or [samples[-1][1]])], note=note)


def _peaks(rig: Rig) -> tuple[Figure, Figure]:
    server = rig.server()
    calls = [call(chat.result(), 4) for chat in (rig.huge_picture(), rig.clip())]
    with (
        monitor.sampling(monitor.Card().used_percent) as card,
        monitor.sampling(lambda: monitor.resident_gib(server.process.pid)) as host,
    ):
        picture, clip = play(server.url, calls)
    note = f"a picture of {picture.prompt_tokens:,} tokens and a clip of {clip.prompt_tokens:,}"
    limit = 100 * rig.model.memory_share
    return (
        Figure([max(value for _, value in card)], target=limit, note=note),
        Figure([max(value for _, value in host)]),
    )


def gpu_memory(rig: Rig) -> Figure:
    return rig.once(_peaks)[0]


def host_memory(rig: Rig) -> Figure:
    return rig.once(_peaks)[1]


def _cache_tokens(rig: Rig, *flags: str) -> int:
    found = re.search(r"Cache: .* in (\d+) pages of (\d+) tokens", rig.server(*flags).log())
    if not found:
        raise RuntimeError("the server's log does not give the size of its cache")
    return int(found[1]) * int(found[2])


def cache(rig: Rig) -> Figure:
    return Figure([rig.once(_cache_tokens)])


def fp8_cache(rig: Rig) -> Figure:
    plain = rig.once(_cache_tokens)
    tokens = _cache_tokens(rig, "--kv-cache-dtype", "fp8")
    return Figure([tokens], note=f"{tokens / plain:.2f} times as many")


def _launches(rig: Rig) -> tuple[Figure, Figure]:
    folder = rig.checkpoint().result()
    rig.release()
    rig.session.settle()
    ceiling = min(weights.read_seconds(folder, rig.ceilings.threads) for _ in range(2))
    seconds = []
    for _ in range(2):
        rig.release()
        start = time.perf_counter()
        server = rig.server(folder=folder)
        (reply,) = play(server.url, [call({"prompt": LAUNCH_PROMPT}, 1)])
        seconds.append(reply.arrivals[0] - start)
    play(server.url, text_calls(rig, 1, rig.sizes.short_prompt, 8))
    phases = "".join(re.findall(r"Loaded: (.*)", server.log()))
    peer = rig.peer_seconds_to_launch
    return (
        Figure(seconds, ceiling, peer and LAUNCH_SHARE_OF_PEER * peer, phases),
        Figure([monitor.resident_gib(server.process.pid)]),
    )


def launch(rig: Rig) -> Figure:
    return rig.once(_launches)[0]


def host_memory_at_launch(rig: Rig) -> Figure:
    return rig.once(_launches)[1]
