"""What is particular to GLM-OCR. Its MTP layer is in tests/engine/test_mtp.py."""

from tests.support.clip_oracle import ClipOracle, ask
from tests.support.clips import clip
from tests.support.variants import TOLERANCE, about, error_of, saved_again


def test_as_transformers_saves_it(serve, oracle, tmp_path):
    assert error_of(serve, saved_again(oracle("glm_ocr"), tmp_path), oracle("glm_ocr")) < TOLERANCE


def test_a_video(serve_exactly, checkpoint):
    conversation = about(clip(112, 56, 20, seed=1, fps=10))
    with serve_exactly("glm_ocr") as server:
        answer = ask(server, conversation)
    assert ClipOracle(checkpoint("glm_ocr")).error(conversation, answer) < TOLERANCE


def test_a_sabotaged_tower_fails_these_checks(serve, checkpoint, oracle):
    overrides = {"vision_config": {"rms_norm_eps": 0.05}}
    assert error_of(serve, checkpoint("glm_ocr"), oracle("glm_ocr"), overrides) > TOLERANCE
