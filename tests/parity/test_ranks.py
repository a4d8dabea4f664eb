"""A model that is split across ranks answers as it does on one."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from bench.models import HYBRID_122B
from tests.support.clip_oracle import ask
from tests.support.clips import FrameList, frames
from tests.support.conversations import conversations_for, crowd
from tests.support.ranks import divisible
from tools.families import Size, recipes
from tools.server import StartError

TOLERANCE = 1e-3


def conversations_of(config):
    sees = "vision_config" in config
    conversations = conversations_for(sees) + crowd(sees, 6)
    if "video_token_id" in config:
        clips = [FrameList(frames(96, 64, count, seed=count)) for count in (3, 8)]
        conversations += [[("user", [clip, "What happens?"])] for clip in clips]
    return conversations


def answers_of(server, conversations):
    """All at once with the prompt's logprobs, and then from the cache."""
    with ThreadPoolExecutor(len(conversations)) as pool:
        cold = [*pool.map(lambda each: ask(server, each, prompt_logprobs=2), conversations)]
        cached = [*pool.map(lambda each: ask(server, each), conversations)]
    assert all(answer.cached_tokens > 0 for answer in cached)
    return cold + cached


def largest_difference(answers, expected):
    differences = []
    for answer, truth in zip(answers, expected, strict=True):
        assert (answer.prompt, answer.tokens) == (truth.prompt, truth.tokens)
        # A tie for the last place among the likeliest tokens may fall either way.
        shared = answer.logprobs.keys() & truth.logprobs.keys()
        assert len(shared) >= len(truth.logprobs) - 2
        differences += [abs(answer.logprobs[place] - truth.logprobs[place]) for place in shared]
    return max(differences)


@pytest.mark.parametrize("name", recipes(Size.TINY))
def test_two_and_four_ranks_answer_as_one(name, serve, tmp_path, record_property):
    recipe = divisible(recipes()[name])
    folder, conversations = recipe.write(tmp_path), conversations_of(recipe.config)

    def answers(*flags):
        with serve(folder, "--dtype", "float32", *flags) as server:
            return answers_of(server, conversations)

    expected = answers()
    differences = [
        largest_difference(answers(*flags.split()), expected)
        for flags in (
            "-tp 2 --mm-encoder-tp-mode data",
            "-tp 4 --mm-encoder-tp-mode weights --max-num-batched-tokens 41",
        )
    ]
    record_property("measured", "2 ranks {:.0e}, 4 ranks {:.0e}".format(*differences))
    assert max(differences) < TOLERANCE


def test_ranks_draw_penalize_and_follow_grammars_as_one(checkpoint, serve):
    """Rank 0 alone samples, and the others must go on from its tokens."""
    common = {"prompt": "Hello", "max_tokens": 24, "seed": 7, "n": 2, "return_token_ids": True}
    requests = [
        {"temperature": 1.0, "top_k": 20, "repetition_penalty": 1.3, "ignore_eos": True},
        {"temperature": 0.7, "structured_outputs": {"regex": "[a-z ]{60}"}},
    ]

    def tokens(*flags):
        with serve(checkpoint("qwen3"), "--dtype", "float32", *flags) as server:
            replies = [server.post("/v1/completions", common | each).json() for each in requests]
        return [choice["token_ids"] for reply in replies for choice in reply["choices"]]

    expected = tokens()
    assert len({tuple(each) for each in expected}) == 4
    assert tokens("--tensor-parallel-size", 2) == expected


@pytest.mark.parametrize(
    ("name", "size", "cause", "sizes"),
    [
        ("qwen3", 4, "its 6 attention heads", "1, 2, 6"),
        ("qwen3", 3, "its 2 key and value heads", "1, 2, 6"),
        ("qwen3_5", 3, "its 2 DeltaNet key heads", "1, 2"),
        ("qwen3_vl_moe_fp8", 2, "128 channels, in FP8 blocks", "1"),
    ],
)
def test_a_size_that_does_not_divide_is_refused(name, size, cause, sizes, checkpoint, serve):
    with pytest.raises(StartError) as refusal, serve(checkpoint(name), "-tp", size):
        pass
    assert re.search(rf"size {size} does not suit .*{cause}.* do: {sizes}$", str(refusal.value))


def test_each_of_two_ranks_holds_little_over_half_of_the_122b(serve, tmp_path, record_property):
    folder = HYBRID_122B.write(tmp_path)
    # A model of another tokenizer is refused after its size is known, on a machine that it fits.
    flags = ["--load-format", "dummy", "--hf-overrides", json.dumps({"image_token_id": 5})]

    def weight_bytes(ranks):
        with pytest.raises(StartError) as refusal, serve(folder, *flags, "-tp", ranks):
            pass
        if not (needed := re.search(r"needs .*? \((\d+) bytes", str(refusal.value))):
            assert "gives images the token id 5" in str(refusal.value)
            pytest.skip("the model fits this machine, so no refusal states its bytes")
        return int(needed[1])

    whole, share = weight_bytes(1), weight_bytes(2)
    record_property("measured", f"{share:,} of {whole:,} bytes: {share / whole:.1%}")
    assert whole > 120e9
    assert whole / 2 <= share <= 0.55 * whole
