"""Gemma 3 as it failed in vLLM: FlashInfer refused its mix of sliding and global layers, and then
its tensors did not load under their published names."""

import shutil

import pytest
from safetensors.torch import load_file

from tests.support.conversations import image_conversations
from tests.support.oracle import Oracle, ask, openai_messages
from tools.checkpoints import save_tensors
from tools.families.gemma3 import PUBLISHED_PREFIXES, renamed

TOLERANCE = 1e-3
FLASHINFER = {"VLLM_ATTENTION_BACKEND": "FLASHINFER"}
CONVERSATION = image_conversations()[-1]
# The prefixes of the decoder, the tower and the projector.
NAMINGS = [
    ("model.language_model.", "model.vision_tower.vision_model.", "model.multi_modal_projector."),
    ("model.language_model.", "model.vision_tower.", "model.multi_modal_projector."),
    ("language_model.model.", "vision_tower.", "multi_modal_projector."),
    ("language_model.", "vision_model.", "multi_modal_projector."),
]


@pytest.fixture(scope="module")
def oracle(checkpoint):
    return Oracle(checkpoint("gemma3"))


@pytest.fixture
def assert_serves(serve, oracle):
    def check(folder, *flags):
        with serve(folder, "--dtype", "float32", *flags, env=FLASHINFER) as server:
            assert oracle.error(CONVERSATION, ask(server, CONVERSATION)) < TOLERANCE

    return check


@pytest.mark.parametrize("flags", [[], ["--disable-hybrid-kv-cache-manager"]], ids=str)
def test_the_published_checkpoint_with_flashinfer(flags, checkpoint, serve, assert_serves):
    assert_serves(checkpoint("gemma3"), *flags)
    with serve(checkpoint("gemma3"), *flags, env=FLASHINFER) as server:  # In its own bfloat16.
        reply = server.client.chat.completions.create(
            model=server.model,
            messages=openai_messages(CONVERSATION),
            max_tokens=20,
            extra_body={"ignore_eos": True},
        )
    assert reply.usage.completion_tokens == 20


@pytest.mark.parametrize("prefixes", NAMINGS, ids=str)
def test_every_naming_of_its_tensors(prefixes, checkpoint, assert_serves, tmp_path):
    published = load_file(checkpoint("gemma3") / "model.safetensors")
    folder = shutil.copytree(checkpoint("gemma3"), tmp_path / "renamed")
    changes = dict(zip(PUBLISHED_PREFIXES.values(), prefixes, strict=True))
    save_tensors(folder, renamed(published, changes))
    assert_serves(folder)


def test_as_transformers_saves_it(oracle, assert_serves, tmp_path):
    oracle.model.save_pretrained(tmp_path)
    oracle.processor.save_pretrained(tmp_path)
    assert_serves(tmp_path)


def test_sliding_layers_free_their_pages(checkpoint, serve, oracle):
    """The cache is half of what this request would need if its four layers kept every token."""
    tokens, layer_bytes = 1600, 2 * 2 * 32 * 4
    cache = ["--kv-cache-memory-bytes", tokens * 4 * layer_bytes // 2, "--max-model-len", tokens]
    flags = ["--dtype", "float32", "--max-num-batched-tokens", 32, *cache]
    conversation = [*CONVERSATION, ("assistant", "7" * 1300), ("user", "Go on")]
    with serve(checkpoint("gemma3"), *flags, env=FLASHINFER) as server:
        answer = ask(server, conversation)
    assert len(answer.prompt) > 0.9 * tokens
    assert oracle.error(conversation, answer) < TOLERANCE
