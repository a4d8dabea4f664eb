"""The package of the build under test, and the prompts and checks that its tests share."""

import importlib
import os
import sys
import time
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
PACKAGES = Path(os.environ.get("FOVEAL_BIN", ROOT / "build" / "bin")).resolve().parent / "python"
sys.path.insert(0, str(PACKAGES))
foveal = importlib.import_module("foveal")

# For the tiny Qwen3-VL: a context so long that no test outlasts an ENDLESS request.
LONG = {"device": "cpu", "hf_overrides": {"text_config": {"max_position_embeddings": 65536}}}
IMAGE = "<|vision_start|><|image_pad|><|vision_end|>"
VIDEO = "<|vision_start|><|video_pad|><|vision_end|>"
GREEDY = foveal.SamplingParams(temperature=0, max_tokens=3, logprobs=5, ignore_eos=True)
ENDLESS = foveal.SamplingParams(max_tokens=None, ignore_eos=True)


def generate(llm, prompt, params=GREEDY, **options):
    (output,) = llm.generate(prompt, params, use_tqdm=False, **options)
    return output


def chat(llm, content, params=GREEDY, **options):
    (output,) = llm.chat([{"role": "user", "content": content}], params, False, **options)
    return output


def showing(image, **more):
    return {"prompt": f"See {IMAGE} this", "multi_modal_data": {"image": image}, **more}


def playing(video, **more):
    return {"prompt": f"See {VIDEO} this", "multi_modal_data": {"video": video}, **more}


def first_logprobs(output):
    return {token: each.logprob for token, each in output.outputs[0].logprobs[0].items()}


def same(output, other):
    """Whether the model read the same, as far as its first token shows."""
    close = pytest.approx(first_logprobs(other), abs=1e-4)
    return output.prompt_token_ids == other.prompt_token_ids and first_logprobs(output) == close


def total(llm, name, **labels):
    series = [each for each in llm.get_metrics() if each.name == f"vllm:{name}"]
    assert series
    return sum(each.value for each in series if labels.items() <= each.labels.items())


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def output_of(process, status=0):
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, err
    return out
