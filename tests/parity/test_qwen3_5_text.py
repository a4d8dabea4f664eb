"""Qwen3.5 without its tower, and under the other names that transformers has saved it with."""

import json
import shutil

import pytest
import torch
import transformers

from tests.support.oracle import Oracle
from tests.support.variants import TOLERANCE, error_of
from tools.checkpoints import save_tensors


def copy_without_weights(source, folder):
    return shutil.copytree(source, folder, ignore=shutil.ignore_patterns("model*", "*processor*"))


@pytest.mark.parametrize(
    ("name", "options"), [("qwen3_5", {}), ("qwen3_5_moe", {"save_original_format": False})]
)
def test_as_a_causal_lm(name, options, serve, checkpoint, tmp_path):
    folder = copy_without_weights(checkpoint(name), tmp_path / name)
    model = transformers.AutoModelForCausalLM.from_pretrained(checkpoint(name), dtype=torch.float32)
    model.save_pretrained(folder, **options)
    assert json.loads((folder / "config.json").read_text())["model_type"] == f"{name}_text"
    assert error_of(serve, folder, Oracle(folder)) < TOLERANCE


def test_under_the_nested_names_of_transformers_5_5(serve, checkpoint, oracle, tmp_path):
    folder = copy_without_weights(checkpoint("qwen3_5"), tmp_path / "model")
    for path in checkpoint("qwen3_5").glob("*processor*"):
        shutil.copy(path, folder)
    nested = {
        name.replace("language_model.", "language_model." * 3).replace(
            "visual.", "language_model.visual."
        ): value
        for name, value in oracle("qwen3_5").model.state_dict().items()
    }
    save_tensors(folder, nested)
    assert error_of(serve, folder, oracle("qwen3_5")) < TOLERANCE
