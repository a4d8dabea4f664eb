"""Writes seeded random checkpoints, in the layout in which such models are published.

python -m tools.checkpoints NAME FOLDER    NAME is a tiny model of tools/shapes.py
"""

from __future__ import annotations

import argparse
import copy
import json
import math
import random
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splitters

from tools import shapes

WORD_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
SPECIAL_TOKENS = [
    "<|endoftext|>",
    "<|im_start|>",
    "<|im_end|>",
    "<|vision_start|>",
    "<|vision_end|>",
    "<|image_pad|>",
    "<|video_pad|>",
    "<|begin_of_text|>",
]
TRAINED_TOKENS = 900
UNUSED_IDS = 40  # Published embeddings have more rows than their tokenizers have tokens.

PARTS_TEMPLATE = """\
{%- for turn in messages %}
  {{- '<|im_start|>' ~ turn.role ~ '\\n' }}
  {%- if turn.content is string %}{{ turn.content }}
  {%- else %}
    {%- for part in turn.content %}
      {%- if part.type == 'image' %}<|vision_start|><|image_pad|><|vision_end|>
      {%- else %}{{ part.text }}
      {%- endif %}
    {%- endfor %}
  {%- endif %}
  {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"""

STRING_TEMPLATE = """\
{{- bos_token or '' }}
{%- for turn in messages %}
  {{- '<|im_start|>' ~ turn.role ~ '\\n' ~ turn.content ~ '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\\n' }}
  {%- if enable_thinking is false %}{{ '<think></think>' }}{% endif %}
{%- endif %}"""


def random_words(rng: random.Random, count: int) -> str:
    """Text in a made-up language, which the tokenizer here is trained on."""
    syllables = [first + second for first in "bdghklmnprstw" for second in "aeiou"]
    return " ".join("".join(rng.choices(syllables, k=rng.randint(1, 3))) for _ in range(count))


def make_tokenizer(vocabulary: int, adds_bos: bool) -> Tokenizer:
    """Byte-level BPE with Qwen's pipeline, filled up with tokens that only decoding meets."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.normalizer = normalizers.NFC()
    tokenizer.pre_tokenizer = splitters.Sequence(
        [
            splitters.Split(Regex(WORD_PATTERN), "isolated"),
            splitters.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=TRAINED_TOKENS,
        initial_alphabet=splitters.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([random_words(random.Random(0), 5000)], trainer)

    spec = json.loads(tokenizer.to_str())
    ids = spec["model"]["vocab"]
    for token in range(len(ids), vocabulary - len(SPECIAL_TOKENS) - UNUSED_IDS):
        ids[f"\u0120x{token}"] = token
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_special_tokens(SPECIAL_TOKENS)
    if adds_bos:
        bos = ("<|begin_of_text|>", tokenizer.token_to_id("<|begin_of_text|>"))
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{bos[0]} $A", special_tokens=[bos]
        )
    return tokenizer


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2))


def write_processor_files(folder: Path, min_pixels: int) -> None:
    common = {
        "size": {"shortest_edge": min_pixels, "longest_edge": 16_777_216},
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


def write_metadata(folder: Path, shape: shapes.Config) -> Path:
    """All of a checkpoint but its weights, which is enough for `--load-format dummy`."""
    folder.mkdir(parents=True, exist_ok=True)
    config = copy.deepcopy(shape)
    text = config.get("text_config", config)
    is_llama = config["model_type"] == "llama"
    tokenizer = make_tokenizer(text["vocab_size"], adds_bos=is_llama)
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(
        folder / "tokenizer_config.json",
        {
            "tokenizer_class": "PreTrainedTokenizerFast" if is_llama else "Qwen2Tokenizer",
            "bos_token": "<|begin_of_text|>" if is_llama else None,
            "eos_token": "<|im_end|>",
            "pad_token": "<|endoftext|>",
        },
    )

    ends = [tokenizer.token_to_id(name) for name in ("<|im_end|>", "<|endoftext|>")]
    text["eos_token_id"] = ends[0]
    write_json(folder / "generation_config.json", {"eos_token_id": ends})
    if "vision_config" in config:
        for key, token in [("image", "image_pad"), ("video", "video_pad")]:
            config[f"{key}_token_id"] = tokenizer.token_to_id(f"<|{token}|>")
        for edge in ("vision_start", "vision_end"):
            config[f"{edge}_token_id"] = tokenizer.token_to_id(f"<|{edge}|>")
        write_processor_files(folder, min_pixels=4096)
        write_json(folder / "chat_template.json", {"chat_template": PARTS_TEMPLATE})
    else:
        (folder / "chat_template.jinja").write_text(STRING_TEMPLATE)
    write_json(folder / "config.json", config)
    return folder


def spread_of(name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    """Mean and deviation under which a wrong norm, bias, rope or position moves the logits."""
    if name.endswith(".bias"):
        return 0, 0.2
    if len(shape) == 1:
        return (1.5 if "q_norm" in name else 1), 0.2
    if "pos_embed" in name:
        return 0, 0.5
    gain = 2 if any(part in name for part in ("embed_tokens", "lm_head", "q_proj")) else 1
    return 0, gain / math.sqrt(math.prod(shape[1:]))


def write_weights(folder: Path, seed: int = 0, device: str = "cpu") -> Path:
    """Random bfloat16 values for every parameter that transformers gives the folder's model."""
    import torch
    import transformers
    from safetensors.torch import save_file

    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        model = getattr(transformers, config.architectures[0])(config)
    generator = torch.Generator(device).manual_seed(seed)
    tensors = {}
    for name, parameter in model.named_parameters():
        mean, deviation = spread_of(name, tuple(parameter.shape))
        values = torch.randn(parameter.shape, generator=generator, device=device)
        tensors[name] = (values * deviation + mean).bfloat16().cpu()
    if config.model_type == "qwen3_vl":
        # transformers would take a generated placeholder for an image, so none is ever likeliest.
        tensors["lm_head.weight"][[config.image_token_id, config.video_token_id]] = 0
    if config.model_type == "qwen3" and config.tie_word_embeddings:
        tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()  # As published.

    if config.model_type != "qwen3_vl":
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        return folder
    shard_of = {
        name: f"model-0000{1 + i % 2}-of-00002.safetensors" for i, name in enumerate(tensors)
    }
    for shard in set(shard_of.values()):
        held = {name: value for name, value in tensors.items() if shard_of[name] == shard}
        save_file(held, folder / shard, {"format": "pt"})
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": shard_of})
    return folder


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes a tiny seeded checkpoint.")
    parser.add_argument("name")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    write_weights(write_metadata(args.folder, shapes.tiny(args.name)), args.seed)


if __name__ == "__main__":
    main()
