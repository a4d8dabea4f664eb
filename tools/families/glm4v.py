import json
from pathlib import Path

from tools import checkpoints
from tools.checkpoints import Config, write_json
from tools.families import Recipe, Size

MEDIA_TOKENS = {
    "image_start_token_id": "<|begin_of_image|>",
    "image_end_token_id": "<|end_of_image|>",
    "video_start_token_id": "<|begin_of_video|>",
    "video_end_token_id": "<|end_of_video|>",
    "image_token_id": "<|image|>",
    "video_token_id": "<|video|>",
}
TEMPLATE = """\
{%- for turn in messages %}
  {{- '<|im_start|>' ~ turn.role ~ '\\n' }}
  {%- if turn.content is string %}{{ turn.content }}
  {%- else %}
    {%- for part in turn.content %}
      {%- if part.type == 'image' %}<|begin_of_image|><|image|><|end_of_image|>
      {%- elif part.type == 'video' %}<|begin_of_video|><|video|><|end_of_video|>
      {%- else %}{{ part.text }}
      {%- endif %}
    {%- endfor %}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""


def model_shape(text: Config, sections: list[int], vision: tuple[int, int, int, int]) -> Config:
    """`vision` is the tower's depth, channels and heads, and its merger's width. The text fields
    lie at the top level."""
    depth, channels, heads, merger_width = vision
    return {
        "architectures": ["Glm4vForConditionalGeneration"],
        "model_type": "glm4v",
        **{key: value for key, value in text.items() if key != "head_dim"},
        "attention_bias": True,
        "rms_norm_eps": 1e-5,
        "rope_theta": 10_000.0,
        "partial_rotary_factor": 0.5,
        "rope_scaling": {"type": "default", "mrope_section": sections},
        "tie_word_embeddings": False,
        "torch_dtype": "bfloat16",
        "vision_config": {
            "depth": depth,
            "hidden_size": channels,
            "num_heads": heads,
            "intermediate_size": merger_width,
            "out_hidden_size": text["hidden_size"],
            "attention_bias": False,
            "hidden_act": "silu",
            "rms_norm_eps": 1e-5,
            "image_size": 336,
            "patch_size": 14,
            "spatial_merge_size": 2,
            "temporal_patch_size": 2,
        },
    }


def write_processor_files(folder: Path) -> None:
    for name, kind, most_pixels in [
        ("preprocessor_config.json", "image", 9_633_792),
        ("video_preprocessor_config.json", "video", 47_040_000),
    ]:
        settings = {
            "size": {"shortest_edge": 12_544, "longest_edge": most_pixels},
            "patch_size": 14,
            "temporal_patch_size": 2,
            "merge_size": 2,
            "image_mean": [0.48, 0.45, 0.4],
            "image_std": [0.27, 0.25, 0.3],
            f"{kind}_processor_type": f"Glm4v{kind.title()}Processor",
            "processor_class": "Glm4vProcessor",
        }
        write_json(folder / name, settings)


def write_metadata(folder: Path, config: Config) -> None:
    specials = [*MEDIA_TOKENS.values()]
    tokenizer = checkpoints.write_chat_tokenizer(folder, config["vocab_size"], specials)
    ids = {key: tokenizer.token_to_id(token) for key, token in MEDIA_TOKENS.items()}
    write_json(folder / "config.json", {**config, **ids})
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    write_processor_files(folder)


def write_weights(folder: Path, device: str) -> None:
    tensors = checkpoints.random_tensors(folder, device)
    # transformers would take a generated placeholder for media, so none is ever the likeliest.
    config = json.loads((folder / "config.json").read_text())
    tensors["lm_head.weight"][[config[key] for key in MEDIA_TOKENS]] = 0
    checkpoints.save_tensors(folder, tensors, shards=2)


TINY = model_shape(checkpoints.decoder_shape(2, 128, 176, (4, 2, 32)), [2, 3, 3], (2, 48, 2, 144))
WIDE = model_shape(
    {**checkpoints.decoder_shape(2, 4096, 13_696, (32, 2, 128)), "vocab_size": 8192},
    [8, 12, 12],
    (2, 1536, 12, 13_696),
)
RECIPES = [
    Recipe("glm4v", Size.TINY, TINY, write_metadata, write_weights),
    Recipe("glm4v_9b_widths", Size.WIDE, WIDE, write_metadata, write_weights),
]
