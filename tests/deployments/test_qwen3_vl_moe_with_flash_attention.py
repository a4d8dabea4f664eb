"""Qwen3-VL-30B-A3B. Choosing flash attention for its text layers broke vLLM's vision tower, whose
heads are 72 wide."""

import pytest

from tests.support.conversations import image_conversations
from tests.support.oracle import Oracle, ask


@pytest.mark.parametrize("name", ["qwen3_vl_moe", "qwen3_vl_moe_fp8"])
def test_images_are_answered_whatever_attention_back_end_is_named(name, checkpoint, serve):
    oracle, conversation = Oracle(checkpoint(name)), image_conversations()[2]
    vision = oracle.model.config.vision_config
    assert vision.hidden_size // vision.num_heads == 72
    for flags, env in [
        ([], {}),
        ([], {"VLLM_ATTENTION_BACKEND": "FLASH_ATTN"}),
        (["--attention-backend", "FLASH_ATTN"], {}),
    ]:
        with serve(checkpoint(name), "--dtype", "float32", *flags, env=env) as server:
            assert oracle.error(conversation, ask(server, conversation)) < 1e-3
