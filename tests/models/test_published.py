"""The configs and tensor lists of published checkpoints, at their full size."""

import itertools
import json
import math
import re
import shutil
import struct

import pytest

from tests.support.published import CHECKPOINTS, copy_published
from tools.families import recipes
from tools.server import StartError

ELEMENT_BYTES = {"U8": 1, "F8_E4M3": 1, "BF16": 2, "F16": 2, "F32": 4, "I32": 4, "I64": 8}


def numbered(pattern, count, text):
    """The names behind a pattern in which N is a layer's number and E an expert's."""
    experts = text["num_experts"] if ".E." in pattern else 1
    layers = range(count // experts)
    if "linear_attention" in text.get("layer_types", []) and pattern.startswith("model.language"):
        for part, kind in [("linear_attn", "linear_attention"), ("self_attn", "full_attention")]:
            if part in pattern:
                layers = [i for i, each in enumerate(text["layer_types"]) if each == kind]
    elif "global_head_dim" in text and pattern.startswith(("model.language", "model.layers")):
        # Gemma 4's tensors differ by type of layer, or by whether the layer shares a cache.
        kinds, first_shared = text["layer_types"], -text["num_kv_shared_layers"]
        groups = [[i for i, each in enumerate(kinds) if each == kind] for kind in set(kinds)]
        groups += [range(len(kinds))[first_shared:]]
        layers = next((group for group in groups if len(group) == count), layers)
    elif count == 1 and ".layers.N." in pattern:  # GLM-OCR's MTP layer follows the others.
        layers = [text["num_hidden_layers"]]
    pairs = itertools.product(layers, range(experts))
    return [pattern.replace(".N.", f".{n}.").replace(".E.", f".{e}.") for n, e in pairs]


def published_tensors(folder):
    """(name, type, shape) of each tensor in tensors.tsv."""
    config = json.loads((folder / "config.json").read_text())
    lines = (folder / "tensors.tsv").read_text().splitlines()
    rows = itertools.dropwhile(lambda line: not line.startswith("name\t"), lines)
    for pattern, count, dtype, shape, *_ in (row.split("\t") for row in [*rows][1:]):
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


def assert_all_are_taken(tensors, folder, serve, *flags):
    # One stray tensor stops the load after the accounting, before gigabytes are read.
    write_sparse_safetensors(folder / "model.safetensors", [*tensors, ("stray", "BF16", [1])])
    with (
        pytest.raises(StartError, match=r'config.json \(unexpected: "stray"\)'),
        serve(folder, *flags),
    ):
        pass


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_every_published_tensor_is_taken_and_none_is_missed(
    name, published_models, serve, tmp_path
):
    folder = copy_published(published_models / name, tmp_path)
    assert_all_are_taken(published_tensors(folder), folder, serve)


def test_gemma4_with_its_assistant(published_models, serve, tmp_path):
    folder = copy_published(published_models / "gemma-4-E2B-it", tmp_path / "model")
    assistant = shutil.copytree(published_models / "gemma-4-E2B-it-assistant", tmp_path / "other")
    write_sparse_safetensors(assistant / "model.safetensors", published_tensors(assistant))
    assert_all_are_taken(published_tensors(folder), folder, serve, "--spec-model", assistant)


def as_nvfp4(name, outputs, inputs):
    yield f"{name}.weight", "U8", [outputs, inputs // 2]
    yield f"{name}.weight_scale", "F8_E4M3", [outputs, inputs // 16]
    yield from ((f"{name}.{scale}", "F32", []) for scale in ("weight_scale_2", "input_scale"))


@pytest.mark.parametrize(
    ("name", "base", "quantized"),
    [
        ("Gemma-4-31B-IT-NVFP4", "gemma-4-31B-it", r"language_model.*\.mlp\."),
        ("Gemma-4-26B-A4B-NVFP4", "gemma-4-26B-A4B", r"\.experts\."),
    ],
)
def test_gemma4_as_modelopt_quantizes_it(name, base, quantized, published_models, serve, tmp_path):
    tensors = []
    for tensor, dtype, shape in published_tensors(published_models / base):
        prefix, _, last = tensor.rpartition(".")
        if not re.search(quantized, tensor):
            tensors.append((tensor, dtype, shape))
        elif last == "weight":
            tensors += as_nvfp4(prefix, *shape)
        else:
            kinds = ["gate_proj", "up_proj"] if last == "gate_up_proj" else [last]
            for expert, kind in itertools.product(range(shape[0]), kinds):
                tensors += as_nvfp4(f"{prefix}.{expert}.{kind}", shape[1] // len(kinds), shape[2])
    assert_all_are_taken(tensors, copy_published(published_models / name, tmp_path), serve)


@pytest.mark.parametrize(
    ("name", "family", "flags"),
    [("Qwen2-VL-2B-Instruct", "qwen2_vl", []), ("GLM-OCR", "glm_ocr", ["--spec-method", "mtp"])],
)
def test_qwen2_vl_and_glm_ocr(name, family, flags, published_models, serve, tmp_path):
    """The published processor files of these are not at hand."""
    recipes()[family].write_without_weights(tmp_path)
    shutil.copyfile(published_models / name / "config.json", tmp_path / "config.json")
    assert_all_are_taken(published_tensors(published_models / name), tmp_path, serve, *flags)


def test_qwen2_vl_under_the_config_of_its_awq_build(published_models, serve, tmp_path):
    """Its tensors are those of the plain model, in AWQ's layout."""
    for path in (published_models / "Qwen2-VL-2B-Instruct-AWQ").iterdir():
        shutil.copyfile(path, tmp_path / path.name)
    tensors = []
    for name, _, shape in published_tensors(published_models / "Qwen2-VL-2B-Instruct"):
        if not (name.startswith("model.layers.") and len(shape) == 2):
            tensors.append((name, "F16", shape))
            continue
        stem, (outputs, inputs) = name.removesuffix("weight"), shape
        tensors.append((f"{stem}qweight", "I32", [inputs, outputs // 8]))
        tensors.append((f"{stem}qzeros", "I32", [inputs // 128, outputs // 8]))
        tensors.append((f"{stem}scales", "F16", [inputs // 128, outputs]))
    assert_all_are_taken(tensors, tmp_path, serve)
