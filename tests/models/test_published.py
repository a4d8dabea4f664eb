"""The configs and tensor lists of published checkpoints, at their full size."""

import itertools
import json
import math
import shutil
import struct

import pytest

from tests.support.published import CHECKPOINTS
from tools.server import StartError

ELEMENT_BYTES = {"F8_E4M3": 1, "BF16": 2, "F32": 4}


def numbered(pattern, count, text):
    """The names behind a pattern in which N is a layer's number and E an expert's."""
    experts = text["num_experts"] if ".E." in pattern else 1
    layers = range(count // experts)
    if "linear_attention" in text.get("layer_types", []) and pattern.startswith("model.language"):
        for part, kind in [("linear_attn", "linear_attention"), ("self_attn", "full_attention")]:
            if part in pattern:
                layers = [i for i, each in enumerate(text["layer_types"]) if each == kind]
    pairs = itertools.product(layers, range(experts))
    return [pattern.replace(".N.", f".{n}.").replace(".E.", f".{e}.") for n, e in pairs]


def published_tensors(folder):
    """(name, type, shape) of each tensor in tensors.tsv."""
    config = json.loads((folder / "config.json").read_text())
    lines = (folder / "tensors.tsv").read_text().splitlines()
    rows = itertools.dropwhile(lambda line: not line.startswith("name\t"), lines)
    for pattern, count, dtype, shape, _ in (row.split("\t") for row in [*rows][1:]):
        names = numbered(pattern, int(count), config.get("text_config", config))
        assert len(set(names)) == int(count)
        yield from ((name, dtype, json.loads(shape)) for name in names)


def write_sparse_safetensors(path, tensors):
    """The header is real; the values are a hole in the file, which takes no disk."""
    header, end = {}, 0
    for name, dtype, shape in tensors:
        offsets = [end, end := end + ELEMENT_BYTES[dtype] * math.prod(shape)]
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
