"""The pieces from which tools/families builds seeded random checkpoints."""

from __future__ import annotations

import json
import math
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as splitters

Config = dict[str, Any]
Tensors = dict[str, Any]
Spread = Callable[[str, tuple[int, ...]], tuple[float, float]]

WORD_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
CHAT_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TINY_VOCABULARY = 1024
# A quantized checkpoint holds, in this subfolder, its exact values as a plain one: its oracle.
DEQUANTIZED = "dequantized"
TRAINED_TOKENS = 900
UNUSED_IDS = 40  # Published embeddings have more rows than their tokenizers have tokens.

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


def decoder_shape(layers: int, channels: int, width: int, heads: tuple[int, int, int]) -> Config:
    """`heads` is the query heads, the key and value heads, and their size."""
    return {
        "num_hidden_layers": layers,
        "hidden_size": channels,
        "intermediate_size": width,
        "num_attention_heads": heads[0],
        "num_key_value_heads": heads[1],
        "head_dim": heads[2],
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "vocab_size": TINY_VOCABULARY,
        "max_position_embeddings": 4096,
    }


def make_tokenizer(vocabulary: int, specials: Sequence[str], bos: str | None = None) -> Tokenizer:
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
    for token in range(len(ids), vocabulary - len(specials) - UNUSED_IDS):
        ids[f"\u0120x{token}"] = token
    tokenizer = Tokenizer.from_str(json.dumps(spec))
    tokenizer.add_special_tokens(list(specials))
    if bos:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
        )
    return tokenizer


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, indent=2))


def write_chat_tokenizer(
    folder: Path, vocabulary: int, specials: Sequence[str] = (), bos: str | None = None
) -> Tokenizer:
    """A tokenizer with CHAT_TOKENS, and a generation config that stops at the end of a turn."""
    tokenizer = make_tokenizer(vocabulary, [*CHAT_TOKENS, *specials], bos)
    tokenizer.save(str(folder / "tokenizer.json"))
    write_json(
        folder / "tokenizer_config.json",
        {
            "tokenizer_class": "PreTrainedTokenizerFast" if bos else "Qwen2Tokenizer",
            "bos_token": bos,
            "eos_token": "<|im_end|>",
            "pad_token": "<|endoftext|>",
        },
    )
    ends = [tokenizer.token_to_id(name) for name in ("<|im_end|>", "<|endoftext|>")]
    write_json(folder / "generation_config.json", {"eos_token_id": ends})
    return tokenizer


def write_text_model(folder: Path, config: Config, bos: str | None = None) -> None:
    """All of a text model's files but its weights."""
    tokenizer = write_chat_tokenizer(folder, config["vocab_size"], [bos] if bos else [], bos)
    (folder / "chat_template.jinja").write_text(STRING_TEMPLATE)
    end = tokenizer.token_to_id("<|im_end|>")
    write_json(folder / "config.json", {**config, "eos_token_id": end})


def spread_of(name: str, shape: tuple[int, ...]) -> tuple[float, float]:
    """Mean and deviation under which a wrong norm, bias, rope or position moves the logits."""
    if name.endswith(".bias"):
        return 0, 0.2
    if len(shape) == 1:
        return (1.5 if "q_norm" in name else 1), 0.2
    if "pos_embed" in name or "position_embedding" in name:
        return 0, 0.5
    gain = 2 if any(part in name for part in ("embed_tokens", "lm_head", "q_proj")) else 1
    inputs = shape[-1] if ".experts." in name else math.prod(shape[1:])
    return 0, gain / math.sqrt(inputs)


def random_tensors(
    folder: Path,
    device: str,
    spread: Spread = spread_of,
) -> Tensors:
    """Seeded bfloat16 values for every parameter and stored buffer of the folder's model."""
    import torch
    import transformers

    config = transformers.AutoConfig.from_pretrained(folder)
    with torch.device("meta"):
        model = getattr(transformers, config.architectures[0])(config)
    generator = torch.Generator(device).manual_seed(0)
    tensors = {}
    stored = model.state_dict()
    buffers = [(name, buffer) for name, buffer in model.named_buffers() if name in stored]
    for name, parameter in [*model.named_parameters(), *buffers]:
        mean, deviation = spread(name, tuple(parameter.shape))
        values = torch.randn(parameter.shape, generator=generator, device=device)
        tensors[name] = (values * deviation + mean).bfloat16().cpu()
    return tensors


def save_tensors(folder: Path, tensors: Tensors, shards: int = 1) -> None:
    from safetensors.torch import save_file

    if shards == 1:
        save_file(tensors, folder / "model.safetensors", {"format": "pt"})
        return
    files = [f"model-{i + 1:05}-of-{shards:05}.safetensors" for i in range(shards)]
    file_of = {name: files[i % shards] for i, name in enumerate(tensors)}
    for file in files:
        held = {name: value for name, value in tensors.items() if file_of[name] == file}
        save_file(held, folder / file, {"format": "pt"})
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": file_of})
