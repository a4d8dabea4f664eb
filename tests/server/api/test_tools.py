"""Tool calls: how they are read, forced and refused."""

import json

import pytest

from tests.server.api.helpers import (
    CHAT,
    HELLO,
    ask,
    chat,
    data_url,
    png,
    refusal,
    stream,
    tokens_of,
)
from tests.server.api.outputs import answer, named, tool
from tests.support.scripted import hermes_call, only, saying, scripted_flags
from tools.server import StartError

FORECAST = {
    "type": "object",
    "properties": {
        "city": {"enum": ["Oslo", "Bern"]},
        "days": {"type": "integer", "minimum": 1, "maximum": 9},
        "hourly": {"type": "boolean"},
    },
    "required": ["city", "days", "hourly"],
}
TOOLS = [tool("forecast", FORECAST), tool("now")]
ARGUMENTS = {"city": 'Troms\u00f8 "}"', "days": 3}
CALLS = [("forecast", json.dumps(ARGUMENTS)), ("now", "{}")]
SCRIPT = f"Let me see.\n{hermes_call('forecast', ARGUMENTS)}\n{hermes_call('now', {})}"


def check_forecast(arguments):
    values = json.loads(arguments)
    assert list(values) == FORECAST["required"]
    assert values["city"] in ("Oslo", "Bern")
    assert values["days"] in range(1, 10)
    assert isinstance(values["hourly"], bool)


@pytest.fixture(scope="module")
def llama(serve, checkpoint):
    with serve(checkpoint("llama"), *scripted_flags("llama3_json", "glm45")) as running:
        yield running


@pytest.fixture(params=["scripted", "thinker", "llama"])
def each_format(request):
    return request.getfixturevalue(request.param)


def test_calls_are_set_apart_from_text(scripted):
    def said(**fields):
        return answer(scripted, tools=TOOLS, **saying(SCRIPT), **fields)[1:]

    assert said() == ("Let me see.", CALLS, "tool_calls")
    assert said(stream_interval=50) == said()
    assert said(parallel_tool_calls=False) == ("Let me see.", CALLS[:1], "tool_calls")
    assert said(stop="</tool_call>") == ("Let me see.", CALLS[:1], "tool_calls")
    assert said(tool_choice="none") == (SCRIPT, [], "stop")
    assert answer(scripted, tools=TOOLS, **saying("No need. "))[1:] == ("No need. ", [], "stop")


def test_without_parallel_calls_nothing_is_generated_after_the_first(scripted):
    body = {"tools": TOOLS, "max_tokens": 400, "return_token_ids": True, **saying(SCRIPT)}
    [choice] = chat(scripted, parallel_tool_calls=False, **body)["choices"]
    written = ask(scripted, "/detokenize", tokens=choice["token_ids"])["prompt"]
    assert written == f"Let me see.\n{hermes_call('forecast', ARGUMENTS)}"


def test_a_reply_of_calls_alone_has_no_content_and_its_arguments_stream(scripted):
    body = {"tools": TOOLS, "max_tokens": 200, **saying(hermes_call("forecast", ARGUMENTS))}
    assert answer(scripted, **body)[1:] == (None, CALLS[:1], "tool_calls")
    _, *pieces, _ = stream(scripted, CHAT, messages=HELLO, **body)
    assert len(pieces) > 10
    assert all(list(piece["choices"][0]["delta"]) == ["tool_calls"] for piece in pieces)


def test_a_call_that_is_cut_off_says_so(scripted):
    script = saying(hermes_call("now", {"digits": "0123456789" * 10}))
    _, _, [(name, arguments)], reason = answer(scripted, tools=TOOLS, max_tokens=80, **script)
    assert (name, reason) == ("now", "length")
    assert arguments.startswith('{"digits": "012') and not arguments.endswith("}")
    assert answer(scripted, tools=TOOLS, stop="9", **script).finish_reason == "stop"


def test_llamas_bare_calls_and_glms_answer_tags(llama):
    call = json.dumps({"name": "forecast", "parameters": ARGUMENTS})
    assert answer(llama, tools=TOOLS, **saying(call))[1:] == (None, CALLS[:1], "tool_calls")
    script = saying("<think>So.</think>\n<answer>Yes.</answer>")
    assert answer(llama, **script) == ("So.", "Yes.", [], "stop")


