"""Checks that the tests of Responses and Messages share."""

import uuid

from tests.server.api.helpers import ask, chat, strict_json, tokens_of
from tests.support.scripted import hermes_call, saying

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
ARGUMENTS = {"city": 'Troms\u00f8 "}"\u2028', "days": [1, 2]}
# An output with every kind of block.
SCRIPT = (
    "<think>Rain? 東京</think>Let me see.\n"
    f"{hermes_call('forecast', ARGUMENTS)}\n{hermes_call('now', {})}"
)


def dead_end(server):
    """The fields of a request that fails after its first token, when no other one fits both."""
    return {**saying("ab"), "allowed_token_ids": tokens_of(server, "a")}


def chat_tool(name, **more):
    return {"type": "function", "function": {"name": name, **more}}


def chat_call(identifier, name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"id": identifier, "type": "function", "function": function}


def assert_same_prompt(server, path, body, messages, **chat_fields):
    """`body` must give the prompt that chat's `messages` do, pixels included.

    The prefix cache is the judge: it serves all but a prompt's last token only if it has seen it.
    """
    salt = uuid.uuid4().hex
    reply = ask(server, path, **body, cache_salt=salt)
    usage = chat(server, messages, **chat_fields, cache_salt=salt, max_tokens=1)["usage"]
    assert usage["prompt_tokens"] == reply["usage"]["input_tokens"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == usage["prompt_tokens"] - 1
    return reply


def named_events(response):
    """The data of a stream's events, each of which must be named for its type."""
    assert response.headers["content-type"].startswith("text/event-stream"), response.text
    *events, rest = response.content.split(b"\n\n")
    assert rest == b""
    parsed = []
    for event in events:
        name, data = event.decode().splitlines()
        parsed.append(strict_json(data.removeprefix("data: ").encode()))
        assert name == f"event: {parsed[-1]['type']}"
    return parsed
