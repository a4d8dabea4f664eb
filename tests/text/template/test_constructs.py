"""Each construct of the language gives what jinja2 gives, as transformers sets it up."""

import itertools
import random

import pytest

VARIABLES = {
    "messages": [
        {"role": "system", "content": " Be brief. "},
        {"role": "user", "content": "Hi", "meta": {"rank": 2}},
        {"role": "assistant", "content": None, "meta": {"rank": 1}},
        {"role": "user", "content": "Bye"},
    ],
    "odd": "\u3000 \x1cé\u0301😀 \u00df\u0130\u03a3 '\"\\ "
    "\x00\x7f\xa0\u200b\u2028\U000e0001\t\x85\n",
    "data": {"b": [1, 2.5, None, True], "a": {"é": "<ü>\n", "e": {}}, "items": [], "n": -0.0},
    "numbers": [3, 1, 2, 10],
    "floats": [1.0, 0.1, 1e16, 1e15, 1e-5, 1e-4, 1.5e300, 5e-324, 123456789.125],
    "limit": 2**64 - 1,
    "words": ["b", "A", "a", "C"],
}

# One expression a line.
EXPRESSIONS = r"""
none, true, False, 1_000, 0x1f, 0b11, 0o17, 1e3, 2.50, (), (1,), [], {}
floats, data, [odd], limit, ["it's", 'say "x"'], [missing]
'a' "b" '\n\t\x41\u00e9\U0001F600\101\q\'\\'
7 // 2, -7 // 2, 7 // -2, -7 % 3, 7 % -3, 7 / 2, 4 / 2, 2 ** 10, 2 ** -1, 2 ** 3 ** 2
7.5 // 2, -7.5 % 2, 1 + true, 1 + 2 * 3 - 4, -numbers[0], +numbers[0], - -1, -3|abs, 0.1 + 0.2
'ab' * 3, 2 * [1, 2], 'a' * -1, (1,) + (2,), numbers + [4], 1 ~ none ~ missing ~ [2] ~ 2 * 3
1 < 2 < 3, 3 > 2 > 2, 1 == 1.0 == true, 'é' > 'z', [1, 2] < [1, 3], [1] == (1,), 2 >= 2
{'a': 1, 'b': 2} == {'b': 2, 'a': 1}, missing == other, missing == none, none != 0
'' or 0 or 'x', 1 and [], not missing, not 1 == 2, none or missing, true or missing.x
1 if missing else 2 if none else 3, (1 if false) is defined
'b' in data, 'z' not in data, 2 in numbers, '' in '', '😀' in odd, 1 in missing
{1: 'a', 1.0: 'b', none: 2, (1, 2): {'x': {'y': 1}}}
numbers[-1], numbers[9], numbers.0, [[1, 2]].0.1, numbers['x'], none.x, 'a'.x, data.a['é']
data['items'], data.items is callable, data.a['items'] is defined, data.pop is defined
'%c%3c%-3c|' % (65, 233, 128512), '{:c}{:*^3c}{:2c}'.format(200, 28450, 255)
'%4s|%.2s|' % ('漢字', '😀漢字'), '{:a^5}{:b<3.1}'.format('é漢', '字a')
odd[3], odd[-1], odd[5], odd[99], odd[-99], odd[3:6], odd[::-1], odd[-4:], odd|length
messages[::-1], messages[1:][0].role, (1, 2, 3)[1:]
data.get('b'), data.get('z'), data.get('z', 1), data.keys()|list, data.values()|list
data.items()|list, data.copy(), numbers.index(2), numbers.count(1), dict(data, z=1), dict([(1, 2)])
odd.strip(), odd.lstrip(), odd.rstrip(), odd|trim, 'éaé😀'.strip('😀é'), 'xax'|trim('x'), none|trim
odd.split(), odd.split(' '), ' a b  c '.split(none, 1), 'a,b,'.split(',', maxsplit=1), ''.split(',')
' a b  c '.rsplit(none, 1), 'aaa'.rsplit('aa'), 'a,b,c'.rsplit(',', 1), ''.split()
odd.splitlines(), 'a\r\nb\n\nc'.splitlines(true), 'a=b=c'.partition('='), 'a=b=c'.rpartition('=')
'a'.partition('='), 'a'.rpartition('='), 'ab'.removeprefix('a'), 'ab'.removesuffix('a')
'abc'.startswith(('x', 'a')), 'abc'.endswith('bc'), 'abc'.startswith('b', 1), ''.endswith('')
odd.find('😀'), odd.rfind(' '), odd.find('z'), 'éaéa'.find('a', 2), 'éa'.index('a'), 'aaa'.count('aa')
'aaa'.replace('a', 'bb', 2), 'éa'.replace('', '-'), 'abc'.replace('', '-', 2), 121|replace(1, 3)
odd.upper(), odd.lower(), 'ﬁn ßa ǆ'.title(), 'éA bC'.capitalize(), "it's a-b (c)"|title, "it's".title()
odd|upper, 'ÀB'|lower, 'aB'|capitalize, 'ΟΔΟΣ ΟΣΟ'|lower
'12'.isdigit(), ''.isdigit(), 'é'.isalpha(), 'a1'.isalnum(), ' '.isspace(), 'A1'.isupper(), 'a' is lower
'é'.ljust(3), 'a'.rjust(3, '.'), 'ab'.center(5), 'a'|center(4), '-5'.zfill(4), '-'.join(words)
'{} {}'.format(1, [2]), '{1}{0}{{}}{x!r}'.format('a', 'b', x='c'), '{:>5.2f}|{:03d}|{:<3}'.format(1, 2, 'a')
'%s %d %5.2f %%|%-3s|%3s|%r|%03d|%x' % (none, 2.9, 1, 'a', 'b', 'c', 7, 255), '%s' % numbers
'%(a)s' % {'a': 1}, '%s-%s'|format(1, 2), '%(a)s'|format(a=1)
data|tojson, odd|tojson, floats|tojson, limit|tojson, {1: 2, none: (3,), true: 1.5}|tojson
data|tojson(indent=2), data|tojson(indent=0), data|tojson(indent='\t', sort_keys=true)
odd|tojson(ensure_ascii=true), data|tojson(separators=(',', ':')), odd|tojson(4), 'inf'|float|tojson
missing|default('x'), none|d('x'), none|default('x', true), ''|default('x', boolean=true), missing|d
'12'|int, ' -1_2 '|int, '2.7'|int, 'x'|int, 'x'|int(5), '0x1f'|int(base=16), none|int, -2.7|int, true|int
'1e3'|float, 'x'|float, 2|float, 2.5|round, 2.675|round(2), 2.1|round(0, 'ceil'), 25|round(-1), -2.5|abs
'a\n\nb\n'|indent(2), 'a\n\nb'|indent('> ', true, true), 'one two, three'|wordcount, data|string
'one two three four'|truncate(9), 'one two three four'|truncate(9, true), 'short'|truncate(4)
('<a href="x">&\''|e)|string, '<' + '>'|safe + '&', ('<'|safe)|e|string, '<' ~ '>'|safe, 'a'|safe is escaped
numbers|first, numbers|last, []|first, 'éa'|first, data|first, numbers|reverse|list, 'éa'|reverse
numbers|length, data|count, missing|length, missing|list, 'éa'|list, data|items|list, missing|items|list
numbers|join, numbers|join(', '), messages|join('/', attribute='role'), numbers|sum, [[1], [2]]|sum(start=[])
numbers|sort, words|sort, words|sort(true), words|sort(case_sensitive=true), messages|sort(attribute='role')
{'b': 1, 'A': 2}|dictsort, {'b': 1, 'A': 2}|dictsort(by='value', reverse=true), words|unique|list
numbers|min, words|max, []|max, messages|max(attribute='role'), numbers|batch(3, 0)|list, numbers|batch(3)|list
messages|map(attribute='role')|list, words|map('upper')|join, words|map('replace', 'a', 'z')|list
messages|map(attribute='name', default='?')|list, messages[1:3]|map(attribute='meta.rank')|list, none|map('trim')|list
numbers|select('odd')|list, numbers|reject('>', 2)|list, [0, 1, '']|select|list, words|select('in', 'ab')|list
messages|selectattr('role', 'equalto', 'user')|list|length, messages|rejectattr('content')|list
messages|selectattr('meta', 'defined')|first, 1 if []|select else 2, data|attr('b') is defined
range(3)|list, range(1, 10, 4)|list, range(3, 0, -1)|list, range(2, 1)|list, range(5)[-1], range(4)|length
6 is divisibleby 3, 6 is divisibleby(4), 2 is even, 2 is not odd, 1 is in numbers, 1 is eq 1, 1 is ne(1)
none is sameas none, 1 is sameas true, data is sameas data, 'trim' is filter, 'nope' is test, 1 is le 1
strftime_now('%Y %% %z')|length, tools, documents, add_generation_prompt
"""  # noqa: E501 (a line is one case)

