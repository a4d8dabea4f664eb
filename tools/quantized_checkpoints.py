"""Rewrites a plain checkpoint in the quantized schemes of tools/packers.py."""

from __future__ import annotations

import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors.torch import load_file

from tools import checkpoints
from tools.checkpoints import Config, Tensors
from tools.packers import Scheme

# Gives the scheme of the matrix of that name, or None to leave it as it is.
Choice = Callable[[str], Scheme | None]

DECODER_PROJECTIONS = re.compile(
    r"^(?!.*vis(ual|ion)).*\.layers\..*(_proj|in_proj_qkv|in_proj_z)(\.weight)?$"
)


def in_decoder(scheme: Scheme) -> Choice:
    """What quantizers usually take."""
    return lambda name: scheme if DECODER_PROJECTIONS.search(name) else None


def _pack_experts(name: str, stack: torch.Tensor, scheme: Scheme, fused: bool) -> Tensors:
    """`stack` is [experts, outputs, inputs], and is left with its exact values."""
    stored: Tensors = {}
    if fused:
        packed = [scheme.pack(expert) for expert in stack]
        stack.copy_(torch.stack([exact for _, exact in packed]))
        for part in packed[0][0]:
            suffix = part.removeprefix("weight") if part.startswith("weight") else f"_{part}"
            stored[name + suffix] = torch.stack([tensors[part] for tensors, _ in packed])
        return stored
    prefix, _, kind = name.rpartition(".")
    kinds = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
    for index, expert in enumerate(stack):
        for each, matrix in zip(kinds, expert.chunk(len(kinds)), strict=True):
            tensors, exact = scheme.pack(matrix)
            matrix.copy_(exact)
            stored |= {f"{prefix}.{index}.{each}.{part}": tensors[part] for part in tensors}
    return stored


def quantize(
    folder: Path, config: Config, choose: Choice, fused_experts: bool = False, device: str = "cpu"
) -> Path:
    """In place. It also writes the dequantized twin that serves as the checkpoint's oracle."""
    plain: Tensors = {}
    for path in sorted(folder.glob("*.safetensors")):
        plain |= {name: value.clone() for name, value in load_file(path).items()}
    for path in folder.glob("model*.safetensors*"):
        path.unlink()
    twin = shutil.copytree(folder, folder / checkpoints.DEQUANTIZED)
    path = folder / "config.json"
    checkpoints.write_json(path, json.loads(path.read_text()) | {"quantization_config": config})

    stored: Tensors = {}
    for name, value in plain.items():
        scheme = choose(name)
        if scheme and value.dim() == 2:
            tensors, exact = scheme.pack(value.to(device))
            tensors = {name.removesuffix("weight") + part: tensors[part] for part in tensors}
        elif scheme and ".experts." in name:
            exact = value.to(device, torch.float32)
            tensors = _pack_experts(name, exact, scheme, fused_experts)
        else:
            tensors, exact = {name: value}, value
        stored |= {each: tensor.cpu() for each, tensor in tensors.items()}
        plain[name] = exact.cpu()
    checkpoints.save_tensors(folder, stored)
    checkpoints.save_tensors(twin, plain)
    return folder
