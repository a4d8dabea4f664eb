"""/v1/messages, through Anthropic's own client."""

import base64
import functools
import json
from typing import Literal

import anthropic
import pydantic
import pytest

from tests.server.api.helpers import CONTEXT, HELLO, ask, chat, data_url, png, showing
from tests.server.api.translations import (
    ARGUMENTS,
    SCHEMA,
    SCRIPT,
    assert_same_prompt,
    chat_call,
    chat_tool,
    dead_end,
    named_events,
)
from tests.support.scripted import only, saying

MESSAGES = "/v1/messages"
BILLING = "x-anthropic-billing-header: 1234"
TOOLS = [{"name": name, "input_schema": SCHEMA} for name in ("forecast", "now")]


@functools.cache
def client_of(server, key="unused"):
    direct = anthropic.DefaultHttpxClient(trust_env=False)
    return anthropic.Anthropic(base_url=server.url, api_key=key, max_retries=0, http_client=direct)


def image(file):
    source = {"type": "base64", "media_type": "image/png", "data": base64.b64encode(file).decode()}
    return {"type": "image", "source": source}


def text(words):
    return {"type": "text", "text": words}


def gist(block):
    if block.type == "tool_use":
        return block.name, block.input
    return block.type, getattr(block, block.type)


def input_tokens(message):
    return message.usage.input_tokens + message.usage.cache_read_input_tokens


def create(server, extra=None, **request):
    """Asks for a whole message and for a stream, which must be well formed and agree."""
    request = {"model": server.model, "messages": HELLO, "max_tokens": 400, **request}
    request["extra_body"] = {"seed": 1, **(extra or {})}
    messages = client_of(server).messages
    whole = messages.create(**request)
    anthropic.types.Message.model_validate(whole.to_dict())
    with messages.stream(**request) as stream:
        streamed = stream.get_final_message()

    def summary(message):
        usage = input_tokens(message), message.usage.output_tokens
        return list(map(gist, message.content)), message.stop_reason, message.stop_sequence, usage

    assert summary(streamed) == summary(whole)
    assert all(block.signature for block in streamed.content if block.type == "thinking")
    return whole


def test_a_picture_gets_the_reply_that_chat_gives(server):
    messages = [{"role": "user", "content": [image(png(3)), text("What is this?")]}]
    expected = chat(server, showing(data_url(png(3))))
    message = create(server, messages=messages, max_tokens=8)
    assert message.content[0].text == expected["choices"][0]["message"]["content"]
    assert (message.stop_reason, message.usage.output_tokens) == ("max_tokens", 8)
    assert message.usage.input_tokens == 1  # The rest came from the cache.

    count = client_of(server).messages.count_tokens(model="tiny", messages=messages)
    assert count.input_tokens == input_tokens(message) == expected["usage"]["prompt_tokens"]
    long = [{"role": "user", "content": "Long. " * CONTEXT}]
    assert ask(server, f"{MESSAGES}/count_tokens", messages=long)["input_tokens"] > CONTEXT


def test_thinking_text_and_calls_are_blocks_that_can_be_sent_back(scripted):
    message = create(scripted, saying(SCRIPT), tools=TOOLS)
    assert list(map(gist, message.content)) == [
        ("thinking", "Rain? 東京"),
        ("text", "Let me see."),
        ("forecast", ARGUMENTS),
        ("now", {}),
    ]
    assert message.stop_reason == "tool_use"

    results = [
        {"type": "tool_result", "tool_use_id": call.id, "content": "dry"}
        for call in message.content[2:]
    ]
    history = [*HELLO, {"role": "assistant", "content": message.content}]
    history.append({"role": "user", "content": results})
    last = create(scripted, saying("Dry."), messages=history, tools=TOOLS)
    assert (last.content[0].text, last.stop_reason) == ("Dry.", "end_turn")


