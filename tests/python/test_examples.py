"""The scripts of examples/, on a tiny model. Its words are noise, but their form is not."""

import json
import re

import pytest

from tests.python.helpers import ROOT, chat, foveal, output_of
from tests.support.clips import encode, file_url, frames
from tools.pictures import picture


@pytest.fixture
def example(python):
    return lambda name, *arguments: output_of(python(ROOT / "examples" / name, *arguments))


def test_document_to_json(example, checkpoint, tmp_path):
    picture(96, 128, 1).save(tmp_path / "receipt.png")
    out = example("document_to_json.py", tmp_path / "receipt.png", "--model", checkpoint("glm4v"))
    receipt = json.loads(out)
    assert list(receipt) == ["seller", "date", "total"]
    assert re.fullmatch(r"\d+\.\d\d", receipt["total"])


def test_video_question(example, checkpoint, tmp_path):
    file, model = encode(frames(112, 56, 8, seed=1), fps=2), checkpoint("glm4v")
    (tmp_path / "a clip.mp4").write_bytes(file)
    out = example("video_question.py", tmp_path / "a clip.mp4", "What?", "--model", model)
    expected = chat(
        foveal.LLM(model, device="cpu"),
        [{"video_url": file_url(file)}, "What?"],
        foveal.SamplingParams(temperature=0, max_tokens=256),
        mm_processor_kwargs={"fps": 1},
    )
    assert out.split() == expected.outputs[0].text.split() != []


def test_offline_batch(example, checkpoint, tmp_path):
    paths = [str(tmp_path / f"{seed}.jpg") for seed in range(3)]
    for seed, path in enumerate(paths):
        picture(84, 56, seed).save(path)
    out = example("offline_batch.py", *paths, "--model", checkpoint("glm4v"))
    lines = [json.loads(line) for line in out.splitlines()]
    assert [line["image"] for line in lines] == paths
    assert len({line["caption"] for line in lines}) == 3


def test_tool_loop(example, serve, checkpoint):
    flags = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    compact = ["--structured-outputs-config", '{"disable_any_whitespace": true}']
    with serve(checkpoint("qwen3"), *flags, *compact) as server:
        out = example("tool_loop.py", "Is Oslo cold?", "--url", f"{server.url}/v1")
    assert re.match(r"get_temperature\((Oslo|Rome|Cairo)\) = \d+\n.", out, re.DOTALL)
