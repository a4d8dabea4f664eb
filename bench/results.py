"""Measured figures, as lines of a table and as JSON."""

from __future__ import annotations

import json
import statistics
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

HEADER = (
    f"  {'Row':<34}{'Engine':<13}{'Median':>9} {'':<7}{'Range':>15}"
    f"{'Target':>9} {'':<6}{'Ceiling':>9}{'Share':>7}{'Experts':>9}"
)


@dataclass(frozen=True)
class Figure:
    samples: list[float]
    ceiling: float | None = None
    target: float | None = None  # Where it depends on this run.
    note: str = ""
    experts_touched: float | None = None  # The share of a layer's experts, in one step.


@dataclass(frozen=True)
class Result:
    row: str
    work: str
    engine: str
    device: str
    unit: str
    lower_is_better: bool
    target: float | None = None
    samples: list[float] = field(default_factory=list)
    ceiling: float | None = None
    note: str = ""
    experts_touched: float | None = None
    error: str = ""
    skipped: str = ""

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def share(self) -> float:
        return self.share_of(self.median)

    def share_of(self, value: float) -> float:
        assert self.ceiling is not None
        return self.ceiling / value if self.lower_is_better else value / self.ceiling

    def __str__(self) -> str:
        start = f"  {self.row:<34}{self.engine:<13}"
        if not self.samples:
            return start + (f"skipped: {self.skipped}" if self.skipped else f"FAILED: {self.error}")
        spread = "-".join(map(digits, sorted({min(self.samples), max(self.samples)})))
        verdict = ""
        if self.target is not None:
            met = self.median <= self.target if self.lower_is_better else self.median >= self.target
            verdict = "met" if met else "short"
        share = f"{self.share:.0%}" if self.ceiling else ""
        experts = f"{self.experts_touched:.0%}" if self.experts_touched else ""
        return (
            f"{start}{digits(self.median):>9} {self.unit:<7}"
            f"{spread if len(self.samples) > 1 else '':>15}{digits(self.target):>9} {verdict:<6}"
            f"{digits(self.ceiling):>9}{share:>7}{experts:>9}  {self.note}"
        ).rstrip()


def digits(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.{0 if value >= 1000 else 1 if value >= 20 else 2}f}"


def save(path: Path, ceilings: list[dict[str, Any]], results: list[Result]) -> None:
    saved = {"ceilings": ceilings, "results": [asdict(each) for each in results]}
    path.write_text(json.dumps(saved, indent=1) + "\n")


def load(path: Path) -> list[Result]:
    try:
        return [Result(**fields) for fields in json.loads(path.read_text("utf-8-sig"))["results"]]
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a file of `make bench`'s --json: {error}") from error
