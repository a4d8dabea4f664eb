"""Quantizes one matrix, and packs it as each published scheme does, with torch alone.

tests/quantizers holds these packers to the schemes' own libraries. Scales and zero points vary more
than a quantizer's would unless `varied` is off, so that a reader that mixes them up is found out.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from tools.checkpoints import Config

LARGEST_E4M3 = 448
E2M1_SIZES = (0, 0.5, 1, 1.5, 2, 3, 4, 6)
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]
BLOCK = 128

# The tensors that store a matrix, by the last part of their names; and its exact values.
Packed = tuple[dict[str, Tensor], Tensor]


@dataclass(frozen=True)
class Scheme:
    config: Config  # The checkpoint's quantization_config.
    pack: Callable[[Tensor], Packed]


def _groups(weight: Tensor, rows: int, cols: int) -> Tensor:
    """[groups down, rows, groups across, cols], with zeros past the edges."""
    down, across = -(-weight.shape[0] // rows), -(-weight.shape[1] // cols)
    padding = (0, across * cols - weight.shape[1], 0, down * rows - weight.shape[0])
    return torch.nn.functional.pad(weight.float(), padding).reshape(down, rows, across, cols)


def _joined(groups: Tensor, like: Tensor) -> Tensor:
    return groups.flatten(2).flatten(0, 1)[: like.shape[0], : like.shape[1]].contiguous()


def _cycle(like: Tensor, period: int) -> Tensor:
    return torch.arange(like.numel(), device=like.device).reshape(like.shape) % period


def _words(nibbles: Tensor) -> Tensor:
    """Eight along the last dimension to each int32, from its low end."""
    padded = torch.nn.functional.pad(nibbles.to(torch.uint8), (0, -nibbles.shape[-1] % 8))
    pairs = padded[..., 0::2] | padded[..., 1::2] << 4
    return pairs.flatten().view(torch.int32).reshape(*pairs.shape[:-1], -1)


def to_fp8(weight: Tensor, rows: int, cols: int, varied: bool = True) -> tuple[Tensor, ...]:
    """Codes, scales for groups of `rows` by `cols`, and their product."""
    groups = _groups(weight, rows, cols)
    scales = groups.abs().amax((1, 3), keepdim=True).clamp(min=2.0**-100) / LARGEST_E4M3
    scales *= 1 + _cycle(scales, 3) * varied
    codes = (groups / scales).to(torch.float8_e4m3fn).float()
    stored = _joined(codes, weight).to(torch.float8_e4m3fn)
    return stored, scales[:, 0, :, 0].contiguous(), _joined(codes * scales, weight)


def to_int4(
    weight: Tensor, group: int, symmetric: bool, dtype: torch.dtype, varied: bool = True
) -> tuple[Tensor, ...]:
    """Codes from 0 to 15, scales, zero points, and their exact values. A `group` of -1 is a row."""
    groups = _groups(weight, 1, weight.shape[1] if group == -1 else group)
    low, high = groups.amin(3, keepdim=True).clamp(max=0), groups.amax(3, keepdim=True).clamp(min=0)
    scales = torch.maximum(-low, high) / 7.5 if symmetric else (high - low) / 15
    scales = (scales * (1 + _cycle(scales, 3) * varied / 4)).clamp(min=2.0**-24).to(dtype)
    zeros = torch.full_like(low, 8)
    if not symmetric:
        zeros = ((-low / scales).round() + (_cycle(low, 5) - 2) * varied).clamp(1, 15)
    codes = (groups / scales + zeros).round().clamp(0, 15)
    exact = _joined((codes - zeros) * scales, weight)
    return _joined(codes, weight), scales[:, 0, :, 0], zeros[:, 0, :, 0], exact


def to_nvfp4(weight: Tensor, varied: bool = True) -> tuple[Tensor, ...]:
    """Packed codes, E4M3 scales, the matrix's scale, and their product."""
    groups = _groups(weight, 1, 16)
    largest = groups.abs().amax(3, keepdim=True)
    overall = largest.max().clamp(min=2.0**-100) / (6 * LARGEST_E4M3)
    scales = largest / (6 * overall)
    if varied:  # Some groups nearly vanish, as in trained weights: subnormal scales, and zero.
        place = _cycle(scales, 29)
        scales = torch.where(place == 3, 3 * 2.0**-9, torch.where(place == 11, 0, scales))
    scales = scales.clamp(max=LARGEST_E4M3).to(torch.float8_e4m3fn).float()
    sizes = torch.tensor(E2M1_SIZES, device=weight.device)
    scaled = (groups / (scales * overall)).nan_to_num(0)
    index = torch.bucketize(scaled.abs(), (sizes[1:] + sizes[:-1]) / 2)
    negative = (scaled < 0) & (index > 0)
    codes = _joined(index + 8 * negative, weight).to(torch.uint8)
    exact = _joined(torch.where(negative, -1, 1) * sizes[index] * scales * overall, weight)
    stored = scales[:, 0, :, 0].contiguous().to(torch.float8_e4m3fn)
    return codes[:, 0::2] | codes[:, 1::2] << 4, stored, overall, exact


