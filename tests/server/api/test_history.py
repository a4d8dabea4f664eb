"""What ordinary clients send reaches a template in a form that it takes."""

import json

import pytest

from tests.server.api.helpers import CHAT, HELLO, ask, chat, refusal, text_of
from tests.server.api.translations import assert_same_prompt, chat_call

# Takes three efforts, as Qwen3.8's does, and reads members of a part, as TranslateGemma's does.
TEMPLATE = (
    "{% if reasoning_effort is defined %}{% if enable_thinking is not false"
    " and reasoning_effort not in ['low', 'medium', 'xhigh'] %}{{ raise_exception('effort') }}"
    "{% endif %}{{ reasoning_effort }}:{{ messages[0].content }}{% else %}"
    "{% set parts = messages[0].content %}"
    "{% if parts is string %}{{ raise_exception('needs a language') }}{% endif %}"
    "{{ parts[0].source_lang_code }}:{{ parts[0].text }}{% endif %}"
)


@pytest.fixture(scope="module")
def picky(serve, checkpoint):
    with serve(checkpoint("llama"), "--chat-template", TEMPLATE) as running:
        yield running


def prompt(server, messages=HELLO, **body):
    return text_of(server, ask(server, "/tokenize", messages=messages, **body)["tokens"])


@pytest.mark.parametrize(
    ("asked", "given"),
    [("minimal", "low"), ("low", "low"), ("high", "xhigh"), ("max", "xhigh"), ("none", "none")],
)
def test_an_effort_becomes_the_nearest_that_the_template_takes(picky, asked, given):
    assert prompt(picky, reasoning_effort=asked) == f"{given}:Hello there"
    kwargs = {"reasoning_effort": asked, "enable_thinking": asked != "none"}
    assert prompt(picky, chat_template_kwargs=kwargs) == f"{given}:Hello there"


def test_a_parts_other_members_reach_the_template(picky):
    part = {"text": "Hei", "source_lang_code": "no"}
    messages = [{"role": "user", "content": [{"type": "text", **part}]}]
    assert prompt(picky, messages) == "no:Hei"
    items = [{"role": "user", "content": [{"type": "input_text", **part}]}]
    assert_same_prompt(picky, "/v1/responses", {"input": items, "max_output_tokens": 1}, messages)
    assert_same_prompt(picky, "/v1/messages", {"messages": messages, "max_tokens": 1}, messages)
    assert "needs a language" in refusal(picky, CHAT, "messages", messages=HELLO)


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ('{"path": "a", "text": "cut he', {"path": "a", "text": "cut he"}),
        ('{"path": "a", "te', {"path": "a", "te": ""}),
        ('{"path": ', {"path": ""}),
        ('{"n": [1, 2.', {"n": [1, 2]}),
        ("[]", {}),
        ([], {}),
        ("[1]", {"arguments": "[1]"}),
        ("{path: a}", {"arguments": "{path: a}"}),
        ('{"a": 1} and more', {"arguments": '{"a": 1} and more'}),
        ('{"a": 1e999}', {"arguments": '{"a": 1e999}'}),
    ],
)
def test_whatever_a_model_wrote_as_arguments_is_history(mirror, written, read):
    messages = [*HELLO, {"role": "assistant", "tool_calls": [chat_call("1", "f", written)]}]
    shown = json.loads(chat(mirror, messages, return_prompt_text=True)["prompt_text"][:-1])
    assert shown["messages"][1]["tool_calls"][0]["function"]["arguments"] == read

    call = {"type": "function_call", "call_id": "1", "name": "f", "arguments": written}
    body = {"input": [*HELLO, call], "max_output_tokens": 1}
    assert_same_prompt(mirror, "/v1/responses", body, messages)
    use = {"type": "tool_use", "id": "1", "name": "f", "input": written}
    body = {"messages": [*HELLO, {"role": "assistant", "content": [use]}], "max_tokens": 1}
    assert_same_prompt(mirror, "/v1/messages", body, messages)
