"""Gemma 4's reasoning and tool calls, whose tags are all special tokens."""

import json

import pytest

from tests.server.api.helpers import ask, chat
from tests.server.api.outputs import answer, named, tool
from tests.support.scripted import only, scripted_flags

QUOTE = '<|"|>'
ARGUMENTS = {"to": {"a b": [1, 'x"}']}, "city": "Oslo"}
CALL = '<|tool_call>call:go{city:~Oslo~,to:{~a b~:[1,~x"}~]}}<tool_call|>'.replace("~", QUOTE)
TOOLS = [tool("go", only(ARGUMENTS)), tool("go_on")]
PARSERS = [
    "--enable-auto-tool-choice",
    "--tool-call-parser",
    "gemma4",
    "--reasoning-parser",
    "gemma4",
]


@pytest.fixture(scope="module")
def server(serve, checkpoint):
    with serve(checkpoint("gemma4_unified"), *PARSERS) as running:
        yield running


def favouring(server, *tokens):
    """Makes the model write these special tokens wherever it may, rather than spell them out."""
    ids = [
        ask(server, "/tokenize", prompt=each, add_special_tokens=False)["tokens"] for each in tokens
    ]
    return {"logit_bias": {str(id): 100 - 20 * i for i, (id,) in enumerate(ids)}}


def test_reasoning_and_calls_are_set_apart(serve, checkpoint):
    text = f"<|channel>thought\nSo.\n<channel|>Here.{CALL}"
    script = {"type": "structural_tag", "format": {"type": "const_string", "value": text}}
    with serve(checkpoint("gemma4_unified"), *scripted_flags("gemma4", "gemma4")) as scripted:
        reply = answer(
            scripted,
            tools=TOOLS,
            structured_outputs={"structural_tag": json.dumps(script)},
            max_tokens=200,
            **favouring(scripted, "<|channel>", "<channel|>", "<|tool_call>", QUOTE),
        )
    [(name, arguments)] = reply.calls
    assert (reply.reasoning, reply.content, reply.finish_reason) == ("So.", "Here.", "tool_calls")
    assert (name, json.loads(arguments)) == ("go", ARGUMENTS)


def test_a_forced_call_is_written_as_the_template_shows_one(server):
    body = {"tools": TOOLS, "tool_choice": named("go"), "max_tokens": 200, "return_token_ids": True}
    bias = favouring(server, "<|tool_call>", QUOTE)
    [choice] = chat(server, **body, **bias)["choices"]
    [call] = choice["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == ARGUMENTS
    written = ask(server, "/detokenize", tokens=choice["token_ids"])["prompt"]
    assert "".join(written.split()).startswith("".join(CALL.split()))
    assert choice["token_ids"].count(int([*bias["logit_bias"]][1])) == 6


def test_a_forced_call_follows_reasoning_within_its_budget(server):
    schema = {"type": "object", "properties": {"s": {"type": "string", "maxLength": 5}}}
    reply = answer(
        server,
        tools=[tool("f", schema | {"required": ["s"]})],
        tool_choice="required",
        parallel_tool_calls=False,
        thinking_token_budget=6,
        max_tokens=200,
        **favouring(server, "<|channel>"),
    )
    [(name, arguments)] = reply.calls
    assert (name, reply.content, reply.finish_reason) == ("f", None, "tool_calls")
    assert len(json.loads(arguments)["s"]) <= 5
