"""Packs the Python package, the programs and their libraries into a wheel.

    python -m tools.make_wheel BUILD

The wheel goes to BUILD/dist. It serves every Python from 3.10 on, and needs only glibc 2.28.
"""

from __future__ import annotations

import argparse
import base64
import hashlib
import json
import platform
import re
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

from tools import bundle, elf

ROOT = Path(__file__).resolve().parent.parent
TAG = f"py3-none-manylinux_2_28_{platform.machine()}"
PROGRAMS = ("foveal", "foveal-video", "foveal-pdf", "libfoveal.so")
REQUIREMENTS = ("numpy", "pillow", "tqdm")

# Compiled into the programs, so that no library names them.
HEADER_PACKAGES = ("libboost-headers", "nlohmann_json")
XGRAMMAR_NOTICES = ("LICENSE", "NOTICE", "3rdparty/picojson/picojson.h")

# By CUDA's major version: NVIDIA's wheel of cuBLAS, and where it puts the library.
CUBLAS = {
    12: ("nvidia-cublas-cu12", "nvidia/cublas/lib"),
    13: ("nvidia-cublas>=13,<14", "nvidia/cu13/lib"),
}
NCCL_FOLDER = "nvidia/nccl/lib"


def version() -> str:
    return first_match(r"project\(foveal VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())


def first_match(pattern: str, text: str) -> str:
    return str(re.findall(pattern, text)[0])


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def metadata(requirements: list[str]) -> str:
    fields = [
        "Metadata-Version: 2.1",
        "Name: foveal",
        f"Version: {version()}",
        "Summary: A native engine for vision-language models, and a drop-in for vLLM",
        "License: Apache-2.0; the bundled libraries keep their own, see licenses/BUNDLED.md",
        "Requires-Python: >=3.10",
        "Provides-Extra: cuda",
        "Provides-Extra: nccl",
        *(f"Requires-Dist: {each}" for each in (*REQUIREMENTS, *requirements)),
        "Description-Content-Type: text/markdown",
    ]
    return "\n".join(fields) + "\n\n" + (ROOT / "README.md").read_text(encoding="utf-8")


def portable_content(path: Path) -> bytes:
    """The file without the path of the environments. Libraries look there for settings and plugins,
    and once pip has deleted its checkout, any user could put some there."""
    content = path.read_bytes()
    for environments in {bundle.ENVIRONMENTS, bundle.ENVIRONMENTS.resolve()}:
        for name in ("build", "video", "cuda"):
            prefix = bytes(environments / name)
            content = content.replace(
                prefix, b"/nonexistent".ljust(len(prefix), b"/")[: len(prefix)]
            )
    return content


class NativeFolder:
    """Every library gets a private name, from its content and that of the libraries it needs. So it
    never stands in for torch's copy, nor that for it, and the programs share what they can."""

    def __init__(self, folder: Path, cublas_folder: str | None) -> None:
        self.private_names: dict[Path, str] = {}
        self._folder = folder
        siblings = [cublas_folder, NCCL_FOLDER] if cublas_folder else []
        self._run_path = ":".join(["$ORIGIN/lib", *(f"$ORIGIN/../../{each}" for each in siblings)])

    def add_program(self, program: Path) -> None:
        renamings = self._add_needed(program, bundle.bundled_libraries(program))
        target = self._folder / program.name
        content = elf.isolate(portable_content(program), program.name)
        bundle.place(content, target, self._run_path, *renamings)

    def _add_needed(self, file: Path, libraries: dict[str, Path]) -> list[str]:
        """Returns the options with which patchelf points `file` at them."""
        renamings = []
        for name in output_of(bundle.PATCHELF, "--print-needed", file).split():
            if name in libraries:
                renamings += ["--replace-needed", name, self._add_library(name, libraries)]
        return renamings

    def _add_library(self, name: str, libraries: dict[str, Path]) -> str:
        source = libraries[name]
        if source not in self.private_names:
            renamings = self._add_needed(source, libraries)
            content = elf.isolate(portable_content(source), name)
            digest = hashlib.sha256(content + " ".join(renamings).encode()).hexdigest()
            private = self.private_names[source] = name.replace(".so", f"-{digest[:8]}.so", 1)
            target = self._folder / "lib" / private
            if not target.exists():
                bundle.place(content, target, "$ORIGIN", "--set-soname", private, *renamings)
        return self.private_names[source]


def ffmpeg_terms(environment: Path) -> str:
    """They depend on how it was configured, so the library knows them better than its package."""
    library = (environment / "lib" / "libavcodec.so").read_bytes()
    return str(re.findall(rb"libavcodec license: ([ -~]+)", library)[0].decode())


def write_licenses(folder: Path, libraries: set[Path], has_cuda: bool) -> None:
    rows = {"| xgrammar, with picojson | | Apache-2.0, BSD-2-Clause |"}
    (folder / "xgrammar").mkdir(parents=True)
    shutil.copy(ROOT / "LICENSE", folder)
    for name in XGRAMMAR_NOTICES:
        text = (bundle.ENVIRONMENTS / "xgrammar" / name).read_text(encoding="utf-8")
        notice = text.partition("*/")[0] if name.endswith(".h") else text
        (folder / "xgrammar" / Path(name).stem).write_text(notice, encoding="utf-8")
    wheel = bundle.copy_pdfium_licenses(folder)
    rows.add(f"| PDFium, with its parts | from {wheel} | BSD-3-Clause, and see pdfium/ |")
    if has_cuda:
        rows.add("| The CUDA runtime | | NVIDIA's CUDA Toolkit licence |")

    for environment in (bundle.ENVIRONMENTS.resolve() / name for name in ("build", "video")):
        files = {
            str(path.relative_to(environment)) for path in libraries if environment in path.parents
        }
        for record in (environment / "conda-meta").glob("*.json"):
            package = json.loads(record.read_bytes())
            if files.isdisjoint(package["files"]) and package["name"] not in HEADER_PACKAGES:
                continue
            build = f"{package['version']}, {package['build']}"
            terms = ffmpeg_terms(environment) if package["name"] == "ffmpeg" else package["license"]
            rows.add(f"| {package['name']} | {build} | {terms} |")
            texts = Path(package["extracted_package_dir"], "info", "licenses")
            if texts.is_dir():
                shutil.copytree(texts, folder / package["name"], dirs_exist_ok=True)
    lines = [
        "# Bundled libraries\n",
        "A package with a build is conda-forge's, whose recipe names its source. Each is a shared",
        "library under foveal/_native/lib, which you may replace, or else only headers.",
        "FFmpeg is its LGPL build, which only the program foveal-video links.",
        "PDFium, which only foveal-pdf links, holds FreeType: portions are copyright The FreeType",
        "Project (freetype.org). It is based in part on the work of the Independent JPEG Group.\n",
        "| Package | Version and build | Licence |",
        "| --- | --- | --- |",
        *sorted(rows, key=str.lower),
    ]
    (folder / "BUNDLED.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


def write_archive(folder: Path, record: Path, wheel: Path) -> None:
    lines = []
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in sorted(each for each in folder.rglob("*") if each.is_file()):
            name, content = path.relative_to(folder), path.read_bytes()
            digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
            lines.append(f'"{name}",sha256={digest.decode()},{len(content)}')
            archive.write(path, name)
        archive.writestr(str(record), "\n".join([*lines, f"{record},,"]) + "\n")


def nvidia_wheels(build: Path) -> tuple[list[str], str | None]:
    """The requirements for cuBLAS and NCCL, and the folder of cuBLAS."""
    nvcc = first_match(r"FOVEAL_NVCC:\w+=(.*)", (build / "CMakeCache.txt").read_text())
    if not nvcc:
        return [], None
    major = int(first_match(r"release (\d+)", output_of(nvcc, "--version")))
    requirement, folder = CUBLAS.get(major, (f"nvidia-cublas=={major}.*", f"nvidia/cu{major}/lib"))
    # The system's toolkit has a cuBLAS of its own, but one that `make` installed does not travel.
    is_optional = bundle.ENVIRONMENTS not in Path(nvcc).parents
    cublas = f'{requirement}; extra == "cuda"' if is_optional else requirement
    return [cublas, f'nvidia-nccl-cu{major}; extra == "nccl"'], folder


def make_wheel(build: Path) -> Path:
    wheel = build / "dist" / f"foveal-{version()}-{TAG}.whl"
    shutil.rmtree(wheel.parent, ignore_errors=True)
    wheel.parent.mkdir()
    requirements, cublas_folder = nvidia_wheels(build)
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        ignored = shutil.ignore_patterns("__pycache__")
        shutil.copytree(ROOT / "python" / "foveal", folder / "foveal", ignore=ignored)
        native = NativeFolder(folder / "foveal" / "_native", cublas_folder)
        for name in PROGRAMS:
            native.add_program(build / "bin" / name)

        about = folder / f"foveal-{version()}.dist-info"
        write_licenses(about / "licenses", set(native.private_names), cublas_folder is not None)
        (about / "METADATA").write_text(metadata(requirements), encoding="utf-8")
        (about / "WHEEL").write_text(
            f"Wheel-Version: 1.0\nGenerator: foveal\nRoot-Is-Purelib: false\nTag: {TAG}\n"
        )
        (about / "entry_points.txt").write_text(
            "[console_scripts]\nfoveal = foveal.__main__:main\n"
        )
        write_archive(folder, Path(about.name, "RECORD"), wheel)
    return wheel


def main() -> None:
    parser = argparse.ArgumentParser(description="Packs a build into a wheel.")
    parser.add_argument("build", type=Path)
    wheel = make_wheel(parser.parse_args().build)
    print(f"{wheel}: {wheel.stat().st_size / 2**20:.1f} MiB")


if __name__ == "__main__":
    main()
