"""The rows, with their targets, in the order in which they run.

Rows that only the card takes part in come first, while the host still makes the others' inputs.
An MoE model starts with a row that measures routing, so that the timed server starts only once.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from bench import models, resources, rivals, speed
from bench.loads import Load
from bench.models import Model
from bench.results import Figure
from bench.rig import Rig, Sizes

CPU_TARGET_SHARE = 0.8
HOST_GIB = 2
MEDIA_CACHE_GIB = 4  # The default of --mm-processor-cache-gb.

Measure = Callable[[Rig], Figure]


@dataclass(frozen=True)
class Row:
    key: str
    work: str
    unit: str
    measure: Measure
    target: float | None = None
    needs: tuple[Callable[[Rig], object], ...] = ()  # Inputs to start making early.
    engine: str = "foveal"
    is_limit: bool = False
    load: Callable[[Sizes], Load] | None = None  # If it asks how an MoE model routes one.

    @property
    def lower_is_better(self) -> bool:
        return self.is_limit or self.unit in ("ms", "s")

    def by(self, engine: str, measure: Measure, *needs: Callable[[Rig], object]) -> Row:
        return replace(self, engine=engine, measure=measure, target=None, needs=needs, load=None)


def _aiming_at_share(measure: Measure) -> Measure:
    def run(rig: Rig) -> Figure:
        figure = measure(rig)
        return replace(figure, target=figure.ceiling and CPU_TARGET_SHARE * figure.ceiling)

    return run


def _decode(target: float | None) -> Row:
    return Row("decode", "one stream", "tok/s", speed.decode, target)


def _under_load(
    key: str,
    work: str,
    unit: str,
    measure: Callable[[Rig, Load], Figure],
    load: Callable[[Sizes], Load],
    target: float | None = None,
    needs: tuple[Callable[[Rig], object], ...] = (),
) -> Row:
    return Row(key, work, unit, lambda rig: measure(rig, load(rig.sizes)), target, needs, load=load)


def _prefill_2k(target: float | None = None) -> Row:
    def load(sizes: Sizes) -> Load:
        return Load(1, sizes.long_prompt, 1)

    measure = partial(speed.prefill, runs=7)
    return _under_load("prefill-2k", "prefill of 2,048", "ms", measure, load, target)


def _step(streams: int, target: float) -> Row:
    def load(sizes: Sizes) -> Load:
        return Load(streams, sizes.prompt - sizes.reply // 2, sizes.reply)

    return _under_load("step", f"step of {streams} streams", "ms", speed.step, load, target)


def _streams(count: int, part_of_long_reply: float = 1) -> Row:
    def load(sizes: Sizes) -> Load:
        reply = int(part_of_long_reply * sizes.long_reply)
        return Load(min(count, sizes.requests), sizes.short_prompt, reply)

    return _under_load(f"streams-{count}", f"{count} streams", "tok/s", speed.throughput, load)


def _saturated(target: float | None = None) -> Row:
    def load(sizes: Sizes) -> Load:
        return Load(sizes.requests, sizes.prompt, sizes.reply)

    measure = partial(speed.throughput, with_prompts=True)
    return _under_load("saturated", "saturated", "tok/s", measure, load, target)


PREFILL_16K = _under_load(
    "prefill-16k",
    "prefill of 16,384",
    "ms",
    partial(speed.prefill, runs=3),
    lambda sizes: Load(1, sizes.longest_prompt, 1),
)
STREAMS = [_streams(8), _streams(32), _streams(256, 0.75)]
LONGEST_GAP = _under_load(
    "longest-gap",
    "longest gap",
    "ms",
    resources.longest_gap,
    lambda sizes: Load(16, sizes.short_prompt // 2, sizes.long_reply),
    needs=(Rig.other_large_photos,),
)


def _gap(percentile: int) -> Row:
    gap = partial(resources.mixed_gap, percentile=percentile)
    work = f"mixed load, p{percentile} gap"
    return Row(f"mixed-p{percentile}", work, "ms", gap, needs=(Rig.large_photos,))


def _launch(target: float | None) -> Row:
    return Row("launch", "launch to first token", "s", resources.launch, target, (Rig.checkpoint,))


def _limit(key: str, work: str, unit: str, measure: Measure, target: float | None = None) -> Row:
    needs = (Rig.checkpoint,) if "launch" in key else (Rig.huge_picture, Rig.clip)
    return Row(key, work, unit, measure, target, needs, is_limit=True)


def _rows_of_8b() -> list[Row]:
    decode = _decode(190)
    prefill = _prefill_2k(48)
    tower = Row("tower", "vision tower", "ms", speed.tower, 12)
    fp8_decode = partial(speed.long_decode, fp8_cache=True)
    host_peak = HOST_GIB + MEDIA_CACHE_GIB
    return [
        Row("cache", "cache", "tokens", resources.cache),
        decode,
        Row("32k", "one stream at 32k", "tok/s", speed.long_decode, 135),
        _step(128, 13),
        *STREAMS,
        _saturated(34_000),
        Row("constrained", "constrained against free", "%", speed.constrained, 90),
        prefill,
        PREFILL_16K,
        Row("jpeg", "JPEG to first token", "ms", speed.jpeg, 50, (Rig.photos,)),
        _gap(50),
        _gap(99),
        LONGEST_GAP,
        Row("busy", "GPU busy under images", "%", resources.busy, 95, (Rig.many_photos,)),
        _limit("memory-card", "peak GPU memory", "%", resources.gpu_memory),
        _limit("memory-host", "peak host memory", "GiB", resources.host_memory, host_peak),
        Row("kv8-cache", "FP8 cache", "tokens", resources.fp8_cache),
        Row("kv8-32k", "one stream at 32k, FP8 cache", "tok/s", fp8_decode),
        _launch(2),
        _limit("launch-host", "host memory", "GiB", resources.host_memory_at_launch, HOST_GIB),
        tower,
        decode.by("transformers", rivals.decode, Rig.idle_peer),
        prefill.by("transformers", rivals.prefill, Rig.idle_peer),
        tower.by("transformers", rivals.tower, Rig.idle_peer),
    ]


def _rows_on_cpu() -> list[Row]:
    decode = Row("decode", "one stream", "tok/s", _aiming_at_share(speed.decode))
    prefill = Row("prefill", "prefill of 256", "tok/s", _aiming_at_share(speed.prefill_rate))
    launch = _launch(None)
    return [
        launch.by("transformers", rivals.launch, Rig.checkpoint),
        decode.by("transformers", rivals.decode),
        prefill.by("transformers", rivals.prefill_rate),
        launch,
        decode,
        prefill,
        decode.by("llama.cpp", rivals.llama_decode),
        prefill.by("llama.cpp", rivals.llama_prefill_rate),
    ]


def _rows_of_share() -> list[Row]:
    return [_prefill_2k(), _decode(None)]


BATCHED = [_prefill_2k(), PREFILL_16K, *STREAMS, _saturated(), LONGEST_GAP]
FOUR_BIT = [_prefill_2k(), _streams(32), _decode(None)]
SPLIT = (models.VL_8B, models.HYBRID_122B)

TABLE: list[tuple[Model, list[Row]]] = [
    (models.VL_8B, _rows_of_8b()),
    (models.VL_8B_FP8, [*BATCHED, _decode(None)]),
    (models.VL_8B_W4A16, FOUR_BIT),
    (models.VL_8B_NVFP4, FOUR_BIT),
    (models.VL_30B, [_prefill_2k(), PREFILL_16K, _step(32, 21), _saturated(), _decode(350)]),
    (models.VL_30B_FP8, [*BATCHED, _decode(480)]),
    (models.HYBRID_35B, [_decode(340)]),
    (models.HYBRID_35B_FP8, [*BATCHED, _decode(None)]),
    (models.HYBRID_122B, [_decode(250)]),
    (models.QWEN2_5_VL_7B, [_prefill_2k(), _saturated(), _decode(None)]),
    (models.GLM_9B, [_decode(160)]),
    (models.GEMMA_4B, [_decode(330)]),
    (models.GEMMA4_31B, [_prefill_2k(), PREFILL_16K, _saturated(), _decode(None)]),
    (models.GEMMA4_26B, [_prefill_2k(), _saturated(), _decode(None)]),
    *((model.share(ranks), _rows_of_share()) for model in SPLIT for ranks in (2, 4, 8)),
    (models.SMALL_TEXT, _rows_on_cpu()),
    (models.SMALL_TEXT_W4A16, [_decode(None), _decode(None).by("llama.cpp", rivals.llama_decode)]),
]


def name_of(model: Model, row: Row) -> str:
    return f"{'gpu' if model.device == 'cuda' else 'cpu'}-{model.key}-{row.key}"


def matches(word: str, model: Model, row: Row) -> bool:
    """Whether each part of `word` is the row's engine or a part of its name."""
    return set(word.lower().split("-")) <= {row.engine, *name_of(model, row).split("-")}
