import json
import random
from collections.abc import Collection
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splitters

from tools import checkpoints
from tools.checkpoints import Config, write_json
from tools.families import Recipe, Size

SPACE = "\u2581"
SPECIALS = ["<pad>", "<eos>", "<bos>", "<unk>", "<mask>", "<start_of_turn>", "<end_of_turn>"]
NEWLINE_RUNS = ["\n" * count for count in range(1, 7)]
IMAGE_TOKENS = {
    "boi_token": "<start_of_image>",
    "eoi_token": "<end_of_image>",
    "image_token": "<image_soft_token>",
}
# transformers' own prefixes, and those of the published checkpoints.
PUBLISHED_PREFIXES = {
    "model.language_model.": "language_model.model.",
    "model.vision_tower.": "vision_tower.vision_model.",
    "model.multi_modal_projector.": "multi_modal_projector.",
}
TEMPLATE = """\
{{- bos_token }}
{%- for turn in messages %}
  {{- '<start_of_turn>' ~ turn.role | replace('assistant', 'model') ~ '\\n' }}
  {%- if turn.content is string %}{{ turn.content }}
  {%- else %}
    {%- for part in turn.content %}
      {{- '<start_of_image>' if part.type == 'image' else part.text }}
    {%- endfor %}
  {%- endif %}
  {{- '<end_of_turn>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<start_of_turn>model\\n' }}{% endif %}"""


def make_tokenizer(vocabulary: int, extra: Collection[str] = IMAGE_TOKENS.values()) -> Tokenizer:
    """BPE over characters with byte fallback, in which a run of newlines is one token."""
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = splitters.Metaspace()
    trained.train_from_iterator(
        [checkpoints.random_words(random.Random(0), 5000)],
        trainers.BpeTrainer(vocab_size=600, show_progress=False),
    )
    model = json.loads(trained.to_str())["model"]
    pieces = [*SPECIALS, *NEWLINE_RUNS, *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += model["vocab"]
    end = vocabulary - len(extra) - checkpoints.UNUSED_IDS
    pieces += [f"{SPACE}x{token}" for token in range(len(pieces), end)]

    ids = {piece: token for token, piece in enumerate(pieces)}
    merges = [tuple(pair) for pair in model["merges"]]
    tokenizer = Tokenizer(
        models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    )
    tokenizer.normalizer = normalizers.Replace(" ", SPACE)
    tokenizer.pre_tokenizer = splitters.Split(" ", "merged_with_previous")
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    )
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<bos> $A", special_tokens=[("<bos>", ids["<bos>"])]
    )
    tokenizer.add_tokens([AddedToken(run, normalized=False) for run in NEWLINE_RUNS])
    tokenizer.add_special_tokens([*SPECIALS, *extra])
    return tokenizer


def write_processor_files(folder: Path, config: Config) -> None:
    side = config["vision_config"]["image_size"]
    common = {
        "image_seq_length": config["mm_tokens_per_image"],
        "processor_class": "Gemma3Processor",
    }
    write_json(folder / "processor_config.json", common)
    write_json(
        folder / "preprocessor_config.json",
        {
            **common,
            "image_processor_type": "Gemma3ImageProcessor",
            "size": {"height": side, "width": side},
            "resample": 2,
            "do_pan_and_scan": None,
            "image_mean": [0.5, 0.45, 0.4],
            "image_std": [0.5, 0.55, 0.6],
        },
    )


def write_metadata(folder: Path, config: Config) -> None:
    tokenizer = make_tokenizer(config.get("text_config", config)["vocab_size"])
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(
        folder / "tokenizer_config.json",
        {
            "tokenizer_class": "GemmaTokenizer",
            **{f"{name}_token": f"<{name}>" for name in ("bos", "eos", "pad", "unk")},
            "extra_special_tokens": IMAGE_TOKENS,
            "chat_template": TEMPLATE,
        },
    )
    ids = {"eos_token_id": [tokenizer.token_to_id(end) for end in ("<eos>", "<end_of_turn>")]}
    write_json(folder / "generation_config.json", ids)
    if "vision_config" in config:
        ids |= {f"{key}_index": tokenizer.token_to_id(name) for key, name in IMAGE_TOKENS.items()}
        write_json(folder / "chat_template.json", {"chat_template": TEMPLATE})
        write_processor_files(folder, config)
    write_json(folder / "config.json", {**config, **ids})


