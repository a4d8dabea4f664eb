"""What can be known of the container image without a container engine."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tools.image_files import GPU_LIBRARIES
from tools.pictures import data_url, picture
from tools.server import serve

ROOT = Path(__file__).resolve().parents[2]
DOCKERFILE = (ROOT / "Dockerfile").read_text()
BUILT, INSTALLED = re.search(r"COPY --from=build /src/(\S+) (\S+)", DOCKERFILE).groups()


def test_make_knows_the_build_step_given_only_the_build_context(tmp_path):
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        assert (ROOT / name).exists()
        (tmp_path / name).symlink_to(ROOT / name)
    command = re.search(r"^RUN (make .+)", DOCKERFILE, re.MULTILINE)[1] + " --dry-run"
    variables = {"PATH": os.environ["PATH"], "CUDA_ARCHITECTURES": "90a-real"}
    steps = subprocess.check_output(command, shell=True, cwd=tmp_path, env=variables, text=True)
    assert re.search(r"-DFOVEAL_NVCC='[^']+/nvcc' -DFOVEAL_CUDA_ARCHITECTURES='90a-real'", steps)
    assert steps.endswith(f"tools.image_files {BUILT.removesuffix('/image')}\n")


def test_the_libraries_are_those_of_the_toolkit_that_builds_it():
    def cublas(name):
        lock = (ROOT / "env" / f"{name}.linux-64.lock").read_text()
        return re.search(r"^libcublas==(\d+)", lock, re.MULTILINE)[1]

    assert cublas("image") == cublas("cuda")
    assert f"libcublasLt.so.{cublas('cuda')}" in GPU_LIBRARIES


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    """The entry point, in a copy of the files that the last stage takes."""
    if not (files := os.environ.get("FOVEAL_IMAGE_FILES")):
        pytest.skip("`make test-image` runs these")
    root = tmp_path_factory.mktemp("image")
    shutil.copytree(files, f"{root}{INSTALLED}")
    (entry_point,) = json.loads(re.search(r"^ENTRYPOINT (.+)", DOCKERFILE, re.MULTILINE)[1])
    yield Path(f"{root}{entry_point}")
    shutil.rmtree(root)


def test_the_files_serve_a_picture_a_video_and_a_pdf(program, checkpoint):
    from tests.support.clips import encode, file_url, frames
    from tests.support.documents import file_part, pdf

    clip = file_url(encode(frames(112, 56, 8, seed=1), fps=2, codec="h264"))
    content = [{"image_url": data_url(picture(84, 56, 1), "JPEG")}, {"video_url": clip}]
    content += [file_part(pdf(1)), "?"]
    request = {"messages": [{"role": "user", "content": content}], "max_tokens": 2}
    with serve(program, checkpoint("glm4v"), "--device", "cpu") as server:
        reply = server.post("/v1/chat/completions", request)
        assert reply.status_code == 200, reply.text
        assert "/.env/" not in Path(f"/proc/{server.process.pid}/maps").read_text()


def test_they_need_only_glibc(program):
    libraries = program.parent / "lib"
    programs = (program, f"{program}-video", f"{program}-pdf")
    for file in (*programs, *(libraries / name for name in GPU_LIBRARIES)):
        listing = subprocess.check_output(["ldd", file], env={"PATH": os.defpath}, text=True)
        for name, path in re.findall(r"(\S+) => (\S+)", listing):
            is_glibc = re.match(r"lib(c|m|dl|rt|pthread|resolv|util)\.so", name)
            assert is_glibc or Path(path).resolve().parent == libraries, (file, name)


@pytest.mark.parametrize(
    ("library", "function"),
    list(zip(GPU_LIBRARIES, ["cublasLtMatmul", "ncclCommInitAll"], strict=True)),
)
def test_the_gpu_libraries_open_from_the_folder_that_the_program_searches(
    program, library, function
):
    patchelf = ROOT / ".env" / "build" / "bin" / "patchelf"
    folder = subprocess.check_output([patchelf, "--print-rpath", program], text=True).strip()
    path = Path(folder.replace("$ORIGIN", str(program.parent)), library)
    job = "import ctypes, sys; ctypes.CDLL(sys.argv[1])[sys.argv[2]]"
    subprocess.run([sys.executable, "-c", job, path, function], check=True)
