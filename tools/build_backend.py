"""The PEP 517 back end: `pip install` runs `make wheel`, and so the project's own locked build.

The Makefile's variables, such as CUDA and CUDA_ARCHITECTURES, are read from the environment.
"""

from __future__ import annotations

import io
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

from tools.make_wheel import ROOT, metadata, output_of, version


def build_wheel(
    wheel_directory: str, config_settings: object = None, metadata_directory: object = None
) -> str:
    if config_settings:
        sys.exit(
            "foveal takes no --config-settings; set the Makefile's variables in the environment"
        )
    if not shutil.which("make"):
        sys.exit("building foveal needs GNU make; install it, or install a wheel of foveal")
    command = ["make", "wheel", "BUILD=build", f"PYTHON='{sys.executable}'"]
    if subprocess.run(command, cwd=ROOT, check=False).returncode != 0:
        sys.exit("`make wheel` failed; its messages are above")
    (wheel,) = (ROOT / "build" / "dist").glob("*.whl")
    return Path(shutil.copy(wheel, wheel_directory)).name


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    stem = f"foveal-{version()}"
    about = metadata([]).encode()
    with tarfile.open(Path(sdist_directory, f"{stem}.tar.gz"), "w:gz") as archive:
        for name in output_of("git", "-C", ROOT, "ls-files", "-z").split("\0")[:-1]:
            archive.add(ROOT / name, f"{stem}/{name}")
        entry = tarfile.TarInfo(f"{stem}/PKG-INFO")
        entry.size = len(about)
        archive.addfile(entry, io.BytesIO(about))
    return f"{stem}.tar.gz"
