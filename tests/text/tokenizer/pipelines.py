"""Small tokenizers, trained from a seed, in the shape of each published one."""

import functools
import json

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

from tests.text.tokenizer.probe import random_texts

SHAPES = ["qwen3", "qwen3.5", "glm", "llama3", "llama2", "llama2-metaspace", "gemma3"]


def word_pattern(letters=r"\p{L}", digits=r"\p{N}"):
    return Regex(
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?[{letters}]+|{digits}"
        rf"| ?[^\s{letters}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )


def train(tokenizer, **options):
    options |= {"vocab_size": 900, "show_progress": False}
    tokenizer.train_from_iterator(random_texts(0, 400), trainers.BpeTrainer(**options))
    return tokenizer


def byte_level(model, pattern, normalizer=None):
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = pre.Sequence(
        [pre.Split(pattern, "isolated"), pre.ByteLevel(add_prefix_space=False, use_regex=False)]
    )
    tokenizer.post_processor = processors.ByteLevel(trim_offsets=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def with_bos(tokenizer):
    special_tokens = [("<s>", tokenizer.token_to_id("<s>"))]
    template = processors.TemplateProcessing("<s> $A", special_tokens=special_tokens)
    earlier = tokenizer.post_processor
    tokenizer.post_processor = processors.Sequence([earlier, template]) if earlier else template
    return tokenizer


def trained_byte_level(pattern, normalizer=None, ignore_merges=False):
    tokenizer = byte_level(models.BPE(ignore_merges=ignore_merges), pattern, normalizer)
    description = json.loads(train(tokenizer, initial_alphabet=pre.ByteLevel.alphabet()).to_str())
    del description["model"]["merges"][::7]  # Leaves words that only ignore_merges finds whole.
    tokenizer = Tokenizer.from_str(json.dumps(description))
    tokenizer.add_special_tokens(["<s>", "<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(["<think>", "</think>", "<é>", "<漢>"])
    return tokenizer


def trained_byte_fallback(normalizer, pre_tokenizer, *last_decoders):
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>", fuse_unk=True, byte_fallback=True))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), *last_decoders]
    )
    specials = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    description = json.loads(train(tokenizer, special_tokens=specials, limit_alphabet=80).to_str())
    del description["added_tokens"][3:]
    return with_bos(Tokenizer.from_str(json.dumps(description)))


def build(shape):
    mark_spaces = normalizers.Replace(" ", "▁")
    strip_space = decoders.Strip(" ", left=1)
    if shape.startswith("qwen"):
        letters = r"\p{L}\p{M}" if shape == "qwen3.5" else r"\p{L}"
        return trained_byte_level(word_pattern(letters), normalizers.NFC())
    if shape in ("glm", "llama3"):
        tokenizer = trained_byte_level(word_pattern(digits=r"\p{N}{1,3}"), ignore_merges=True)
        return with_bos(tokenizer) if shape == "llama3" else tokenizer
    if shape == "llama2":
        normalizer = normalizers.Sequence([normalizers.Prepend("▁"), mark_spaces])
        return trained_byte_fallback(normalizer, None, strip_space)
    if shape == "llama2-metaspace":
        metaspace = pre.Metaspace(prepend_scheme="first", split=False)
        return trained_byte_fallback(None, metaspace, strip_space)
    tokenizer = trained_byte_fallback(mark_spaces, pre.Split(" ", "merged_with_previous"))
    names = [f"<unused{i}>" for i in range(6000)] + [c * n for c in "\n▁" for n in range(2, 32)]
    tokenizer.add_special_tokens(names)
    return tokenizer


@functools.cache
def serialized(shape):
    return build(shape).to_str()


def trained(shape):
    return Tokenizer.from_str(serialized(shape))
