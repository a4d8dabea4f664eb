"""Embeddings and scores equal those of transformers in float32, however they are scheduled."""

import functools
import random

import pytest
import torch

from tests.support.clips import clip
from tests.support.pooling import (
    PoolingOracle,
    embed,
    largest_error,
    post,
    score,
    write_embedder,
    write_reranker,
)
from tests.support.quantized import Case
from tools import packers
from tools.checkpoints import random_words
from tools.families import recipes
from tools.pictures import picture
from tools.server import least_cache_bytes

TOLERANCE = 2e-5
TEXTS = ["Hi", "Grüße, 世界! 🙂\n\t" + random_words(random.Random(1), 60), " ", "no yes"]
PICTURED = [
    [picture(160, 64, 1)],
    [picture(160, 64, 4)],  # Only the pixels differ.
    [picture(64, 192, 2), "ba du", picture(96, 96, 3), "What is this?"],
    [clip(64, 96, 12, seed=5, fps=2), "A clip"],
]
every_model = pytest.mark.parametrize("family", ["qwen3", "qwen3_vl"])
every_kind = pytest.mark.parametrize("kind", ["embedder", "reranker"])


def inputs_for(family):
    return TEXTS + (PICTURED if "vl" in family else [])


def query_for(family):
    return [picture(64, 64, 6), "ko la?"] if "vl" in family else "ko la?"


def ours(server, family, kind, inputs):
    return embed(server, inputs) if kind == "embedder" else score(server, query_for(family), inputs)


def theirs(oracle, family, kind, inputs):
    if kind == "embedder":
        return [oracle.embed(each) for each in inputs]
    return [oracle.score(query_for(family), each) for each in inputs]


@pytest.fixture(scope="module")
def truth(oracles):
    return functools.cache(lambda f, kind: theirs(oracles(f, kind), f, kind, inputs_for(f)))


@every_model
@every_kind
def test_alone_batched_and_from_the_cache(family, kind, serve, models, truth, record_property):
    inputs = inputs_for(family)
    with serve(models(family, kind), "--dtype", "float32") as server:
        alone = [ours(server, family, kind, [each])[0] for each in inputs]
        cached = ours(server, family, kind, inputs)
        body = {"queries": "ba", "documents": TEXTS[1], "cache_salt": "new"}
        first, again = (post(server, "/score", **body)["usage"] for _ in range(2))
    with serve(models(family, kind), "--dtype", "float32", "--no-enable-prefix-caching") as server:
        batched = ours(server, family, kind, inputs)
    error = largest_error(alone + cached + batched, truth(family, kind) * 3)
    record_property("measured", f"{error:.1e}")
    assert error < TOLERANCE
    prompts = 2 if kind == "embedder" else 1  # Each computes its last token again.
    assert again["prompt_tokens_details"]["cached_tokens"] == first["prompt_tokens"] - prompts


@every_kind
@pytest.mark.parametrize(
    "flags",
    [
        ["--max-num-batched-tokens", 1],
        ["--max-num-batched-tokens", 7],
        ["--tensor-parallel-size", 2],
    ],
    ids=["token_by_token", "chunked", "two_ranks"],
)
def test_chunked_and_split(kind, flags, serve, models, truth):
    with serve(models("qwen3_vl", kind), "--dtype", "float32", *flags) as server:
        results = ours(server, "qwen3_vl", kind, inputs_for("qwen3_vl"))
    assert largest_error(results, truth("qwen3_vl", kind)) < TOLERANCE


def test_in_a_cache_that_holds_one_prompt(serve, models, oracles):
    rng = random.Random(2)
    inputs = [random_words(rng, rng.randint(20, 130)) for _ in range(12)]
    flags = ["--dtype", "float32", "--max-model-len", 256, "--max-num-batched-tokens", 48]
    start = functools.partial(serve, models("qwen3", "embedder"), *flags)
    with start("--kv-cache-memory-bytes", least_cache_bytes(start)) as server:
        results = embed(server, inputs)
    assert largest_error(results, [*map(oracles("qwen3", "embedder").embed, inputs)]) < TOLERANCE


@every_kind
def test_quantized(kind, serve, tmp_path):
    """The reranker's head is quantized too, so its two rows are read from packed values."""
    scheme = packers.compressed_int4(32, symmetric=False)
    source = Case(recipes()["qwen3_vl"], scheme, {"lm_head": scheme}).write(tmp_path / "source")
    folder = (write_embedder if kind == "embedder" else write_reranker)(source, tmp_path / kind)
    inputs = [TEXTS[1], PICTURED[2]]
    with serve(folder, "--dtype", "float32") as server:
        results = ours(server, "qwen3_vl", kind, inputs)
        assert "Quantized as" in server.log()
    assert (
        largest_error(results, theirs(PoolingOracle(folder), "qwen3_vl", kind, inputs)) < TOLERANCE
    )


def test_any_decoder_pools_on_request_even_with_recurrent_layers(serve, checkpoint):
    folder = checkpoint("qwen3_5")
    oracle = PoolingOracle(folder)
    texts = [TEXTS[1], TEXTS[1] + " ba", TEXTS[1]]
    with serve(folder, "--dtype", "float32", "--runner", "pooling") as server:
        results = [embed(server, [text], use_activation=False)[0] for text in texts]
        assert (
            "is_matryoshka" in server.post("/v1/embeddings", {"input": "a", "dimensions": 8}).text
        )
    expected = [oracle.last_state(oracle.text_inputs(text)) for text in texts]
    assert largest_error(results, expected) < 1e-3  # As for logprobs: the values are not scaled.


@every_model
def test_instructions_and_dimensions(family, serve, models, oracles):
    embedding, reranking = oracles(family, "embedder"), oracles(family, "reranker")
    with serve(models(family, "embedder"), "--dtype", "float32") as server:
        results = [
            embed(server, ["ba"], instruction=each, dimensions=24)[0] for each in ["Find", "找。"]
        ]
        reply = post(server, "/score", queries="ba", documents="du", instruction="Find.")
    with serve(models(family, "reranker"), "--dtype", "float32") as server:
        results += score(server, "ba", ["du"], instruction="Find")
    expected = [
        embedding.embed("ba", "Find." if "vl" in family else "Find", 24),
        embedding.embed("ba", "找。", 24),
        reranking.score("ba", "du", "Find"),
    ]
    assert largest_error(results, expected) < TOLERANCE
    product = torch.dot(embedding.embed("ba", "Find.")[1], embedding.embed("du")[1])
    assert reply["data"][0]["score"] == pytest.approx(product.item(), abs=TOLERANCE)


def test_a_large_picture_gets_the_models_1800_tokens(embedder, oracles):
    image = picture(1600, 1408, 7)
    oracle = oracles("qwen3_vl", "embedder")
    ((ids, _),) = embed(embedder, [[image]])
    assert (
        ids == oracle.chat_inputs("Represent the user's input.", [image])["input_ids"][0].tolist()
    )
    assert 1700 < ids.count(oracle.model.config.image_token_id) <= 1800


@every_kind
def test_a_sabotaged_model_fails_these_checks(kind, serve, models, truth):
    overrides = '{"vision_config": {"deepstack_visual_indexes": [0, 1, 3]}}'
    with serve(
        models("qwen3_vl", kind), "--dtype", "float32", "--hf-overrides", overrides
    ) as server:
        results = ours(server, "qwen3_vl", kind, inputs_for("qwen3_vl"))
    assert largest_error(results, truth("qwen3_vl", kind)) > 10 * TOLERANCE
