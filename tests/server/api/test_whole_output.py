"""What the model writes reaches the client whole, in every protocol, streamed or not."""

import json

import pytest

from tests.server.api.helpers import COMPLETIONS, HELLO, ask, chat, stream, tokens_of
from tests.server.api.outputs import THINKING_TEMPLATE, answer, named, tool
from tests.support.scripted import hermes_call, only, saying, scripted_flags

FILE = {"properties": {"text": {"type": "string"}, "path": {"type": "string"}}}
TOOLS = [tool("write", FILE)]
QUESTIONS = "<think>\nQuestion: what?\n\nHm.\n</think>\n\nFour.\nQuestion: more?"


@pytest.fixture(scope="module")
def coder(serve, thinker_model):
    """Parses what it is told to say as Qwen3.5's output. Its `<think>` tags are special tokens."""
    flags = ["--max-model-len", "4096", "--chat-template", THINKING_TEMPLATE]
    with serve(thinker_model, *flags, *scripted_flags("qwen3_coder")) as running:
        yield running


def xml_call(name, arguments):
    parameters = (f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
    return f"<tool_call>\n<function={name}>\n{''.join(parameters)}</function>\n</tool_call>"


def calls_of(reply):
    return [(name, json.loads(arguments)) for name, arguments in reply.calls]


@pytest.mark.parametrize(
    "text",
    [
        '<function name="f">\n  <body/>\n</function>\n<more/>',
        "\n </parameter>\n</tool_call>\n<parameter=x>\n</think>\n<tool_call> \n",
    ],
)
def test_tags_in_an_argument_come_back(coder, scripted, text):
    arguments = {"text": text, "path": "a.xml"}
    for server, call in [(coder, xml_call), (scripted, hermes_call)]:
        script = f"<think>\nHm.\n</think>\n\n{call('write', arguments)}"
        reply = answer(server, tools=TOOLS, **saying(script))
        assert (reply.content, calls_of(reply)) == (None, [("write", arguments)])


def test_quoted_tags_come_back(coder, scripted):
    text = "The rule wants a <tool_call> block next, and `</think>` after <think>."
    for server in (coder, scripted):
        script = saying(f"{text}\n</think>\n\n{text}")
        reply = answer(server, tools=TOOLS, reasoning_effort="low", **script)
        assert reply == (text, text, [], "stop")


def test_a_special_token_in_an_argument_comes_back(coder):
    def text(value):
        return {"type": "const_string", "value": value}

    [special] = tokens_of(coder, "<|im_start|>")
    before, after = xml_call("write", {"text": "|"}).split("|")
    token = {"type": "token", "token": special}
    script = {"type": "sequence", "elements": [token, text(before), token, text(after)]}
    tag = json.dumps({"type": "structural_tag", "format": script})
    reply = answer(coder, tools=TOOLS, structured_outputs={"structural_tag": tag})
    assert (reply.content, calls_of(reply)) == (None, [("write", {"text": "<|im_start|>"})])


@pytest.mark.parametrize("stop", ["Question:", "\n"])
def test_stop_strings_are_about_the_answer(scripted, stop):
    text = "Four.\n".removesuffix(stop)
    script = saying(QUESTIONS)
    assert answer(scripted, stop=stop, **script) == ("Question: what?\n\nHm.", text, [], "stop")

    body = {"messages": HELLO, "max_tokens": 200, "stop_sequences": [stop]}
    message = ask(scripted, "/v1/messages", **body, **script)
    assert (message["content"][1]["text"], message["stop_sequence"]) == (text, stop)
    response = ask(
        scripted, "/v1/responses", input="Hi", max_output_tokens=200, stop=stop, **script
    )
    assert response["output"][1]["content"][0]["text"] == text


def test_stop_strings_are_about_the_answer_in_text_that_is_not_parsed(scripted):
    def said(stop):
        body = {"prompt": "Hi", "max_tokens": 200, "stop": stop, **saying(QUESTIONS)}
        text = ask(scripted, COMPLETIONS, **body)["choices"][0]["text"]
        chunks = stream(scripted, COMPLETIONS, **body)
        assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == text
        return text

    assert said("Question:") == QUESTIONS.removesuffix("Question: more?")
    assert said("</think>") == QUESTIONS.partition("</think>")[0]


def test_stop_strings_pass_over_reasoning_without_a_grammar_or_a_budget(thinker):
    body = {"max_tokens": 5, "stop": "7", "allowed_token_ids": tokens_of(thinker, "7")}
    for prompt, text in [("Well? <think>", "77777"), ("Well?", "")]:
        assert ask(thinker, COMPLETIONS, prompt=prompt, **body)["choices"][0]["text"] == text


def test_a_stop_string_leaves_special_tags_skipped(thinker):
    body = {"prompt": "Well? <think>", "max_tokens": 40, "thinking_token_budget": 0}
    reply = ask(thinker, COMPLETIONS, stop=["o"], **body, **saying("Yes, so."))
    assert reply["choices"][0]["text"] == " Enough.Yes, s"


def test_a_stop_string_that_names_the_closing_tag_ends_the_reasoning(scripted):
    [choice] = chat(scripted, stop="</think>", max_tokens=200, **saying(QUESTIONS))["choices"]
    assert (choice["message"]["content"], choice["stop_reason"]) == (None, "</think>")


@pytest.mark.parametrize("value", ["1", "null", "True", "007", "1e5", 10**18 + 1, None])
def test_a_strict_call_keeps_the_type_of_a_look_alike(thinker, value):
    tools = [tool("f", only({"a": value}), strict=True)]
    reply = answer(thinker, tools=tools, tool_choice=named("f"), reasoning_effort="none")
    assert calls_of(reply) == [("f", {"a": value})]


def test_a_mixed_enum_gives_its_own_values(thinker):
    schema = {"type": "object", "properties": {"a": {"enum": ["1", 2]}}, "required": ["a"]}
    body = {"tools": [tool("f", schema, strict=True)], "tool_choice": named("f")}
    for text, value in [("1", "1"), ("2", 2)]:
        bias = {tokens_of(thinker, text)[0]: 100}
        reply = answer(thinker, logit_bias=bias, reasoning_effort="none", **body)
        assert calls_of(reply) == [("f", {"a": value})]


def test_a_call_that_is_cut_short_keeps_what_was_written(scripted):
    script = saying(hermes_call("write", {"path": "a", "text": "one two"}))
    tools = [{"name": "write", "input_schema": FILE}]
    body = {"messages": HELLO, "max_tokens": 200, "tools": tools, "stop_sequences": ["two"]}
    message = ask(scripted, "/v1/messages", **body, **script)
    assert [block["input"] for block in message["content"]] == [{"path": "a", "text": "one "}]
    assert message["stop_reason"] == "stop_sequence"

    tools = [{"type": "function", "name": "write", "parameters": FILE}]
    body = {"input": "Hi", "max_output_tokens": 200, "tools": tools, "stop": "two"}
    [item] = ask(scripted, "/v1/responses", **body, **script)["output"]
    assert (item["status"], item["arguments"]) == ("incomplete", '{"path": "a", "text": "one ')


def test_arguments_that_are_not_json_come_as_text_in_a_message(scripted):
    arguments = """{"path": "a", "text": 'b'}"""
    script = saying(f'<tool_call>{{"name": "write", "arguments": {arguments}}}</tool_call>')
    body = {
        "messages": HELLO,
        "max_tokens": 200,
        "tools": [{"name": "write", "input_schema": FILE}],
    }
    message = ask(scripted, "/v1/messages", **body, **script)
    text, call = message["content"]
    assert (text["text"], call["input"]) == (arguments, {"path": "a"})
    assert message["stop_reason"] == "end_turn"
