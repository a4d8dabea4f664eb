"""With drafts, a GPU's logprobs are as close to float32 transformers as they must be without."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch

from tests.gpu.test_parity import (
    DEVICE,
    SHARING_A_CARD,
    assert_as_close_as_transformers,
    oracle_for,
)
from tests.support.conversations import conversations_for
from tests.support.drafts import at_depth, draft_counts, spoiled
from tests.support.gemma4_assistant import AssistantOracle, write_assistant
from tests.support.mtp import MtpOracle, ask_and_record, with_mtp
from tests.support.oracle import Errors, ask, rounding_errors
from tools.families import recipes

FLAGS = ["--device", "cuda", "--max-model-len", 4096, "--kv-cache-memory-bytes", "256M"]


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        ("llama", 1),
        ("qwen3_moe", 2),
        ("gemma3", 1),
        ("gemma4_small", 1),
        ("qwen3_5", 1),
        ("qwen3_5_moe_fp8", 1),
    ],
)
def test_verified_tokens_have_the_right_logprobs(name, ranks, serve, checkpoint, record_property):
    folder = checkpoint(name)
    talks = conversations_for("vision_config" in recipes()[name].config)
    flags = [*FLAGS, "--dtype", "bfloat16", "--max-num-seqs", 8, "-tp", ranks, *at_depth(15)]
    with serve(folder, *flags, env=SHARING_A_CARD, program="fault_probe") as server:
        # Under strong noise, rounding seldom changes a token, so the predictions stay right.
        def answer(index, **fields):
            penalty = {"presence_penalty": 0.5 * (index % 2)}
            return ask(
                server, talks[index], max_tokens=70, temperature=2, seed=1, **penalty, **fields
            )

        def again(index):
            return answer(index, prediction=spoiled(plain[index].tokens, 3 + index, 20, 22, 50))

        indices = range(len(talks))
        plain = [answer(index) for index in indices]
        answers = [again(index) for index in indices]
        with ThreadPoolExecutor(len(talks)) as pool:
            answers += pool.map(again, indices)
        accepted, rejected = draft_counts(server)
        oracle = oracle_for(server.log())
    assert accepted > 30 * len(answers)
    assert rejected > 10 * len(answers)
    errors = rounding_errors(folder, "bfloat16", talks + talks, answers, DEVICE, oracle)
    torch.cuda.empty_cache()
    assert_as_close_as_transformers(errors, record_property)


@pytest.mark.parametrize(
    ("name", "ranks"),
    [("qwen3_5", 1), ("qwen3_5_moe", 2), ("gemma4_small", 1), ("gemma4_moe", 2), ("glm_ocr", 1)],
)
def test_the_mtp_heads_logits(name, ranks, serve, checkpoint, tmp_path, record_property):
    flags = [*FLAGS, "--dtype", "bfloat16", "--max-num-seqs", 8, "-tp", ranks]
    folder, record = checkpoint(name), tmp_path / "logits"
    if name.startswith("gemma4"):
        assistant = write_assistant(folder, tmp_path / "assistant")
        oracle = partial(AssistantOracle, folder, assistant)
        flags += ["--spec-model", assistant]
    else:
        folder = with_mtp(folder, tmp_path / "model")
        oracle = partial(MtpOracle, folder)
    exact, rounded = (oracle(each, DEVICE) for each in (torch.float32, torch.bfloat16))
    talks, vocabulary = conversations_for(True), exact.text.config.vocab_size
    env = SHARING_A_CARD | {"RECORD_LOGITS": str(record)}
    ours, theirs = [], []
    # Under this noise many drafts are right, so steps start after kept ones.
    fields = {"max_tokens": 30, "temperature": 2, "seed": 1}
    with serve(folder, *flags, *at_depth(3, "mtp"), env=env, program="fault_probe") as server:
        for talk in (talks[1], talks[5], talks[5]):
            answer, chains, logits = ask_and_record(server, record, vocabulary, talk, **fields)
            truth = exact.draft_logits(talk, answer.tokens, chains)
            ours.append((logits - truth).flatten())
            theirs.append((rounded.draft_logits(talk, answer.tokens, chains) - truth).flatten())
        assert min(draft_counts(server)) > 5
    assert_as_close_as_transformers((Errors(ours), Errors(theirs)), record_property)
