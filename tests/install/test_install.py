"""`make test-install`: the wheel, and pip's own build of the last commit, each in a clean virtual
environment outside the checkout."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.clips import encode, file_url, frames
from tests.support.documents import file_part, pdf
from tools.pictures import data_url, picture
from tools.server import serve

ROOT = Path(__file__).resolve().parents[2]
WHEELS = os.environ.get("FOVEAL_WHEELS")
pytestmark = pytest.mark.skipif(not WHEELS, reason="`make test-install` runs these")

CLIP = encode(frames(112, 56, 8, seed=1), fps=2, codec="h264") if WHEELS else b""
CONTENT = [{"image_url": data_url(picture(84, 56, 1), "JPEG")}, {"video_url": file_url(CLIP)}, "?"]
MESSAGES = [{"role": "user", "content": [file_part(pdf(1)), *CONTENT]}]

# Arguments: the model, the messages, and the modules to load before and after the engine.
JOB = """
import importlib, json, sys
model, messages, before, after = sys.argv[1:]
for name in before.split():
    importlib.import_module(name)
from foveal import LLM, SamplingParams
llm = LLM(model, device="cpu")
for name in after.split():
    importlib.import_module(name)
(output,) = llm.chat(json.loads(messages), SamplingParams(temperature=0, ignore_eos=True))
if torch := sys.modules.get("torch"):  # Its C++ streams still write numbers.
    assert "Float(23, " in str(torch.jit.trace(torch.neg, torch.ones(23)).graph)
print(json.dumps([output.outputs[0].token_ids, open("/proc/self/maps").read()]))
"""


def run(*command, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    words = [str(word) for word in command]
    done = subprocess.run(
        words, cwd=cwd, env=environment | variables, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def greedy_tokens(server):
    body = {"messages": MESSAGES, "temperature": 0, "max_tokens": 16, "ignore_eos": True}
    reply = server.post("/v1/chat/completions", {**body, "return_token_ids": True})
    assert reply.status_code == 200, reply.text
    return reply.json()["choices"][0]["token_ids"]


@pytest.fixture(scope="module")
def expected(bin_folder, checkpoint):
    with serve(bin_folder / "foveal", checkpoint("glm4v"), "--device", "cpu") as server:
        return greedy_tokens(server)


@pytest.fixture(scope="module", params=["wheel", "git"])
def venv(request, tmp_path_factory):
    (wheel,) = Path(WHEELS).resolve().glob("*.whl")
    folder = tmp_path_factory.mktemp(request.param)
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    source = wheel if request.param == "wheel" else f"git+{ROOT.as_uri()}"
    run(folder / "bin/pip", "install", "--no-compile", source, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def package(venv):
    (folder,) = venv.glob("lib/python3.1[0-9]/site-packages/foveal")
    return folder


def test_the_command_serves_a_pdf_a_picture_and_a_video(venv, checkpoint, expected):
    with serve(venv / "bin/foveal", checkpoint("glm4v"), "--device", "cpu") as server:
        assert greedy_tokens(server) == expected


def test_the_module_runs_the_same_job(venv, checkpoint, expected):
    arguments = checkpoint("glm4v"), json.dumps(MESSAGES), "ssl PIL.Image", ""
    tokens, _ = json.loads(run(venv / "bin/python", "-c", JOB, *arguments, cwd=venv))
    assert tokens == expected


@pytest.mark.parametrize("torch_first", [True, False])
def test_the_module_runs_beside_torch(torch_first, package, checkpoint, expected, tmp_path):
    (tmp_path / "foveal").symlink_to(package)
    others = ["torch torchvision ssl", ""] if torch_first else ["", "torch torchvision ssl"]
    arguments = checkpoint("glm4v"), json.dumps(MESSAGES), *others
    tokens, maps = json.loads(run(sys.executable, "-c", JOB, *arguments, cwd=tmp_path))
    assert tokens == expected
    assert "libtorch" in maps and str(package / "_native/lib/libstdc++-") in maps


def test_it_needs_only_glibc_and_names_no_build_folder(package):
    native = package / "_native"
    for name in ("foveal", "foveal-video", "foveal-pdf", "libfoveal.so"):
        for library, path in re.findall(r"(\S+) => (\S+)", run("ldd", native / name, cwd=native)):
            is_glibc = re.match(r"lib(c|m|dl|rt|pthread|resolv|util)\.so", library)
            assert is_glibc or path.startswith(str(native)), library
    for file in (native / "lib").iterdir():
        assert not re.search(rb"/\.env/(build|video)/", file.read_bytes()), file


def test_it_has_the_back_ends_of_the_build_and_the_licences(package, bin_folder):
    def has_cuda(program):
        return b".nv_fatbin" in program.read_bytes()

    for name in ("foveal", "libfoveal.so"):
        assert has_cuda(package / "_native" / name) == has_cuda(bin_folder / "foveal")
    (licenses,) = package.parent.glob("foveal-*.dist-info/licenses")
    assert re.search(r"\| ffmpeg \| .* \| LGPL", (licenses / "BUNDLED.md").read_text())
    assert (licenses / "pdfium/BUILD_LICENSES/pdfium.txt").is_file()
    assert (licenses / "ffmpeg/COPYING.LGPLv3").is_file() and (package / "py.typed").is_file()
