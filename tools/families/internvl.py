"""InternVL in transformers' layout."""

import json
from pathlib import Path

from tools import checkpoints
from tools.checkpoints import Config, write_json
from tools.families import Recipe, Size, qwen2, qwen3_vl

TOKENS = {
    "start_image_token": "<img>",
    "end_image_token": "</img>",
    "context_image_token": "<IMG_CONTEXT>",
    "video_token": "<video>",
}
TEMPLATE = qwen3_vl.TEMPLATE.replace(
    "<|vision_start|><|image_pad|><|vision_end|>", "{{ '<IMG_CONTEXT>\\n' }}"
).replace("<|vision_start|><|video_pad|><|vision_end|>", "{{ '<video>\\n' }}")


def model_shape(text: Config, channels: int, heads: int, side: int, patch: int) -> Config:
    return {
        "architectures": ["InternVLForConditionalGeneration"],
        "model_type": "internvl",
        "torch_dtype": "bfloat16",
        "tie_word_embeddings": False,
        "downsample_ratio": 0.5,
        "image_seq_length": (side // patch // 2) ** 2,
        "text_config": {"model_type": "qwen2", **text},
        "vision_config": {
            "num_hidden_layers": 2,
            "hidden_size": channels,
            "intermediate_size": 4 * channels,
            "num_attention_heads": heads,
            "attention_bias": True,
            "image_size": [side, side],
            "patch_size": [patch, patch],
        },
    }


def write_metadata(folder: Path, config: Config) -> None:
    vocabulary = config["text_config"]["vocab_size"]
    tokenizer = checkpoints.write_chat_tokenizer(folder, vocabulary, [*TOKENS.values()])
    path = folder / "tokenizer_config.json"
    write_json(path, {**json.loads(path.read_text()), **TOKENS, "extra_special_tokens": TOKENS})
    image_token = tokenizer.token_to_id(TOKENS["context_image_token"])
    write_json(folder / "config.json", {**config, "image_token_id": image_token})
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    side = config["vision_config"]["image_size"][0]
    write_json(
        folder / "processor_config.json",
        {"processor_class": "InternVLProcessor", "image_seq_length": config["image_seq_length"]},
    )
    common = {
        "size": {"height": side, "width": side},
        "image_mean": [0.485, 0.456, 0.406],
        "image_std": [0.229, 0.224, 0.225],
    }
    images = {"image_processor_type": "GotOcr2ImageProcessorFast", "crop_to_patches": False}
    if side == 448:  # With 12 tiles of the published size, the test images would fill the context.
        images["max_patches"] = 6
    write_json(folder / "preprocessor_config.json", common | images)
    videos = {"video_processor_type": "InternVLVideoProcessor"}
    write_json(folder / "video_preprocessor_config.json", common | videos)


def published_name(name: str) -> str:
    if name == "lm_head.weight":
        return f"language_model.{name}"
    return name.removeprefix("model.").replace("language_model.", "language_model.model.")


def write_weights(folder: Path, device: str) -> None:
    tensors = checkpoints.random_tensors(folder, device)
    # transformers would take a generated placeholder for media, so it is never the likeliest.
    config = json.loads((folder / "config.json").read_text())
    tensors["lm_head.weight"][config["image_token_id"]] = 0
    checkpoints.save_tensors(folder, {published_name(name): tensors[name] for name in tensors})


TINY = model_shape(qwen2.TINY_TEXT, 48, 3, 28, 7)
# InternVL3.5 has Qwen3's decoder; and from 38B up, a tower with other norms.
LARGE = model_shape(
    {**checkpoints.decoder_shape(2, 80, 144, (4, 2, 32)), "model_type": "qwen3"}, 48, 3, 42, 7
)
LARGE["vision_config"].update(attention_bias=False, use_qk_norm=True, norm_type="rms_norm")
# InternVL3-1B
WIDE = model_shape(
    {**qwen2.text_shape(2, 4864, (14, 2, 64)), "vocab_size": 8192}, 1024, 16, 448, 14
)
RECIPES = [
    Recipe("internvl", Size.TINY, TINY, write_metadata, write_weights),
    Recipe("internvl_large", Size.VARIANT, LARGE, write_metadata, write_weights),
    Recipe("internvl_1b_widths", Size.WIDE, WIDE, write_metadata, write_weights),
]
