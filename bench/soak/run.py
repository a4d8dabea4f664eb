"""Starts the servers of a soak, plays its traffic, and gathers what the checks need."""

from __future__ import annotations

import asyncio
import contextlib
import functools
import json
import socket
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.monitor import Card
from bench.soak import checks, streams, vitals
from bench.soak.calls import Call, Good, Outcome, play_alone, play_together
from bench.soak.checks import Check, Rest
from bench.soak.media import MediaHost
from bench.soak.mix import Mix
from tools.server import Server, least_cache_bytes, serve

AT_A_TIME = 64
MOST_CONTROLS = 200
HEALTH_PROBES = 200
# In nats, for float16. `Comparison` has the rule, and `checks.controls` shows that it can fail.
GPU_TOLERANCE = 0.025
# Outputs must span several pages to cause a preemption, and a GPU's pages are longer.
CONTEXTS = {"cpu": 640, "cuda": 1024}

ENVIRONMENT = {
    "no_proxy": "127.0.0.1",
    # A busy machine must not pass for a slow host or an idle client.
    "VLLM_IMAGE_FETCH_TIMEOUT": "300",
    "VLLM_VIDEO_FETCH_TIMEOUT": "300",
    "VLLM_HTTP_TIMEOUT_KEEP_ALIVE": "300",
}
# Steps end inside prompts and pictures, and the cache of prepared media is soon full.
CROWDED = ("--max-num-batched-tokens", "128", "--mm-processor-cache-gb", "0.004")
# Media must wait for room, and whatever is not given back soon shuts requests out.
TIGHT_BUDGETS = {
    "FOVEAL_MAX_DECODED_MEDIA_BYTES": "72M",  # Measuring a clip takes 64M.
    "FOVEAL_MAX_FETCHED_MEDIA_BYTES": "16K",
    "FOVEAL_HTTP_MAX_PENDING_BODY_SIZE": "16M",
    "FOVEAL_HTTP_MAX_CONNECTIONS": "512",
}
SHORT_QUEUE = ("--max-num-queued-reqs", "512", "--max-num-queued-tokens", "200000")
COLD = ("--no-enable-prefix-caching", "--mm-processor-cache-gb", "0", "--max-num-seqs", "1")
# At a fixed depth, drafts are verified however crowded the steps are.
WITH_DRAFTS = ("--speculative-config", '{"num_speculative_tokens_per_batch_size": [[1, 99, 3]]}')
WITHOUT_DRAFTS = ("--spec-method", "none")
# The pool holds this many requests of the greatest length.
POOL_CONTEXTS = 3


@dataclass(frozen=True)
class Subject:
    program: Path
    model: Path
    device: str = "cpu"
    flags: Sequence[str] = ()  # Further ones, for the server under load.
    ranks: int = 1

    @functools.cached_property
    def config(self) -> dict[str, object]:
        return dict(json.loads((self.model / "config.json").read_text()))

    @property
    def context(self) -> int:
        return CONTEXTS[self.device]

    @property
    def tolerance(self) -> float:
        return GPU_TOLERANCE if self.device == "cuda" else 0

    def serve(
        self, *flags: object, env: Mapping[str, str] | None = None
    ) -> contextlib.AbstractContextManager[Server]:
        words = ("--max-model-len", self.context, "-tp", self.ranks, *self._device_flags(), *flags)
        words += ("--allowed-media-domains", "127.0.0.1")
        return serve(self.program, self.model, *words, env={**ENVIRONMENT, **(env or {})})

    def _device_flags(self) -> list[str]:
        if self.device == "cpu":
            # So small a model gains nothing from threads, and the client needs a core.
            return ["--device", "cpu", "--cpu-threads", "1"]
        # Processed logprobs show the near-ties that penalties and grammars make.
        flags = ["--device", "cuda", "--dtype", "float16", "--logprobs-mode", "processed_logprobs"]
        text = self.config.get("text_config")
        if isinstance(text, dict) and "num_experts" in text:
            # A near-tie between experts shows in no logprob, and moves all that follow.
            key = "top_k_experts" if "top_k_experts" in text else "num_experts_per_tok"
            every = {"text_config": {key: text["num_experts"]}}
            flags += ["--hf-overrides", json.dumps(every)]
        return flags


