"""bad_words, no_repeat_ngram_size and logprob_token_ids, against the logprobs of every token."""

import functools
import re

import pytest
import torch
from transformers import NoRepeatNGramLogitsProcessor

from tests.server.api.helpers import CHAT, HELLO, chat, complete, refusal, text_of, tokens_of
from tests.support.drafts import OFF, at_depth, draft_counts

IDS = {"return_token_ids": True, "return_tokens_as_token_ids": True, "ignore_eos": True}
GREEDY = IDS | {"temperature": 0, "max_tokens": 40}


@pytest.fixture(scope="module")
def start(serve, checkpoint):
    return functools.partial(serve, checkpoint("llama"), "--max-logprobs", -1, "--cpu-threads", 1)


@pytest.fixture(scope="module")
def plain(start):
    with start(*OFF) as server:
        yield server


def by_id(top):
    return {int(name.removeprefix("token_id:")): value for name, value in top.items()}


def count_bans(choice, banned_after, allowed):
    """Checks that each token is the likeliest that is left, and counts where a ban changed it."""
    tokens, changes = choice["token_ids"], 0
    for i, top in enumerate(map(by_id, choice["logprobs"]["top_logprobs"])):
        assert tokens[i] == max(set(allowed) - banned_after(tokens[:i]), key=top.get), i
        changes += tokens[i] != max(allowed, key=top.get)
    return changes


@pytest.mark.parametrize(("size", "choices"), [(1, 60), (2, 12), (4, 5)])
def test_no_ngram_repeats_as_in_transformers(plain, size, choices):
    def banned_after(tokens):
        scores = torch.zeros(1, 200)
        ids = torch.tensor([tokens], dtype=torch.long)
        return set(
            NoRepeatNGramLogitsProcessor(size)(ids, scores)[0].isinf().nonzero()[:, 0].tolist()
        )

    allowed = list(range(100, 100 + choices))
    extra = {"no_repeat_ngram_size": size, "debug": False}
    reply = complete(
        plain, allowed, logprobs=-1, allowed_token_ids=allowed, vllm_xargs=extra, **GREEDY
    )
    assert count_bans(reply["choices"][0], banned_after, allowed) > 0


def test_a_bad_word_is_never_completed(plain):
    allowed = [token for letter in "qxzj" for token in tokens_of(plain, letter)]
    free = complete(plain, allowed_token_ids=allowed, **GREEDY)["choices"][0]["token_ids"]
    runs = [free[:2], free[10:13]]
    words = [text_of(plain, run) for run in runs]
    assert [tokens_of(plain, word) for word in words] == runs

    def banned_after(tokens):
        return {run[-1] for run in runs if tokens[1 - len(run) :] == run[:-1]}

    reply = complete(plain, logprobs=-1, allowed_token_ids=allowed, bad_words=words, **GREEDY)
    assert count_bans(reply["choices"][0], banned_after, allowed) > 0


def test_bans_hold_after_a_space_and_under_a_grammar(plain):
    texts = {token: text_of(plain, [token]) for token in range(260, 300)}
    spaced, word = next(
        (token, text) for token, text in texts.items() if re.fullmatch(" [a-z]+", text)
    )
    push = {"logit_bias": {spaced: 100}, "max_tokens": 1}
    assert complete(plain, **push)["choices"][0]["text"] == word
    assert complete(plain, **push, bad_words=[word.strip()])["choices"][0]["text"] != word
    either = {"structured_outputs": {"choice": ["q", "z"]}, "n": 8}
    assert {each["text"] for each in complete(plain, **either, bad_words=["q"])["choices"]} == {"z"}
    stuck = plain.post(CHAT, {"messages": HELLO, "bad_words": ["q", "z"], **either})
    assert stuck.status_code == 400 and "bad_words" in stuck.text


def test_drafts_change_nothing(start, plain):
    allowed = [token for letter in "qxzj" for token in tokens_of(plain, letter)]
    common = GREEDY | {"allowed_token_ids": allowed, "logprobs": 0, "logprob_token_ids": [7, 9]}
    free = complete(plain, **common)["choices"][0]["token_ids"]
    with start(*at_depth(5)) as drafting:
        for bans in [
            {},
            {"vllm_xargs": {"no_repeat_ngram_size": 5}},
            {"bad_words": [text_of(plain, free[8:11])]},
        ]:
            (expected,) = complete(plain, **common, **bans)["choices"]
            assert (expected["token_ids"] == free) == (not bans)
            for prediction in [free, expected["token_ids"]]:
                assert complete(drafting, **common, **bans, prediction=prediction)["choices"] == [
                    expected
                ]
        assert min(draft_counts(drafting)) > 0


@pytest.mark.parametrize("mode", ["raw_logprobs", "raw_logits", "processed_logprobs"])
def test_listed_tokens_have_the_logprobs_that_they_have_among_all(start, mode):
    listed = [300, 5, 300, 77]
    common = IDS | {"n": 11, "max_tokens": 3, "temperature": 0.7, "logit_bias": {5: 3}}
    with start("--logprobs-mode", mode) as server:
        every = complete(server, logprobs=-1, **common)["choices"]
        some = complete(server, logprobs=2, logprob_token_ids=listed, **common)["choices"]
    for whole, part in zip(every, some, strict=True):
        tops = (map(by_id, choice["logprobs"]["top_logprobs"]) for choice in (whole, part))
        for token, among_all, got in zip(whole["token_ids"], *tops, strict=True):
            assert got == pytest.approx({id: among_all[id] for id in [token, *listed]}, abs=1e-4)


def test_chat_lists_the_chosen_token_first(plain):
    reply = chat(plain, logprobs=True, logprob_token_ids=[9, 7], **IDS)
    for place in reply["choices"][0]["logprobs"]["content"]:
        names = [entry["token"] for entry in place["top_logprobs"]]
        assert names == [*dict.fromkeys([place["token"], "token_id:9", "token_id:7"])]


@pytest.mark.parametrize(
    ("field", "body"),
    [
        ("bad_words[1]", {"bad_words": ["a", ""]}),
        ("bad_words", {"bad_words": ["a"] * 129}),
        ("bad_words", {"bad_words": ["qz" * 600]}),
        ("vllm_xargs.window_size", {"vllm_xargs": {"window_size": 90}}),
        ("logprob_token_ids", {"logprob_token_ids": [1]}),
        ("logprob_token_ids", {"logprobs": True, "logprob_token_ids": [10**7]}),
        ("logprob_token_ids", {"logprobs": True, "logprob_token_ids": [*range(257)]}),
    ],
)
def test_what_cannot_be_done_is_named(plain, field, body):
    refusal(plain, CHAT, field, messages=HELLO, **body)