def spread_of(name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    mean, deviation = checkpoints.spread_of(name, shape)
    # The head is the embedding, so a small one keeps the model from only repeating its input.
    if "embed_tokens" in name:
        return 0, deviation / 4
    if name.endswith("model.norm.weight"):
        return 2, deviation
    if "norm" in name and "vision_tower" not in name:
        return mean - 1, deviation  # Gemma adds 1 to these.
    return mean, deviation


def renamed(tensors: checkpoints.Tensors, prefixes: dict[str, str]) -> checkpoints.Tensors:
    def rename(name: str) -> str:
        old = next((prefix for prefix in prefixes if name.startswith(prefix)), None)
        return prefixes[old] + name.removeprefix(old) if old else name

    return {rename(name): value for name, value in tensors.items()}


def write_weights(folder: Path, device: str) -> None:
    tensors = checkpoints.random_tensors(folder, device, spread_of)
    config = json.loads((folder / "config.json").read_text())
    if "vision_config" in config:
        # transformers would take a generated placeholder for media, so it is never the likeliest.
        tensors["model.language_model.embed_tokens.weight"][config["image_token_index"]] = 0
    checkpoints.save_tensors(folder, renamed(tensors, PUBLISHED_PREFIXES))


def siglip_shape(channels: int, width: int, heads: int, side: int, patch: int) -> Config:
    return {
        "num_hidden_layers": 2,
        "hidden_size": channels,
        "intermediate_size": width,
        "num_attention_heads": heads,
        "image_size": side,
        "patch_size": patch,
    }


def model_shape(text: Config, vision: Config, image_tokens: int) -> Config:
    return {
        "architectures": ["Gemma3ForConditionalGeneration"],
        "model_type": "gemma3",
        "torch_dtype": "bfloat16",
        "mm_tokens_per_image": image_tokens,
        "text_config": {
            **text,
            "model_type": "gemma3_text",
            "num_hidden_layers": 4,
            "sliding_window_pattern": 3,
            "rope_scaling": {"rope_type": "linear", "factor": 8.0},
        },
        "vision_config": {**vision, "model_type": "siglip_vision_model", "vision_use_head": False},
    }


TINY_DECODER = {
    "hidden_size": 96,
    "intermediate_size": 160,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "query_pre_attn_scalar": 24,
    "sliding_window": 12,  # Shorter than an image.
    "vocab_size": checkpoints.TINY_VOCABULARY,
    "max_position_embeddings": 4096,
}
TINY = model_shape(TINY_DECODER, siglip_shape(144, 200, 2, 112, 14), 16)
# In the spelling that transformers 5 writes.
TINY_TEXT = {
    **TINY_DECODER,
    "architectures": ["Gemma3ForCausalLM"],
    "model_type": "gemma3_text",
    "dtype": "bfloat16",
    "num_hidden_layers": 3,
    "layer_types": ["sliding_attention", "full_attention", "sliding_attention"],
    "rope_parameters": {
        "full_attention": {"rope_type": "linear", "factor": 4.0, "rope_theta": 2e5},
        "sliding_attention": {"rope_type": "default", "rope_theta": 3e3},
    },
}
WIDE = model_shape(
    {"hidden_size": 2560, "intermediate_size": 10240, "sliding_window": 1024, "vocab_size": 8192},
    siglip_shape(1152, 4304, 16, 896, 14),
    256,
)
RECIPES = [
    Recipe("gemma3", Size.TINY, TINY, write_metadata, write_weights),
    Recipe("gemma3_text", Size.TINY, TINY_TEXT, write_metadata, write_weights),
    Recipe("gemma3_4b_widths", Size.WIDE, WIDE, write_metadata, write_weights),
]
