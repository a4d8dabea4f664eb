"""The ceilings' bytes and FLOPs, against the tensors of published checkpoints."""

from types import SimpleNamespace

import pytest

from bench import costs, models
from bench.ceilings import Ceilings
from bench.costs import Flops
from bench.loads import Load
from bench.speed import load_seconds


@pytest.mark.parametrize(
    "model, gigabytes",
    [
        (models.VL_8B, 15.14),
        (models.VL_30B, 6.08),
        (models.VL_30B_FP8, 3.37),
        (models.HYBRID_35B, 5.89),
        (models.HYBRID_122B, 9.83),
        (models.GLM_9B, 17.56),
        (models.GEMMA_4B, 7.76),
        (models.GEMMA4_31B, 61.39),
        (models.GEMMA4_26B, 7.65),
    ],
    ids=lambda each: getattr(each, "key", ""),
)
def test_a_token_reads_what_the_published_tensors_add_up_to(model, gigabytes):
    assert costs.weight_bytes(model.config) / 1e9 == pytest.approx(gigabytes, abs=0.01)


def test_fp8_bytes_are_the_codes_their_scales_and_what_stays_bf16():
    # The published 30B's language model, without its embeddings and norms.
    codes, scales, bf16 = 29_896_998_912, 7_299_072, 647_495_680
    assert costs.weight_bytes(models.VL_30B_FP8.config, touched=1) == codes + scales + bf16


def test_four_bit_bytes_are_the_codes_their_scales_and_the_head():
    values, head = 6_945_767_424, 2 * 151_936 * 4096
    assert costs.weight_bytes(models.VL_8B_W4A16.config) == values / 2 + 2 * values / 128 + head
    assert costs.weight_bytes(models.VL_8B_NVFP4.config) == values / 2 + values / 16 + head
    assert costs.gemm_flops(models.VL_8B_W4A16.config, 10, 1).fp8 == 0


def test_only_quantized_gemms_count_at_the_fp8_rate():
    fp8, bf16 = (costs.gemm_flops(each.config, 10, 1) for each in (models.VL_8B_FP8, models.VL_8B))
    assert fp8 == Flops(bf16=2 * 151_936 * 4096, fp8=20 * 6_945_767_424)
    assert bf16 == Flops(bf16=fp8.bf16 + fp8.fp8)


def test_a_hybrid_attends_in_only_its_attention_layers():
    once, twice = (costs.attention_flops(models.HYBRID_35B.config, n).bf16 for n in (1024, 2048))
    assert twice - 2 * once == 10 * 1024**2 * 4 * 16 * 256


def test_an_moe_ceiling_follows_the_experts_touched_until_flops_bound_it():
    rates = Flops(bf16=1e15, fp8=2e15)
    rig = SimpleNamespace(model=models.VL_30B, ceilings=Ceilings("", 1, 4e12, rates, rates))

    def cost_of_half(load):
        return load_seconds(rig, load, 1, True) - load_seconds(rig, load, 0.5, True)

    half_of_experts = 48 * 64 * 3 * 768 * 2048 * 2
    assert cost_of_half(Load(32, 128, 100)) == pytest.approx(100 * half_of_experts / 4e12)
    assert cost_of_half(Load(1, 16_384, 1)) == 0
