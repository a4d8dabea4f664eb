"""No template or conversation crashes or hangs, and errors say what and where."""

import random

import pytest

DEEP_LIST = (
    "{% set ns = namespace(x=[]) %}{% for i in range(100000) %}{% set ns.x = [ns.x] %}{% endfor %}"
)
WIDE_LIST = DEEP_LIST.replace("100000", "99").replace("[ns.x]", "[ns.x, ns.x]")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a\n\n{% include 'x' %}", "line 3: the tag 'include' is not supported"),
        ("a\r\n{{ x|wordwrap }}", "line 2: the filter 'wordwrap' is not supported"),
        ("{% if true %}\n{{ x is odder }}{% endif %}", "line 2: the test 'odder' is not supported"),
        ("\n{% for x in y %}\n\n", "line 2: 'for' has no 'endfor'"),
        ("{{ 'a\nb' }}\n{{ person.name }}", "line 3: 'person' is undefined"),
        ("{{ [].append(1) }}", "a template may not change a list"),
        ("{{ 2 ** 64 }}", "more than 64 bits"),
        ("{{ raise_exception('Roles must alternate') }}", "Roles must alternate"),
    ],
)
def test_error_names_its_cause_and_line(probe, source, message):
    assert message in probe.render(source)["error"]


RUNAWAYS = {
    "brackets": ("{{ " + "(" * 100_000, "levels deep"),
    "signs": ("{{ " + "-" * 100_000 + "1 }}", "levels deep"),
    "tags": ("{% if 1 %}" * 10_000, "levels deep"),
    "chain": ("{{ 1" + " + 1" * 100_000 + " }}", "operations"),
    "source": ("a" * 2**21, "longer than"),
    "macro": ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "levels deep"),
    "recursive loop": ("{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "levels deep"),
    "printing": (DEEP_LIST + "{{ ns.x }}", "levels deep"),
    "json": (DEEP_LIST + "{{ ns.x|tojson }}", "levels deep"),
    "comparing": (WIDE_LIST + "{{ ns.x == ns.x }}", "steps"),
    "string": ("{{ 'ab' * 10**12 }}", "longer than"),
    "list": ("{{ [1] * 10**12 }}", "memory"),
    "output": ("{% set a = 'a' * 10**6 %}{% for i in range(999) %}{{ a }}{% endfor %}", "longer"),
    "width": ("{{ '%999999999d' % 1 }}", "too wide"),
}


@pytest.mark.parametrize("name", RUNAWAYS)
def test_runaway_template_meets_a_limit(probe, name):
    source, message = RUNAWAYS[name]
    assert message in probe.render(source)["error"]


def test_long_conversation_takes_linear_work(probe):
    """Quadratic copying would need 70 GB here, far past the limit on memory."""
    source = (
        "{% set ns = namespace(text='', seen=[]) %}{% for m in messages[::-1] %}"
        "{% set ns.text = ns.text + m.content ~ '.' %}{% set ns.seen = ns.seen + [m] %}"
        "{% set rest = messages[loop.index:] %}{% endfor %}{{ ns.text }}{{ ns.seen|length }}"
    )
    contents = [f"message {index:030}" for index in range(50_000)]
    messages = [{"content": content} for content in contents]
    expected = "".join(content + "." for content in reversed(contents)) + "50000"
    assert probe.render(source, {"messages": messages})["text"] == expected


def test_damaged_templates_give_text_or_an_error_with_a_line(probe):
    source = (
        "{%- macro m(a, b=[1, {'k': 2.5}]) %}{{ a[::-1]|tojson(indent=2) ~ '\\u00e9%s' % b }}"
        "{% endmacro %}{# é #}{% for x in 'a b'.split() if x is not none %}{% set y %}{{ m(x) }}"
        "{% endset -%}{{ y if loop.last else '{}'.format(-1) }}{% endfor %}{% raw %}{% endraw %}"
    )
    assert "text" in probe.render(source)
    rng = random.Random(2)
    for _ in range(3000):
        start, donor = rng.randrange(len(source)), rng.randrange(len(source))
        graft = source[donor : donor + rng.randrange(6)]
        answer = probe.render(source[:start] + graft + source[start + rng.choice([0, 1, 4, 999]) :])
        assert "text" in answer or '"line 1: ' in answer["error"]
