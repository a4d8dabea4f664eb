"""The bytes and arithmetic that a model's shape demands, from which its ceilings follow."""

from __future__ import annotations

from tools.checkpoints import Config

BYTES_PER_VALUE = 2


def _text(config: Config) -> Config:
    text: Config = config.get("text_config", config)
    return text


def _layer_parameters(text: Config) -> int:
    heads = 2 * text["num_attention_heads"] + 2 * text["num_key_value_heads"]
    per_layer = text["hidden_size"] * (heads * text["head_dim"] + 3 * text["intermediate_size"])
    return int(text["num_hidden_layers"] * per_layer)


def decode_bytes(config: Config, context: int) -> int:
    """Read for one token: every layer's matrices, the output head, and the cached context."""
    text = _text(config)
    head = text["vocab_size"] * text["hidden_size"]
    cache = 2 * text["num_hidden_layers"] * text["num_key_value_heads"] * text["head_dim"] * context
    return int(BYTES_PER_VALUE * (_layer_parameters(text) + head + cache))


def prefill_flops(config: Config, tokens: int) -> int:
    """The layers' products, and the half of attention that a causal mask leaves."""
    text = _text(config)
    attention = text["num_hidden_layers"] * text["num_attention_heads"] * text["head_dim"] * tokens
    return int(2 * tokens * (_layer_parameters(text) + attention))


def vision_flops(config: Config, patches: int) -> int:
    """The tower's blocks and mergers."""
    vision = config["vision_config"]
    channels = vision["hidden_size"]
    block = channels * (4 * channels + 2 * vision["intermediate_size"] + 2 * patches)
    merger = channels * (4 * channels + vision["out_hidden_size"])
    mergers = 1 + len(vision["deepstack_visual_indexes"])
    return int(2 * patches * (vision["depth"] * block + mergers * merger))
