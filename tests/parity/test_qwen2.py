"""Qwen2 and Qwen2-VL, and the windows of Qwen2.5-VL. Their video is in test_qwen2_video.py."""

import pytest

from tests.support.edited import write_edited
from tests.support.oracle import Oracle
from tests.support.variants import TOLERANCE, error_of, saved_again


@pytest.mark.parametrize("name", ["qwen2", "qwen2_vl", "qwen2_5_vl"])
def test_as_published_and_as_transformers_saves_it(name, serve, checkpoint, oracle, tmp_path):
    for folder in (
        checkpoint(name),
        saved_again(oracle(name), tmp_path, save_original_format=False),
    ):
        assert error_of(serve, folder, oracle(name)) < TOLERANCE


def test_a_decoder_with_a_sliding_layer(serve, checkpoint, oracle, tmp_path):
    edits = {"text.use_sliding_window": True, "text.max_window_layers": 1}
    folder = write_edited(checkpoint("qwen2_5_vl"), tmp_path, edits)
    assert error_of(serve, folder, Oracle(folder)) < TOLERANCE
    assert error_of(serve, folder, oracle("qwen2_5_vl")) > TOLERANCE


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("qwen2_vl", {"vision_config": {"hidden_act": "gelu"}}),
        ("qwen2_5_vl", {"vision_config": {"window_size": 84}}),
        ("qwen2_5_vl", {"vision_config": {"fullatt_block_indexes": [2]}}),
        ("qwen2_5_vl", {"rope_scaling": {"mrope_section": [4, 5, 7]}}),
    ],
)
def test_a_sabotaged_model_fails_these_checks(name, overrides, serve, checkpoint, oracle):
    assert error_of(serve, checkpoint(name), oracle(name), overrides) > TOLERANCE
