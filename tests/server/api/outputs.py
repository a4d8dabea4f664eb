"""Tools, templates and checks that the tests of tool calls and reasoning share."""

import json
import shutil
from typing import NamedTuple

from tests.server.api.helpers import HELLO
from tools.families import qwen3_vl

# Opens the reasoning, or closes it, as Qwen3.5's template does when it is given the switch.
THINKING_TEMPLATE = (
    "{% for tool in tools or [] %}[{{ tool.function.name }}]{% endfor %}"
    + qwen3_vl.TEMPLATE
    + "{% if enable_thinking is true %}<think>{{ '\\n' }}"
    + "{% elif enable_thinking is false %}<think></think>{% endif %}"
)
SPECIAL_TAGS = ["<think>", "</think>"]
ADDED_TAGS = ["<tool_call>", "</tool_call>"]


def with_tag_tokens(model, folder):
    """A copy of a tiny model whose tokenizer has one token for each tag."""
    shutil.copytree(model, folder, dirs_exist_ok=True)
    path = folder / "tokenizer.json"
    tokenizer = json.loads(path.read_text())
    added = tokenizer["added_tokens"]
    for tag in SPECIAL_TAGS + ADDED_TAGS:
        last = added[-1]
        added.append({**last, "id": last["id"] + 1, "content": tag, "special": tag in SPECIAL_TAGS})
    path.write_text(json.dumps(tokenizer))
    return folder


def tool(name, parameters=None, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def named(name):
    return {"type": "function", "function": {"name": name}}


class Answer(NamedTuple):
    reasoning: str | None
    content: str | None
    calls: list
    finish_reason: str


def answer(server, messages=HELLO, **fields):
    """Asks the official client for a whole reply and for a stream, which must agree."""
    request = {"model": server.model, "messages": messages}
    request["extra_body"] = {"max_tokens": 400, "seed": 1, **fields}
    choice = server.client.chat.completions.create(**request).choices[0]
    message = choice.message
    assert getattr(message, "reasoning_content", None) == message.reasoning
    calls = message.tool_calls or []
    assert len({call.id for call in calls}) == len(calls)
    assert all(call.id.startswith("chatcmpl-tool-") and call.type == "function" for call in calls)
    whole = Answer(
        message.reasoning,
        message.content,
        [(call.function.name, call.function.arguments) for call in calls],
        choice.finish_reason,
    )

    reasoning, content, streamed_calls = "", "", []
    for chunk in server.client.chat.completions.create(**request, stream=True):
        delta = chunk.choices[0].delta
        reasoning += getattr(delta, "reasoning", "")
        assert getattr(delta, "reasoning_content", None) == getattr(delta, "reasoning", None)
        content += delta.content or ""
        for piece in delta.tool_calls or []:
            if piece.id:
                streamed_calls.append((piece.function.name, ""))
            assert piece.index == len(streamed_calls) - 1
            assert bool(piece.id) == bool(piece.type) == bool(piece.function.name)
            name, arguments = streamed_calls[-1]
            streamed_calls[-1] = (name, arguments + piece.function.arguments)
    streamed = Answer(reasoning or None, content, streamed_calls, chunk.choices[0].finish_reason)
    assert streamed == whole._replace(content=whole.content or "")
    return whole
