"""The shape of replies, and the agreement of streamed with whole ones."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.api.helpers import (
    CHAT,
    COMPLETIONS,
    CONTEXT,
    HELLO,
    ask,
    chat,
    complete,
    stream,
    text_of,
    tokens_of,
)


def choices_of(chunks, index=0):
    return [choice for chunk in chunks for choice in chunk["choices"] if choice["index"] == index]


def test_the_openai_client_reads_whole_and_streamed_replies(server):
    request = dict(model="alias", messages=HELLO, max_completion_tokens=12, seed=3)
    whole = server.client.chat.completions.create(**request)
    assert whole.model == "tiny"
    with server.client.chat.completions.stream(**request) as events:
        pieces = [event.delta for event in events if event.type == "content.delta"]
    assert "".join(pieces) == whole.choices[0].message.content != ""

    request = dict(model="tiny", prompt="Once", seed=3)
    whole = server.client.completions.create(**request)
    chunks = server.client.completions.create(**request, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == whole.choices[0].text != ""


def test_a_chat_reply_has_every_field_of_vllm(server):
    reply = chat(server, ignore_eos=True, request_id="mine")
    assert (reply["id"], reply["object"]) == ("chatcmpl-mine", "chat.completion")
    unused = "service_tier system_fingerprint prompt_logprobs prompt_token_ids prompt_text"
    assert all(reply[key] is None for key in [*unused.split(), "kv_transfer_params", "metrics"])
    [choice] = reply["choices"]
    message = choice.pop("message")
    assert choice == dict(
        index=0, logprobs=None, finish_reason="length", stop_reason=None, token_ids=None
    )
    assert isinstance(message.pop("content"), str)
    assert message == dict(
        role="assistant", reasoning=None, refusal=None, annotations=None, audio=None,
        function_call=None,
    )  # fmt: skip
    count = ask(server, "/tokenize", messages=HELLO)["count"]
    usage = reply["usage"]
    assert (usage["prompt_tokens"], usage["completion_tokens"]) == (count, 8)
    assert usage["total_tokens"] == count + 8


def test_a_chat_stream_adds_up_to_the_whole_reply(server):
    request = dict(
        messages=HELLO, max_tokens=40, seed=5, n=3, logprobs=True, top_logprobs=2,
        return_token_ids=True,
    )  # fmt: skip
    whole = chat(server, **request)
    options = {"include_usage": True, "continuous_usage_stats": True}
    *chunks, last = stream(server, CHAT, **request, stream_options=options)
    assert last["choices"] == []
    assert last["usage"]["total_tokens"] == whole["usage"]["total_tokens"]
    assert chunks[0]["prompt_token_ids"] == whole["prompt_token_ids"]
    assert {(chunk["id"], chunk["object"]) for chunk in chunks} == {
        (last["id"], "chat.completion.chunk")
    }
    for expected in whole["choices"]:
        opening, *parts = choices_of(chunks, expected["index"])
        assert opening["delta"] == {"role": "assistant", "content": ""}
        assert "".join(part["delta"]["content"] for part in parts) == expected["message"]["content"]
        assert [id for part in parts for id in part["token_ids"]] == expected["token_ids"]
        assert [place["bytes"] for part in parts for place in part["logprobs"]["content"]] == [
            place["bytes"] for place in expected["logprobs"]["content"]
        ]
        reasons = [part["finish_reason"] for part in parts]
        assert reasons == [None] * (len(parts) - 1) + [expected["finish_reason"]]
    final = chunks[-1]
    assert final["usage"]["completion_tokens"] == len(
        whole["choices"][final["choices"][0]["index"]]["token_ids"]
    )


def test_choice_i_is_the_reply_of_seed_plus_i(server):
    prompts = ["One day", tokens_of(server, "The sea is")]
    reply = complete(server, prompts, n=2, seed=10, return_token_ids=True)
    alone = [
        complete(server, prompt, seed=seed, return_token_ids=True)["choices"][0]
        for prompt in prompts
        for seed in (10, 11)
    ]
    assert [choice["index"] for choice in reply["choices"]] == [0, 1, 2, 3]
    for key in ("text", "token_ids", "prompt_token_ids"):
        assert [choice[key] for choice in reply["choices"]] == [choice[key] for choice in alone]
    assert alone[0]["token_ids"] != alone[1]["token_ids"]
    assert reply["usage"]["prompt_tokens"] == sum(len(c["prompt_token_ids"]) for c in alone[::2])


def test_a_limit_shrinks_to_what_the_prompt_leaves(server):
    for more in [{}, {"truncate_prompt_tokens": -1}]:
        reply = complete(server, [5] * (CONTEXT - 3), max_tokens=CONTEXT, ignore_eos=True, **more)
        assert reply["usage"]["completion_tokens"] == 3
        assert reply["choices"][0]["finish_reason"] == "length"


def test_default_lengths(server):
    assert complete(server, ignore_eos=True, max_tokens=None)["usage"]["completion_tokens"] == 16
    assert chat(server, max_completion_tokens=3, ignore_eos=True)["usage"]["completion_tokens"] == 3
    assert chat(server, max_tokens=None, ignore_eos=True)["usage"]["total_tokens"] == CONTEXT
    assert (
        complete(server, [5] * (CONTEXT - 2), ignore_eos=True)["usage"]["total_tokens"] == CONTEXT
    )


@pytest.fixture(scope="module")
def spelling(server):
    """A request whose reply is words, with its tokens and the text of each."""
    words = tokens_of(server, "the quick brown fox jumps over a lazy dog and runs")
    request = dict(allowed_token_ids=words, max_tokens=24, temperature=2, return_token_ids=True)
    tokens = complete(server, **request)["choices"][0]["token_ids"]
    return request, tokens, [text_of(server, [token]) for token in tokens]


@pytest.mark.parametrize("include", [False, True])
def test_a_stop_string_ends_the_text_wherever_tokens_are_cut(server, spelling, include):
    request, tokens, pieces = spelling
    text = "".join(pieces)
    for start in range(3, 14):
        stop = text[start : start + 5]
        end = text.index(stop) + len(stop)
        count = next(n for n in range(1, 25) if len("".join(pieces[:n])) >= end)
        body = dict(request, stop=["never", stop], include_stop_str_in_output=include)

        reply = complete(server, **body)
        [choice] = reply["choices"]
        assert choice["text"] == text[: end if include else end - len(stop)]
        assert (choice["finish_reason"], choice["stop_reason"]) == ("stop", stop)
        assert choice["token_ids"] == tokens[:count]
        assert reply["usage"]["completion_tokens"] == count
        parts = choices_of(stream(server, COMPLETIONS, prompt="Once upon a time", seed=1, **body))
        assert "".join(part["text"] for part in parts) == choice["text"]


def test_text_that_nearly_matched_is_released_at_the_end(server, spelling):
    request, _, pieces = spelling
    [choice] = complete(server, **request, stop="".join(pieces[-3:]) + "!")["choices"]
    assert (choice["text"], choice["finish_reason"]) == ("".join(pieces), "length")


def test_min_tokens_holds_off_stop_strings(server):
    [token] = tokens_of(server, "a")
    reply = complete(server, allowed_token_ids=[token], stop="a", min_tokens=4)
    assert (reply["choices"][0]["text"], reply["usage"]["completion_tokens"]) == ("aaaa", 5)


def test_stop_and_end_tokens_count_but_add_no_text(server):
    [letter], [end] = tokens_of(server, "a"), tokens_of(server, "<|im_end|>")

    def outcome(token, **body):
        reply = complete(server, logit_bias={token: 100}, return_token_ids=True, **body)
        [choice] = reply["choices"]
        assert reply["usage"]["completion_tokens"] == len(choice["token_ids"])
        return choice["text"], choice["token_ids"], choice["finish_reason"], choice["stop_reason"]

    assert outcome(end) == ("", [end], "stop", None)
    assert outcome(end, skip_special_tokens=False) == ("", [end], "stop", None)
    assert outcome(letter, stop_token_ids=[letter]) == ("", [letter], "stop", letter)
    assert outcome(letter, stop_token_ids=[letter], include_stop_str_in_output=True)[0] == "a"
    twice = dict(ignore_eos=True, max_tokens=2)
    assert outcome(end, **twice) == ("", [end, end], "length", None)
    assert outcome(end, **twice, skip_special_tokens=False)[0] == "<|im_end|>" * 2


def test_logprob_bytes_spell_the_text_even_when_it_is_not_utf8(server):
    awkward = tokens_of(server, '\U0001f9a9\u2028"\\\n\x01\x00')
    request = dict(messages=HELLO, allowed_token_ids=awkward, max_tokens=200, seed=2, temperature=2)
    [choice] = chat(server, **request, logprobs=True, top_logprobs=3)["choices"]
    places = choice["logprobs"]["content"]
    spelled = bytes(byte for place in places for byte in place["bytes"])
    assert choice["message"]["content"] == spelled.decode(errors="replace")
    assert "\ufffd" in choice["message"]["content"]
    for place in places:
        top = [entry["logprob"] for entry in place["top_logprobs"]]
        assert len(top) == 3 and top == sorted(top, reverse=True) and top[0] >= place["logprob"]
    parts = choices_of(stream(server, CHAT, **request))
    assert "".join(part["delta"]["content"] for part in parts) == choice["message"]["content"]
    echoed = stream(server, COMPLETIONS, prompt="a\u2028b\x85c\u2029", echo=True, max_tokens=0)
    assert echoed[0]["choices"][0]["text"] == "a\u2028b\x85c\u2029"


def test_echo_scores_the_prompt(server):
    prompt = "Once upon a time there was"
    ids = tokens_of(server, prompt)
    reply = complete(server, prompt, echo=True, max_tokens=0, logprobs=2, prompt_logprobs=2)
    [choice] = reply["choices"]
    assert (choice["text"], reply["usage"]["completion_tokens"]) == (prompt, 0)
    logprobs = choice["logprobs"]
    assert "".join(logprobs["tokens"]) == prompt
    assert logprobs["token_logprobs"][0] is logprobs["top_logprobs"][0] is None
    assert choice["prompt_logprobs"][0] is None
    for i in range(1, len(ids)):
        token, entry = logprobs["tokens"][i], choice["prompt_logprobs"][i][str(ids[i])]
        assert prompt[logprobs["text_offset"][i] :].startswith(token)
        assert logprobs["top_logprobs"][i][token] == logprobs["token_logprobs"][i]
        assert (entry["logprob"], entry["decoded_token"]) == (logprobs["token_logprobs"][i], token)
        assert entry["rank"] >= 1 and 0 < math.exp(entry["logprob"]) < 1


def test_a_streamed_echo_comes_once(server):
    ids = tokens_of(server, "Once upon")
    request = dict(prompt=ids, echo=True, logprobs=0, seed=4, return_tokens_as_token_ids=True)
    [whole] = complete(server, **request)["choices"]
    assert whole["text"].startswith("Once upon")
    assert whole["logprobs"]["tokens"][: len(ids)] == [f"token_id:{id}" for id in ids]
    parts = choices_of(stream(server, COMPLETIONS, **request))
    assert "".join(part["text"] for part in parts) == whole["text"]
    for key in ("tokens", "text_offset"):
        assert [item for part in parts for item in part["logprobs"][key]] == whole["logprobs"][key]


def test_cached_tokens_are_reported_and_kept_apart_by_salt(server):
    def cached(salt):
        reply = complete(server, list(range(10, 310)), max_tokens=1, n=2, cache_salt=salt)
        return reply["usage"]["prompt_tokens_details"]["cached_tokens"]

    assert cached("first") == 0
    assert 200 < cached("first") < 300
    assert cached("second") == 0


def test_truncation_keeps_the_chosen_side(server):
    def kept(prompt, **body):
        reply = complete(server, prompt, return_token_ids=True, max_tokens=4, **body)
        return reply["choices"][0]["prompt_token_ids"]

    ids = [10 + i % 200 for i in range(2 * CONTEXT)]
    assert kept(ids, truncate_prompt_tokens=5) == ids[-5:]
    assert kept(ids, truncate_prompt_tokens=5, truncation_side="right") == ids[:5]
    assert kept(ids, truncate_prompt_tokens=-1) == ids[4 - CONTEXT :]
    text = "".join(f"líne {i} 東京\n" for i in range(15000))
    ids = tokens_of(server, text)
    assert kept(text, truncate_prompt_tokens=900) == ids[-900:]
    assert kept(text, truncate_prompt_tokens=900, truncation_side="right") == ids[:900]


def test_simultaneous_streams_each_get_their_own_tokens(server):
    letters = {letter: tokens_of(server, letter) for letter in "abcdefghijklmnopqrstuvwx"}

    def text(letter):
        body = dict(prompt=letter, allowed_token_ids=letters[letter], max_tokens=50)
        return "".join(part["text"] for part in choices_of(stream(server, COMPLETIONS, **body)))

    with ThreadPoolExecutor(len(letters)) as pool:
        assert list(pool.map(text, letters)) == [letter * 50 for letter in letters]
