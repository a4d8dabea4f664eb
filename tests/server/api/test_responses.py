"""/v1/responses, through OpenAI's own client."""

import json
from typing import Literal

import openai
import pydantic
import pytest
from openai.types.responses import Response, ResponseStreamEvent

from tests.server.api.helpers import CONTEXT, chat, data_url, error_of, png, refusal, showing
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

RESPONSES = "/v1/responses"
TOOLS = [
    {"type": "function", "name": name, "parameters": SCHEMA, "strict": False}
    for name in ("forecast", "now")
]
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


def gist(item):
    if item.type == "function_call":
        return item.name, item.arguments
    return item.type, "".join(part.text for part in item.content)


def respond(server, extra=None, **request):
    """Asks for a whole response and for a stream, which must be well formed and agree."""
    request = {"model": server.model, "input": "Hi", "max_output_tokens": 400, **request}
    request["extra_body"] = {"seed": 1, **(extra or {})}
    raw = server.client.responses.with_raw_response.create(**request)
    whole = Response.model_validate_json(raw.content)

    with server.client.responses.stream(**request) as stream:
        events = list(stream)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[-1].type == f"response.{whole.status}"
    final = events[-1].response
    done = [event.item for event in events if event.type == "response.output_item.done"]
    assert [(i.id, i.status, gist(i)) for i in done] == [
        (i.id, i.status, gist(i)) for i in final.output
    ]
    assert list(map(gist, done)) == list(map(gist, whole.output))
    for item in done:
        pieces = [e.delta for e in events if e.type.endswith(".delta") and e.item_id == item.id]
        assert "".join(pieces) == gist(item)[1]
    assert final.usage.total_tokens == whole.usage.total_tokens
    return whole


def test_a_picture_gets_the_reply_that_chat_gives(server):
    url = data_url(png(1))
    content = [
        {"type": "input_image", "image_url": url},
        {"type": "input_text", "text": "What is this?"},
    ]
    response = respond(
        server,
        input=[{"role": "user", "content": content}],
        max_output_tokens=8,
        metadata={"job": "7"},
        temperature=0.5,
    )
    expected = chat(server, showing(url), temperature=0.5)
    assert response.output_text == expected["choices"][0]["message"]["content"]
    assert response.usage.total_tokens == expected["usage"]["total_tokens"]
    assert (response.status, response.output[0].status) == ("incomplete", "incomplete")
    assert response.incomplete_details.reason == "max_output_tokens"
    assert (response.metadata, response.temperature, response.store) == ({"job": "7"}, 0.5, False)


def test_reasoning_text_and_calls_are_items_that_can_be_sent_back(scripted):
    response = respond(scripted, saying(SCRIPT), tools=TOOLS)
    assert list(map(gist, response.output)) == [
        ("reasoning", "Rain? 東京"),
        ("message", "Let me see."),
        ("forecast", json.dumps(ARGUMENTS)),
        ("now", "{}"),
    ]
    assert response.status == "completed"
    assert response.usage.output_tokens_details.reasoning_tokens > 0

    results = [
        {"type": "function_call_output", "call_id": call.call_id, "output": "dry"}
        for call in response.output[2:]
    ]
    history = [{"role": "user", "content": "Hi"}, *response.output, *results]
    assert respond(scripted, saying("Dry."), input=history, tools=TOOLS).output_text == "Dry."


def test_every_event_fits_the_published_schema(scripted):
    body = {"input": "Hi", "tools": TOOLS, "stream": True, "instructions": "a\u2028b"}
    events = named_events(scripted.post(RESPONSES, {**body, **saying(SCRIPT)}))
    kinds = []
    for event in events:
        kind = event["type"].removeprefix("response.")
        EVENT.validate_python(event)
        if kind not in kinds[-1:]:
            kinds.append(kind)

    def item(text, *, part):
        inner = [f"{text}.delta", f"{text}.done"]
        inner = ["content_part.added", *inner, "content_part.done"] if part else inner
        return ["output_item.added", *inner, "output_item.done"]

    assert kinds == [
        *("created", "in_progress"),
        *item("reasoning_text", part=True),
        *item("output_text", part=True),
        *item("function_call_arguments", part=False) * 2,
        "completed",
    ]


