"""Locks and installs the conda-forge environments described in env/.

    environment.py lock NAME            solve env/NAME.in into env/NAME.<platform>.lock
    environment.py install NAME PREFIX  install exactly that lock into PREFIX

It needs py-rattler, which the Makefile puts on PYTHONPATH.
"""

from __future__ import annotations

import argparse
import asyncio
import os
import platform
import sys
from pathlib import Path
from typing import Any

import rattler

ENV_FOLDER = Path(__file__).resolve().parent.parent / "env"
PLATFORMS = {"x86_64": "linux-64", "aarch64": "linux-aarch64"}


def read_specs(path: Path) -> list[str]:
    lines = (line.strip() for line in path.read_text().splitlines())
    return [line for line in lines if line and not line.startswith("#")]


async def solve(specs: list[str], subdir: str) -> list[Any]:
    """Solves for the oldest supported system, so that a lock holds on every machine."""
    system = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in (("__glibc", "2.28"), ("__linux", "4.18"), ("__unix", "0"))
    ]
    records = await rattler.solve(
        ["conda-forge"], specs, platforms=[subdir, "noarch"], virtual_packages=system
    )
    return list(records)


def lock_path(name: str, subdir: str) -> Path:
    return ENV_FOLDER / f"{name}.{subdir}.lock"


async def lock(name: str, subdir: str) -> None:
    records = await solve(read_specs(ENV_FOLDER / f"{name}.in"), subdir)
    lines = sorted(
        f"{r.name.normalized}=={r.version}[build={r.build},sha256={r.sha256.hex()}]"
        for r in records
    )
    header = f"# Solved from {name}.in by `make lock`."
    lock_path(name, subdir).write_text("\n".join([header, *lines]) + "\n")


async def install(name: str, subdir: str, prefix: Path) -> None:
    path = lock_path(name, subdir)
    if not path.exists():
        print(f"No lock for {subdir}: solving env/{name}.in afresh.", file=sys.stderr)
        path = ENV_FOLDER / f"{name}.in"
    records = await solve(read_specs(path), subdir)
    print(f"Installing {len(records)} packages into {prefix}", file=sys.stderr)
    await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


def main() -> None:
    parser = argparse.ArgumentParser(description="Locks and installs foveal's environments.")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("lock").add_argument("name")
    installer = commands.add_parser("install")
    installer.add_argument("name")
    installer.add_argument("prefix", type=Path)
    args = parser.parse_args()

    subdir = PLATFORMS.get(platform.machine()) if sys.platform == "linux" else None
    if subdir is None:
        sys.exit(f"foveal builds on Linux x86_64 and aarch64, not {platform.platform()}.")
    if args.command == "lock":
        asyncio.run(lock(args.name, subdir))
    else:
        asyncio.run(install(args.name, subdir, args.prefix.resolve()))
    # rattler's threads outlive its calls, and now and then crash an interpreter that is finalizing.
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
