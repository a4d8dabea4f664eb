"""What a chat template leaves out is reworded, or refused by name."""

import pytest

from tests.server.api.helpers import CHAT, HELLO, ask, data_url, png, refusal, text_of
from tests.server.api.translations import chat_call, chat_tool

TEXT = ' Tromsø, "a/b"\n<c> '
# What a template may do with the text `t`.
SHOWING = [
    "{{ t | trim }}",
    "{{ (t | upper | title | lower | capitalize | center(40) | trim).zfill(50) }}",
    "{{ ({'a': [t]} | tojson(ensure_ascii=true))[1:-1] }}",
    "{{ [t] }}",
    "{{ ('<' | safe) + t }}",
    "{{ '%5s' % t }}",
    "{{ '{!r}'.format('{0:>40}'.format(t)) }}",
    "{{ t | indent(2) | replace('a', '') | replace('', '.') }}",
    "{{ t.split() | join('-') }}",
    "{{ t[:4] ~ '|' ~ t[4:] }}",
    "{% for c in t %}{{ c }}{% endfor %}",
    "{% macro m(x) %}({{ caller() }}){% endmacro %}{% call m(1) %}{{ t }}{% endcall %}",
    "{% set n = namespace(s='.' * 300) %}"
    "{% for c in t %}{% set n.s = n.s + c %}{% endfor %}{{ n.s }}",
]
LOSING = [
    "{{ t | length }}",
    "{% set unused = t + '!' %}.",
    "{% set unused %}{{ t | tojson }}{% endset %}{{ unused | length }}",
    "{{ t[:-2] }}",
    "{{ t | truncate(8, leeway=0) }}",
    "{{ '%.5s' % t }}",
    "{{ ('<' + t + '>').split('/')[-1] }}",
    "{{ (t | tojson)[:9] }}",
    "{{ ' Tromsø, \"a/b\"\\n<c> ' }}",
]
CONSTRUCTS = [*SHOWING, *LOSING]

# Shows the text of system, user and assistant messages, the first part of a system message's, and
# users' images. It is one of CONSTRUCTS if `construct` is given.
TEMPLATE = (
    "{% if construct is defined %}{% set t = messages[0].content %}"
    + "".join(
        f"{{% if construct == {i} %}}{each}{{% endif %}}" for i, each in enumerate(CONSTRUCTS)
    )
    + "{% else %}{% for m in messages if m.role in ['system', 'user', 'assistant'] %}[{{ m.role }}:"
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{% if part.type == 'image' %}{{ '<|image_pad|>' if m.role == 'user' }}"
    "{% elif loop.first or m.role != 'system' %}{{ part.text }}{% endif %}"
    "{% endfor %}{% endif %}]{% endfor %}{% endif %}"
)
IMAGE = {"type": "image_url", "image_url": data_url(png(1, (32, 32)))}


@pytest.fixture(scope="module")
def sparse(serve, checkpoint):
    flags = ["--chat-template", TEMPLATE, "--tool-call-parser", "hermes"]
    with serve(checkpoint("qwen3_vl"), *flags) as running:
        yield running


def prompt(server, *messages, **body):
    return text_of(server, ask(server, "/tokenize", messages=messages, **body)["tokens"])


def said(role, content, **members):
    return {"role": role, "content": content, **members}


@pytest.mark.parametrize("construct", CONSTRUCTS)
def test_text_is_followed_through_a_templates_operations(sparse, construct):
    kwargs = {"construct": CONSTRUCTS.index(construct)}
    body = {"messages": [said("user", TEXT)], "chat_template_kwargs": kwargs}
    if construct in SHOWING:
        ask(sparse, "/tokenize", **body)
    else:
        assert "--chat-template" in refusal(sparse, "/tokenize", "messages[0]", **body)


def test_tools_and_documents_end_the_system_message(sparse):
    body = {"tools": [chat_tool("f", description="d")], "documents": [{"text": "t"}]}
    assert prompt(sparse, said("system", "s"), said("user", "u"), **body) == (
        '[system:s\n\nTools:\n{"type":"function","function":{"name":"f","description":"d"}}\n'
        'To call one, write:\n<tool_call>\n{"name": "NAME", "arguments": {"KEY":"VALUE"}}\n'
        '</tool_call>\n\nDocuments:\n{"text":"t"}][user:u]'
    )


def test_calls_become_text_and_results_users_messages(sparse):
    call = chat_call("id", "f", '{"a": 1}')
    expected = (
        '[assistant:<tool_call>\n{"name": "f", "arguments": {"a":1}}\n</tool_call>]'
        "[user:<tool_response>\nr\n</tool_response>]"
    )
    history = said("assistant", None, tool_calls=[call]), said("tool", "r", tool_call_id="id")
    assert prompt(sparse, *history) == expected
    retired = said("assistant", None, function_call=call["function"])
    assert prompt(sparse, retired, said("function", "r", name="f")) == expected
    assert "<tool_response>\n<|image_pad|>" in prompt(sparse, said("tool", [IMAGE]))


def test_later_parts_refusals_and_names_are_shown(sparse):
    assert prompt(sparse, said("system", ["a", "b"])) == "[system:a\nb]"
    assert prompt(sparse, said("assistant", None, refusal="No")) == "[assistant:No]"
    assert prompt(sparse, said("assistant", "a", refusal="No")) == "[assistant:a\nNo]"
    ann, bob = said("assistant", "a", name="Ann"), said("assistant", "b", name="Bob")
    assert prompt(sparse, said("user", "u", name="Eve")) == "[user:Eve: u]"
    assert prompt(sparse, ann, ann) == "[system:Your name: Ann][assistant:a][assistant:a]"
    assert prompt(sparse, ann, bob) == "[assistant:Ann: a][assistant:Bob: b]"


def test_a_tool_result_says_that_it_is_an_error(sparse):
    def count(content, **flag):
        result = {"type": "tool_result", "tool_use_id": "1", "content": content, **flag}
        return ask(sparse, "/v1/messages/count_tokens", messages=[said("user", [result])])

    assert count("r", is_error=True) == count("Error: r") != count("r", is_error=False)


@pytest.mark.parametrize(
    ("field", "message"),
    [
        ("messages[1]", said("narrator", "a")),
        ("messages[1].content[1]", said("assistant", ["a", IMAGE])),
        ("messages[1].content[0].text", said("user", [{**IMAGE, "text": "a"}])),
        (
            "messages[1].content[0].image_url",
            said("user", [{**IMAGE, "type": "text", "text": "a"}]),
        ),
        ("messages[1].images", said("user", "a", images=["AAAA"])),
        ("messages[1].audio", said("assistant", None, audio={"id": "1"})),
        ("messages[1].tool_calls", said("system", "a", tool_calls=[chat_call("1", "f", "{}")])),
    ],
)
def test_what_has_no_place_is_named(sparse, field, message):
    refusal(
        sparse, CHAT, field, messages=[*HELLO, message], tools=[chat_tool("f")], tool_choice="none"
    )