def test_items_become_the_messages_that_chat_would_be_sent(mirror):
    url = data_url(png(2))
    picture = [{"type": "input_image", "image_url": url}, {"type": "input_text", "text": "Map"}]
    items = [
        {"role": "user", "content": "Weather?"},
        {"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm"}]},
        {"role": "assistant", "content": [{"type": "output_text", "text": "Wait."}]},
        {"type": "function_call", "call_id": "a", "name": "forecast", "arguments": '{"city":"X"}'},
        {"type": "function_call", "call_id": "b", "name": "forecast", "arguments": ""},
        {"type": "function_call_output", "call_id": "a", "output": picture},
        {"type": "function_call_output", "call_id": "b", "output": "Noon"},
        {"type": "message", "role": "developer", "content": "Be kind"},
    ]
    calls = [chat_call("a", "forecast", '{"city":"X"}'), chat_call("b", "forecast", "{}")]
    messages = [
        {"role": "system", "content": "Be brief"},
        {"role": "user", "content": "Weather?"},
        {"role": "assistant", "content": "Wait.", "reasoning": "Hm", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": showing(url, text="Map")[0]["content"]},
        {"role": "tool", "tool_call_id": "b", "content": "Noon"},
        {"role": "developer", "content": "Be kind"},
    ]
    body = {"instructions": "Be brief", "input": items, "tools": TOOLS[:1], "tool_choice": "none"}
    body |= {"reasoning": {"effort": "low"}, "max_output_tokens": 1}
    tools = [chat_tool("forecast", parameters=SCHEMA, strict=False)]
    assert_same_prompt(
        mirror, RESPONSES, body, messages, tools=tools, tool_choice="none", reasoning_effort="low"
    )


def test_an_incomplete_message_is_continued(server):
    messages = [{"role": "user", "content": "Count"}, {"role": "assistant", "content": "1, 2"}]
    items = [messages[0], {**messages[1], "status": "incomplete"}]
    body = {"input": items, "max_output_tokens": 1}
    assert_same_prompt(server, RESPONSES, body, messages, continue_final_message=True)


def test_calls_can_be_forced(thinker):
    tools = [{"type": "function", "name": name, "parameters": only({"n": 1})} for name in "ab"]
    request = {"tools": tools, "parallel_tool_calls": False, "reasoning": {"effort": "none"}}
    (call,) = respond(thinker, tool_choice={"type": "function", "name": "b"}, **request).output
    assert (call.name, json.loads(call.arguments)) == ("b", {"n": 1})
    (call,) = respond(thinker, tool_choice="required", **request).output
    assert call.type == "function_call"


def test_the_client_parses_structured_output_that_follows_reasoning(thinker):
    class Verdict(pydantic.BaseModel):
        city: Literal["Oslo", "Bern"]
        wet: bool

    request = {"model": thinker.model, "input": "Hi", "text_format": Verdict}
    request |= {"reasoning": {"effort": "low"}, "max_output_tokens": 400}
    request["extra_body"] = {"seed": 1, "thinking_token_budget": 5}
    whole = thinker.client.responses.parse(**request)
    assert [item.type for item in whole.output] == ["reasoning", "message"]
    assert isinstance(whole.output_parsed, Verdict)
    with thinker.client.responses.stream(**request) as stream:
        assert stream.get_final_response().output_parsed == whole.output_parsed


def test_logprobs_are_those_of_chat(server):
    request = {"max_output_tokens": 8, "top_logprobs": 2}
    request["include"] = ["message.output_text.logprobs"]
    places = respond(server, **request).output[0].content[0].logprobs
    reply = chat(server, [{"role": "user", "content": "Hi"}], logprobs=True, top_logprobs=2)
    expected = reply["choices"][0]["logprobs"]["content"]
    assert [(p.bytes, len(p.top_logprobs)) for p in places] == [(p["bytes"], 2) for p in expected]
    assert [p.logprob for p in places] == pytest.approx([p["logprob"] for p in expected], abs=1e-4)

    body = {"input": "Hi", "seed": 1, "stream": True, **request}
    deltas = [e for e in named_events(server.post(RESPONSES, body)) if "delta" in e]
    assert [p["bytes"] for e in deltas for p in e["logprobs"]] == [p.bytes for p in places]


def test_truncation_fits_a_long_input_to_the_context(server):
    body = {"input": "Long. " * CONTEXT, "max_output_tokens": 4}
    refusal(server, RESPONSES, "input", **body)
    assert respond(server, truncation="auto", **body).usage.input_tokens == CONTEXT - 4


def test_a_stream_that_fails_ends_with_a_failed_response(server):
    *_, last = named_events(
        server.post(RESPONSES, {"input": "Hi", "stream": True, **dead_end(server)})
    )
    failed = EVENT.validate_python(last)
    assert (failed.type, failed.response.status) == ("response.failed", "failed")
    assert failed.response.error.code == "invalid_prompt"


def test_nothing_is_stored_by_default(server):
    first = respond(server, max_output_tokens=1, store=True)
    refusal(server, RESPONSES, "previous_response_id", 404, input="Hi", previous_response_id="r")
    stored = server.client.responses
    for use in (stored.retrieve, stored.cancel, stored.delete):
        with pytest.raises(openai.NotFoundError, match=first.id):
            use(first.id)
    error_of(server.http.post(f"{RESPONSES}/render"), 501)


def user(*parts):
    return {"instructions": "Be brief", "input": [{"role": "user", "content": list(parts)}]}


@pytest.mark.parametrize(
    ("field", "body"),
    [
        ("input", {"input": None}),
        ("input", {"input": []}),
        ("input[0].role", {"input": [{"role": "robot", "content": "Hi"}]}),
        ("input[0]", {"input": [{"type": "web_search_call"}]}),
        ("input[0].content[1]", user("Hi", {"type": "input_image", "image_url": data_url(b"x")})),
        ("input[0].content[0].file_id", user({"type": "input_image", "file_id": "f"})),
        ("input[0].content[0].type", user({"type": "input_audio"})),
        (
            "input[0].name",
            {"input": [{"type": "function_call", "call_id": "a", "arguments": "{}"}]},
        ),
        ("max_output_tokens", {"max_output_tokens": 0}),
        ("max_output_tokens", {"max_output_tokens": 10**6}),
        ("reasoning.effort", {"reasoning": {"effort": "heroic"}}),
        (
            "text.format.schema",
            {"text": {"format": {"type": "json_schema", "schema": {"type": "cat"}}}},
        ),
        ("tools[1]", {"tools": [TOOLS[0], {"type": "local_shell"}]}),
        ("tools[0].name", {"tools": [{"type": "function"}]}),
        ("tool_choice", {"tools": TOOLS, "tool_choice": {"type": "function", "name": "x"}}),
        ("tool_choice", {"tool_choice": "required"}),
        ("background", {"background": True}),
        ("conversation", {"conversation": "conv_1"}),
        ("prompt", {"prompt": {"id": "p"}}),
        ("vllm_xargs.a", {"vllm_xargs": {"a": 1}}),
    ],
)
def test_errors_name_the_callers_field(scripted, field, body):
    refusal(scripted, RESPONSES, field, **{"input": "Hi", "stream": True, **body})


def test_a_reference_needs_the_store(scripted):
    body = {"input": [{"type": "item_reference", "id": "msg_1"}]}
    assert "VLLM_ENABLE_RESPONSES_API_STORE" in refusal(
        scripted, RESPONSES, "input[0]", 404, **body
    )