def test_a_named_call_fits_its_schema(each_format):
    for seed in range(3):
        reply = answer(
            each_format, tools=TOOLS, tool_choice=named("forecast"), seed=seed,
            reasoning_effort="none",
        )  # fmt: skip
        [(name, arguments)] = reply.calls
        assert (name, reply.content, reply.finish_reason) == ("forecast", None, "stop")
        check_forecast(arguments)


def test_required_calls_choose_among_the_tools(each_format):
    def calls(seed, parallel):
        [choice] = chat(
            each_format, tools=TOOLS, tool_choice="required", parallel_tool_calls=parallel,
            seed=seed, max_tokens=900, temperature=2, reasoning_effort="none",
        )["choices"]  # fmt: skip
        whole = choice["finish_reason"] == "tool_calls"
        assert whole or (parallel and choice["finish_reason"] == "length")
        return [call["function"] for call in choice["message"]["tool_calls"]][
            : None if whole else -1
        ]

    names = set()
    for seed in range(24):
        [call] = calls(seed, False)
        names.add(call["name"])
        if call["name"] == "now":
            assert json.loads(call["arguments"]) == {}
        else:
            check_forecast(call["arguments"])
    assert names == {"forecast", "now"}
    assert any(len(calls(seed, True)) > 1 for seed in range(24))


def test_a_forced_call_follows_the_reasoning(thinker):
    values = {"text": "a b", "count": 2, "list": [1, "x"]}
    reply = answer(
        thinker, tools=[tool("f", only(values))], tool_choice="required", parallel_tool_calls=False,
        reasoning_effort="low", thinking_token_budget=5,
    )  # fmt: skip
    assert reply.reasoning.endswith("Enough.")
    assert [(name, json.loads(arguments)) for name, arguments in reply.calls] == [("f", values)]


def test_only_a_strict_tool_binds_a_call_that_the_model_chooses(thinker):
    [opener] = tokens_of(thinker, "<tool_call>")

    def eager(**more):
        return answer(
            thinker, tools=[tool("forecast", FORECAST, **more)], logit_bias={opener: 100},
            parallel_tool_calls=False, reasoning_effort="low", max_tokens=200,
        )  # fmt: skip

    assert eager().calls == []
    [(_, arguments)] = eager(strict=True).calls
    check_forecast(arguments)


@pytest.mark.parametrize("level", ["function", "parameter"])
def test_the_strict_level_binds_every_tool(serve, thinker_model, level):
    flags = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes"]
    with serve(thinker_model, *flags, "--tool-strict-level", level) as server:
        bias = {tokens_of(server, "<tool_call>")[0]: 100, tokens_of(server, "}")[0]: 100}
        reply = answer(server, tools=TOOLS[:1], logit_bias=bias, parallel_tool_calls=False)
    [(name, arguments)] = reply.calls
    assert name == "forecast"
    if level == "parameter":
        check_forecast(arguments)
    else:
        assert json.loads(arguments) == {}


def test_with_a_response_format_the_model_answers_in_it_or_calls(thinker):
    def favouring(text):
        return answer(
            thinker, tools=[tool("now", strict=True)], parallel_tool_calls=False,
            response_format={"type": "json_schema", "json_schema": {"schema": only({"a": 1})}},
            logit_bias={tokens_of(thinker, text)[0]: 100}, reasoning_effort="none",
        )  # fmt: skip

    assert json.loads(favouring("{").content) == {"a": 1}
    assert favouring("<tool_call>").calls == [("now", "{}")]


def test_a_picture_in_a_tool_result_reaches_the_model(scripted):
    call = answer(scripted, tools=TOOLS, tool_choice=named("now")).calls[0]

    def after(seed):
        picture = {"type": "image_url", "image_url": {"url": data_url(png(seed))}}
        function = dict(zip(["name", "arguments"], call, strict=True))
        messages = [
            *HELLO,
            {"role": "assistant", "content": None, "tool_calls": [{"function": function}]},
            {"role": "tool", "tool_call_id": "1", "content": [picture]},
        ]
        return chat(scripted, messages, tools=TOOLS, logprobs=True)["choices"][0]["logprobs"]

    assert after(1) != after(2)


def test_tools_that_may_not_be_called_can_be_kept_out_of_the_prompt(scripted, thinker):
    def shown(server, choice):
        body = {"messages": HELLO, "tools": TOOLS, "tool_choice": choice}
        reply = chat(server, **body, return_prompt_text=True)
        assert ask(server, "/tokenize", **body)["count"] == reply["usage"]["prompt_tokens"]
        return "[forecast][now]" in reply["prompt_text"]

    assert shown(thinker, "none")
    assert shown(scripted, "auto")
    assert not shown(scripted, "none")


