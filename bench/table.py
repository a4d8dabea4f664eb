"""The rows, with their targets, in the order in which they run.

Rows that only the card takes part in come first, while the host still makes the others' inputs.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from bench import models, resources, rivals, speed
from bench.models import Model
from bench.results import Figure
from bench.rig import Rig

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

    @property
    def lower_is_better(self) -> bool:
        return self.is_limit or self.unit in ("ms", "s")

    def by(self, engine: str, measure: Measure, *needs: Callable[[Rig], object]) -> Row:
        return replace(self, engine=engine, measure=measure, target=None, needs=needs)


def _aiming_at_share(measure: Measure) -> Measure:
    def run(rig: Rig) -> Figure:
        figure = measure(rig)
        return replace(figure, target=figure.ceiling and CPU_TARGET_SHARE * figure.ceiling)

    return run


def _decode(target: float | None) -> Row:
    return Row("decode", "one stream", "tok/s", speed.decode, target)


def _step(streams: int, target: float) -> Row:
    work = f"step of {streams} streams"
    return Row("step", work, "ms", partial(speed.step, streams=streams), target)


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
    prefill = Row("prefill", "prefill of 2,048", "ms", speed.prefill, 48)
    tower = Row("tower", "vision tower", "ms", speed.tower, 12)
    fp8_decode = partial(speed.long_decode, fp8_cache=True)
    host_peak = HOST_GIB + MEDIA_CACHE_GIB
    return [
        Row("cache", "cache", "tokens", resources.cache),
        decode,
        Row("32k", "one stream at 32k", "tok/s", speed.long_decode, 135),
        _step(128, 13),
        Row("saturated", "saturated", "tok/s", speed.saturated, 34_000),
        Row("constrained", "constrained against free", "%", speed.constrained, 90),
        prefill,
        Row("jpeg", "JPEG to first token", "ms", speed.jpeg, 50, (Rig.photos,)),
        _gap(50),
        _gap(99),
        Row("busy", "GPU busy under pictures", "%", resources.busy, 95, (Rig.many_photos,)),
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
    return [_decode(None), Row("prefill", "prefill of 2,048", "ms", speed.prefill)]


SPLIT = (models.VL_8B, models.HYBRID_122B)

TABLE: list[tuple[Model, list[Row]]] = [
    (models.VL_8B, _rows_of_8b()),
    (models.VL_30B, [_decode(350), _step(32, 21)]),
    (models.VL_30B_FP8, [_decode(480)]),
    (models.HYBRID_35B, [_decode(340)]),
    (models.HYBRID_122B, [_decode(250)]),
    (models.GLM_9B, [_decode(160)]),
    (models.GEMMA_4B, [_decode(330)]),
    *((model.share(ranks), _rows_of_share()) for model in SPLIT for ranks in (2, 4, 8)),
    (models.SMALL_TEXT, _rows_on_cpu()),
]


def name_of(model: Model, row: Row) -> str:
    return f"{'gpu' if model.device == 'cuda' else 'cpu'}-{model.key}-{row.key}"


def matches(word: str, model: Model, row: Row) -> bool:
    """Whether each part of `word` is the row's engine or a part of its name."""
    return set(word.lower().split("-")) <= {row.engine, *name_of(model, row).split("-")}
