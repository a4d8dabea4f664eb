"""Completions with `echo`, under a tokenizer that adds BOS."""

import pytest

from tests.server.api.helpers import COMPLETIONS, complete, stream, tokens_of
from tests.support.scripted import saying

PROMPT = "Once upon a time"


@pytest.fixture(scope="module")
def gemma(serve, checkpoint):
    with serve(checkpoint("gemma3"), "--language-model-only") as running:
        yield running


@pytest.mark.parametrize("more", [{}, {"truncate_prompt_tokens": 3}])
def test_what_the_tokenizer_added_is_in_neither_the_text_nor_the_offsets(gemma, more):
    body = {"prompt": PROMPT, "echo": True, "logprobs": 2, "max_tokens": 0, **more}
    (choice,) = complete(gemma, **body)["choices"]
    logprobs = choice["logprobs"]
    assert "".join(logprobs["tokens"]) == choice["text"] and PROMPT.endswith(choice["text"])
    places = zip(logprobs["tokens"], logprobs["text_offset"], logprobs["top_logprobs"], strict=True)
    for token, offset, top in places:
        assert choice["text"].startswith(token, offset)
        assert next(iter(top)) == token
    assert stream(gemma, COMPLETIONS, **body)[0]["choices"][0]["logprobs"] == logprobs


def test_ids_are_echoed_whole_and_returned_ids_are_not_repeated_as_text(gemma):
    ids = tokens_of(gemma, "<bos>" + PROMPT)
    (choice,) = complete(gemma, ids, echo=True, logprobs=0, max_tokens=0)["choices"]
    assert choice["text"] == "<bos>" + PROMPT and choice["logprobs"]["token_logprobs"][0] is None

    body = {"logprobs": 0, "max_tokens": 2, "return_token_ids": True}
    plain, echoed = (complete(gemma, **body, echo=echo)["choices"][0] for echo in (False, True))
    assert (echoed["text"], echoed["prompt_token_ids"]) == (plain["text"], ids)
    assert echoed["logprobs"]["tokens"] == plain["logprobs"]["tokens"]


def test_offsets_fit_a_text_whose_characters_take_several_tokens(server):
    text = "๘ 世界 🙂 end"
    body = {"prompt": text, "logprobs": 1, "echo": True, "max_tokens": 40, **saying(text)}
    (choice,) = complete(
        server, **body, skip_special_tokens=False, include_stop_str_in_output=True
    )["choices"]
    logprobs = choice["logprobs"]
    assert "".join(logprobs["tokens"]) == choice["text"] and "" in logprobs["tokens"]
    for token, offset in zip(logprobs["tokens"], logprobs["text_offset"], strict=True):
        assert choice["text"].startswith(token, offset)
    chunks = stream(server, COMPLETIONS, **body, seed=1)
    names = [name for chunk in chunks for name in chunk["choices"][0]["logprobs"]["tokens"]]
    assert names == logprobs["tokens"]
