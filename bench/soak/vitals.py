"""What a server's process holds, and what it says of its own work."""

from __future__ import annotations

import contextlib
import ctypes
import os
import re
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from tools.server import Server

# Each is 0 once no request is open.
WORK = ("server_load", "num_requests_running", "num_requests_waiting", "kv_cache_usage_perc")
# How long the process must hold the same descriptors, threads and children to count as settled.
SETTLED_SECONDS = 0.25


def status_mib(pid: int, field: str) -> float:
    """A size in /proc/PID/status, such as VmRSS; 0 for a process that has ended."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        if found := re.search(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) / 1024
    return 0


def resident_mib(pid: int) -> float:
    """Without mapped files, such as the program's, whose pages come and go as the kernel likes."""
    return status_mib(pid, "VmRSS") - status_mib(pid, "RssFile")


def stat_fields(pid: int | str) -> list[str]:
    """/proc/PID/stat from its third field on."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def children_of(pid: int) -> list[int]:
    """Those that have ended and were never waited for count too."""
    children = []
    for other in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if int(stat_fields(other)[1]) == pid:
                children.append(int(other))
    return children


def cpu_seconds(pid: int) -> float:
    """Of all its threads, and of the children that it has waited for."""
    clock = ctypes.c_int()
    if error := ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock)):
        raise OSError(error, os.strerror(error))
    child_ticks = sum(map(int, stat_fields(pid)[13:15]))
    return time.clock_gettime(clock.value) + child_ticks / os.sysconf("SC_CLK_TCK")


@dataclass(frozen=True)
class Handles:
    descriptors: int
    threads: int
    children: int

    @staticmethod
    def of(pid: int) -> Handles:
        descriptors, threads = (len(os.listdir(f"/proc/{pid}/{each}")) for each in ("fd", "task"))
        return Handles(descriptors, threads, len(children_of(pid)))


def settled_handles(pid: int) -> Handles:
    handles = Handles.of(pid)
    for _ in range(40):
        time.sleep(SETTLED_SECONDS)
        earlier, handles = handles, Handles.of(pid)
        if handles == earlier:
            break
    return handles


def read_counts(server: Server) -> Counter[str]:
    """/load, and /metrics summed over engines; an ending is also counted as "finished REASON"."""
    counts: Counter[str] = Counter(server.http.get("/load").json())
    for name, labels, value in re.findall(
        r"^vllm:(\w+)\{(.*)\} (\S+)$", server.http.get("/metrics").text, re.MULTILINE
    ):
        counts.update({name: float(value)})
        if reason := re.search(r'finished_reason="(\w+)"', labels):
            counts.update({f"finished {reason[1]}": float(value)})
    if missing := [name for name in WORK if name not in counts]:
        raise RuntimeError(f"the server does not report {', '.join(missing)}")
    return counts


def work_left(server: Server, patience_seconds: float = 60) -> dict[str, float]:
    """Waits for the server to hold no request and no page. Returns what it holds even so."""
    deadline = time.monotonic() + patience_seconds
    while True:
        counts = read_counts(server)
        left: dict[str, float] = {name: counts[name] for name in WORK if counts[name]}
        if not left or time.monotonic() > deadline:
            return left
        time.sleep(0.02)