STATEMENTS = [
    "a\n  {% if true %}\n  b\n  {% endif %}\n  c {% if true %} d{% endif %}\n\n",
    "a \n {%- if true -%} \n b \n {%+ endif +%}\nc {{- 1 -}} d\n  {{ 2 }}\n",
    "  {# one #}\na {#- two -#} b\n\t{#+ three +#}\nc{# {{ #}",
    "a\r\n{% if true %}\r\nb\rc{{ 'd\r\ne' }}{% endif %}\r\n",
    "{% raw %}\n{{ a }}{% if %}\n  {% endraw %}\nb {%- raw -%} c {%- endraw %}",
    "{ } }} %} {{ {'a': {'b': '}}'}} }}{{ '%}' }}{",
    "{% if 0 %}a{% elif none %}b{% elif 1: %}c{% else %}d{% endif %}",
    "{% for x in 'abc' %}{{ [loop.index, loop.index0, loop.revindex, loop.revindex0, loop.first,"
    " loop.last, loop.length, loop.previtem, loop.nextitem, loop.cycle(1, 2)] }}{% endfor %}",
    "{% for k, v in data.items() %}{{ k }}{{ v }}{% endfor %}"
    "{% for k in data %}{{ k }}{% endfor %}",
    "{% for a, (b, c) in [(1, 'xy')] %}{{ a, b, c }}{% endfor %}{% set p, q = 1, 2 %}{{ p, q }}",
    "{% for x in numbers if x > 1 %}{{ x, loop.index, loop.length, loop.last }}{% endfor %}",
    "{% for x in missing %}a{% else %}b{% endfor %}{% for x in [1] %}c{% else %}d{% endfor %}",
    "{% for x in [1] %}{% break %}{% else %}a{% endfor %}",
    "{% for x in range(9) %}{% if x is odd %}{% continue %}{% elif x > 4 %}{% break %}{% endif %}"
    "{% for y in 'ab' %}{{ y }}{% break %}{% endfor %}{{ loop.index }}{% endfor %}",
    "{% for x in [1, 1, 2] %}{{ loop.changed(x) }}{% endfor %}",
    "{% for x in [[1, [2]], 3] recursive %}{{ loop(x) if x is iterable else (x, loop.depth) }}"
    "{% endfor %}",
    "{% set ns = namespace(on=1) %}{% for x in numbers if ns.on %}{{ x }}{% set ns.on = 0 %}"
    "{% endfor %}",
    "{% set x = 0 %}{% for i in numbers %}{{ x }}{% set x = i %}{{ x }}{% endfor %}{{ x }}{{ i }}",
    "{% if true %}{% set x = 1 %}{% endif %}{{ x }}{% set numbers = numbers[1:] %}{{ numbers }}",
    "{% set ns = namespace({'a': 1}, b=[]) %}{% for x in numbers %}{% set ns.b = ns.b + [x] %}"
    "{% set ns.c = x %}{% endfor %}{{ ns.a, ns['b'], ns.c, ns.d }}",
    "{% set a = 'x' * 300 + 'y' %}{% set b = a + 'b' %}{% set c = a + 'c' %}{{ a, b, c, b + b }}",
    "{% set a = range(40)|list + [0] %}{% set b = a + [1] %}{% set c = a + [a] %}{{ a, b, c }}",
    "{% set x %}\n a{% set y = 1 %}{{ y }} {% endset %}[{{ x }}{{ y }}]"
    "{% set z | trim | upper %} b {% endset %}{{ z }}{% set e %}{% endset %}{{ [e] }}",
    "{% filter upper | replace('A', 'b') %}a{% filter trim %} c {% endfilter %}{% endfilter %}",
    "{% with a = 1, numbers = numbers[0] %}{{ a, numbers }}{% endwith %}{{ a, numbers }}",
    "{% generation %}\na{% set x = 1 %}{% endgeneration %}{{ x }}",
    "{% macro m(a, b=2, c=a) %}{{ a, b, c }}{% endmacro %}"
    "{{ m(1), m(1, c=3), m(), m(*[4], **{'b': 5}) }}",
    "{% macro m(a) %}{{ varargs, kwargs }}{% endmacro %}{{ m(1, 2, x=3) }}",
    "{% macro m(n) %}{{ n }}{{ m(n - 1) if n }}{% endmacro %}{{ m(60) }}",
    "{% macro m() %}{{ late }}{{ x }}{% set late = 2 %}{% endmacro %}{% set late = 1 %}"
    "{% for x in [7] %}{{ m() }}{% endfor %}{{ late }}",
    "{% for x in [1, 2] %}{% macro m() %}{{ x }}{% endmacro %}{{ m() }}{% endfor %}",
    "{% macro m(a) %}<{{ caller(a) }}>{% endmacro %}{% call(x) m(1) %}{{ x }}!{% endcall %}",
    "{% set g = numbers|select %}{{ g|first, g|list, g|list }}",
    "{% set comma = joiner() %}{% for x in words %}{{ comma() }}{{ x }}{% endfor %}",
    "{% if false %}{{ x|no_such_filter }}{% endif %}{{ 1 if true else x is no_such_test }}",
]

