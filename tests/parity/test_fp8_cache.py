"""With `--kv-cache-dtype fp8`, answers are those of transformers when it rounds in the same way."""

import re

import pytest
import torch

from tests.support.conversations import conversations_for
from tests.support.fp8_cache import fp8_cache
from tests.support.oracle import ask, pick
from tools.families import Size, recipes

FP8 = ["--kv-cache-dtype", "fp8"]


def median_error(oracle, conversation, answer):
    table = oracle.logprobs(oracle.inputs(conversation), answer.tokens)
    return (torch.tensor([*answer.logprobs.values()]) - pick(table, answer.logprobs)).abs().median()


@pytest.mark.parametrize("name", recipes(Size.TINY))
def test_in_chunks_and_from_the_cache(name, oracle, serve_exactly):
    """A few keys lie so near the edge between two codes that float32's noise decides, so no fixed
    tolerance holds. But any other way of rounding would be as far off as not rounding at all."""
    conversation = conversations_for(oracle(name).sees)[-1]
    with serve_exactly(name, *FP8, "--max-num-batched-tokens", 23) as server:
        cold, warm = ask(server, conversation, prompt_logprobs=2), ask(server, conversation)
    assert warm.cached_tokens > 0
    for answer in cold, warm:
        unrounded = median_error(oracle(name), conversation, answer)
        with fp8_cache():
            assert median_error(oracle(name), conversation, answer) < unrounded / 5


def test_the_same_memory_holds_twice_the_pages(serve, checkpoint):
    def pages(*flags):
        size = ["--dtype", "bfloat16", "--kv-cache-memory-bytes", "64M"]
        with serve(checkpoint("qwen3_vl"), *size, *flags) as server:
            return int(re.search(r"in (\d+) pages", server.log())[1])

    assert pages(*FP8) // 2 == pages()