def endure(
    subject: Subject, host: MediaHost, calls: Sequence[Call]
) -> tuple[dict[Call, Outcome], list[Check]]:
    """Plays the calls in rounds, and looks at the server at rest after each."""
    rounds = max(2, min(10, len(calls) // 1000 * 2))
    ends = [len(calls) * number // rounds for number in range(rounds + 1)]
    pool_bytes = POOL_CONTEXTS * least_cache_bytes(functools.partial(subject.serve, *CROWDED))
    card = Card() if subject.device == "cuda" else None
    outcomes: dict[Call, Outcome] = {}
    rests = []
    flags = (
        *CROWDED,
        *SHORT_QUEUE,
        *WITH_DRAFTS,
        "--kv-cache-memory-bytes",
        pool_bytes,
        *subject.flags,
    )
    with subject.serve(*flags, env=TIGHT_BUDGETS) as server:
        pid = server.process.pid
        for start, end in zip(ends, ends[1:], strict=False):
            outcomes |= asyncio.run(play_together(server, host, calls[start:end], AT_A_TIME))
            if server.process.poll() is not None:
                raise RuntimeError(f"foveal ended with this log:\n{server.log()[-3000:]}")
            left, handles = vitals.work_left(server), vitals.settled_handles(pid)
            card_mib = card.used_mib() if card else None
            rests.append(Rest(end, left, handles, vitals.resident_mib(pid), card_mib))
        counts, log = vitals.read_counts(server), server.log()
    return outcomes, [
        *checks.others(outcomes, counts),
        checks.server_errors(log, counts),
        checks.pressure(counts),
        checks.pages(rests),
        *checks.memory(rests),
        checks.handles(rests[rounds // 2 - 1].handles, rests[-1].handles),
    ]


def ask_alone(subject: Subject, host: MediaHost, calls: Sequence[Good]) -> list[Outcome]:
    """On another server, with every prompt in one step and no cache."""
    flags = (*COLD, "--max-num-batched-tokens", subject.context, "--kv-cache-memory-bytes", "64M")
    with subject.serve(*flags, *WITHOUT_DRAFTS, env={"VLLM_SERVER_DEV_MODE": "1"}) as server:
        return asyncio.run(play_alone(server, host, calls))


def soak(subject: Subject, requests: int, seed: int = 0, clip_files: bool = True) -> list[Check]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        host = MediaHost(listener)
        mix = Mix(seed, host, subject.context, "video_token_id" in subject.config, clip_files)
        calls = mix.calls(requests)
        good = [call for call in calls if isinstance(call, Good)]
        seeing = [call for call in good if call.kind not in ("text", "completion")]
        controls = seeing[: min(MOST_CONTROLS, requests // 10)]
        twins = [mix.good(call.number, altered=True) for call in controls]
        outcomes, under_load = endure(subject, host, calls)
        alone = ask_alone(subject, host, good + twins)
    solos = dict(zip(good, alone[: len(good)], strict=True))
    altered = dict(zip(controls, alone[len(good) :], strict=True))
    return [
        checks.answers(outcomes, solos, subject.tolerance),
        checks.controls(outcomes, altered, subject.tolerance),
        *under_load,
    ]


def crowd(subject: Subject, count: int) -> Iterator[Check]:
    with subject.serve(*streams.FLAGS, *subject.flags, env=streams.ENVIRONMENT) as server:
        with streams.open_streams(server, count):
            seconds = []
            for _ in range(HEALTH_PROBES):
                seconds.append(streams.health_seconds(server))
                time.sleep(0.005)
            still_open = vitals.read_counts(server)["server_load"]
        left = vitals.work_left(server)
    yield checks.health(count, still_open, seconds)
    yield Check(
        "hanging up", "all at once: no page or request is held", [str(left)] if left else []
    )
