"""Packs programs with the libraries they need, to run on a machine that cannot build them.

    bundle.py ARCHIVE.tgz PROGRAM...

The archive unpacks to ARCHIVE/bin and ARCHIVE/lib. It needs only glibc 2.28 and, for a GPU, the
driver and cuBLASLt.
"""

from __future__ import annotations

import argparse
import os
import platform
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

ENVIRONMENTS = Path(__file__).resolve().parent.parent / ".env"
BUILD_ENV = ENVIRONMENTS / "build"
STRIP = BUILD_ENV / "bin" / f"{platform.machine()}-conda-linux-gnu-strip"
PATCHELF = BUILD_ENV / "bin" / "patchelf"


def bundled_libraries(program: Path) -> dict[str, Path]:
    """The libraries that `program` takes from the environments, by the name it asks for."""
    variables = {"PATH": os.environ["PATH"]}  # Without LD_LIBRARY_PATH.
    listing = subprocess.check_output(["ldd", program], env=variables, text=True)
    found = {name: Path(path).resolve() for name, path in re.findall(r"(\S+) => (/.+) \(", listing)}
    return {name: path for name, path in found.items() if ENVIRONMENTS.resolve() in path.parents}


def place(content: bytes, target: Path, run_path: str, *patchelf_options: str) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    target.write_bytes(content)
    target.chmod(0o755)
    subprocess.run([STRIP, "--strip-unneeded", target], check=True)
    subprocess.run([PATCHELF, *patchelf_options, "--set-rpath", run_path, target], check=True)


def copy_pdfium_licenses(folder: Path) -> str:
    """Returns the name and version of the wheel that PDFium comes from."""
    (wheel,) = (ENVIRONMENTS / "pdfium").glob("pypdfium2-*.dist-info")
    shutil.copytree(wheel / "licenses", folder / "pdfium")
    return wheel.stem


def main() -> None:
    parser = argparse.ArgumentParser(description="Packs programs with their libraries.")
    parser.add_argument("archive", type=Path)
    parser.add_argument("programs", type=Path, nargs="+")
    args = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        libraries: dict[str, Path] = {}
        for program in args.programs:
            place(program.read_bytes(), Path(folder, "bin", program.name), "$ORIGIN/../lib")
            libraries.update(bundled_libraries(program))
        for name, path in libraries.items():
            place(path.read_bytes(), Path(folder, "lib", name), "$ORIGIN")
        if "libpdfium.so" in libraries:
            copy_pdfium_licenses(Path(folder, "licenses"))
        args.archive.parent.mkdir(parents=True, exist_ok=True)
        with tarfile.open(args.archive, "w:gz", compresslevel=6) as archive:
            archive.add(folder, arcname=args.archive.stem)
    print(f"{args.archive}: {args.archive.stat().st_size / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
