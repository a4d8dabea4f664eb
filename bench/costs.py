"""The bytes and FLOPs that a model's shape demands, from which its ceilings follow.

Norms and biases are left out: they are under a ten-thousandth of the bytes.
"""

from __future__ import annotations

from dataclasses import dataclass

from tools.checkpoints import Config

BYTES_PER_VALUE = 2
STATE_BYTES_PER_VALUE = 4

# By the config's `format`, or else its `quant_method`.
QUANTIZED_BYTES_PER_VALUE = {
    "fp8": 1 + 4 / 128**2,  # Each block of 128×128 has a float32 scale.
    "pack-quantized": 1 / 2 + 2 / 128,
    "nvfp4-pack-quantized": 1 / 2 + 1 / 16,
}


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


def _scheme(config: Config) -> str:
    quantization = config.get("quantization_config", {})
    return str(quantization.get("format") or quantization.get("quant_method", ""))


def is_moe(config: Config) -> bool:
    return "num_experts" in text_config(config)


def _active_experts(text: Config) -> int:
    return int(text.get("top_k_experts") or text["num_experts_per_tok"])


def even_share(config: Config, tokens: int) -> float:
    """The expected share of a layer's experts that so many tokens touch, if each picks evenly."""
    text = text_config(config)
    return float(1 - (1 - _active_experts(text) / text["num_experts"]) ** tokens)


def _head_size(text: Config, kind: str) -> int:
    if kind == "full_attention" and "global_head_dim" in text:
        return int(text["global_head_dim"])
    return int(text.get("head_dim") or text["hidden_size"] // text["num_attention_heads"])


def _keys_are_values(text: Config, kind: str) -> bool:
    return kind == "full_attention" and bool(text.get("attention_k_eq_v"))


def _keys(text: Config, kind: str) -> int:
    """The width of all key heads of an attention layer."""
    key = "num_global_key_value_heads" if _keys_are_values(text, kind) else "num_key_value_heads"
    return int(text[key] * _head_size(text, kind))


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
    """Of the matrices that a checkpoint quantizes."""
    layers, recurrent = text["num_hidden_layers"], _layers(text, "linear_attention")
    query_sized = 3 if recurrent else 2  # Queries and output; hybrids add a gate.
    rows = 0
    for kind in ("full_attention", "sliding_attention"):
        queries = query_sized * text["num_attention_heads"] * _head_size(text, kind)
        keys = (1 if _keys_are_values(text, kind) else 2) * _keys(text, kind)
        rows += _layers(text, kind) * (queries + keys)
    if is_moe(text):
        experts = _active_experts(text) if touched is None else touched * text["num_experts"]
        width = experts * text["moe_intermediate_size"]
        width += text.get("shared_expert_intermediate_size", 0)
        width += text["intermediate_size"] if text.get("enable_moe_block") else 0
    else:
        width = text["intermediate_size"]
    rows += layers * 3 * width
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
    size = QUANTIZED_BYTES_PER_VALUE.get(_scheme(config), BYTES_PER_VALUE)
    unquantized = _unquantized_parameters(text) + _head_parameters(text)
    return size * _projection_parameters(text, touched) + BYTES_PER_VALUE * unquantized


def cache_bytes(config: Config, context: int, value_bytes: int = BYTES_PER_VALUE) -> int:
    """Moved by one decode step for one stream: KV and recurrent state are read."""
    text = text_config(config)
    window = min(context, text.get("sliding_window", 0))
    seen = {"full_attention": context, "sliding_attention": window}
    keys = sum(_layers(text, kind) * tokens * _keys(text, kind) for kind, tokens in seen.items())
    return int(2 * keys * value_bytes + _state_values(text) * STATE_BYTES_PER_VALUE)


def gemm_flops(config: Config, tokens: int, sampled: int) -> Flops:
    """So many tokens through the layers, and `sampled` of them through the output head."""
    text = text_config(config)
    projections = 2 * tokens * _projection_parameters(text)
    rest = 2 * (tokens * _unquantized_parameters(text) + sampled * _head_parameters(text))
    if _scheme(config) == "fp8":
        return Flops(bf16=rest, fp8=projections)
    return Flops(bf16=rest + projections)


def attention_flops(config: Config, tokens: int) -> Flops:
    """Of one prompt: the pairs of tokens that the masks leave, and DeltaNet's recurrence."""
    text = text_config(config)
    window = min(tokens, text.get("sliding_window") or 0)
    pairs = {"full_attention": tokens**2 / 2, "sliding_attention": window * (tokens - window / 2)}
    channels = sum(_layers(text, kind) * pairs[kind] * _head_size(text, kind) for kind in pairs)
    # A token multiplies the state by its key, updates it, and multiplies it by its query.
    return Flops(bf16=4 * text["num_attention_heads"] * channels + 6 * tokens * _state_values(text))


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
