"""In 16 bits, embeddings and scores are at most twice as far from float32 as transformers' are."""

import random

import pytest
import torch

from tests.gpu.test_parity import (
    DEVICE,
    ON_THE_CARD,
    SHARING_A_CARD,
    assert_as_close_as_transformers,
)
from tests.support.oracle import Errors
from tests.support.pooling import PoolingOracle, embed, score, write_embedder, write_reranker
from tools.checkpoints import random_words
from tools.pictures import picture


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("kind", ["embedder", "reranker"])
def test_pooling(kind, ranks, serve, checkpoint, tmp_path, record_property):
    write = write_embedder if kind == "embedder" else write_reranker
    folder = write(checkpoint("qwen3_vl"), tmp_path / kind)
    rng = random.Random(5)
    inputs = [
        [picture(96, 64, seed)] * (seed % 2) + [random_words(rng, rng.randint(1, 120))]
        for seed in range(40)
    ]
    flags = [*ON_THE_CARD, "--dtype", "float16", "--max-num-batched-tokens", 1000]
    split = {"env": SHARING_A_CARD, "program": "fault_probe"} if ranks > 1 else {}
    with serve(folder, *flags, "--tensor-parallel-size", ranks, **split) as server:
        ours = []
        for some in [inputs[:1], inputs, inputs]:  # Alone, in a batch, and from the cache.
            ours += embed(server, some) if kind == "embedder" else score(server, "ba du", some)

    def answers(dtype):
        oracle = PoolingOracle(folder, dtype, DEVICE)
        each = [oracle.embed(x) if kind == "embedder" else oracle.score("ba du", x) for x in inputs]
        return each[:1] + each * 2

    exact = answers(torch.float32)
    assert [ids for ids, _ in ours] == [ids for ids, _ in exact]
    errors = [
        Errors([(a - b).flatten() for (_, a), (_, b) in zip(results, exact, strict=True)])
        for results in (ours, answers(torch.float16))
    ]
    assert_as_close_as_transformers(errors, record_property)