def test_events_come_in_the_published_order(scripted):
    body = {"messages": HELLO, "max_tokens": 400, "tools": TOOLS, "stream": True}
    steps = []
    for event in named_events(scripted.post(MESSAGES, {**body, **saying(SCRIPT)})):
        step = event.get("delta", {}).get("type", event["type"]), event.get("index")
        if step not in steps[-1:]:
            steps.append(step)

    def block(index, *deltas):
        return [(name, index) for name in ("content_block_start", *deltas, "content_block_stop")]

    assert steps == [
        ("message_start", None),
        *block(0, "thinking_delta", "signature_delta"),
        *block(1, "text_delta"),
        *block(2, "input_json_delta"),
        *block(3, "input_json_delta"),
        *[("message_delta", None), ("message_stop", None)],
    ]


def test_a_stop_sequence_is_reported_and_an_empty_reply_has_a_block(scripted):
    message = create(scripted, saying("STOP here"), stop_sequences=["STOP"])
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", "STOP")
    assert list(map(gist, message.content)) == [("text", "")]


def test_blocks_become_the_messages_that_chat_would_be_sent(mirror):
    by_url = {"type": "image", "source": {"type": "url", "url": data_url(png(5))}}
    turn = [
        {"type": "thinking", "thinking": "Hm", "signature": "x"},
        {"type": "redacted_thinking", "data": "x"},
        text("Wait."),
        {"type": "tool_use", "id": "a", "name": "forecast", "input": {"city": "X"}},
    ]
    result = {"type": "tool_result", "tool_use_id": "a", "content": [image(png(4)), text("Map")]}
    body = {
        "system": [text(BILLING), text(f"{BILLING}\nBe "), text("brief")],
        "messages": [
            *HELLO,
            {"role": "assistant", "content": turn},
            {"role": "user", "content": [by_url, result, text("And this?")]},
        ],
        "tools": [{**TOOLS[0], "description": "Weather"}],
        "tool_choice": {"type": "none"},
        "thinking": {"type": "disabled"},
    }
    calls = [chat_call("a", "forecast", '{"city": "X"}')]
    messages = [
        {"role": "system", "content": "Be brief"},
        *HELLO,
        {"role": "assistant", "content": "Wait.", "reasoning": "Hm", "tool_calls": calls},
        {**showing(data_url(png(4)), text="Map")[0], "role": "tool", "tool_call_id": "a"},
        *showing(data_url(png(5)), text="And this?"),
    ]
    fields = {"tool_choice": "none", "reasoning_effort": "none"}
    fields["tools"] = [chat_tool("forecast", description="Weather", parameters=SCHEMA)]
    reply = assert_same_prompt(mirror, MESSAGES, {**body, "max_tokens": 1}, messages, **fields)
    counted = ask(mirror, f"{MESSAGES}/count_tokens", **body)
    assert counted["input_tokens"] == reply["usage"]["input_tokens"]


def test_text_that_the_assistant_has_begun_is_continued(server):
    messages = [*HELLO, {"role": "assistant", "content": "1, 2"}]
    body = {"messages": messages, "max_tokens": 1}
    assert_same_prompt(server, MESSAGES, body, messages, continue_final_message=True)


def test_calls_can_be_forced(thinker):
    request = {"tools": [{"name": name, "input_schema": only({"n": 1})} for name in "ab"]}
    request["thinking"] = {"type": "disabled"}
    single = {"disable_parallel_tool_use": True}
    message = create(thinker, tool_choice={"type": "tool", "name": "b", **single}, **request)
    assert (list(map(gist, message.content)), message.stop_reason) == (
        [("b", {"n": 1})],
        "tool_use",
    )
    (call,) = create(thinker, tool_choice={"type": "any", **single}, **request).content
    assert call.input == {"n": 1}


def test_the_client_parses_structured_output_that_follows_a_thinking_budget(thinker):
    class Verdict(pydantic.BaseModel):
        city: Literal["Oslo", "Bern"]
        wet: bool

    message = client_of(thinker).messages.parse(
        model=thinker.model,
        messages=HELLO,
        max_tokens=400,
        thinking={"type": "enabled", "budget_tokens": 5},
        output_format=Verdict,
        extra_body={"seed": 1},
    )
    thinking, answer = message.content
    assert thinking.thinking.endswith("Enough.")
    assert message.parsed_output == Verdict(**json.loads(answer.text))


