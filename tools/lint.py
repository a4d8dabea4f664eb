"""Runs clang-format, clang-tidy, ruff and mypy over the project.

lint.py BUILD_FOLDER   check; the folder holds compile_commands.json
lint.py --format       rewrite the layout of every source
"""

from __future__ import annotations

import argparse
import json
import os
import platform
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLS = ROOT / ".env" / "lint" / "bin"
BUILD_ENV = ROOT / ".env" / "build"
TRIPLET = f"{platform.machine()}-conda-linux-gnu"
COMPILER_FLAGS = [
    f"--gcc-toolchain={BUILD_ENV}",
    f"--sysroot={BUILD_ENV / TRIPLET / 'sysroot'}",
    f"--target={TRIPLET}",
    "-Wno-unknown-warning-option",
]

Command = list[str]


def native_sources() -> list[str]:
    return sorted(
        str(path)
        for folder in ("src", "tests", "bench")
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".h", ".cc", ".cu", ".cuh")
    )


def clang_flags_for_cuda(nvcc_command: str) -> list[str]:
    """clang does not know nvcc's options, so it gets only the include paths and definitions."""
    words = shlex.split(nvcc_command)
    toolkit = Path(next(word for word in words if word.endswith("/nvcc"))).resolve().parent.parent
    flags = [word for word in words if word.startswith(("-I", "-D"))]
    for folder in [words[i + 1] for i, word in enumerate(words) if word == "-isystem"]:
        flags += ["-isystem", folder]
    device = ["-xcuda", "--cuda-device-only", "--cuda-gpu-arch=sm_90a", "-nocudalib"]
    return [*flags, *device, f"--cuda-path={toolkit}", "-Wno-unknown-cuda-version", "-std=c++20"]


def tidy_commands(build: Path) -> list[Command]:
    tidy = [str(TOOLS / "clang-tidy"), "--quiet", *(f"--extra-arg={f}" for f in COMPILER_FLAGS)]
    commands = []
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = entry["file"]
        if source.endswith(".cu"):
            commands.append([*tidy, source, "--", *clang_flags_for_cuda(entry["command"])])
        else:
            commands.append([*tidy, "-p", str(build), source])
    return commands


def run(command: Command) -> bool:
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
    return result.returncode == 0


def main() -> None:
    parser = argparse.ArgumentParser(description="Checks or formats every source.")
    mode = parser.add_mutually_exclusive_group(required=True)
    mode.add_argument("build", type=Path, nargs="?")
    mode.add_argument("--format", action="store_true")
    args = parser.parse_args()

    clang_format, ruff, mypy = (str(TOOLS / name) for name in ("clang-format", "ruff", "mypy"))
    if args.format:
        commands = [[clang_format, "-i", *native_sources()], [ruff, "format"]]
    else:
        commands = [
            [clang_format, "--dry-run", "--Werror", *native_sources()],
            [ruff, "format", "--check"],
            [ruff, "check"],
            [mypy],
            *tidy_commands(args.build.resolve()),
        ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        failures = list(pool.map(run, commands)).count(False)
    if failures:
        sys.exit(f"lint: {failures} of {len(commands)} commands found faults")
    print(f"lint: {len(commands)} commands found no fault")


if __name__ == "__main__":
    main()
