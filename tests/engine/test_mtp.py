"""A broken drafter still gives right answers, so the head's own logits are held to an oracle."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.engine.test_drafts import ONE_THREAD, PARSERS, SETTINGS, reply_of
from tests.server.api.helpers import complete
from tests.support.conversations import conversations_for
from tests.support.drafts import OFF, at_depth, draft_counts
from tests.support.mtp import MtpOracle, ask_and_record, with_mtp
from tools.server import StartError

# A draft takes the noise of the token that it guesses, so at this heat many are right.
NOISY = {"temperature": 2, "seed": 1}


@pytest.fixture(scope="module")
def drafting_model(checkpoint, tmp_path_factory):
    return functools.cache(lambda name: with_mtp(checkpoint(name), tmp_path_factory.mktemp(name)))


@pytest.mark.parametrize(("name", "ranks"), [("qwen3_5", 1), ("qwen3_5_moe", 2), ("glm_ocr", 1)])
def test_the_heads_logits_are_the_oracles(name, ranks, serve, drafting_model, tmp_path):
    folder, record = drafting_model(name), tmp_path / "logits"
    oracle = MtpOracle(folder)
    flags = ["--dtype", "float32", "-tp", ranks, "--cpu-threads", ranks]
    flags += ["--max-num-batched-tokens", 40, *at_depth(3, "mtp")]
    talks = conversations_for(True)
    vocabulary = oracle.text.config.vocab_size
    with serve(folder, *flags, program="fault_probe", env={"RECORD_LOGITS": str(record)}) as server:
        for talk in (talks[1], talks[5], talks[5]):  # The last resumes from the prefix cache.
            answer, chains, logits = ask_and_record(server, record, vocabulary, talk, **NOISY)
            assert (logits - oracle.draft_logits(talk, answer.tokens, chains)).abs().max() < 2e-4
        assert min(draft_counts(server)) > 2
    assert answer.cached_tokens > 0


def test_its_drafts_change_no_answer(serve, drafting_model):
    start = functools.partial(serve, drafting_model("qwen3_5"), *PARSERS, *ONE_THREAD)
    stops = {"stop_token_ids": list(range(300, 340)), "n": 8}
    requests = [fields | NOISY for fields in (*SETTINGS.values(), stops)]
    with start(*OFF) as plain, start(*at_depth(3, None)) as drafting:
        assert "MTP" in drafting.log()
        expected = [reply_of(plain, **fields) for fields in requests]
        with ThreadPoolExecutor(4) as pool:
            assert [*pool.map(lambda fields: reply_of(drafting, **fields), requests)] == expected
        assert min(draft_counts(drafting)) > 50


def test_an_incomplete_head_is_skipped_unless_it_was_asked_for(serve, checkpoint, tmp_path):
    missing = "mtp.layers.0.self_attn.o_proj.weight"
    folder = with_mtp(checkpoint("qwen3_5"), tmp_path, without=missing)
    with serve(folder) as server:
        complete(server)
        assert any("warning" in line and missing in line for line in server.log().splitlines())
    for model, reason in ((folder, missing), (checkpoint("llama"), "no MTP head")):
        with pytest.raises(StartError, match=reason), serve(model, "--spec-method", "mtp"):
            pass
