"""use_beam_search, against transformers and against a search over the server's own logprobs."""

import pytest

from tests.server.api.helpers import (
    CHAT,
    COMPLETIONS,
    HELLO,
    chat,
    complete,
    refusal,
    sent,
    stream,
    tokens_of,
)
from tests.server.api.outputs import tool
from tests.support.conversations import image_conversations
from tests.support.oracle import Oracle, openai_messages
from tests.support.traffic import read_metrics, wait_for

SEARCH = {"use_beam_search": True, "n": 3, "return_token_ids": True, "temperature": 0}


def outputs(reply):
    return [choice["token_ids"] for choice in reply["choices"]]


@pytest.mark.parametrize("family", ["qwen3_vl", "qwen3_5"])
def test_the_beams_are_those_of_transformers(serve, checkpoint, family):
    conversation = image_conversations()[0]
    oracle = Oracle(checkpoint(family))
    inputs = oracle.inputs(conversation)
    oracle.model.generation_config.eos_token_id = None
    found = oracle.model.generate(**inputs, num_beams=3, num_return_sequences=3, max_new_tokens=6)
    with serve(checkpoint(family), "--dtype", "float32") as server:
        messages = openai_messages(conversation)
        reply = chat(server, messages, **SEARCH, max_tokens=6, ignore_eos=True)
    assert outputs(reply) == found[:, inputs["input_ids"].shape[1] :].tolist()
    assert reply["usage"]["completion_tokens"] == 18


def likeliest(server, prompt, count):
    fields = {"max_tokens": 1, "temperature": 0, "return_tokens_as_token_ids": True}
    (top,) = complete(server, prompt, logprobs=count, **fields)["choices"][0]["logprobs"][
        "top_logprobs"
    ]
    return {int(name.removeprefix("token_id:")): logprob for name, logprob in top.items()}


@pytest.mark.parametrize("penalty", [-1, 0, 1, 2])
def test_ended_beams_are_ranked_by_their_length_too(server, penalty):
    prompt, steps = tokens_of(server, "Once upon a time"), 5
    greedy = complete(server, prompt, max_tokens=3, temperature=0, return_token_ids=True)
    stops = [*list(likeliest(server, prompt, 4))[2:], outputs(greedy)[0][-1]]
    running, ended = [(0, [])], []
    for _ in range(steps):
        longer = [
            (total + logprob, [*tokens, token])
            for total, tokens in running
            for token, logprob in likeliest(server, prompt + tokens, 6).items()
        ]
        ended += [beam for beam in longer if beam[1][-1] in stops]
        running = sorted((beam for beam in longer if beam[1][-1] not in stops), reverse=True)[:3]
    best = sorted(ended + running, key=lambda beam: -beam[0] / len(beam[1]) ** penalty)[:3]

    fields = {"max_tokens": steps, "stop_token_ids": stops, "ignore_eos": True, "logprobs": 1}
    reply = complete(server, prompt, **SEARCH, **fields, length_penalty=penalty)
    assert outputs(reply) == [tokens for _, tokens in best]
    for choice, (total, tokens) in zip(reply["choices"], best, strict=True):
        assert choice["finish_reason"] == ("stop" if tokens[-1] in stops else "length")
        assert sum(choice["logprobs"]["token_logprobs"]) == pytest.approx(total, abs=1e-3)


def test_each_prompt_has_its_own_search_and_a_stream_has_the_same_text(server):
    fields = {**SEARCH, "max_tokens": 4}
    both = complete(server, ["Once", "Twice"], **fields)
    alone = [outputs(complete(server, prompt, **fields)) for prompt in ("Once", "Twice")]
    assert outputs(both) == alone[0] + alone[1]
    texts = [""] * 6
    for chunk in stream(server, COMPLETIONS, prompt=["Once", "Twice"], **fields):
        texts[chunk["choices"][0]["index"]] += chunk["choices"][0]["text"]
    assert texts == [choice["text"] for choice in both["choices"]]


def test_a_search_ends_when_its_client_leaves(server):
    def aborted():
        return read_metrics(server)["request_success_total abort"]

    before = aborted()
    body = {"prompt": "Hi", **SEARCH, "n": 10, "max_tokens": 1000, "ignore_eos": True}
    with sent(server, COMPLETIONS, {**body, "stream": True}) as connection:
        connection.recv(1)
    wait_for(lambda: aborted() == before + 10)


@pytest.mark.parametrize(
    ("field", "fields"),
    [
        ("n", {"n": 11}),
        ("length_penalty", {"length_penalty": 11}),
        ("logit_bias", {"logit_bias": {"5": 1}}),
        ("presence_penalty", {"presence_penalty": 1}),
        ("min_tokens", {"min_tokens": 1}),
        ("bad_words", {"bad_words": ["no"]}),
        ("response_format", {"response_format": {"type": "json_object"}}),
        ("tool_choice", {"tools": [tool("now")]}),
    ],
)
def test_what_a_search_cannot_honour_is_refused(server, field, fields):
    refusal(server, CHAT, field, messages=HELLO, **{**SEARCH, **fields})


def test_logits_cannot_rank_beams(serve, checkpoint):
    with serve(checkpoint("llama"), "--logprobs-mode", "raw_logits") as server:
        refusal(server, CHAT, "use_beam_search", messages=HELLO, **SEARCH)