FAULTS = r"""
'%c' % -1
'{:c}'.format(1114112)
missing.x
missing[0]
missing()
missing + 1
missing < 1
missing|tojson
missing|int
'a' + 1
'a' + none
[1] + (2,)
1 < 'a'
1 / 0
1 % 0
1 in 'a'
1 in none
none|length
none|list
numbers|select|length
numbers|select|last
numbers[::0]
numbers.append(1)
data.update({})
data.keys()|tojson
numbers.index(99)
'a'.split('')
'a'.no_such_method()
'-'.join([1])
'%s %s' % (1,)
'{} {}'.format(1)
{[1]: 2}
range(100001)
'a'|trim(1, 2)
raise_exception('no')
1 +
(1
'a
1 ? 2
x|no_such_filter
x is no_such_test
"""

FAULTY_STATEMENTS = [
    "{% if true %}",
    "{% endif %}",
    "{% for x in [1] %}{% endif %}",
    "{% for x in none %}{% endfor %}",
    "{% for a, b in [(1,)] %}{% endfor %}",
    "{% for x in [1] %}{{ loop(x) }}{% endfor %}",
    "{% break %}",
    "{% set 1 = 2 %}",
    "{% set data.x = 2 %}",
    "{% macro m(a) %}{% endmacro %}{{ m(1, 2) }}",
    "{% macro m(a) %}{% endmacro %}{{ m(b=1) }}",
    "{% do numbers %}",
    "{# a",
    "{% raw %}a",
]


