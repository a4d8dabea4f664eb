import json
from pathlib import Path

from tools import checkpoints
from tools.checkpoints import Config, Spread, Tensors, write_json
from tools.families import Recipe, Size, qwen3

MEDIA_TOKENS = {
    "vision_start_token_id": "<|vision_start|>",
    "vision_end_token_id": "<|vision_end|>",
    "image_token_id": "<|image_pad|>",
    "video_token_id": "<|video_pad|>",
}
TEMPLATE = """\
{%- for turn in messages %}
  {{- '<|im_start|>' ~ turn.role ~ '\\n' }}
  {%- if turn.content is string %}{{ turn.content }}
  {%- else %}
    {%- for part in turn.content %}
      {%- if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>
      {%- elif part.type == 'video' %}<|vision_start|><|video_pad|><|vision_end|>
      {%- else %}{{ part.text }}
      {%- endif %}
    {%- endfor %}
  {%- endif %}
  {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""


def vision_shape(channels: int, width: int, heads: int, depth: int, taps: list[int]) -> Config:
    return {
        "hidden_size": channels,
        "intermediate_size": width,
        "num_heads": heads,
        "depth": depth,
        "deepstack_visual_indexes": taps,
        "hidden_act": "gelu_pytorch_tanh",
        "num_position_embeddings": 2304,
        "patch_size": 16,
        "spatial_merge_size": 2,
        "temporal_patch_size": 2,
    }


def model_shape(text: Config, vision: Config) -> Config:
    rope = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [24, 20, 20]}
    return {
        "architectures": ["Qwen3VLForConditionalGeneration"],
        "model_type": "qwen3_vl",
        "tie_word_embeddings": False,
        "text_config": {**text, "dtype": "bfloat16", "rope_theta": 5e6, "rope_scaling": rope},
        "vision_config": {**vision, "out_hidden_size": text["hidden_size"]},
    }


def shape_of_8b(layers: int, depth: int, taps: list[int]) -> Config:
    text = checkpoints.decoder_shape(layers, 4096, 12288, (32, 8, 128))
    text.update(vocab_size=qwen3.VOCABULARY, max_position_embeddings=262_144)
    return model_shape(text, vision_shape(1152, 4304, 16, depth, taps))


def write_processor_files(folder: Path) -> None:
    common = {
        "size": {"shortest_edge": 4096, "longest_edge": 16_777_216},
        "patch_size": 16,
        "temporal_patch_size": 2,
        "merge_size": 2,
        "image_mean": [0.5, 0.45, 0.4],
        "image_std": [0.5, 0.55, 0.6],
        "processor_class": "Qwen3VLProcessor",
    }
    write_json(
        folder / "preprocessor_config.json",
        {**common, "image_processor_type": "Qwen2VLImageProcessorFast"},
    )
    write_json(
        folder / "video_preprocessor_config.json",
        {**common, "video_processor_type": "Qwen3VLVideoProcessor"},
    )


def write_metadata(folder: Path, config: Config) -> None:
    vocabulary = config["text_config"]["vocab_size"]
    tokenizer = checkpoints.write_chat_tokenizer(folder, vocabulary, [*MEDIA_TOKENS.values()])
    ids = {key: tokenizer.token_to_id(token) for key, token in MEDIA_TOKENS.items()}
    write_json(folder / "config.json", {**config, **ids})
    write_json(folder / "chat_template.json", {"chat_template": TEMPLATE})
    write_processor_files(folder)


def random_tensors(folder: Path, device: str, spread: Spread = checkpoints.spread_of) -> Tensors:
    tensors = checkpoints.random_tensors(folder, device, spread)
    # transformers would take a generated placeholder for media, so none is ever the likeliest.
    config = json.loads((folder / "config.json").read_text())
    tensors["lm_head.weight"][[config[key] for key in MEDIA_TOKENS]] = 0
    return tensors


def write_weights(folder: Path, device: str) -> None:
    checkpoints.save_tensors(folder, random_tensors(folder, device), shards=2)


TINY = model_shape(
    checkpoints.decoder_shape(4, 96, 160, (4, 2, 128)), vision_shape(144, 200, 2, 4, [0, 1, 2])
)
RECIPES = [
    Recipe(name, size, config, write_metadata, write_weights)
    for name, size, config in [
        ("qwen3_vl", Size.TINY, TINY),
        ("qwen3_vl_8b_widths", Size.WIDE, shape_of_8b(4, 4, [0, 1, 2])),
        ("Qwen3-VL-8B", Size.FULL, shape_of_8b(36, 27, [8, 16, 24])),
    ]
]
