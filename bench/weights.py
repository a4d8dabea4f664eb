"""Writes safetensors files of random weights for Qwen3 and Qwen3-VL, quickly."""

from __future__ import annotations

import json
import math
import os
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from bench.costs import BYTES_PER_VALUE, text_config
from bench.models import Model
from tools.checkpoints import Config, write_json

Shapes = dict[str, tuple[int, ...]]

SHARDS = 4
POOL_VALUES = 8_388_617  # A prime, so that no two rows of a matrix are alike.
READ_BYTES = 1 << 22


def _decoder_shapes(text: Config) -> Shapes:
    channels, width, head = text["hidden_size"], text["intermediate_size"], text["head_dim"]
    queries, keys = text["num_attention_heads"] * head, text["num_key_value_heads"] * head
    layer: Shapes = {
        "input_layernorm": (channels,),
        "self_attn.q_proj": (queries, channels),
        "self_attn.k_proj": (keys, channels),
        "self_attn.v_proj": (keys, channels),
        "self_attn.o_proj": (channels, queries),
        "self_attn.q_norm": (head,),
        "self_attn.k_norm": (head,),
        "post_attention_layernorm": (channels,),
        "mlp.gate_proj": (width, channels),
        "mlp.up_proj": (width, channels),
        "mlp.down_proj": (channels, width),
    }
    shapes: Shapes = {"embed_tokens": (text["vocab_size"], channels), "norm": (channels,)}
    for index in range(text["num_hidden_layers"]):
        shapes |= _under(f"layers.{index}", layer)
    return {f"{name}.weight": shape for name, shape in shapes.items()}


def _tower_shapes(vision: Config) -> Shapes:
    channels, width, patch = (vision[f"{key}_size"] for key in ("hidden", "intermediate", "patch"))
    merged = channels * vision["spatial_merge_size"] ** 2
    block: Shapes = {
        "norm1": (channels,),
        "attn.qkv": (3 * channels, channels),
        "attn.proj": (channels, channels),
        "norm2": (channels,),
        "mlp.linear_fc1": (width, channels),
        "mlp.linear_fc2": (channels, width),
    }
    merger: Shapes = {
        "linear_fc1": (merged, merged),
        "linear_fc2": (vision["out_hidden_size"], merged),
    }
    parts = _under("merger", {**merger, "norm": (channels,)})
    parts["patch_embed.proj"] = (channels, 3, vision["temporal_patch_size"], patch, patch)
    for index in range(vision["depth"]):
        parts |= _under(f"blocks.{index}", block)
    for index in range(len(vision["deepstack_visual_indexes"])):
        parts |= _under(f"deepstack_merger_list.{index}", {**merger, "norm": (merged,)})
    return {
        "pos_embed.weight": (vision["num_position_embeddings"], channels),
        **{f"{name}.weight": shape for name, shape in parts.items()},
        **{f"{name}.bias": shape[:1] for name, shape in parts.items()},
    }


def _under(prefix: str, shapes: Shapes) -> Shapes:
    return {f"{prefix}.{name}": shape for name, shape in shapes.items()}


def tensor_shapes(config: Config) -> Shapes:
    text = text_config(config)
    head: Shapes = {"lm_head.weight": (text["vocab_size"], text["hidden_size"])}
    shapes = {} if config["tie_word_embeddings"] else head
    if "vision_config" not in config:
        return shapes | _under("model", _decoder_shapes(text))
    shapes |= _under("model.language_model", _decoder_shapes(text))
    return shapes | _under("model.visual", _tower_shapes(config["vision_config"]))


def _bfloat16(mean: float, count: int) -> memoryview:
    values = mean + 0.02 * np.random.default_rng(0).standard_normal(count, np.float32)
    return memoryview((values.view(np.uint32) >> 16).astype(np.uint16).tobytes())


def _write_shard(path: Path, shapes: Shapes, near_zero: memoryview) -> None:
    header: Config = {"__metadata__": {"format": "pt"}}
    sizes = {name: BYTES_PER_VALUE * math.prod(shape) for name, shape in shapes.items()}
    end = 0
    for name, shape in shapes.items():
        header[name] = {"dtype": "BF16", "shape": shape, "data_offsets": [end, end + sizes[name]]}
        end += sizes[name]
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        position = 0
        for name, left in sizes.items():
            if "norm" in name and name.endswith("weight"):
                file.write(_bfloat16(1, shapes[name][0]))
                continue
            while left:
                written = file.write(near_zero[position : position + left])
                position = (position + written) % len(near_zero)
                left -= written


def write_checkpoint(model: Model, folder: Path) -> Path:
    model.write(folder)
    shapes = tensor_shapes(model.config)
    files = [f"model-{i + 1:05}-of-{SHARDS:05}.safetensors" for i in range(SHARDS)]
    file_of = {name: files[i % SHARDS] for i, name in enumerate(shapes)}
    near_zero = _bfloat16(0, POOL_VALUES)

    def write(file: str) -> None:
        held = {name: shape for name, shape in shapes.items() if file_of[name] == file}
        _write_shard(folder / file, held, near_zero)

    with ThreadPoolExecutor(SHARDS) as threads:
        list(threads.map(write, files))
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": file_of})
    return folder


def read_seconds(folder: Path, threads: int) -> float:
    """How long it takes just to read the weight files. It leaves them in the page cache."""

    def read(part: int) -> None:
        buffer = bytearray(READ_BYTES)
        for path in folder.glob("*.safetensors"):
            with path.open("rb") as file:
                for offset in range(part * READ_BYTES, path.stat().st_size, threads * READ_BYTES):
                    os.preadv(file.fileno(), [buffer], offset)

    start = time.perf_counter()
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(read, range(threads)))
    return time.perf_counter() - start
