"""Tiny checkpoints in every quantized scheme, with the traps of published ones; and transformers
with the rounding of W8A8."""

import dataclasses
import re
from dataclasses import dataclass

import torch
from torch.overrides import TorchFunctionMode

from tests.support.oracle import Oracle
from tools import packers
from tools.checkpoints import decoder_shape
from tools.families import gemma4, qwen3_5, qwen3_moe, recipes
from tools.packers import Scheme
from tools.quantized_checkpoints import DECODER_PROJECTIONS, quantize

# DeltaNet, gated attention, a shared expert and a tower; it splits across two ranks.
HYBRID = dataclasses.replace(
    recipes()["qwen3_5_moe"],
    config=qwen3_5.model_shape(
        qwen3_5.moe_text(2, 384, (2, 1, 256), qwen3_moe.experts_shape(3, 3, 256)),
        qwen3_5.TINY_TOWER,
        (2, 8, 128, 32),
    ),
)
# Two ranks cut through groups of 128, in attention's output and in the MLP.
NARROW = dataclasses.replace(
    recipes()["llama_biases"],
    config=recipes()["llama_biases"].config | decoder_shape(2, 256, 128, (2, 2, 96)),
)
# Experts beside the MLP, keys as values, and widths that end in half an FP8 block, as the 26B has.
GEMMA4 = dataclasses.replace(
    recipes()["gemma4_moe"],
    config=gemma4.model_shape(
        gemma4.text_shape("sF", 256, 320, (2, 2, 128))
        | gemma4.keys_as_values(1)
        | gemma4.experts_shape(3, 3, 192),
        gemma4.tower_shape(64, 96, 4, 4),
    ),
)
QWEN2_VL = dataclasses.replace(
    recipes()["qwen2_vl"], config=recipes()["qwen2_vl"].config | {"intermediate_size": 256}
)
RAGGED = recipes()["llama_biases"]  # 120 channels, and a width of 176.


@dataclass(frozen=True)
class Case:
    recipe: object
    scheme: Scheme
    exceptions: dict = dataclasses.field(default_factory=dict)  # By pattern: a Scheme or None.
    fused_experts: bool = False
    splits: bool = True  # Across two ranks.
    stays_quantized: bool = True

    def choose(self, name):
        for pattern, scheme in self.exceptions.items():
            if re.search(pattern, name):
                return scheme
        return self.scheme if DECODER_PROJECTIONS.search(name) else None

    def write(self, folder, device="cpu"):
        self.recipe.write(folder, device)
        return quantize(folder, self.scheme.config, self.choose, self.fused_experts, device)


def _with_config(scheme, config):
    return dataclasses.replace(scheme, config=config)


def _with_biases_of_zero(scheme):
    def pack(weight):
        tensors, exact = scheme.pack(weight)
        return {**tensors, "bias": torch.zeros(len(weight), dtype=torch.float16)}, exact

    return dataclasses.replace(scheme, pack=pack)


_MIXED = {
    "quant_method": "modelopt",
    "quant_algo": "MIXED_PRECISION",
    "quantized_layers": {
        "model.language_model.layers.1.self_attn": {"quant_algo": "FP8"},
        "lm_head": {"quant_algo": "W4A16_NVFP4", "group_size": 16},
    },
}
_AUTO_ROUND = {"quant_method": "auto-round", "bits": 4, "group_size": 64, "sym": True}

