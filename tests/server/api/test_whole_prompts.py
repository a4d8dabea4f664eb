"""Under each family's template, the model sees all that a client sent, or a 400 names it."""

import json
import random
import re

import pytest

from tests.server.api.helpers import CHAT, ask, text_of, tokens_of
from tests.server.api.marked import MARK, Marked
from tests.server.api.translations import chat_call, chat_tool
from tests.support.published import template_in
from tests.support.traffic import wait_for

# A published template, or None for the tiny checkpoint's own; the checkpoint; whether it sees.
TEMPLATES = [
    ("GLM-4.1V-9B-Thinking", "glm4v", True),
    ("gemma-3-4b-it", "gemma3", True),
    ("gemma-4-31B-it", "llama", False),
    ("Llama-3.1-8B-Instruct", "llama", False),
    ("Qwen2.5-VL-7B-Instruct", "qwen3_vl", True),
    ("Qwen3-8B", "llama", False),
    ("Qwen3-VL-8B-Instruct", "qwen3_vl", True),
    ("Qwen3.5-27B", "qwen3_vl", True),
    ("Qwen3.8-27B", "qwen3_vl", True),
    (None, "glm4v", True),
    (None, "gemma3", True),
    (None, "llama", False),
    (None, "qwen3_vl", True),
    (None, "smolvlm", True),
]
ROLES = ["user", "assistant", "calls", "calls", "tool", "function", "system"]
ARGUMENTS = ['{"a": 1}', '{"a": "cut', "[]", "[1]", "no JSON", ""]


@pytest.fixture(scope="module", params=TEMPLATES, ids=lambda row: row[0] or row[1])
def family(request, serve, checkpoint):
    published, name, sees = request.param
    model = checkpoint(name)
    folder = request.getfixturevalue("published_models") / published if published else model
    template = template_in(folder)
    with serve(model, "--chat-template", template, "--enable-log-requests") as server:
        server.sees, server.template = sees, template
        config = json.loads((model / "tokenizer_config.json").read_text())
        server.named_tokens = {"bos_token": config["bos_token"]} if config.get("bos_token") else {}
        yield server


def prompt_for(server, path, body):
    """The response, and the text of the prompt if the request was served."""
    if path == "/tokenize":
        response = server.post(path, body)
        return response, response.is_success and text_of(server, response.json()["tokens"])
    logged = len(server.log())
    limit = "max_output_tokens" if path == "/v1/responses" else "max_tokens"
    response = server.post(path, {**body, limit: 1})
    if not response.is_success:
        return response, None
    wait_for(lambda: ", prompt: " in server.log()[logged:])
    return response, server.log()[logged:]


def named_value(body, message):
    """What the field that an error names holds."""
    value = body
    for key in re.findall(r"\w+", message.partition(": ")[0]):
        value = value[int(key) if key.isdigit() else key]
    return value


@pytest.mark.parametrize(
    ("path", "draw", "trials"),
    [
        ("/tokenize", Marked.chat, 60),
        (CHAT, Marked.chat, 6),
        ("/v1/responses", Marked.responses, 10),
        ("/v1/messages", Marked.messages, 10),
    ],
    ids=["tokenize", "chat", "responses", "messages"],
)
def test_each_mark_is_in_the_prompt_or_a_400_names_it(family, path, draw, trials):
    rng = random.Random(path)
    served = 0
    for _ in range(trials):
        body = draw(Marked(rng, family.sees))
        response, prompt = prompt_for(family, path, body)
        if path == "/v1/messages":
            counted = family.post(f"{path}/count_tokens", body)
            assert counted.status_code == response.status_code
        if response.is_success:
            served += 1
            assert set(MARK.findall(prompt)) == set(MARK.findall(json.dumps(body))), (body, prompt)
            continue

        assert response.status_code == 400, response.text
        message = response.json()["error"]["message"]
        named = named_value(body, message)
        if "leaves out" in message:  # Any other role has a place in each of these templates.
            assert named["role"] == "narrator", (message, body)
        elif "dropped images" in message:
            assert "image" in named["type"], (message, body)
        else:  # Whatever a protocol allows is reshaped.
            assert "chat template refuses them" in message, (message, body)
            assert "narrator" in json.dumps(body), (message, body)
    assert served >= trials // 2


def test_any_order_of_roles_is_served_with_its_text_in_order(family):
    rng = random.Random(0)
    for _ in range(40):
        marked, messages = Marked(rng, False), []
        for role in ["system"] * rng.randint(0, 1) + rng.choices(ROLES, k=rng.randint(1, 4)):
            if role == "system" and "assistant" not in {each["role"] for each in messages}:
                role = "user" if messages else role  # Before a reply, it would go first.
            if role != "calls":
                messages.append({"role": role, "content": marked.word()})
                continue
            ids = "ab"[: rng.randint(1, 2)]
            calls = [chat_call(each, "f", rng.choice(ARGUMENTS)) for each in ids]
            messages.append({"role": "assistant", "tool_calls": calls})
            messages += [{"role": "tool", "content": marked.word(), "tool_call_id": i} for i in ids]
        tools = rng.choice([None, [chat_tool("f")]])
        prompt = text_of(family, ask(family, "/tokenize", messages=messages, tools=tools)["tokens"])
        assert MARK.findall(prompt) == MARK.findall(json.dumps(messages)), (messages, prompt)


def test_the_prompt_is_transformers_for_each_form_of_content(family):
    from jinja2 import TemplateError
    from transformers.utils.chat_template_utils import render_jinja_template

    def part(text):
        return {"type": "text", "text": text}

    forms = [None, "", [], [part("")], " mk1x\n", [part("mk1x")], [part("mk1x "), part("mk2x")]]
    call = {"id": "1", "type": "function", "function": {"name": "mk3x", "arguments": {}}}
    plain = [{"role": role, "content": role} for role in ("system", "user", "assistant", "user")]
    result = {"role": "tool", "content": "a", "tool_call_id": "1"}
    calling = [plain[1], {**plain[2], "content": "", "tool_calls": [call]}, result]

    compared = 0
    for usual, index in [(plain, 0), (plain, 1), (plain, 2), (calling, 1), (calling, 2)]:
        for form in forms:
            messages = [*usual[:index], {**usual[index], "content": form}, *usual[index + 1 :]]
            try:
                [expected], _ = render_jinja_template(
                    [messages],
                    chat_template=family.template,
                    add_generation_prompt=True,
                    **family.named_tokens,
                )
            except (TemplateError, TypeError):
                continue
            loses = set(MARK.findall(expected)) != set(MARK.findall(json.dumps(messages)))
            prints_no_text = re.search(r"None|null|\[\]|\[\{", expected)
            if loses or prints_no_text:
                continue
            compared += 1
            tokens = ask(family, "/tokenize", messages=messages)["tokens"]
            assert tokens == tokens_of(family, expected), (messages, text_of(family, tokens))
    assert compared >= 6
