"""The configs and tensor lists of published checkpoints, at their full size."""

import itertools
import json
import math
import shutil
import struct

import pytest

from tools.server import StartError

CHECKPOINTS = [
    "Llama-3.1-8B-Instruct",
    "Qwen3-0.6B",
    "Qwen3-8B",
    "Qwen3-VL-2B-Instruct",
    "Qwen3-VL-8B-Instruct",
]


def published_tensors(folder):
    """(name, type, shape) of each tensor in tensors.tsv, where N counts layers."""
    lines = (folder / "tensors.tsv").read_text().splitlines()
    rows = itertools.dropwhile(lambda line: not line.startswith("name\t"), lines)
    for pattern, count, dtype, shape, _ in (row.split("\t") for row in [*rows][1:]):
        for index in range(int(count)):
            yield pattern.replace(".N.", f".{index}."), dtype, json.loads(shape)


def write_sparse_safetensors(path, tensors):
    """The header is real; the values are a hole in the file, which takes no disk."""
    header, end = {}, 0
    for name, dtype, shape in tensors:
        assert dtype == "BF16"
        offsets = [end, end := end + 2 * math.prod(shape)]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(file.tell() + end)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_every_published_tensor_is_taken_and_none_is_missed(
    name, published_models, serve, tmp_path
):
    for path in (published_models / name).iterdir():
        shutil.copyfile(path, tmp_path / path.name)
    # One stray tensor stops the load after the accounting, before gigabytes are read.
    tensors = [*published_tensors(tmp_path), ("stray", "BF16", [1])]
    write_sparse_safetensors(tmp_path / "model.safetensors", tensors)
    with pytest.raises(StartError, match=r'config.json \(unexpected: "stray"\)'), serve(tmp_path):
        pass
