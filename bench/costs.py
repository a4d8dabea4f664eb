"""The bytes and arithmetic that a model's shape demands, from which its ceilings follow."""

from __future__ import annotations

from tools.checkpoints import Config

BYTES_PER_VALUE = 2
STATE_BYTES_PER_VALUE = 4


def text_config(config: Config) -> Config:
    text: Config = config.get("text_config", config)
    return text


def _head_size(text: Config) -> int:
    return int(text.get("head_dim") or text["hidden_size"] // text["num_attention_heads"])


def _layers(text: Config, kind: str) -> int:
    kinds = text.get("layer_types") or ["full_attention"] * text["num_hidden_layers"]
    return int(kinds.count(kind))


def _recurrent_values(text: Config) -> int:
    """The width of all value heads of a DeltaNet layer."""
    return int(text.get("linear_num_value_heads", 0) * text.get("linear_value_head_dim", 0))


def _experts_read(text: Config, streams: int) -> float:
    """The expected number in one layer, if each stream's token picks its own evenly."""
    missed = 1 - text["num_experts_per_tok"] / text["num_experts"]
    return float(text["num_experts"] * (1 - missed**streams))


def _projection_parameters(text: Config, streams: int = 1) -> float:
    """What one step reads of the matrices that an FP8 checkpoint quantizes."""
    layers, recurrent = text["num_hidden_layers"], _layers(text, "linear_attention")
    query_sized = 3 if recurrent else 2  # Queries and output; hybrids add a gate.
    heads = query_sized * text["num_attention_heads"] + 2 * text["num_key_value_heads"]
    keys = text.get("linear_num_key_heads", 0) * text.get("linear_key_head_dim", 0)
    if "num_experts" in text:
        width = _experts_read(text, streams) * text["moe_intermediate_size"]
        width += text.get("shared_expert_intermediate_size", 0)
    else:
        width = text["intermediate_size"]
    rows = (layers - recurrent) * heads * _head_size(text) + layers * 3 * width
    rows += recurrent * (2 * keys + 3 * _recurrent_values(text))
    return float(rows * text["hidden_size"])


def _plain_parameters(text: Config) -> int:
    """The output head, the routers and DeltaNet's gates, which are never quantized."""
    gates = _layers(text, "linear_attention") * 2 * text.get("linear_num_value_heads", 0)
    routers = text["num_hidden_layers"] * text.get("num_experts", 0)
    return int((text["vocab_size"] + routers + gates) * text["hidden_size"])


def weight_bytes(config: Config, streams: int = 1) -> float:
    """Read by one decode step."""
    text = text_config(config)
    size = 1 if "quantization_config" in config else BYTES_PER_VALUE
    return size * _projection_parameters(text, streams) + BYTES_PER_VALUE * _plain_parameters(text)


def cache_bytes(config: Config, context: int, value_bytes: int = BYTES_PER_VALUE) -> int:
    """Read by one decode step for one stream: keys, values and recurrent state."""
    text = text_config(config)
    seen = _layers(text, "full_attention") * context
    seen += _layers(text, "sliding_attention") * min(context, text.get("sliding_window", 0))
    state = _recurrent_values(text) * text.get("linear_key_head_dim", 0) * STATE_BYTES_PER_VALUE
    per_token = 2 * text["num_key_value_heads"] * _head_size(text) * value_bytes
    return int(seen * per_token + _layers(text, "linear_attention") * state)


def prefill_flops(config: Config, tokens: int) -> float:
    """The layers' products, and the half of attention that a causal mask leaves."""
    text = text_config(config)
    attention = text["num_hidden_layers"] * text["num_attention_heads"] * _head_size(text) * tokens
    return float(2 * tokens * (_projection_parameters(text) + attention))


def decode_flops(config: Config) -> float:
    """One token's products."""
    text = text_config(config)
    return 2 * (_projection_parameters(text) + _plain_parameters(text))


def patches_of(config: Config, side: int) -> int:
    return int((side // config["vision_config"]["patch_size"]) ** 2)


def vision_flops(config: Config, side: int) -> int:
    """The blocks and mergers of Qwen3-VL's tower, for a square picture."""
    vision, patches = config["vision_config"], patches_of(config, side)
    channels = vision["hidden_size"]
    block = channels * (4 * channels + 2 * vision["intermediate_size"] + 2 * patches)
    merger = channels * (4 * channels + vision["out_hidden_size"])
    mergers = 1 + len(vision["deepstack_visual_indexes"])
    return int(2 * patches * (vision["depth"] * block + mergers * merger))