def outputs(lines):
    return ["{{ " + line + " }}" for line in lines.strip().split("\n")]


@pytest.fixture
def assert_same(probe, oracle):
    """Both give the same text, or both fail."""

    def check(source):
        ours = probe.render(source, VARIABLES)
        assert ours.get("text") == oracle(source, VARIABLES), (source, ours.get("error"))
        return "text" in ours

    return check


@pytest.mark.parametrize("source", outputs(EXPRESSIONS) + STATEMENTS)
def test_construct_renders_as_in_jinja2(assert_same, source):
    assert assert_same(source)


@pytest.mark.parametrize("source", outputs(FAULTS) + FAULTY_STATEMENTS)
def test_fault_fails_as_in_jinja2(assert_same, source):
    assert not assert_same(source)


def test_type_tests_agree_on_every_type(assert_same):
    values = "missing none true 0 1.5 limit 'a' [] (1,) data data.keys() []|select namespace()"
    tests = "defined undefined none string mapping boolean integer float number sequence iterable"
    for value in values.split():
        names = [*tests.split(), "callable", "true", "false"]
        assert assert_same("".join(f"{{{{ ({value}) is {name} }}}}" for name in names))


def test_slices_agree_for_all_bounds(assert_same):
    assert assert_same(
        "{% set bounds = [none, -9, -4, -1, 0, 1, 3, 4, 9] %}"
        "{% for a in bounds %}{% for b in bounds %}{% for step in [none, 2, -1, -3] %}"
        "{{ numbers[a:b:step], 'aé😀b'[a:b:step] }}{% endfor %}{% endfor %}{% endfor %}"
    )


def test_operators_agree_on_every_pair_of_types(assert_same):
    values = ["missing", "none", "true", "-3", "2.5", "'a'", "[1]", "(1,)", "{'a': 1}"]
    for left, operator, right in itertools.product(
        values, ["+", "*", "//", "<", "==", "in", "~"], values
    ):
        assert_same(f"{{% set a, b = {left}, {right} %}}{{{{ a {operator} b }}}}")


def test_white_space_control_agrees_on_random_layouts(assert_same):
    rng = random.Random(1)
    tags = [("{%", " set x = 1 ", "%}"), ("{#", " note ", "#}"), ("{{", " 1 ", "}}")]
    for _ in range(300):
        source = ""
        for opening, inside, closing in rng.choices(tags, k=4):
            source += "".join(
                rng.choices(["\n", " ", "\t", "\u3000", "\r\n", "a"], k=rng.randrange(4))
            )
            signs = ["", "", "-"] if opening == "{{" else ["", "", "-", "+"]
            source += opening + rng.choice(signs) + inside + rng.choice(signs) + closing
        assert assert_same(source + rng.choice(["", "\n", "\n\n"]))
