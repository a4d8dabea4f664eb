"""The series of /metrics as objects."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass

_SAMPLE = re.compile(r"([\w:]+)(?:\{(.*)\})? (\S+)")
_LABEL = re.compile(r'(\w+)=("(?:[^"\\]|\\.)*")')


@dataclass
class Metric:
    name: str
    labels: dict[str, str]


@dataclass
class Counter(Metric):
    value: int


@dataclass
class Gauge(Metric):
    value: float


@dataclass
class Vector(Metric):
    """Counters by the position of a draft."""

    values: list[int]


@dataclass
class Histogram(Metric):
    count: int
    sum: float
    buckets: dict[str, int]  # Cumulative, by upper bound.


def parse_metrics(text: str) -> list[Metric]:
    """Parses Prometheus' text format."""
    metrics: list[Metric] = []
    histograms: dict[str, Histogram] = {}
    vectors: dict[str, Vector] = {}
    family = kind = ""
    for line in text.split("\n"):
        if line.startswith("# TYPE "):
            family, kind = line.split()[2:]
        if not (sample := _SAMPLE.fullmatch(line)) or not family.startswith("vllm:"):
            continue
        pairs = _LABEL.findall(sample[2] or "")
        labels = {name: json.loads(quoted, strict=False) for name, quoted in pairs}
        value = float(sample[3])
        if labels.pop("position", None) is not None:
            vector = vectors.setdefault(
                f"{family}{labels}", Vector(family.removesuffix("_total"), labels, [])
            )
            if not vector.values:
                metrics.append(vector)
            vector.values.append(int(value))
        elif kind == "counter":
            metrics.append(Counter(family.removesuffix("_total"), labels, int(value)))
        elif kind == "gauge":
            metrics.append(Gauge(family, labels, value))
        else:
            bound = labels.pop("le", None)
            series = f"{family}{labels}"
            if series not in histograms:
                histograms[series] = Histogram(family, labels, 0, 0.0, {})
                metrics.append(histograms[series])
            if bound is not None:
                histograms[series].buckets[bound] = int(value)
            elif sample[1].endswith("_count"):
                histograms[series].count = int(value)
            elif sample[1].endswith("_sum"):
                histograms[series].sum = value
    return metrics
