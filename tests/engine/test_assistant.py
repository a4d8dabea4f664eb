"""Gemma 4's assistants. As in test_mtp.py, the drafter's own logits are held to an oracle."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.engine.test_mtp import NOISY
from tests.support.conversations import conversations_for
from tests.support.drafts import OFF, at_depth, draft_counts
from tests.support.gemma4_assistant import AssistantOracle, write_assistant
from tests.support.mtp import ask_and_record
from tests.support.oracle import ask
from tools.server import StartError


@pytest.fixture(scope="module")
def assistant(checkpoint, tmp_path_factory):
    return functools.cache(
        lambda name: str(write_assistant(checkpoint(name), tmp_path_factory.mktemp(name)))
    )


@pytest.mark.parametrize(("name", "ranks"), [("gemma4_small", 1), ("gemma4_moe", 2)])
def test_its_logits_are_those_of_transformers(name, ranks, serve, checkpoint, assistant, tmp_path):
    folder, record = checkpoint(name), tmp_path / "logits"
    oracle = AssistantOracle(folder, assistant(name))
    flags = ["--dtype", "float32", "-tp", ranks, "--cpu-threads", ranks]
    flags += ["--max-num-batched-tokens", 40, *at_depth(3, "mtp", model=assistant(name))]
    talks = conversations_for(True)
    vocabulary = oracle.text.config.vocab_size
    with serve(folder, *flags, program="fault_probe", env={"RECORD_LOGITS": str(record)}) as server:
        for talk in (talks[1], talks[5], talks[5]):  # The last resumes from the prefix cache.
            answer, chains, logits = ask_and_record(server, record, vocabulary, talk, **NOISY)
            assert (logits - oracle.draft_logits(talk, answer.tokens, chains)).abs().max() < 2e-4
        assert min(draft_counts(server)) > 2
    assert answer.cached_tokens > 0


def test_its_drafts_change_no_answer(serve, checkpoint, assistant):
    start = functools.partial(serve, checkpoint("gemma4_moe"), "--dtype", "float32")
    talks = conversations_for(True)
    with start(*OFF) as plain, start(*at_depth(3, None, model=assistant("gemma4_moe"))) as drafting:
        expected = [ask(plain, talk, max_tokens=40, **NOISY).tokens for talk in talks]
        with ThreadPoolExecutor(4) as pool:
            answers = pool.map(lambda talk: ask(drafting, talk, max_tokens=40, **NOISY), talks)
        assert [answer.tokens for answer in answers] == expected
        assert min(draft_counts(drafting)) > 20


def test_a_model_that_cannot_assist_is_named(serve, checkpoint, assistant):
    cases = [
        ({"model": assistant("gemma4_small")}, "backbone_hidden_size"),
        ({"model": str(checkpoint("gemma4_small"))}, "one of Gemma 4's assistants"),
        ({"model": assistant("gemma4_moe"), "method": "ngram"}, "names another method"),
        ({"method": "mtp"}, "name its assistant"),
    ]
    for config, reason in cases:
        flags = ["--speculative-config", json.dumps(config)]
        with pytest.raises(StartError, match=reason), serve(checkpoint("gemma4_moe"), *flags):
            pass