def _fp8_group(weight: Tensor, by: str) -> tuple[int, int]:
    rows, cols = weight.shape
    return {"block": (BLOCK, BLOCK), "channel": (1, cols), "tensor": (rows, cols)}[by]


def fp8(by: str, varied: bool = True) -> Scheme:
    """transformers' own method, by "block" or by "tensor"."""

    def pack(weight: Tensor) -> Packed:
        codes, scales, exact = to_fp8(weight, *_fp8_group(weight, by), varied)
        if by == "block":
            return {"weight": codes, "weight_scale_inv": scales}, exact
        stored = {"weight_scale": scales.reshape(()), "input_scale": torch.tensor(0.1)}
        return {"weight": codes, **stored}, exact

    block: Config = {"activation_scheme": "dynamic", "weight_block_size": [BLOCK, BLOCK]}
    config = block if by == "block" else {"activation_scheme": "static"}
    return Scheme({"quant_method": "fp8", **config}, pack)


def _compressed(packing: str, weights: Config, inputs: Config | None = None) -> Config:
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {
        "quant_method": "compressed-tensors",
        "format": packing,
        "quantization_status": "compressed",
        "config_groups": {"group_0": group},
        "ignore": ["lm_head", "re:.*(visual|vision_model|connector).*"],
    }


def compressed_fp8(by: str, varied: bool = True) -> Scheme:
    def pack(weight: Tensor) -> Packed:
        codes, scales, exact = to_fp8(weight, *_fp8_group(weight, by), varied)
        return {"weight": codes, "weight_scale": scales[0] if by == "tensor" else scales}, exact

    floats = {"num_bits": 8, "type": "float", "symmetric": True}
    weights: Config = {**floats, "strategy": by}
    if by == "block":
        weights["block_structure"] = [BLOCK, BLOCK]
    inputs = {**floats, "strategy": "token", "dynamic": True}
    return Scheme(_compressed("float-quantized", weights, inputs), pack)


def compressed_int4(
    group: int, symmetric: bool = True, dtype: torch.dtype = torch.bfloat16, varied: bool = True
) -> Scheme:
    def pack(weight: Tensor) -> Packed:
        codes, scales, zeros, exact = to_int4(weight, group, symmetric, dtype, varied)
        stored = {
            "weight_packed": _words(codes),
            "weight_scale": scales.contiguous(),
            "weight_shape": torch.tensor(weight.shape),
        }
        if not symmetric:
            stored["weight_zero_point"] = _words(zeros.T).T.contiguous()
        return stored, exact

    by = {"strategy": "channel"} if group == -1 else {"strategy": "group", "group_size": group}
    weights = {"num_bits": 4, "type": "int", "symmetric": symmetric, **by}
    return Scheme(_compressed("pack-quantized", weights), pack)


def compressed_nvfp4(varied: bool = True) -> Scheme:
    def pack(weight: Tensor) -> Packed:
        codes, scales, overall, exact = to_nvfp4(weight, varied)
        divisor = 1 / overall.reshape(1)
        stored = {"weight_packed": codes, "weight_scale": scales, "weight_global_scale": divisor}
        return stored, exact

    weights = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
    return Scheme(_compressed("nvfp4-pack-quantized", {**weights, "symmetric": True}), pack)


def modelopt_nvfp4() -> Scheme:
    def pack(weight: Tensor) -> Packed:
        codes, scales, overall, exact = to_nvfp4(weight)
        stored = {"weight": codes, "weight_scale": scales, "weight_scale_2": overall}
        return {**stored, "input_scale": torch.tensor(0.1)}, exact

    return Scheme({"quant_method": "modelopt", "quant_algo": "NVFP4", "group_size": 16}, pack)


def modelopt_fp8() -> Scheme:
    return Scheme({"quant_method": "modelopt", "quant_algo": "FP8"}, fp8("tensor").pack)


def awq(group: int, varied: bool = True) -> Scheme:
    def words(nibbles: Tensor) -> Tensor:
        return _words(nibbles.T.unflatten(1, (-1, 8))[..., AWQ_ORDER].flatten(1))

    def pack(weight: Tensor) -> Packed:
        codes, scales, zeros, exact = to_int4(weight, group, False, torch.float16, varied)
        stored = {"qweight": words(codes), "qzeros": words(zeros), "scales": scales.T.contiguous()}
        return stored, exact

    config = {"bits": 4, "group_size": group, "version": "gemm", "zero_point": True}
    return Scheme({"quant_method": "awq", **config, "modules_to_not_convert": ["visual"]}, pack)


def gptq(group: int, symmetric: bool, layout: str = "gptq") -> Scheme:
    def pack(weight: Tensor) -> Packed:
        codes, scales, zeros, exact = to_int4(weight, group, symmetric, torch.float16)
        inputs = torch.arange(weight.shape[1], dtype=torch.int32)
        return {
            "qweight": _words(codes).T.contiguous(),
            "qzeros": _words(zeros.T - int(layout == "gptq")),
            "scales": scales.T.contiguous(),
            "g_idx": inputs // (weight.shape[1] if group == -1 else group),
        }, exact

    config = {"bits": 4, "group_size": group, "sym": symmetric, "desc_act": False}
    return Scheme({"quant_method": "gptq", **config, "checkpoint_format": layout}, pack)
