"""The bytes and FLOPs that a model's shape demands, from which its ceilings follow.

Norms and biases are left out: they are under a ten-thousandth of the bytes.
"""

from __future__ import annotations

from dataclasses import dataclass

from tools.checkpoints import Config

BYTES_PER_VALUE = 2
STATE_BYTES_PER_VALUE = 4
FP8_BYTES_PER_VALUE = 1 + 4 / 128**2  # Each block of 128×128 has a float32 scale.


@dataclass(frozen=True)
class Flops:
    """Split by the tensor cores that could do them."""

    bf16: float = 0
    fp8: float = 0

    def __add__(self, other: Flops) -> Flops:
        return Flops(self.bf16 + other.bf16, self.fp8 + other.fp8)


def text_config(config: Config) -> Config:
    text: Config = config.get("text_config", config)
    return text


def is_moe(config: Config) -> bool:
    return "num_experts" in text_config(config)


def even_share(config: Config, tokens: int) -> float:
    """The expected share of a layer's experts that so many tokens touch, if each picks evenly."""
    text = text_config(config)
    return float(1 - (1 - text["num_experts_per_tok"] / text["num_experts"]) ** tokens)


def _head_size(text: Config) -> int:
    return int(text.get("head_dim") or text["hidden_size"] // text["num_attention_heads"])


def _layers(text: Config, kind: str) -> int:
    kinds = text.get("layer_types") or ["full_attention"] * text["num_hidden_layers"]
    return int(kinds.count(kind))


def _recurrent_keys(text: Config) -> int:
    """The width of all key heads of a DeltaNet layer."""
    return int(text.get("linear_num_key_heads", 0) * text.get("linear_key_head_dim", 0))


def _recurrent_values(text: Config) -> int:
    """The width of all value heads of a DeltaNet layer."""
    return int(text.get("linear_num_value_heads", 0) * text.get("linear_value_head_dim", 0))


def _state_values(text: Config) -> int:
    """In one stream's recurrent state, over all DeltaNet layers."""
    per_layer = _recurrent_values(text) * text.get("linear_key_head_dim", 0)
    return int(_layers(text, "linear_attention") * per_layer)


def _projection_parameters(text: Config, touched: float | None = None) -> float:
    """Of the matrices that an FP8 checkpoint quantizes."""
    layers, recurrent = text["num_hidden_layers"], _layers(text, "linear_attention")
    query_sized = 3 if recurrent else 2  # Queries and output; hybrids add a gate.
    heads = query_sized * text["num_attention_heads"] + 2 * text["num_key_value_heads"]
    if is_moe(text):
        experts = text["num_experts_per_tok"] if touched is None else touched * text["num_experts"]
        width = experts * text["moe_intermediate_size"]
        width += text.get("shared_expert_intermediate_size", 0)
    else:
        width = text["intermediate_size"]
    rows = (layers - recurrent) * heads * _head_size(text) + layers * 3 * width
    rows += recurrent * (2 * _recurrent_keys(text) + 3 * _recurrent_values(text))
    return float(rows * text["hidden_size"])


def _unquantized_parameters(text: Config) -> int:
    """What the layers keep in BF16: routers, and DeltaNet's gates and convolution."""
    channels = text["hidden_size"]
    router = text.get("num_experts", 0) + ("shared_expert_intermediate_size" in text)
    gates = 2 * text.get("linear_num_value_heads", 0)
    convolved = 2 * _recurrent_keys(text) + _recurrent_values(text)
    delta = gates * channels + convolved * text.get("linear_conv_kernel_dim", 0)
    routers = text["num_hidden_layers"] * router * channels
    return int(routers + _layers(text, "linear_attention") * delta)


def _head_parameters(text: Config) -> int:
    return int(text["vocab_size"] * text["hidden_size"])


def weight_bytes(config: Config, touched: float | None = None) -> float:
    """Read by one step that touches that share of the experts: by default, those of one token."""
    text = text_config(config)
    size = FP8_BYTES_PER_VALUE if "quantization_config" in config else BYTES_PER_VALUE
    unquantized = _unquantized_parameters(text) + _head_parameters(text)
    return size * _projection_parameters(text, touched) + BYTES_PER_VALUE * unquantized


def cache_bytes(config: Config, context: int, value_bytes: int = BYTES_PER_VALUE) -> int:
    """Moved by one decode step for one stream: KV and recurrent state are read."""
    text = text_config(config)
    seen = _layers(text, "full_attention") * context
    seen += _layers(text, "sliding_attention") * min(context, text.get("sliding_window", 0))
    per_token = 2 * text["num_key_value_heads"] * _head_size(text) * value_bytes
    return int(seen * per_token + _state_values(text) * STATE_BYTES_PER_VALUE)


def gemm_flops(config: Config, tokens: int, sampled: int) -> Flops:
    """So many tokens through the layers, and `sampled` of them through the output head."""
    text = text_config(config)
    projections = 2 * tokens * _projection_parameters(text)
    rest = 2 * (tokens * _unquantized_parameters(text) + sampled * _head_parameters(text))
    if "quantization_config" in config:
        return Flops(bf16=rest, fp8=projections)
    return Flops(bf16=rest + projections)


def attention_flops(config: Config, tokens: int) -> Flops:
    """Of one prompt: the pairs of tokens that the masks leave, and DeltaNet's recurrence."""
    text = text_config(config)
    window = min(tokens, text.get("sliding_window") or 0)
    pairs = _layers(text, "full_attention") * tokens**2 / 2
    pairs += _layers(text, "sliding_attention") * window * (tokens - window / 2)
    per_pair = 4 * text["num_attention_heads"] * _head_size(text)
    # A token multiplies the state by its key, updates it, and multiplies it by its query.
    return Flops(bf16=pairs * per_pair + 6 * tokens * _state_values(text))


def patches_of(config: Config, side: int) -> int:
    return int((side // config["vision_config"]["patch_size"]) ** 2)


def vision_flops(config: Config, side: int) -> Flops:
    """The blocks and mergers of Qwen3-VL's tower, for a square image."""
    vision, patches = config["vision_config"], patches_of(config, side)
    channels = vision["hidden_size"]
    block = channels * (4 * channels + 2 * vision["intermediate_size"] + 2 * patches)
    merger = channels * (4 * channels + vision["out_hidden_size"])
    mergers = 1 + len(vision["deepstack_visual_indexes"])
    return Flops(bf16=2 * patches * (vision["depth"] * block + mergers * merger))
