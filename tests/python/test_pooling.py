"""LLM.embed, score and classify give what transformers does."""

import pytest
import torch

from tests.python.helpers import IMAGE, foveal
from tests.support.pooling import (
    JUDGE,
    VISION_TASK,
    PoolingOracle,
    largest_error,
    write_embedder,
    write_reranker,
)
from tools.pictures import picture

PICTURE = picture(96, 64, 1)
CONTENT = {"content": [{"type": "image", "image": PICTURE}, {"type": "text", "text": "ba"}]}
TOLERANCE = 2e-5


def load(write, source, folder):
    write(source, folder)
    return foveal.LLM(folder, device="cpu", dtype="float32"), PoolingOracle(folder)


def results(outputs, name):
    return [(each.prompt_token_ids, torch.tensor(getattr(each.outputs, name))) for each in outputs]


def test_embed(checkpoint, tmp_path):
    llm, oracle = load(write_embedder, checkpoint("qwen3_vl"), tmp_path)
    opening = "<|im_start|>system\nRepresent the user's input.<|im_end|>\n<|im_start|>user\n"
    texts = ["ba", f"{IMAGE}ba", f"{opening}{IMAGE}ba<|im_end|>\n<|im_start|>assistant\n"]
    shown = [CONTENT, *({"prompt": text, "multi_modal_data": {"image": PICTURE}} for text in texts)]
    plain = oracle.embed("du")
    outputs = llm.embed(["du", {"prompt_token_ids": plain[0]}, *shown], use_tqdm=False)
    expected = [plain] * 2 + [oracle.embed([PICTURE, "ba"])] * len(shown)
    assert largest_error(results(outputs, "embedding"), expected) < TOLERANCE

    params = foveal.PoolingParams(dimensions=16, instruction="Find")
    outputs = llm.embed("du", pooling_params=params, use_tqdm=False)
    assert (
        largest_error(results(outputs, "embedding"), [oracle.embed("du", "Find.", 16)]) < TOLERANCE
    )
    (cosine,) = llm.score("du", CONTENT, use_tqdm=False)
    assert cosine.outputs.score == pytest.approx((plain[1] @ expected[2][1]).item(), abs=TOLERANCE)

    with pytest.raises(ValueError, match=r"LLM\.embed"):
        llm.generate("ba", use_tqdm=False)
    with pytest.raises(ValueError, match=r"prompts\[1\].*more placeholders") as refusal:
        llm.embed(["ba", {**shown[1], "prompt": IMAGE * 2}], use_tqdm=False)
    assert len(refusal.value.outputs) == 2
    llm.shutdown()


def test_score_and_classify(checkpoint, tmp_path):
    llm, oracle = load(write_reranker, checkpoint("qwen3_vl"), tmp_path / "reranker")
    expected = [oracle.score([PICTURE, "ba"], each) for each in ["du", [PICTURE, "ba"]]]
    outputs = llm.score(CONTENT, ["du", CONTENT], use_tqdm=False)
    assert largest_error(results(outputs, "score"), expected) < TOLERANCE

    prompt = (
        f"<|im_start|>system\n{JUDGE}<|im_end|>\n<|im_start|>user\n<Instruct>: {VISION_TASK}"
        f"<Query>:{IMAGE}ba\n<Document>:du<|im_end|>\n<|im_start|>assistant\n"
    )
    outputs = llm.classify(
        {"prompt": prompt, "multi_modal_data": {"image": PICTURE}}, use_tqdm=False
    )
    assert largest_error(results(outputs, "probs"), expected[:1]) < TOLERANCE
    assert outputs[0].num_cached_tokens == len(expected[0][0]) - 1
    with pytest.raises(ValueError, match="whole prompt"):
        llm.classify("ba", use_tqdm=False)
    with pytest.raises(ValueError, match="is a reranker"):
        llm.embed("ba", use_tqdm=False)
    llm.shutdown()


def test_a_model_that_generates_does_not_pool(llm):
    for call in [
        lambda: llm.embed("ba", use_tqdm=False),
        lambda: llm.score("a", "b", use_tqdm=False),
    ]:
        with pytest.raises(ValueError, match="this model generates"):
            call()
