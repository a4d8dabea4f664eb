"""A forced or strict call fits its schema under every parser, or the request is refused."""

import json

import jsonschema
import pytest

from tests.server.api.helpers import CHAT, HELLO, chat, refusal, tokens_of
from tests.server.api.outputs import answer, named, tool
from tests.support.scripted import hermes_call, only, saying

NOTE = {
    "type": "object",
    "properties": {
        "text": {"type": "string", "minLength": 3, "maxLength": 5},
        "kind": {"enum": ["1", 2]},
        "price": {"type": "number", "minimum": 0, "maximum": 2, "multipleOf": 0.25},
    },
    "required": ["text", "kind", "price"],
}
UNENFORCEABLE = {"properties": {"a": {"not": {"type": "null"}}}}


@pytest.fixture(params=["scripted", "thinker"])
def each_format(request):
    return request.getfixturevalue(request.param)


def forced(server, schema, **fields):
    fields = {"tool_choice": named("f"), "reasoning_effort": "none", "max_tokens": 400, **fields}
    [(_, arguments)] = answer(server, tools=[tool("f", schema)], **fields).calls
    return json.loads(arguments)


def test_a_forced_call_keeps_the_bounds_of_its_schema(each_format):
    for seed in range(6):
        jsonschema.validate(forced(each_format, NOTE, seed=seed), NOTE)
    [letter] = tokens_of(each_format, "z")
    assert forced(each_format, NOTE, logit_bias={letter: 100})["text"] == "zzzzz"


def test_a_forced_call_whose_schema_cannot_hold_is_refused_unless_it_opts_out(each_format):
    body = {"messages": HELLO, "tool_choice": "required"}
    message = refusal(each_format, CHAT, "tools", tools=[tool("f", UNENFORCEABLE)], **body)
    assert "properties/a" in message and "strict: false" in message
    chat(each_format, tools=[tool("f", UNENFORCEABLE, strict=False)], tool_choice="required")


def test_a_constraint_beside_a_forced_call_is_checked_or_refused(scripted):
    body = {"messages": HELLO, "tools": [tool("f")], "tool_choice": "required"}
    refusal(scripted, CHAT, "guided_regex", guided_regex="a", **body)
    refusal(scripted, CHAT, "structured_outputs.json", structured_outputs={"json": NOTE}, **body)

    def text_format(schema):
        return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}

    field = "response_format.json_schema.schema"
    refusal(scripted, CHAT, field, **body, **text_format(UNENFORCEABLE))
    assert forced(scripted, only({"a": 1}), **text_format(NOTE)) == {"a": 1}


def test_a_strict_tool_holds_beside_a_constraint_on_the_whole_answer(scripted):
    good, bad = hermes_call("f", {"a": 1}), hermes_call("f", {"b": 1})
    tools = [tool("f", only({"a": 1}), strict=True)]
    assert answer(scripted, tools=tools, **saying(good)).calls == [("f", '{"a": 1}')]
    reply = scripted.post(CHAT, {"messages": HELLO, "tools": tools, **saying(bad)})
    assert reply.status_code == 400 and "no further token" in reply.text


def test_two_different_schemas_are_refused(scripted):
    text_format = {"type": "json_schema", "json_schema": {"schema": only({"a": 1})}}
    chat(scripted, response_format=text_format, guided_json=json.dumps(only({"a": 1})))
    message = refusal(
        scripted, CHAT, "response_format.json_schema.schema", messages=HELLO,
        response_format=text_format, guided_json=NOTE,
    )  # fmt: skip
    assert "guided_json" in message
