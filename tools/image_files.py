"""Gathers what the container image holds into BUILD/image, which runs from any place.

    python -m tools.image_files BUILD

It needs only glibc 2.28 and, for a GPU, the driver.
"""

from __future__ import annotations

import argparse
import json
import shutil
from pathlib import Path

from tools import bundle, make_wheel

PROGRAMS = ("foveal", "foveal-video", "foveal-pdf")
GPU_ENVIRONMENT = bundle.ENVIRONMENTS / "image"
# foveal opens these by name, which finds them in its own lib folder. Each with its package.
GPU_LIBRARIES = {"libcublasLt.so.13": "libcublas", "libnccl.so.2": "nccl"}


def add_gpu_library(name: str, package: str, libraries: Path, licenses: Path) -> None:
    """Unchanged, and with the libraries that it needs in turn, which it looks for beside itself."""
    source = GPU_ENVIRONMENT / "lib" / name
    for needed, path in {name: source, **bundle.bundled_libraries(source)}.items():
        shutil.copy(path, libraries / needed)
    (record,) = (GPU_ENVIRONMENT / "conda-meta").glob(f"{package}-[0-9]*.json")
    unpacked = json.loads(record.read_bytes())["extracted_package_dir"]
    shutil.copytree(Path(unpacked, "info", "licenses"), licenses / package)


def gather(programs: Path, folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    native = make_wheel.NativeFolder(folder / "bin", None)
    for name in PROGRAMS:
        native.add_program(programs / name)
    make_wheel.write_licenses(folder / "licenses", set(native.private_names), has_cuda=True)
    for name, package in GPU_LIBRARIES.items():
        add_gpu_library(name, package, folder / "bin" / "lib", folder / "licenses")


def main() -> None:
    parser = argparse.ArgumentParser(description="Gathers the files of the container image.")
    parser.add_argument("build", type=Path)
    build = parser.parse_args().build
    gather(build / "bin", build / "image")
    size = sum(path.stat().st_size for path in (build / "image").rglob("*") if path.is_file())
    print(f"{build / 'image'}: {size / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