CASES = {
    "fp8_by_tensor": Case(HYBRID, packers.fp8("tensor")),
    "fp8_ragged_blocks": Case(
        RAGGED, packers.fp8("block"), {"embed_tokens": packers.fp8("block")}, splits=False
    ),
    "fp8_ragged_experts": Case(recipes()["qwen3_moe"], packers.fp8("block"), splits=False),
    "ct_fp8_by_channel": Case(HYBRID, packers.compressed_fp8("channel"), fused_experts=True),
    "ct_fp8_by_block": Case(HYBRID, packers.compressed_fp8("block")),
    "ct_fp8_by_tensor": Case(recipes()["glm4v"], packers.compressed_fp8("tensor")),
    "ct_int4": Case(HYBRID, packers.compressed_int4(128), {"shared_expert": None}),
    "ct_int4_everywhere": Case(
        HYBRID,
        packers.compressed_int4(32, symmetric=False),
        {r"^(?!.*pos_embed)": packers.compressed_int4(32, symmetric=False)},
        fused_experts=True,
    ),
    "ct_int4_by_channel": Case(NARROW, packers.compressed_int4(-1, dtype=torch.float32)),
    "ct_nvfp4": Case(HYBRID, packers.compressed_nvfp4()),
    "modelopt_mixed": Case(
        HYBRID,
        _with_config(packers.modelopt_fp8(), _MIXED),
        {r"experts\.|shared_expert\.|lm_head": packers.modelopt_nvfp4()},
    ),
    "modelopt_nvfp4": Case(HYBRID, packers.modelopt_nvfp4(), fused_experts=True),
    "gemma4_nvfp4_experts": Case(GEMMA4, packers.modelopt_nvfp4(), {r"self_attn|\.mlp\.": None}),
    "gemma4_fp8_by_channel": Case(GEMMA4, packers.compressed_fp8("channel")),
    "gemma4_int4": Case(GEMMA4, packers.compressed_int4(32)),
    "awq": Case(HYBRID, packers.awq(128), {"k_proj": None, "down_proj": packers.awq(64)}),
    "awq_qwen2_vl": Case(QWEN2_VL, packers.awq(128)),
    "awq_across_groups": Case(NARROW, packers.awq(128), {"o_proj": packers.awq(192)}),
    "gptq": Case(HYBRID, _with_biases_of_zero(packers.gptq(128, symmetric=True))),
    "gptq_with_a_tower": Case(
        recipes()["smolvlm"],
        packers.gptq(64, symmetric=False),
        {r"vision_model\.encoder|lm_head": packers.gptq(64, symmetric=False)},
        splits=False,
    ),
    "gptq_v2": Case(NARROW, packers.gptq(256, symmetric=False, layout="gptq_v2")),
    "auto_round": Case(
        NARROW,
        _with_config(
            packers.gptq(64, symmetric=True, layout="gptq_v2"),
            _AUTO_ROUND | {"packing_format": "auto_round"},
        ),
    ),
    "formats_that_cannot_join": Case(
        HYBRID,
        packers.awq(64),
        {"down_proj": packers.modelopt_nvfp4(), r"shared_expert\.up_proj": None},
        stays_quantized=False,
    ),
}


def rounded_to_fp8(values):
    """As `round_activations` in src/ops/fp8.h."""
    channels = values.shape[-1]
    padded = torch.nn.functional.pad(values.float(), (0, -channels % packers.BLOCK))
    groups = padded.unflatten(-1, (-1, packers.BLOCK))
    largest = groups.abs().amax(-1, keepdim=True).clamp(min=2.0**-100)
    scales = largest * (1 / packers.LARGEST_E4M3)
    codes = (groups * (1 / scales)).to(torch.float8_e4m3fn)
    return (codes.float() * scales).flatten(-2)[..., :channels].to(values.dtype)


class _RoundInputs(TorchFunctionMode):
    def __init__(self, weights):
        super().__init__()
        self.storages = {weight.untyped_storage().data_ptr() for weight in weights}
        self.unused = set(self.storages)

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.linear:
            storage = args[1].untyped_storage().data_ptr()
            if storage in self.storages:
                self.unused.discard(storage)
                args = (rounded_to_fp8(args[0]), *args[1:])
        return function(*args, **(kwargs or {}))


def w8a8_oracle(is_fp8=DECODER_PROJECTIONS.search):
    """An Oracle that rounds the input of each parameter whose name `is_fp8` accepts."""

    class W8a8Oracle(Oracle):
        def logprobs(self, inputs, tokens):
            self.model.set_experts_implementation("eager")  # One F.linear for each expert.
            named = self.model.named_parameters()
            with _RoundInputs(value for name, value in named if is_fp8(name)) as rounding:
                table = super().logprobs(inputs, tokens)
            assert rounding.storages
            assert not rounding.unused
            return table

    return W8a8Oracle
