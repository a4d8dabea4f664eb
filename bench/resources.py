"""What foveal does with the card and the host: under images, at its limits, and at launch."""

from __future__ import annotations

import itertools
import re
import statistics
import time
from collections.abc import Sequence

import numpy as np

from bench import monitor, weights
from bench.client import Call, call, play
from bench.loads import Load, random_prompt
from bench.media import Chat
from bench.results import Figure
from bench.rig import Rig
from bench.routing import experts_touched
from bench.speed import step_seconds, text_calls

MIXED_STREAMS = 32
ENDLESS_TOKENS = 3000
FIRST_IMAGE_SECONDS = 0.3
PAUSE_INTERVALS = 0.3
OPEN_IMAGES = 32
LAUNCH_PROMPT = "Hello"
LAUNCH_SHARE_OF_PEER = 0.2


def _gaps_under_images(
    rig: Rig, load: Load, images: Sequence[Call], most_open: int = 1024, seconds: float = 0
) -> list[float]:
    """Milliseconds between the tokens of text streams, from the first image on."""
    prompts = [random_prompt(rig.model.config, load.prompt_tokens) for _ in range(load.streams)]
    calls = [call(prompt, ENDLESS_TOKENS, background=True) for prompt in prompts]
    replies = play(rig.server().url, [*calls, *images], most_open, seconds)
    streams, first_image = replies[: load.streams], replies[load.streams]
    if any(len(stream.arrivals) == ENDLESS_TOKENS for stream in streams):
        raise RuntimeError("a text stream ended before the images did")
    pairs = (pair for stream in streams for pair in itertools.pairwise(stream.arrivals))
    return [1000 * (later - earlier) for earlier, later in pairs if later > first_image.sent]


def _warmed_up_by_first(rig: Rig, chats: Sequence[Chat]) -> Sequence[Chat]:
    rig.session.settle()
    play(rig.server().url, [call(chats[0], 1)])
    return chats[1:]


def longest_gap(rig: Rig, load: Load) -> Figure:
    """Each large image is sent a pause after the one before it is answered.

    The ceiling is one decode step, as if no stream ever waited for an image.
    """
    touched = experts_touched(rig, load)
    chats = _warmed_up_by_first(rig, rig.other_large_photos().result())
    pause = PAUSE_INTERVALS * rig.sizes.photo_interval_seconds
    images = [call(chat, 1, at=FIRST_IMAGE_SECONDS, pause=pause) for chat in chats]
    gaps = _gaps_under_images(rig, load, images, most_open=load.streams + 1)
    ceiling = step_seconds(rig, load.mean_context, load.streams, touched)
    return Figure([max(gaps)], 1000 * ceiling, experts_touched=touched)


def _mixed_gaps(rig: Rig) -> list[float]:
    """A large image comes at each interval, and the streams go on for one more."""
    interval = rig.sizes.photo_interval_seconds
    chats = _warmed_up_by_first(rig, rig.large_photos().result())
    images = [call(chat, 16, FIRST_IMAGE_SECONDS + i * interval) for i, chat in enumerate(chats)]
    load = Load(MIXED_STREAMS, rig.sizes.short_prompt, ENDLESS_TOKENS)
    return _gaps_under_images(rig, load, images, seconds=images[-1].at + interval)


def mixed_gap(rig: Rig, percentile: float) -> Figure:
    gaps = rig.once(_mixed_gaps)
    note = f"of {len(gaps):,} gaps"
    return Figure([float(np.percentile(gaps, percentile))], note=note)


def busy(rig: Rig) -> Figure:
    url, calls = rig.server().url, [call(chat, 8) for chat in rig.many_photos().result()]
    rig.session.settle()
    with monitor.sampling(monitor.Card().busy_percent) as samples:
        replies = play(url, calls, most_open=OPEN_IMAGES)
    # A reading looks back by up to a second, so the load's first third is left out.
    start, end = replies[0].sent, max(reply.arrivals[0] for reply in replies)
    inside = [value for when, value in samples if start + (end - start) / 3 <= when <= end]
    note = f"{len(replies) / (end - start):.1f} images a second"
    return Figure([statistics.fmean(inside or [samples[-1][1]])], note=note)


def _peaks(rig: Rig) -> tuple[Figure, Figure]:
    server = rig.server()
    calls = [call(chat.result(), 4) for chat in (rig.huge_picture(), rig.clip())]
    with (
        monitor.sampling(monitor.Card().used_percent) as card,
        monitor.sampling(lambda: monitor.resident_gib(server.process.pid)) as host,
    ):
        picture, clip = play(server.url, calls)
    note = f"an image of {picture.prompt_tokens:,} tokens and a video of {clip.prompt_tokens:,}"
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
