import json
from pathlib import Path

from tools import checkpoints
from tools.checkpoints import Config, write_json
from tools.families import Recipe, Size, gemma3

TINY_IMAGE_TOKENS = 16
TINY_FRAME_TOKENS = 6
MEDIA_TOKENS = {
    "boi_token": "<|image>",
    "eoi_token": "<image|>",
    "image_token": "<|image|>",
    "boa_token": "<|audio>",
    "eoa_token": "<audio|>",
    "audio_token": "<|audio|>",
}
VIDEO_TOKEN = "<|video|>"
MARKUP = [
    *(f"<|{name}>" for name in ("turn", "channel", "tool", "tool_call", "tool_response")),
    *(f"<{name}|>" for name in ("turn", "channel", "tool", "tool_call", "tool_response")),
    *('<|"|>', "<|think|>"),
]
# transformers' own prefixes for the 12B, and those of the published checkpoint.
PUBLISHED_PREFIXES = {
    "model.embed_vision.multimodal_embedder.": "model.embed_vision.",
    "model.embed_vision.patch_": "model.vision_embedder.patch_",
    "model.embed_vision.pos_": "model.vision_embedder.pos_",
}
TEMPLATE = """\
{{- bos_token }}
{%- for turn in messages %}
  {{- '<|turn>' ~ turn.role | replace('assistant', 'model') ~ '\\n' }}
  {%- if turn.content is string %}{{ turn.content }}
  {%- else %}
    {%- for part in turn.content %}
      {{- {'image': '<|image|>', 'video': '<|video|>'}.get(part.type) or part.text }}
    {%- endfor %}
  {%- endif %}
  {{- '<turn|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|turn>model\\n' }}{% endif %}"""


def write_processor_file(folder: Path, config: Config) -> None:
    family = config["architectures"][0].removesuffix("ForConditionalGeneration")
    shape = {key: config["vision_config"][key] for key in ("patch_size", "pooling_kernel_size")}
    tokens = config.get("vision_soft_tokens_per_image", 280)
    write_json(
        folder / "processor_config.json",
        {
            "processor_class": f"{family}Processor",
            "feature_extractor": {"feature_extractor_type": f"{family}AudioFeatureExtractor"},
            "image_processor": {
                **shape,
                "image_processor_type": f"{family}ImageProcessor",
                "max_soft_tokens": tokens,
                "do_normalize": False,
            },
            "video_processor": {
                **shape,
                "video_processor_type": f"{family}VideoProcessor",
                "max_soft_tokens": TINY_FRAME_TOKENS if tokens == TINY_IMAGE_TOKENS else 70,
                "num_frames": 32,
            },
        },
    )


def write_metadata(folder: Path, config: Config) -> None:
    specials = [*MARKUP, *MEDIA_TOKENS.values(), VIDEO_TOKEN]
    tokenizer = gemma3.make_tokenizer(config.get("text_config", config)["vocab_size"], specials)
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(
        folder / "tokenizer_config.json",
        {
            "tokenizer_class": "GemmaTokenizer",
            **{f"{name}_token": f"<{name}>" for name in ("bos", "eos", "pad", "unk")},
            **MEDIA_TOKENS,
            "extra_special_tokens": [VIDEO_TOKEN],
        },
    )
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    ends = ("<eos>", "<turn|>", "<|tool_response>")
    ids: Config = {"eos_token_id": [tokenizer.token_to_id(end) for end in ends]}
    write_json(folder / "generation_config.json", ids)
    if "vision_config" in config:
        named = {**MEDIA_TOKENS, "video_token": VIDEO_TOKEN}
        ids |= {f"{key}_id": tokenizer.token_to_id(name) for key, name in named.items()}
        write_processor_file(folder, config)
    write_json(folder / "config.json", {**config, **ids})


