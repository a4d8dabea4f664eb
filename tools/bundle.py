"""Packs programs with the libraries they need, to run on a machine that cannot build them.

    bundle.py ARCHIVE.tgz PROGRAM...

The archive unpacks to ARCHIVE/bin and ARCHIVE/lib. It needs only glibc 2.28 and, for a GPU, the
driver and cuBLASLt.
"""

from __future__ import annotations

import argparse
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

BUILD_ENV = Path(__file__).resolve().parent.parent / ".env" / "build"
STRIP = BUILD_ENV / "bin" / f"{platform.machine()}-conda-linux-gnu-strip"
PATCHELF = BUILD_ENV / "bin" / "patchelf"


def bundled_libraries(program: Path) -> dict[str, Path]:
    """The libraries that `program` takes from the build environment, by the name it asks for."""
    listing = subprocess.run(["ldd", program], check=True, capture_output=True, text=True).stdout
    found = {name: Path(path).resolve() for name, path in re.findall(r"(\S+) => (/\S+)", listing)}
    return {name: path for name, path in found.items() if BUILD_ENV.resolve() in path.parents}


def place(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)
    subprocess.run([STRIP, "--strip-unneeded", target], check=True)
    subprocess.run([PATCHELF, "--set-rpath", "$ORIGIN/../lib", target], check=True)


def main() -> None:
    parser = argparse.ArgumentParser(description="Packs programs with their libraries.")
    parser.add_argument("archive", type=Path)
    parser.add_argument("programs", type=Path, nargs="+")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        libraries: dict[str, Path] = {}
        for program in args.programs:
            place(program, Path(folder, "bin", program.name))
            libraries.update(bundled_libraries(program))
        for name, path in libraries.items():
            place(path, Path(folder, "lib", name))
        args.archive.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(args.archive, "w:gz", compresslevel=3) as archive:
            archive.add(folder, arcname=args.archive.stem)
    print(f"{args.archive}: {args.archive.stat().st_size / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
