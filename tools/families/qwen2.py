"""Qwen2, Qwen2-VL and Qwen2.5-VL."""

import json
from pathlib import Path

from tools import checkpoints
from tools.checkpoints import Config, write_json
from tools.families import Recipe, Size, qwen3_vl

TIED_HEAD = "model.language_model.embed_tokens.weight"
PROCESSORS = {"qwen2_vl": "Qwen2VLProcessor", "qwen2_5_vl": "Qwen2_5_VLProcessor"}


def text_shape(layers: int, width: int, heads: tuple[int, int, int]) -> Config:
    """The heads fill the channels, and the config does not give their size."""
    shape = checkpoints.decoder_shape(layers, heads[0] * heads[2], width, heads)
    del shape["head_dim"]
    return {**shape, "rope_theta": 1e6, "torch_dtype": "bfloat16"}


def _vision_model(text: Config, sections: list[int], vision: Config) -> Config:
    """The text fields lie at the top level."""
    patches = {"patch_size": 14, "spatial_merge_size": 2, "temporal_patch_size": 2}
    return {
        **text,
        "sliding_window": 32,
        "use_sliding_window": False,
        "rope_scaling": {"type": "mrope", "mrope_section": sections},
        "vision_config": {**vision, **patches, "in_chans": 3},
    }


def qwen2_vl_shape(text: Config, sections: list[int], depth: int, heads: int) -> Config:
    vision = {"depth": depth, "embed_dim": 80 * heads, "num_heads": heads, "mlp_ratio": 4}
    return {
        "architectures": ["Qwen2VLForConditionalGeneration"],
        "model_type": "qwen2_vl",
        "tie_word_embeddings": True,
        **_vision_model(text, sections, {**vision, "hidden_size": text["hidden_size"]}),
    }


def qwen2_5_vl_shape(
    text: Config, sections: list[int], heads: int, width: int, full_blocks: list[int]
) -> Config:
    vision = {
        "depth": full_blocks[-1] + 1,
        "hidden_size": 80 * heads,
        "num_heads": heads,
        "intermediate_size": width,
        "hidden_act": "silu",
        "out_hidden_size": text["hidden_size"],
        "window_size": 112,
        "fullatt_block_indexes": full_blocks,
        "tokens_per_second": 2,
    }
    return {
        "architectures": ["Qwen2_5_VLForConditionalGeneration"],
        "model_type": "qwen2_5_vl",
        "tie_word_embeddings": False,
        **_vision_model(text, sections, vision),
    }


def shape_of_7b(layers: int, full_blocks: list[int], vocabulary: int) -> Config:
    text = text_shape(layers, 18_944, (28, 4, 128))
    text.update(vocab_size=vocabulary, max_position_embeddings=128_000)
    return qwen2_5_vl_shape(text, [16, 24, 24], 16, 3420, full_blocks)


def write_metadata(folder: Path, config: Config) -> None:
    """One file has the settings of both images and videos."""
    specials = qwen3_vl.MEDIA_TOKENS
    tokenizer = checkpoints.write_chat_tokenizer(folder, config["vocab_size"], [*specials.values()])
    ids = {key: tokenizer.token_to_id(token) for key, token in specials.items()}
    write_json(folder / "config.json", {**config, **ids})
    write_json(folder / "chat_template.json", {"chat_template": qwen3_vl.TEMPLATE})
    settings = {
        "min_pixels": 3136,
        "max_pixels": 12_845_056,
        "patch_size": 14,
        "temporal_patch_size": 2,
        "merge_size": 2,
        "image_mean": [0.48, 0.45, 0.4],
        "image_std": [0.27, 0.25, 0.3],
        "image_processor_type": "Qwen2VLImageProcessor",
        "processor_class": PROCESSORS[config["model_type"]],
    }
    write_json(folder / "preprocessor_config.json", settings)


def write_weights(folder: Path, device: str) -> None:
    tensors = checkpoints.random_tensors(folder, device)
    config = json.loads((folder / "config.json").read_text())
    if "vision_config" in config:
        # transformers would take a generated placeholder for media, so none is ever the likeliest.
        head = tensors["lm_head.weight" if "lm_head.weight" in tensors else TIED_HEAD]
        head[[config[key] for key in qwen3_vl.MEDIA_TOKENS]] = 0
    published = {
        name.replace("model.visual.", "visual.").replace(".language_model.", "."): value
        for name, value in tensors.items()
    }
    checkpoints.save_tensors(folder, published, shards=2)


TINY_TEXT = text_shape(2, 176, (4, 2, 32))
TEXT = {**TINY_TEXT, "architectures": ["Qwen2ForCausalLM"], "model_type": "qwen2"}
# Its windows are smaller than the test images, and its tower's MLP is as ragged as 3,420.
TINY = qwen2_5_vl_shape(TINY_TEXT, [4, 6, 6], 2, 108, [1])
TINY["vision_config"].update(depth=3, window_size=56)
WIDE_2B = {**text_shape(2, 8960, (12, 2, 128)), "vocab_size": 8192}
RECIPES = [
    Recipe("qwen2", Size.VARIANT, TEXT, checkpoints.write_text_model, write_weights),
    *(
        Recipe(name, size, config, write_metadata, write_weights)
        for name, size, config in [
            ("qwen2_5_vl", Size.TINY, TINY),
            ("qwen2_vl", Size.VARIANT, qwen2_vl_shape(TINY_TEXT, [4, 6, 6], 2, 2)),
            ("qwen2_5_vl_7b_widths", Size.WIDE, shape_of_7b(2, [1], 8192)),
            ("qwen2_vl_2b_widths", Size.WIDE, qwen2_vl_shape(WIDE_2B, [16, 24, 24], 2, 16)),
        ]
    ),
]