def spread_of(name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    mean, deviation = checkpoints.spread_of(name, shape)
    if name.endswith(("_min", "_max")):  # Close enough to clip a share of the values.
        return (-1.5 if name.endswith("_min") else 1.5), 0.2
    if name.endswith("layer_scalar"):
        return 0.8, 0.1
    if name.endswith(("q_norm.weight", "k_norm.weight")):  # Scores are not scaled.
        return 1.3 * shape[0] ** -0.25, 0.2 * shape[0] ** -0.25
    if name.endswith("router.scale"):
        return 1.5 * shape[0] ** 0.5, 0.3 * shape[0] ** 0.5
    if name.endswith("std_bias"):
        return 0, 10
    if "embed_tokens_per_layer" in name:
        return 0, 0.2
    # The head is the embedding, so a small one keeps the model from only repeating its input.
    if "embed_tokens" in name:
        return 0, deviation / 4
    return (3, deviation) if name.endswith("model.norm.weight") else (mean, deviation)


def write_weights(folder: Path, device: str) -> None:
    tensors = checkpoints.random_tensors(folder, device, spread_of)
    config = json.loads((folder / "config.json").read_text())
    if "vision_config" in config:
        # transformers would take a generated placeholder for media, so it is never the likeliest.
        placeholders = [config[f"{kind}_token_id"] for kind in ("image", "video", "audio")]
        tensors["model.language_model.embed_tokens.weight"][placeholders] = 0
    checkpoints.save_tensors(folder, gemma3.renamed(tensors, PUBLISHED_PREFIXES))


def text_shape(kinds: str, channels: int, width: int, heads: tuple[int, int, int]) -> Config:
    """`kinds` has an s for each sliding layer and an F for each full one."""
    shape = checkpoints.decoder_shape(len(kinds), channels, width, heads)
    del shape["hidden_act"]
    return {
        **shape,
        "layer_types": [{"s": "sliding_attention", "F": "full_attention"}[kind] for kind in kinds],
        "global_head_dim": 2 * heads[2],
        "sliding_window": 12,  # Shorter than a tiny image.
        "final_logit_softcapping": 4.0,
        "hidden_size_per_layer_input": 0,
        "use_bidirectional_attention": "vision",
        "rope_parameters": {
            "sliding_attention": {"rope_type": "default", "rope_theta": 1e4},
            "full_attention": {
                "rope_type": "proportional",
                "partial_rotary_factor": 0.25,
                "rope_theta": 1e6,
            },
        },
    }


def keys_as_values(heads: int) -> Config:
    return {"attention_k_eq_v": True, "num_global_key_value_heads": heads}


def experts_shape(experts: int, active: int, width: int) -> Config:
    return {
        "enable_moe_block": True,
        "num_experts": experts,
        "top_k_experts": active,
        "moe_intermediate_size": width,
    }


def small_model(input_size: int, shared_layers: int, vocabulary: int) -> Config:
    """What E2B has."""
    return {
        "hidden_size_per_layer_input": input_size,
        "vocab_size_per_layer_input": vocabulary,
        "num_kv_shared_layers": shared_layers,
        "use_double_wide_mlp": True,
        "use_bidirectional_attention": None,
    }


def tower_shape(channels: int, width: int, heads: int, patch: int, clipped: bool = False) -> Config:
    return {
        "num_hidden_layers": 2,
        "hidden_size": channels,
        "intermediate_size": width,
        "num_attention_heads": heads,
        "num_key_value_heads": heads,
        "head_dim": channels // heads,
        "patch_size": patch,
        "pooling_kernel_size": 3,
        "position_embedding_size": 3400,
        "rope_parameters": {"rope_type": "default", "rope_theta": 100.0},
        "use_clipped_linears": clipped,
        "standardize": not clipped,
    }


def embedder_shape(channels: int, patch: int) -> Config:
    """What the 12B has in place of a tower."""
    widths = {"mm_embed_dim": channels, "output_proj_dims": channels}
    return {**widths, "patch_size": patch, "pooling_kernel_size": 3}


def model_shape(text: Config, vision: Config, image_tokens: int = TINY_IMAGE_TOKENS) -> Config:
    unified = "mm_embed_dim" in vision
    return {
        "architectures": [f"Gemma4{'Unified' * unified}ForConditionalGeneration"],
        "model_type": "gemma4_unified" if unified else "gemma4",
        "dtype": "bfloat16",
        "text_config": text,
        "vision_config": vision,
        "vision_soft_tokens_per_image": image_tokens,
    }


TINY_MOE = model_shape(
    text_shape("sFsF", 96, 160, (4, 2, 32)) | keys_as_values(1) | experts_shape(6, 2, 40),
    tower_shape(144, 200, 2, 4),
)
TINY_SMALL = model_shape(
    text_shape("ssFsFsF", 72, 88, (2, 1, 24)) | small_model(20, 3, checkpoints.TINY_VOCABULARY),
    tower_shape(64, 96, 4, 4, clipped=True),
)
TINY_UNIFIED = model_shape(
    text_shape("ssF", 96, 160, (4, 2, 32)) | keys_as_values(1), embedder_shape(80, 4)
)

PUBLISHED = {"sliding_window": 1024, "final_logit_softcapping": 30.0, "vocab_size": 8192}
LARGE_TOWER = tower_shape(1152, 4304, 16, 16)
WIDE_31B = model_shape(
    text_shape("sF", 5376, 21_504, (32, 16, 256)) | PUBLISHED | keys_as_values(4), LARGE_TOWER, 280
)
# With a quarter of its experts.
WIDE_26B = model_shape(
    text_shape("sF", 2816, 2112, (16, 8, 256))
    | PUBLISHED
    | keys_as_values(2)
    | experts_shape(32, 8, 704),
    LARGE_TOWER,
    280,
)
WIDE_E2B = model_shape(
    text_shape("sFsF", 1536, 6144, (8, 1, 256))
    | PUBLISHED
    | small_model(256, 2, 8192)
    | {"sliding_window": 512},
    tower_shape(768, 3072, 12, 16, clipped=True),
    280,
)
RECIPES = [
    Recipe(name, size, config, write_metadata, write_weights)
    for name, size, config in [
        ("gemma4_moe", Size.TINY, TINY_MOE),
        ("gemma4_small", Size.TINY, TINY_SMALL),
        ("gemma4_unified", Size.TINY, TINY_UNIFIED),
        ("gemma4_31b_widths", Size.WIDE, WIDE_31B),
        ("gemma4_26b_widths", Size.WIDE, WIDE_26B),
        ("gemma4_e2b_widths", Size.WIDE, WIDE_E2B),
    ]
]
