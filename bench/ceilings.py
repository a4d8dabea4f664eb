"""Measures what a device can do at best. As a program, it prints the CPU's rate of arithmetic."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import timeit
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from bench.costs import Flops

ROOT = Path(__file__).resolve().parent.parent


class Unavailable(Exception):
    """Something that this machine lacks. Its rows are skipped, and do not count as failures."""


@dataclass(frozen=True)
class Ceilings:
    device: str
    threads: int  # Of the host.
    bytes_per_second: float
    burst: Flops  # Each second, as is `sustained`.
    sustained: Flops

    def seconds(self, work: Flops, sustained: bool = False) -> float:
        rate = self.sustained if sustained else self.burst
        return work.bf16 / rate.bf16 + work.fp8 / rate.fp8

    def __str__(self) -> str:
        def tflops(burst: float, sustained: float) -> str:
            return f"{burst / 1e12:.4g} TFLOP/s ({sustained / 1e12:.4g} sustained)"

        rates = tflops(self.burst.bf16, self.sustained.bf16)
        if self.burst.fp8 != self.burst.bf16:
            rates += f", in FP8 {tflops(self.burst.fp8, self.sustained.fp8)}"
        return f"{self.device}: reads {self.bytes_per_second / 1e9:,.1f} GB/s; GEMMs reach {rates}"


def json_of(*command: object, env: dict[str, str] | None = None) -> Any:
    """What a program prints. Raises RuntimeError with its complaint if it fails."""
    words = [str(word) for word in command]
    variables = {**os.environ, **(env or {})}
    done = subprocess.run(
        words, capture_output=True, text=True, env=variables, cwd=ROOT, timeout=300
    )
    if done.returncode != 0:
        raise RuntimeError(done.stderr.strip() or f"{words[0]} exited with {done.returncode}")
    return json.loads(done.stdout)


def thread_variables(threads: int) -> dict[str, str]:
    """Numerical libraries count the host's cores, which a container may not have."""
    return {f"{library}_NUM_THREADS": str(threads) for library in ("OMP", "MKL", "OPENBLAS")}


def measure(device: str, programs: Path) -> Ceilings:
    if device == "cpu":
        found = json_of(programs / "cpu_ceilings")
        threads = found["threads"]
        flops = json_of(sys.executable, "-m", "bench.ceilings", env=thread_variables(threads))
        flops = max(flops, found["gflops"] * 1e9)
        rate = Flops(bf16=flops, fp8=flops)  # The CPU multiplies every format in float32.
        return Ceilings(found["device"], threads, found["read_gb_per_s"] * 1e9, rate, rate)
    try:
        found = json_of(programs / "cuda_ceilings")
    except RuntimeError as error:
        raise Unavailable(error) from error
    rates = []
    for kind in ("", "sustained_"):
        bf16 = found[f"{kind}bf16_tflops"]
        fp8 = found.get(f"{kind}fp8_tflops", bf16)  # Not every GPU has FP8 tensor cores.
        rates.append(Flops(1e12 * bf16, 1e12 * fp8))
    threads = len(os.sched_getaffinity(0))
    return Ceilings(found["device"], threads, found["read_gb_per_s"] * 1e9, *rates)


def float32_gemm_flops(size: int = 3072) -> float:
    left, right, out = np.random.default_rng(0).random((3, size, size), np.float32)
    return 2 * size**3 / min(timeit.repeat(lambda: np.matmul(left, right, out), number=1, repeat=4))


if __name__ == "__main__":
    print(float32_gemm_flops())
