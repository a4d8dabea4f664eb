"""Sessions as Claude Code and Codex hold them, on a hybrid model whose replies are scripted.

The requests have the shapes that those programs send. Each reply goes back as history, as the
program would send it.
"""

import base64
import json
import random
import uuid

import pydantic
import pytest
from openai.types.responses import ResponseStreamEvent

from tests.server.api.helpers import data_url, png, text_of, tokens_of
from tests.server.api.translations import named_events
from tests.support.published import template_in
from tests.support.scripted import saying, scripted_flags
from tests.support.traffic import wait_for
from tools.checkpoints import random_words
from tools.families import qwen3_5


def words(count, seed):
    return random_words(random.Random(seed), count)


CONTEXT = 8192
SCREENSHOT = png(7, (64, 64))
RULES = "You work in a terminal. " + words(150, 1)
EVENT = pydantic.TypeAdapter(ResponseStreamEvent)


@pytest.fixture(scope="module", params=["Qwen3.5-27B", "Qwen3.8-27B", None])
def agent(request, serve, checkpoint):
    template = qwen3_5.TEMPLATE
    if request.param:
        template = template_in(request.getfixturevalue("published_models") / request.param)
    flags = [*scripted_flags("qwen3_coder"), "--chat-template", template, "--enable-log-requests"]
    env = {"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}
    with serve(checkpoint("qwen3_5"), *flags, "--max-model-len", CONTEXT, env=env) as running:
        yield running


def call(name, **arguments):
    values = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
    return f"<tool_call>\n<function={name}>\n{values}</function>\n</tool_call>"


def schema(*names):
    properties = {name: {"type": "string", "description": f"The {name}."} for name in names}
    return {"type": "object", "properties": properties, "additionalProperties": False}


def stream(server, path, body, script):
    """The events of a reply that thinks and then says `script`, and its prompt as logged."""
    logged = len(server.log())
    scripted = saying(f"Let me see.\n</think>\n\n{script}")
    events = named_events(server.post(path, {**body, **scripted, "stream": True}))
    wait_for(lambda: ", prompt: " in server.log()[logged:])
    return events, server.log()[logged:]


def in_order(prompt, *texts):
    places = [prompt.index(text) for text in texts]
    return places == sorted(places)


def text(content, **more):
    return {"type": "text", "text": content, **more}


class ClaudeCode:
    TOOLS = [
        {"name": "Read", "description": "Reads a file.", "input_schema": schema("file_path")},
        {"name": "Write", "input_schema": schema("file_path", "content")},
        {"type": "web_search_20250305", "name": "web_search", "max_uses": 8},
    ]

    def __init__(self, server):
        self.server, self.messages, self.salt = server, [], uuid.uuid4().hex

    def turn(self, script, *blocks, **more):
        self.messages.append({"role": "user", "content": list(blocks)})
        marker = {"cache_control": {"type": "ephemeral"}}
        body = {
            "system": [
                text(f"x-anthropic-billing-header: cch={uuid.uuid4().hex};"),
                text(RULES, **marker),
            ],
            "messages": self.messages,
            "tools": self.TOOLS,
            "max_tokens": 32000,
            "thinking": {"type": "adaptive"},
            "output_config": {"effort": "high"},
            "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
            "metadata": {"user_id": "someone"},
            "cache_salt": self.salt,
            **more,
        }
        events, self.prompt = stream(self.server, "/v1/messages?beta=true", body, script)
        self.usage, self.stop_reason = events[-2]["usage"], events[-2]["delta"]["stop_reason"]
        assert events[0]["message"]["usage"] == {**self.usage, "output_tokens": 0}
        self.cached = self.usage["cache_read_input_tokens"]
        self.size = self.cached + self.usage["input_tokens"]

        blocks = [e["content_block"] for e in events if e["type"] == "content_block_start"]
        for event in (e for e in events if e["type"] == "content_block_delta"):
            (key,) = event["delta"].keys() - {"type"}
            block = blocks[event["index"]]
            block[key] = block.get(key, "") + event["delta"][key]
        for block in (block for block in blocks if block["type"] == "tool_use"):
            try:
                block["input"] = json.loads(block.pop("partial_json"))
            except ValueError:
                block["input"] = {}
        self.messages.append({"role": "assistant", "content": blocks})
        return blocks


def result(use, content, **more):
    return {"type": "tool_result", "tool_use_id": use["id"], "content": content, **more}


def test_a_session_of_claude_code(agent):
    session = ClaudeCode(agent)
    reminder = text("<system-reminder>It is Monday.</system-reminder>")
    reads = call("Read", file_path="shot.png") + "\n" + call("Read", file_path="gone.txt")
    _, shot, gone = session.turn(reads, reminder, text("Mend the button."))
    assert (session.stop_reason, shot["input"]) == ("tool_use", {"file_path": "shot.png"})
    first_size = session.size

    source = {"type": "base64", "media_type": "image/png"}
    image = {"type": "image", "source": source | {"data": base64.b64encode(SCREENSHOT).decode()}}
    results = result(shot, [image]), result(gone, "No such file.", is_error=True)
    write = call("Write", file_path="a.css", content=words(200, 2))
    _, cut = session.turn(write, *results, max_tokens=120)
    assert session.stop_reason == "max_tokens"
    assert in_order(session.prompt, "Monday", "shot.png", "<|image_pad|>", "Error: No such file.")
    assert session.cached > first_size - 20
    second_size = session.size

    *_, answer = session.turn("Done.", result(cut, "The input was cut off.", is_error=True))
    assert (session.stop_reason, answer["text"]) == ("end_turn", "Done.")
    assert session.cached > second_size - 20

    # An old result is cleared to save room.
    session.messages[2]["content"][1]["content"] = "[cleared]"
    session.turn("Yes.", text("Sure?"))
    assert session.cached > first_size - 20
    # Instructions on the way do not cost the history before them.
    session.messages.append({"role": "system", "content": "It is Tuesday."})
    session.turn("Noted.", text("Go on."))
    assert in_order(session.prompt, "Sure?", "It is Tuesday.", "Go on.")
    assert session.cached > first_size - 20
    grep = {"type": "tool_definition", "definition": {"name": "Grep", "input_schema": schema("re")}}
    changes = [
        {"type": "tool_addition", "tool": grep},
        {"type": "tool_removal", "tool": {"type": "tool_reference", "name": "Write"}},
    ]
    session.messages.append({"role": "system", "content": [text("Plan first."), *changes]})
    _, use = session.turn(call("Grep", re="a"), text("Search."))
    assert use["name"] == "Grep"
    assert "Plan first." in session.prompt and "The re." in session.prompt
    assert "The content." not in session.prompt

    # After compaction, only the system prompt is as it was.
    session.messages = []
    session.turn("Ready.", text("Summary: the button is mended."), text("Go on."))
    assert session.cached > first_size - 100


def test_claude_code_is_told_in_its_words_when_to_compact(agent):
    messages = [{"role": "user", "content": words(2 * CONTEXT, 3)}]
    response = agent.post("/v1/messages", {"messages": messages, "max_tokens": 32000})
    assert "prompt is too long" in response.json()["error"]["message"]


def said(role, *parts):
    parts = [{"type": "input_text", "text": p} if isinstance(p, str) else p for p in parts]
    return {"type": "message", "role": role, "content": parts}


def function(name, *parameters):
    return {"type": "function", "name": name, "strict": False, "parameters": schema(*parameters)}


class Codex:
    TOOLS = [
        function("exec_command", "cmd"),
        function("view_image", "path"),
        {
            "type": "custom",
            "name": "apply_patch",
            "description": "Edits files.",
            "format": {"type": "grammar", "syntax": "lark", "definition": "start: hunk+"},
        },
        {
            "type": "namespace",
            "name": "mcp__notes",
            "description": "The team's notes.",
            "tools": [function("find", "words")],
        },
        {"type": "tool_search", "execution": "client", "parameters": schema("query")},
        {"type": "web_search", "external_web_access": False},
    ]
    OPENING = [said("developer", "The sandbox is read-only."), said("user", "<cwd>/app</cwd>")]

    def __init__(self, server):
        self.server, self.items, self.salt = server, list(self.OPENING), uuid.uuid4().hex

    def turn(self, script, *items, **more):
        self.items += items
        body = {
            "instructions": RULES,
            "input": self.items,
            "tools": self.TOOLS,
            "tool_choice": "auto",
            "parallel_tool_calls": True,
            "reasoning": {"effort": "high", "summary": "auto"},
            "store": False,
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": self.salt,
            "text": {"verbosity": "low"},
            "client_metadata": {"installation": "1"},
            "cache_salt": self.salt,
            **more,
        }
        self.events, self.prompt = stream(self.server, "/v1/responses", body, script)
        for event in (event for event in self.events if "response" not in event):
            EVENT.validate_python(event)
        usage = self.events[-1]["response"]["usage"]
        self.size, self.cached = (
            usage["input_tokens"],
            usage["input_tokens_details"]["cached_tokens"],
        )
        output = [e["item"] for e in self.events if e["type"] == "response.output_item.done"]
        assert output == self.events[-1]["response"]["output"]
        self.items += [
            {k: v for k, v in item.items() if k not in ("id", "status")} for item in output
        ]
        return output


def output_of(item, output):
    return {"type": item["type"] + "_output", "call_id": item["call_id"], "output": output}


def test_a_session_of_codex(agent):
    session = Codex(agent)
    calls = call("view_image", path="shot.png") + "\n" + call("mcp__notes__find", words="button")
    _, view, find = session.turn(calls, said("user", "Mend the button."))
    assert (find["type"], find["namespace"], find["name"]) == (
        "function_call",
        "mcp__notes",
        "find",
    )
    assert json.loads(find["arguments"]) == {"words": "button"}
    assert in_order(session.prompt, "start: hunk+", "The team's notes.", "Mend the button.")
    assert "hosted tools" in session.prompt and "web_search" in session.prompt
    first_size = session.size

    patch = '*** Begin Patch\n+a { content: "é" }\n*** End Patch'
    image = {"type": "input_image", "image_url": data_url(SCREENSHOT), "detail": "high"}
    outputs = output_of(view, [image]), output_of(find, "Use blue.")
    _, edit = session.turn(call("apply_patch", input=patch), *outputs)
    assert (edit["type"], edit["name"], edit["input"]) == ("custom_tool_call", "apply_patch", patch)
    deltas = [e["delta"] for e in session.events if e["type"].endswith("tool_call_input.delta")]
    assert "".join(deltas) == patch
    assert in_order(session.prompt, "Mend the button.", "<|image_pad|>", "Use blue.")
    assert session.cached > first_size - 20

    long_command = call("exec_command", cmd=words(200, 2))
    _, cut = session.turn(long_command, output_of(edit, "Applied."), max_output_tokens=100)
    assert cut["status"] == "incomplete"
    assert in_order(session.prompt, "Begin Patch", "Applied.")

    _, search = session.turn(call("tool_search", query="deploy"), output_of(cut, "Not JSON."))
    assert (search["type"], search["arguments"]) == ("tool_search_call", {"query": "deploy"})
    found = {"type": "namespace", "name": "cloud", "tools": [function("deploy", "region")]}
    listed = {"type": "tool_search_output", "call_id": search["call_id"], "tools": [found]}
    _, deploy = session.turn(call("cloud__deploy", region="north"), listed)
    assert (deploy["namespace"], deploy["name"]) == ("cloud", "deploy")
    assert "The region." in session.prompt

    # Compaction keeps the user's messages and a summary, with the context put in between.
    sealed = {"type": "reasoning", "summary": [], "content": None, "encrypted_content": "gAAA"}
    session.items = [said("user", "Mend the button."), *Codex.OPENING, sealed]
    *_, answer = session.turn("Ready.", said("user", "Summary: it is mended."))
    assert answer["content"][0]["text"] == "Ready."
    assert session.cached > first_size - 100


def test_a_custom_or_namespaced_tool_can_be_forced(agent):
    def forced(choice):
        body = {"input": "Hi", "tools": Codex.TOOLS, "tool_choice": choice}
        return agent.post("/v1/responses", body | {"max_output_tokens": 60}).json()["output"][0]

    assert forced({"type": "custom", "name": "apply_patch"})["type"] == "custom_tool_call"
    assert forced({"type": "function", "name": "find"})["namespace"] == "mcp__notes"


def test_a_history_sent_at_once_is_reused_up_to_an_edit(agent):
    def usage(messages):
        body = {"messages": messages, "max_tokens": 1, "cache_salt": "edit"}
        return agent.post("/v1/chat/completions", body).json()["usage"]

    roles = ["user", "assistant"] * 6 + ["user"]
    messages = [{"role": role, "content": words(40, i)} for i, role in enumerate(roles)]
    usage(messages)
    edited = [*messages[:8], {"role": "user", "content": "Changed."}, *messages[9:]]
    tokens = agent.post("/tokenize", {"messages": edited}).json()["tokens"]
    before = len(tokens_of(agent, text_of(agent, tokens).partition("Changed.")[0]))
    assert before - 8 <= usage(edited)["prompt_tokens_details"]["cached_tokens"] <= before


SCREEN = {"display_width_px": 1024, "display_height_px": 768}


@pytest.mark.parametrize(
    ("tool", "shown", "hidden"),
    [
        ({"type": "bash_20250124"}, ["restart"], []),
        ({"type": "text_editor_20250124"}, ["undo_edit", "old_str"], ["insert_text"]),
        ({"type": "text_editor_20250728"}, ["insert_text"], ["undo_edit"]),
        ({"type": "memory_20250818"}, ["/memories", "new_path"], ["undo_edit"]),
        ({"type": "computer_20241022", **SCREEN}, ["1024x768", "left_click"], ["scroll"]),
        ({"type": "computer_20250124", **SCREEN}, ["scroll_amount"], ["zoom"]),
        ({"type": "computer_20251124", "enable_zoom": True, **SCREEN}, ["zoom", "region"], []),
    ],
)
def test_a_builtin_tool_is_offered_with_its_versions_arguments(agent, tool, shown, hidden):
    messages = [{"role": "user", "content": "Go"}]
    body = {"messages": messages, "tools": [{"name": "it", **tool}], "max_tokens": 200}
    events, prompt = stream(agent, "/v1/messages", body, call("it"))
    assert events[-2]["delta"]["stop_reason"] == "tool_use"
    assert [word for word in shown + hidden if word in prompt] == shown
