"""What one job costs a running server, and the flags of the programs that tabulate such costs."""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bench.monitor import sampling
from bench.soak import vitals
from tools.server import Server

Job = Callable[[Server], None]


@dataclass(frozen=True)
class Cost:
    cpu_seconds: float
    wall_seconds: float
    peak_mib: float  # Above what the server held before, plus the most that its children held.
    kept_mib: float = 0  # Above what the server held before, once the job is over.

    def __str__(self) -> str:
        return f"{self.cpu_seconds:7.3f} {self.wall_seconds:7.3f} {self.peak_mib:6.1f}"


def cost_of(job: Job, server: Server) -> Cost:
    pid = server.process.pid
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # Forgets the peak so far.
    held, cpu = vitals.status_mib(pid, "VmRSS"), vitals.cpu_seconds(pid)

    def children_mib() -> float:
        return sum(vitals.status_mib(child, "RssAnon") for child in vitals.children_of(pid))

    with sampling(children_mib) as samples:
        start = time.perf_counter()
        job(server)
        wall = time.perf_counter() - start
    peak = vitals.status_mib(pid, "VmHWM") - held + max(mib for _, mib in samples)
    return Cost(vitals.cpu_seconds(pid) - cpu, wall, peak, vitals.status_mib(pid, "VmRSS") - held)


def parse_flags(
    parser: argparse.ArgumentParser, words: Sequence[str] | None, rows: list[str], repeats_help: str
) -> argparse.Namespace:
    add = parser.add_argument
    add("--bin", type=Path, default=Path("build/bin"), help="the built programs")
    add("--only", nargs="+", default=rows, choices=rows, metavar="ROW", help=", ".join(rows))
    add("--repeats", type=int, default=3, help=repeats_help)
    args = parser.parse_args(words)
    if args.repeats < 1:
        parser.error("--repeats must be at least 1")
    return args
