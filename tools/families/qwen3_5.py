"""Qwen3.5: dense, with experts, and with experts in FP8."""

from pathlib import Path

from tools import checkpoints, layouts
from tools.checkpoints import Config, Tensors, decoder_shape
from tools.families import Recipe, Size, qwen3_vl
from tools.families.qwen3_moe import experts_shape

# As the published template does, this one opens a reply with a tag that history does not keep.
TEMPLATE = qwen3_vl.TEMPLATE.replace("assistant\\n", "assistant\\n<think>\\n")


def model_shape(text: Config, vision: Config, delta: tuple[int, int, int, int]) -> Config:
    """`delta` is the key heads, the value heads, and the size of each. The last layer attends."""
    config = qwen3_vl.model_shape(text, vision)
    text = config["text_config"]
    rope = {**text.pop("rope_scaling"), "rope_theta": text.pop("rope_theta")}
    layers = text["num_hidden_layers"]
    text.update(
        rope_parameters={**rope, "mrope_section": [11, 11, 10], "partial_rotary_factor": 0.25},
        layer_types=["linear_attention"] * (layers - 1) + ["full_attention"],
        linear_num_key_heads=delta[0],
        linear_num_value_heads=delta[1],
        linear_key_head_dim=delta[2],
        linear_value_head_dim=delta[3],
        linear_conv_kernel_dim=4,
    )
    if "num_experts" not in text:
        return {
            **config,
            "architectures": ["Qwen3_5ForConditionalGeneration"],
            "model_type": "qwen3_5",
        }
    del text["intermediate_size"]
    text["shared_expert_intermediate_size"] = text["moe_intermediate_size"]
    architectures = ["Qwen3_5MoeForConditionalGeneration"]
    return {**config, "architectures": architectures, "model_type": "qwen3_5_moe"}


def write_metadata(folder: Path, config: Config) -> None:
    qwen3_vl.write_metadata(folder, config)
    (folder / "chat_template.json").unlink()
    (folder / "chat_template.jinja").write_text(TEMPLATE)


def spread_of(name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    if name.endswith("A_log"):
        return -2, 1.5  # From heads that forget at once to heads that remember for long.
    if name.endswith("dt_bias"):
        return 0, 0.5
    mean, deviation = checkpoints.spread_of(name, shape)
    adds_one = len(shape) == 1 and "language_model" in name and "linear_attn" not in name
    return mean - adds_one, deviation


def random_tensors(folder: Path, device: str) -> Tensors:
    tensors = qwen3_vl.random_tensors(folder, device, spread_of)
    for name in tensors:
        if name.endswith(("A_log", "linear_attn.norm.weight")):
            tensors[name] = tensors[name].float()
    return {**tensors, "mtp.norm.weight": tensors["model.language_model.norm.weight"].clone()}


def write_weights(folder: Path, device: str) -> None:
    checkpoints.save_tensors(folder, random_tensors(folder, device), shards=2)


def write_fp8_weights(folder: Path, device: str) -> None:
    import torch

    tensors = random_tensors(folder, device)
    # Published checkpoints have dead experts, whose scales are near 1e-23.
    for name in ("gate_up_proj", "down_proj"):
        tensors[f"model.language_model.layers.0.mlp.experts.{name}"][1] *= 1e-20
    layouts.save_as_fp8(folder, tensors, layouts.separate_experts, torch.bfloat16, device)


def moe_text(layers: int, channels: int, heads: tuple[int, int, int], experts: Config) -> Config:
    return {**decoder_shape(layers, channels, 0, heads), **experts}


TINY_TOWER = qwen3_vl.vision_shape(144, 200, 2, 1, [])
WIDE_TOWER = qwen3_vl.vision_shape(1152, 4304, 16, 2, [])
FP8 = {"quantization_config": layouts.FP8_CONFIG}
WIDE_VOCABULARY = {"vocab_size": 8192}

TINY = model_shape(decoder_shape(3, 96, 160, (2, 1, 256)), TINY_TOWER, (2, 6, 24, 40))
TINY_MOE = model_shape(
    moe_text(2, 96, (2, 2, 256), experts_shape(8, 3, 40)), TINY_TOWER, (2, 2, 32, 32)
)
TINY_FP8 = model_shape(
    moe_text(2, 384, (2, 1, 256), experts_shape(5, 2, 128)), TINY_TOWER, (1, 2, 128, 128)
)
# Qwen3.5-27B; and Qwen3.5-122B-A10B, with an eighth of its experts.
WIDE = model_shape(
    {**decoder_shape(2, 5120, 17408, (24, 4, 256)), **WIDE_VOCABULARY},
    WIDE_TOWER,
    (16, 48, 128, 128),
)
WIDE_FP8 = model_shape(
    {**moe_text(2, 3072, (32, 2, 256), experts_shape(32, 8, 1024)), **WIDE_VOCABULARY},
    WIDE_TOWER,
    (16, 64, 128, 128),
)

RECIPES = [
    Recipe("qwen3_5", Size.TINY, TINY, write_metadata, write_weights),
    Recipe("qwen3_5_moe", Size.TINY, TINY_MOE, write_metadata, write_weights),
    Recipe("qwen3_5_moe_fp8", Size.TINY, TINY_FP8 | FP8, write_metadata, write_fp8_weights),
    Recipe("qwen3_5_27b_widths", Size.WIDE, WIDE, write_metadata, write_weights),
    Recipe("qwen3_5_122b_fp8_widths", Size.WIDE, WIDE_FP8 | FP8, write_metadata, write_fp8_weights),
]
