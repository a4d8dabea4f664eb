"""Experts load in every layout on disk, and FP8 checkpoints keep their account."""

import json
import re

import pytest
import torch

from tests.support.conversations import text_conversations
from tests.support.oracle import Oracle, ask
from tools import checkpoints, layouts
from tools.families import Recipe, Size, qwen3_moe

SCALE = "model.language_model.layers.0.self_attn.k_proj.weight_scale_inv"


@pytest.mark.parametrize("width", [40, 48, 96], ids=["oblong", "square gate and up", "square down"])
def test_all_three_layouts_give_one_model(width, tmp_path, rewrite_tensors, logprobs):
    config = {**qwen3_moe.TINY_TEXT, "hidden_size": 96, "moe_intermediate_size": width}
    recipe = Recipe(
        "", Size.TINY, config, checkpoints.write_text_model, qwen3_moe.write_text_weights
    )
    folder = recipe.write(tmp_path)
    separate = logprobs(folder)
    fused = checkpoints.random_tensors(folder, "cpu")
    assert logprobs(rewrite_tensors(folder, lambda _: fused)) == separate
    assert logprobs(rewrite_tensors(folder, layouts.transposed_experts)) == separate


def test_router_logits_that_are_all_negative(copy_of, rewrite_tensors, serve):
    def lower_every_logit(tensors):
        # Channel 0 of the stream is made large and positive, and every router weighs it down.
        tensors["model.embed_tokens.weight"][:, 0] = 10
        for name in tensors:
            if name.endswith("mlp.gate.weight"):
                tensors[name][:, 0] = -4
        return tensors

    folder = rewrite_tensors(copy_of("qwen3_moe"), lower_every_logit)
    oracle, conversation = Oracle(folder), text_conversations()[-1]
    with torch.inference_mode():
        routed = oracle.model(**oracle.inputs(conversation), output_router_logits=True)
    assert all(logits.max() < 0 for logits in routed.router_logits)
    with serve(folder, "--dtype", "float32") as server:
        assert oracle.error(conversation, ask(server, conversation)) < 1e-3


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda t: {k: v for k, v in t.items() if k != SCALE}, f"missing: {SCALE}"),
        (lambda t: {**t, SCALE: t[SCALE].T.contiguous()}, f"{SCALE} is [3, 1] instead of [1, 3]"),
    ],
)
def test_a_wrong_scale_is_named(change, expected, copy_of, rewrite_tensors, refusal):
    assert expected in refusal(rewrite_tensors(copy_of("qwen3_vl_moe_fp8"), change))


def test_fp8_in_other_blocks_is_refused(checkpoint, refusal):
    overrides = json.dumps({"quantization_config": {"weight_block_size": [64, 64]}})
    log = refusal(checkpoint("qwen3_5_moe_fp8"), "--hf-overrides", overrides)
    assert "weight_block_size is [64,64]" in log


def test_dummy_fp8_weights_are_as_large_as_stored_ones(checkpoint, serve):
    sizes = set()
    for load_format in ("auto", "dummy"):
        with serve(checkpoint("qwen3_5_moe_fp8"), "--load-format", load_format) as server:
            assert len(set(ask(server, text_conversations()[0]).logprobs.values())) > 1
            sizes.add(re.search(r"Loading (\S+ \S+) of", server.log())[1])
    assert len(sizes) == 1


def test_the_quantization_flag_must_match_the_checkpoint(checkpoint, serve, refusal):
    with serve(checkpoint("qwen3_5_moe_fp8"), "--quantization", "fp8") as server:
        assert server.http.get("/health").status_code == 200
    assert "is not quantized" in refusal(checkpoint("qwen3_5_moe"), "-q", "awq")
    assert "is quantized by fp8" in refusal(checkpoint("qwen3_5_moe_fp8"), "-q", "awq")
