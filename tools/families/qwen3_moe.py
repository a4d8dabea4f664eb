"""Qwen3 and Qwen3-VL with experts."""

from pathlib import Path

from tools import checkpoints, layouts
from tools.checkpoints import Config, decoder_shape
from tools.families import Recipe, Size, qwen3, qwen3_vl


def experts_shape(experts: int, active: int, width: int) -> Config:
    return {"num_experts": experts, "num_experts_per_tok": active, "moe_intermediate_size": width}


def vision_model(text: Config, vision: Config) -> Config:
    return {
        **qwen3_vl.model_shape({**text, "norm_topk_prob": True}, vision),
        "architectures": ["Qwen3VLMoeForConditionalGeneration"],
        "model_type": "qwen3_vl_moe",
    }


def write_text_weights(folder: Path, device: str) -> None:
    tensors = checkpoints.random_tensors(folder, device)
    checkpoints.save_tensors(folder, layouts.separate_experts(tensors))


def write_vision_weights(folder: Path, device: str) -> None:
    tensors = qwen3_vl.random_tensors(folder, device)
    checkpoints.save_tensors(folder, layouts.transposed_experts(tensors), shards=2)


def write_fp8_weights(folder: Path, device: str) -> None:
    import torch

    tensors = qwen3_vl.random_tensors(folder, device)
    layouts.save_as_fp8(folder, tensors, layouts.transposed_experts, torch.float32, device)


# Its middle layer is dense, and its weights are not renormalized.
TINY_TEXT = {
    **decoder_shape(3, 80, 144, (6, 2, 32)),
    **experts_shape(6, 2, 48),
    **qwen3.COMMON,
    "architectures": ["Qwen3MoeForCausalLM"],
    "model_type": "qwen3_moe",
    "tie_word_embeddings": False,
    "mlp_only_layers": [1],
    "norm_topk_prob": False,
}
TINY_TOWER = qwen3_vl.vision_shape(144, 200, 2, 2, [0, 1])
TINY = vision_model(
    {**decoder_shape(2, 96, 160, (2, 1, 128)), **experts_shape(8, 3, 40)}, TINY_TOWER
)
TINY_FP8 = {
    **vision_model(
        {**decoder_shape(2, 384, 128, (2, 1, 128)), **experts_shape(5, 2, 128)}, TINY_TOWER
    ),
    "quantization_config": layouts.FP8_CONFIG,
}
# Qwen3-VL-30B-A3B, with a quarter of its experts.
WIDE = vision_model(
    {**decoder_shape(2, 2048, 6144, (32, 4, 128)), **experts_shape(32, 8, 768), "vocab_size": 8192},
    qwen3_vl.vision_shape(1152, 4304, 16, 2, [0, 1]),
)
WIDE_FP8 = {**WIDE, "quantization_config": layouts.FP8_CONFIG}

RECIPES = [
    Recipe("qwen3_moe", Size.TINY, TINY_TEXT, checkpoints.write_text_model, write_text_weights),
    *(
        Recipe(name, size, config, qwen3_vl.write_metadata, write_weights)
        for name, size, config, write_weights in [
            ("qwen3_vl_moe", Size.TINY, TINY, write_vision_weights),
            ("qwen3_vl_moe_fp8", Size.TINY, TINY_FP8, write_fp8_weights),
            ("qwen3_vl_30b_widths", Size.WIDE, WIDE, write_vision_weights),
            ("qwen3_vl_30b_fp8_widths", Size.WIDE, WIDE_FP8, write_fp8_weights),
        ]
    ),
]