def test_a_stream_that_fails_ends_with_an_error_event(server):
    request = {"model": "tiny", "messages": HELLO, "max_tokens": 8, "extra_body": dead_end(server)}
    events = client_of(server).messages.create(**request, stream=True)
    assert next(events).type == "message_start"
    with pytest.raises(anthropic.APIStatusError, match="invalid_request_error"):
        list(events)


def test_keys_and_errors_take_anthropics_form(guarded_dev):
    request = {"model": guarded_dev.model, "messages": HELLO, "max_tokens": 1}
    messages = client_of(guarded_dev, "key").messages
    assert messages.create(**request).usage.output_tokens == 1
    with pytest.raises(anthropic.AuthenticationError) as refused:
        client_of(guarded_dev, "wrong").messages.create(**request)
    assert refused.value.body["error"]["type"] == "authentication_error"
    with pytest.raises(anthropic.NotFoundError) as missing:
        messages.create(**{**request, "model": "claude"})
    assert missing.value.body["error"]["type"] == "not_found_error"
    assert "leave it out of their base URL" in guarded_dev.post(f"/v1{MESSAGES}", request).text


def test_system_messages_are_gathered_if_the_template_would_drop_a_later_one(guarded_dev):
    later = [*HELLO, {"role": "system", "content": "Be kind"}]
    gathered = [{"role": "system", "content": "Be brief\n\nBe kind"}, *HELLO]
    body = {"system": "Be brief", "messages": later, "max_tokens": 1}
    assert_same_prompt(guarded_dev, MESSAGES, body, gathered)
    body = {"instructions": "Be brief", "input": later, "max_output_tokens": 1}
    assert_same_prompt(guarded_dev, "/v1/responses", body, gathered)


def user(*blocks):
    return {"system": "Be brief", "messages": [{"role": "user", "content": list(blocks)}]}


BAD_RESULT = {"type": "tool_result", "tool_use_id": "a", "content": [text("a"), image(b"x")]}
NAMELESS_CALL = {"role": "assistant", "content": [{"type": "tool_use", "id": "a"}]}
BAD_FORMAT = {"format": {"type": "json_schema", "schema": {"type": "cat"}}}


@pytest.mark.parametrize(
    ("field", "body"),
    [
        ("max_tokens", {"max_tokens": None}),
        ("max_tokens", {"max_tokens": 0}),
        ("messages", {"messages": []}),
        ("messages[0].content", {"messages": [{"role": "user"}]}),
        ("messages[0].content[1]", user(text("Hi"), image(b"x"))),
        ("messages[0].content[1].content[1]", user(text("Hi"), BAD_RESULT)),
        ("messages[0].content[0].type", user({"type": "search_result"})),
        ("messages[0].content[0].source.type", user({"type": "image", "source": {"type": "file"}})),
        ("messages[1].content[0].name", {"system": "Hi", "messages": [*HELLO, NAMELESS_CALL]}),
        ("system[0].type", {"system": [image(png(1))]}),
        ("stop_sequences", {"stop_sequences": [""]}),
        ("stop_sequences[1]", {"stop_sequences": ["a", 1]}),
        ("output_config.format.schema", {"output_config": BAD_FORMAT}),
        ("output_config.effort", {"output_config": {"effort": "heroic"}}),
        ("thinking.budget_tokens", {"thinking": {"type": "enabled", "budget_tokens": -5}}),
        ("tools[0].input_schema", {"tools": [{"name": "f"}]}),
        ("tools[0]", {"tools": [{"type": "browser_toolset_20260801"}]}),
        ("tool_choice", {"tools": TOOLS, "tool_choice": {"type": "tool", "name": "x"}}),
        ("mcp_servers", {"mcp_servers": [{"name": "x"}]}),
    ],
)
def test_errors_name_the_callers_field(scripted, field, body):
    response = scripted.post(MESSAGES, {"messages": HELLO, "max_tokens": 1, "stream": True, **body})
    assert response.status_code == 400, response.text
    reply = response.json()
    assert (reply["type"], reply["error"]["type"]) == ("error", "invalid_request_error")
    assert reply["error"]["message"].startswith(f"{field}: ")