def test_no_tools_is_no_tool_use(server):
    expected = chat(server)["choices"]
    assert chat(server, tools=[], tool_choice="auto")["choices"] == expected


@pytest.mark.parametrize(
    ("field", "body"),
    [
        ("tool_choice", {"tools": None, "tool_choice": "required"}),
        ("tool_choice", {"tool_choice": named("other")}),
        ("tool_choice", {"tool_choice": "any"}),
        ("tool_choice", {"tool_choice": 1}),
        ("tool_choice.type", {"tool_choice": {"type": "allowed_tools"}}),
        ("tool_choice.function.name", {"tool_choice": {"type": "function"}}),
        ("tools[0].type", {"tools": [{"type": "web_search"}]}),
        ("tools[0].function.name", {"tools": [tool("")]}),
        ("tools[0].function.name", {"tools": [tool("a>b")]}),
        ("tools[0].function.parameters", {"tools": [tool("f", "{}")]}),
        (
            "tools[0].function.parameters.type",
            {"tools": [tool("f", {"type": "array"}, strict=True)]},
        ),
        ("tools[0].function.strict", {"tools": [tool("f", strict="yes")]}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_tool_is_named(scripted, field, body):
    refusal(scripted, CHAT, field, **{"messages": HELLO, "tools": TOOLS, **body})


def test_a_missing_flag_is_named_with_the_parser_that_fits(server, narrow):
    def advice(server, **body):
        return refusal(server, CHAT, "tool_choice", messages=HELLO, tools=TOOLS, **body)

    assert "with --enable-auto-tool-choice --tool-call-parser hermes;" in advice(server)
    assert "with --tool-call-parser llama3_json;" in advice(narrow, tool_choice="required")


@pytest.mark.parametrize(
    ("template", "parser"),
    [
        ("Qwen3.5-0.8B/chat_template.jinja", "qwen3_coder"),
        ("Qwen3-0.6B/chat_template.jinja", "hermes"),
        ("Llama-3.1-8B-Instruct/chat_template.jinja", "llama3_json"),
    ],
)
def test_a_published_template_shows_its_parser(
    serve, checkpoint, published_models, template, parser
):
    model = checkpoint("qwen3_vl" if parser == "llama3_json" else "llama")
    flags = ["--chat-template", published_models / template]
    with serve(model, *flags) as server:
        message = refusal(server, CHAT, "tool_choice", messages=HELLO, tools=TOOLS)
    assert f"--tool-call-parser {parser};" in message


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--tool-call-parser", "mistral"], '"mistral"; use one of gemma4, hermes'),
        (["--reasoning-parser", "granite"], '"granite"; use one of deepseek_r1, gemma4'),
        (["--enable-auto-tool-choice"], "--tool-call-parser"),
        (["--reasoning-config", '{"reasoning_start_str": "["}'], "give both"),
        (["--reasoning-parser=qwen3", "--reasoning-config.reasoning_end_str=]"], "must end with"),
    ],
)
def test_a_bad_parser_flag_stops_the_start(serve, checkpoint, flags, message):
    with pytest.raises(StartError, match=message), serve(checkpoint("llama"), *flags):
        pass


GLM_CALL = (
    "<tool_call>f\n<arg_key>city</arg_key>\n<arg_value>Oslo</arg_value>\n"
    "<arg_key>days</arg_key>\n<arg_value>[1, null]</arg_value>\n</tool_call>"
)


@pytest.mark.parametrize(
    ("parser", "written"), [("pythonic", "[f(city='Oslo', days=(1, None))]"), ("glm45", GLM_CALL)]
)
def test_calls_are_read_and_can_be_forced(parser, written, serve, checkpoint):
    arguments = {"city": "Oslo", "days": [1, None]}
    tools = [{"type": "function", "function": {"name": "f", "parameters": only(arguments)}}]
    with serve(checkpoint("gemma3"), *scripted_flags(parser), "--max-model-len", 2048) as server:
        for fields in [
            saying(written),
            {"tool_choice": "required", "parallel_tool_calls": False},
        ]:
            (choice,) = chat(server, tools=tools, max_tokens=200, **fields)["choices"]
            (call,) = choice["message"]["tool_calls"]
            assert (choice["finish_reason"], json.loads(call["function"]["arguments"])) == (
                "tool_calls",
                arguments,
            )
