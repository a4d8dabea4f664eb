"""Samples what the card and the server's process are doing."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from bench.ceilings import Unavailable

SAMPLE_SECONDS = 0.02


class _Utilization(ctypes.Structure):
    _fields_ = [("gpu", ctypes.c_uint), ("memory", ctypes.c_uint)]


class _Memory(ctypes.Structure):
    _fields_ = [
        ("version", ctypes.c_uint),
        *((name, ctypes.c_ulonglong) for name in ("total", "reserved", "free", "used")),
    ]


def open_library() -> ctypes.CDLL:
    try:
        return ctypes.CDLL("libnvidia-ml.so.1")
    except OSError as error:
        raise Unavailable(error) from error


class Card:
    """The first visible GPU, as the driver's management library (NVML) sees it."""

    def __init__(self) -> None:
        self._library = open_library()
        self._handle = ctypes.c_void_p()
        self._call("nvmlInit_v2")
        first = os.environ.get("CUDA_VISIBLE_DEVICES", "").partition(",")[0].strip() or "0"
        if first.isdigit():
            self._call("nvmlDeviceGetHandleByIndex_v2", int(first), ctypes.pointer(self._handle))
        else:
            self._call("nvmlDeviceGetHandleByUUID", first.encode(), ctypes.pointer(self._handle))

    def busy_percent(self) -> float:
        """The share of the driver's last sampling period in which a kernel ran."""
        rates = _Utilization()
        self._call("nvmlDeviceGetUtilizationRates", self._handle, ctypes.pointer(rates))
        return float(rates.gpu)

    def used_percent(self) -> float:
        """Of the memory that programs can have, by all of them together."""
        memory = self._memory()
        return float(100 - 100 * memory.free / (memory.total - memory.reserved))

    def used_mib(self) -> float:
        """By all programs together."""
        return float(self._memory().used / 2**20)

    def _memory(self) -> _Memory:
        memory = _Memory(version=ctypes.sizeof(_Memory) | 2 << 24)
        self._call("nvmlDeviceGetMemoryInfo_v2", self._handle, ctypes.pointer(memory))
        return memory

    def _call(self, name: str, *arguments: Any) -> None:
        if status := getattr(self._library, name)(*arguments):
            raise RuntimeError(f"{name} failed with status {status}")


def resident_gib(pid: int) -> float:
    """The process's peak so far, or its present size where the system keeps no peak."""
    status = Path(f"/proc/{pid}/status").read_text()
    return max(int(kib) for kib in re.findall(r"Vm(?:HWM|RSS):\s*(\d+)", status)) / 2**20


@contextlib.contextmanager
def sampling(read: Callable[[], float]) -> Iterator[list[tuple[float, float]]]:
    """Fills a list with times and readings while the block runs, and once after it."""
    samples = [(time.perf_counter(), read())]
    done = threading.Event()

    def sample() -> None:
        while not done.wait(SAMPLE_SECONDS):
            samples.append((time.perf_counter(), read()))

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()
    samples.append((time.perf_counter(), read()))
