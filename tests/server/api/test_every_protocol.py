"""What holds in one protocol, role or mode holds in the others too."""

import json

import pytest

from tests.server.api.helpers import (
    CHAT,
    COMPLETIONS,
    CONTEXT,
    HELLO,
    chat,
    data_url,
    png,
    sent,
    strict_json,
)
from tests.support.clips import FrameList, frames
from tests.support.scripted import only, saying
from tests.support.traffic import ENDLESS, open_stream, wait_for

MESSAGES = "/v1/messages"
RESPONSES = "/v1/responses"
PATHS = [CHAT, COMPLETIONS, MESSAGES, RESPONSES]
# One, two, three and four bytes to a character. The tiny tokenizer has a token for each byte.
TEXT = "a\u00e9東\U0001f600京z"

every_protocol = pytest.mark.parametrize("path", PATHS)
both_modes = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def hello(path, tokens):
    if path == RESPONSES:
        return {"input": "Hello", "max_output_tokens": tokens}
    return {
        "max_tokens": tokens,
        **({"prompt": "Hi"} if path == COMPLETIONS else {"messages": HELLO}),
    }


def text_in(path, part):
    """The answer's text in a whole reply, or in one event of a stream."""
    if path in (CHAT, COMPLETIONS):
        [choice] = part["choices"]
        message = choice.get("message") or choice.get("delta") or {}
        return message.get("content") or choice.get("text") or ""
    if path == MESSAGES:
        return "".join(
            each.get("text", "") for each in part.get("content", [part.get("delta", {})])
        )
    if "output" in part:
        items = (item for item in part["output"] if item["type"] == "message")
        return "".join(each["text"] for item in items for each in item["content"])
    return part["delta"] if part["type"] == "response.output_text.delta" else ""


def pieces(server, path, stream, tokens=200, **fields):
    response = server.post(path, {**hello(path, tokens), "stream": stream, "seed": 1, **fields})
    assert response.status_code == 200, response.text
    lines = response.content.split(b"\n")
    events = [line[len(b"data: ") :] for line in lines if line.startswith(b"data: {")]
    texts = (text_in(path, strict_json(each)) for each in (events if stream else lines))
    return [text for text in texts if text]


@every_protocol
def test_a_stream_carries_whole_characters(server, path):
    assert pieces(server, path, True, **saying(TEXT)) == list(TEXT)


@every_protocol
def test_an_output_cut_inside_a_character_reads_the_same_in_both_modes(server, path):
    for tokens in range(1, len(TEXT.encode())):
        expected = TEXT.encode()[:tokens].decode(errors="replace")
        for stream in (False, True):
            assert "".join(pieces(server, path, stream, tokens, **saying(TEXT))) == expected


@both_modes
@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, MESSAGES])
def test_a_stop_string_matches_characters_and_not_their_bytes(server, path, stream):
    def said(stop):
        field = "stop_sequences" if path == MESSAGES else "stop"
        return "".join(pieces(server, path, stream, **saying(TEXT), **{field: [stop]}))

    assert said(TEXT[2:4]) == TEXT[:2]
    assert said("杲") == TEXT  # Two of its three bytes are those of 東.
    assert said(TEXT[-2:] + "!") == TEXT  # Withheld to the end, and then released.


SCHEMA = only({"a": "</think>"})
FORMAT = {"type": "json_schema", "name": "answer", "schema": SCHEMA}


@both_modes
@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, {"guided_json": SCHEMA, "chat_template_kwargs": {"enable_thinking": False}}),
        (RESPONSES, {"text": {"format": FORMAT}, "reasoning": {"effort": "none"}}),
        (MESSAGES, {"output_config": {"format": FORMAT}, "thinking": {"type": "disabled"}}),
    ],
)
def test_with_thinking_off_a_schema_binds_the_answer(thinker, path, fields, stream):
    assert json.loads("".join(pieces(thinker, path, stream, **fields))) == {"a": "</think>"}


@pytest.mark.parametrize("kind", ["image", "video"])
@pytest.mark.parametrize("role", ["system", "user", "assistant", "tool"])
def test_media_in_any_role_reach_the_model(server, role, kind):
    def after(seed):
        url = data_url(png(seed)) if kind == "image" else FrameList(frames(64, 64, 2, seed)).url
        part = {"type": f"{kind}_url", f"{kind}_url": {"url": url}}
        reply = chat(server, [{"role": role, "content": [part]}, *HELLO], logprobs=True)
        assert reply["usage"]["prompt_tokens_details"]["multimodal_tokens"][kind] > 0
        return reply["choices"][0]["logprobs"]

    assert after(1) != after(2)


@both_modes
@pytest.mark.parametrize("path", [*PATHS, "/invocations"])
def test_a_request_that_is_left_in_the_queue_ends_there(narrow, path, stream):
    def load():
        return narrow.http.get("/load").json()["server_load"]

    wait_for(lambda: load() == 0)
    with open_stream(narrow, ENDLESS):
        with sent(narrow, path, {**hello(path, CONTEXT // 2), "stream": stream}):
            wait_for(lambda: load() == 2)
        wait_for(lambda: load() == 1)


@pytest.mark.parametrize("path", [MESSAGES, RESPONSES])
def test_a_constraint_or_a_count_in_chats_spelling_is_not_passed_over(server, path):
    asked = {"n": 2, "response_format": {"type": "json_object"}, "guided_choice": ["a"]}
    for field, value in asked.items():
        reply = server.post(path, {**hello(path, 1), field: value})
        assert reply.status_code == 400 and reply.json()["error"]["message"].startswith(f"{field}:")
    neutral = {"n": 1, "response_format": {"type": "text"}}
    assert server.post(path, {**hello(path, 1), **neutral}).status_code == 200
