"""Turns the tensors of a transformers model into the forms in which they are published."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tools import checkpoints
from tools.checkpoints import Config, Tensors

BLOCK = 128
LARGEST_CODE = 448
FP8_CONFIG: Config = {
    "quant_method": "fp8",
    "activation_scheme": "dynamic",
    "weight_block_size": [BLOCK, BLOCK],
}
QUANTIZED = re.compile(r"language_model\.layers\..*(_proj|in_proj_qkv|in_proj_z)(\.weight)?$")

Layout = Callable[[Tensors], Tensors]


def transposed_experts(tensors: Tensors) -> Tensors:
    """[experts, inputs, outputs], where transformers holds [experts, outputs, inputs]."""
    return {
        name: value.transpose(1, 2).contiguous() if ".experts." in name else value
        for name, value in tensors.items()
    }


def separate_experts(tensors: Tensors) -> Tensors:
    """Three tensors for each expert, with their scales if they are FP8."""
    laid_out = {}
    for name, value in tensors.items():
        prefix, found, fused = name.partition(".experts.")
        if not found:
            laid_out[name] = value
            continue
        suffix = "weight_scale_inv" if fused.endswith("_scale_inv") else "weight"
        kinds = ["gate_proj", "up_proj"] if fused.startswith("gate_up") else ["down_proj"]
        for index, expert in enumerate(value):
            for kind, part in zip(kinds, expert.chunk(len(kinds)), strict=True):
                laid_out[f"{prefix}.experts.{index}.{kind}.{suffix}"] = part.clone()
    return laid_out


def quantize(weight: Any, scale_type: Any) -> tuple[Any, Any, Any]:
    """Codes, scales, and their exact product. Scales differ from block to block."""
    import torch

    *stack, rows, cols = weight.shape
    blocks = weight.float().reshape(*stack, rows // BLOCK, BLOCK, cols // BLOCK, BLOCK)
    largest = blocks.abs().amax(dim=(-3, -1), keepdim=True)
    headroom = 1.01 + torch.arange(largest.numel(), device=weight.device).reshape(largest.shape) % 3
    scales = (largest * headroom / LARGEST_CODE).to(scale_type)
    codes = (blocks / scales.float()).to(torch.float8_e4m3fn)
    exact = codes.float() * scales.float()
    return codes.reshape(weight.shape), scales.squeeze(-1).squeeze(-2), exact.reshape(weight.shape)


def save_as_fp8(
    folder: Path, tensors: Tensors, layout: Layout, scale_type: Any, device: str
) -> None:
    """Also writes the dequantized twin that serves as its oracle."""
    twin = shutil.copytree(folder, folder / checkpoints.DEQUANTIZED)
    config = json.loads((folder / "config.json").read_text())
    del config["quantization_config"]
    checkpoints.write_json(twin / "config.json", config)

    stored, exact = dict(tensors), dict(tensors)
    for name in filter(QUANTIZED.search, tensors):
        results = quantize(tensors[name].to(device), scale_type)
        stored[name], stored[f"{name}_scale_inv"], exact[name] = (each.cpu() for each in results)
    checkpoints.save_tensors(folder, layout(stored), shards=2)
    checkpoints.save_tensors(twin, exact)
