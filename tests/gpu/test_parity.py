"""In 16 bits, foveal is at most twice as far from float32 as transformers itself is."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.support.conversations import conversations_for, crowd
from tests.support.oracle import ask, rounding_errors
from tools import checkpoints, shapes
from tools.pictures import picture

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ON_THE_CARD = ["--device", "cuda", "--max-model-len", 4096, "--kv-cache-memory-bytes", "1G"]


@pytest.fixture
def check(serve, record_property):
    """Asks alone, then in a crowd and from the cache, and compares every logprob reported."""

    def run(folder, own, others, dtype, *flags):
        with serve(folder, *ON_THE_CARD, "--dtype", dtype, *flags) as server:
            answers = [ask(server, each, prompt_logprobs=2) for each in own]
            with ThreadPoolExecutor(len(own + others)) as pool:
                answers += pool.map(lambda each: ask(server, each, max_tokens=24), own + others)
        assert any(answer.cached_tokens for answer in answers)
        ours, theirs = rounding_errors(folder, dtype, own + own + others, answers, DEVICE)
        record_property("measured", f"{ours}; transformers {theirs}")
        assert ours.rms <= 2 * theirs.rms
        assert ours.largest <= 2 * theirs.largest

    return run


@pytest.fixture(scope="module")
def real_widths(tmp_path_factory):
    shape = shapes.qwen3_vl_8b(layers=4, deepstack=(0, 1, 2), depth=4)
    folder = checkpoints.write_metadata(tmp_path_factory.mktemp("real_widths"), shape)
    return checkpoints.write_weights(folder, device=DEVICE)


@pytest.mark.parametrize(
    ("dtype", "flags"),
    [
        pytest.param("bfloat16", [], id="bfloat16"),
        pytest.param("bfloat16", ["--general-kernels"], id="general"),
        pytest.param("float16", ["--max-num-batched-tokens", 200], id="float16-chunked"),
    ],
)
def test_qwen3_vl_8b_widths(dtype, flags, real_widths, check):
    text = checkpoints.random_words(random.Random(4), 300)
    large = [("user", [picture(1024, 768, seed=12), text])]
    check(real_widths, [*conversations_for(sees=True), large], crowd(True, 12), dtype, *flags)


@pytest.mark.parametrize("name", ["qwen3_vl", "qwen3_windows", "llama", "llama_biases"])
def test_tiny_model(name, checkpoint, check):
    sees = name == "qwen3_vl"
    flags = ["--max-num-batched-tokens", 37]
    check(checkpoint(name), conversations_for(sees), crowd(sees, 12), "bfloat16", *flags)
