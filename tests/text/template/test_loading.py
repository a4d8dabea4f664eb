"""Where a template and its special tokens come from, and which markers bind media."""

import json

import pytest

MARKERS = ["<img>", "<img>2"]
PARTS = (
    "{% for m in messages %}{% for p in m.content %}"
    "{{ '<img>' if p.type == 'image' else p.text }}{% endfor %}{% endfor %}"
)


def write(folder, name, content):
    text = content if isinstance(content, str) else json.dumps(content, indent=1)
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_bytes(text.encode())


def test_sources_are_preferred_in_the_order_of_transformers(probe, tmp_path):
    assert probe.run(folder=tmp_path) == {"absent": True}
    write(tmp_path, "tokenizer_config.json", {"chat_template": "config"})
    assert probe.render(folder=tmp_path)["text"] == "config"
    write(tmp_path, "chat_template.json", {"chat_template": "json"})
    assert probe.render(folder=tmp_path)["text"] == "json"
    write(tmp_path, "chat_template.jinja", "jinja")
    assert probe.render(folder=tmp_path)["text"] == "jinja"
    assert probe.render("given", folder=tmp_path)["text"] == "given"


@pytest.mark.parametrize(("encoding", "line"), [("latin-1", 2), ("utf-16", 1)])
def test_a_template_in_another_encoding_is_refused_at_once(probe, tmp_path, encoding, line):
    (tmp_path / "chat_template.jinja").write_bytes("a\nRéponse".encode(encoding))
    assert f"line {line}: the template is not UTF-8" in probe.run(folder=tmp_path)["error"]


@pytest.mark.parametrize("as_files", [False, True])
def test_named_template_for_tools_is_used_with_tools(probe, tmp_path, as_files):
    if as_files:
        write(tmp_path, "chat_template.jinja", "default")
        write(tmp_path, "additional_chat_templates/tool_use.jinja", "tool_use")
    else:
        named = [{"name": name, "template": name} for name in ("tool_use", "default")]
        write(tmp_path, "tokenizer_config.json", {"chat_template": named})
    assert probe.render(None, {"tools": None}, folder=tmp_path)["text"] == "default"
    assert probe.render(None, {"tools": [{}]}, folder=tmp_path)["text"] == "tool_use"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"chat_template": [{"name": "rag", "template": "x"}]}, 'none is "default"'),
        ({"chat_template": ["x"]}, "must be a string"),
        ({"chat_template": 3}, "must be a string"),
        ({"chat_template": "{% extends 'x' %}"}, "line 1: the tag 'extends'"),
        ("{", "not valid JSON"),
    ],
)
def test_bad_file_is_named(probe, tmp_path, content, message):
    write(tmp_path, "tokenizer_config.json", content)
    error = probe.run(folder=tmp_path)["error"]
    assert message in error
    assert "tokenizer_config.json" in error


def test_byte_order_mark_and_crlf_change_nothing(probe, tmp_path):
    write(tmp_path, "tokenizer_config.json", '\ufeff{\r\n"bos_token": "<s>"}\r\n')
    write(tmp_path, "chat_template.jinja", "\ufeff{% if 1 %}\r\n{{ bos_token }}\r\n{% endif %}\r\n")
    assert probe.render(folder=tmp_path)["text"] == "<s>\n"


def test_special_tokens_come_from_every_place_they_are_kept(probe, tmp_path):
    source = "{{ [bos_token, eos_token, pad_token, unk_token, boi_token, add_bos_token] }}"
    config = {
        "bos_token": "B",
        "eos_token": {"__type": "AddedToken", "content": "E"},
        "unk_token": None,
        "add_bos_token": True,
        "extra_special_tokens": {"boi_token": "I"},
    }
    write(tmp_path, "special_tokens_map.json", {"bos_token": "b", "pad_token": {"content": "p"}})
    write(tmp_path, "tokenizer_config.json", config)
    expected = "['b', 'E', 'p', Undefined, 'I', Undefined]"
    assert probe.render(source, folder=tmp_path)["text"] == expected
    write(tmp_path, "tokenizer_config.json", config | {"added_tokens_decoder": {}})
    assert probe.render(source, folder=tmp_path)["text"] == expected.replace("'b'", "'B'")
    assert probe.render("{{ bos_token }}", {"bos_token": "x"}, folder=tmp_path)["text"] == "x"


def test_typed_marker_never_binds_even_when_split_across_parts(probe):
    texts = [{"type": "text", "text": text} for text in ("é<img>", "<im", "g>9")]
    content = [*texts, {"type": "image"}, {"type": "text", "text": "2"}, {"type": "image"}]
    answer = probe.render(PARTS, {"messages": [{"content": content}]}, markers=MARKERS)
    assert answer == {"text": "é<img><img>9<img>2<img>", "sites": [[13, 0], [19, 0]]}


def test_markers_bind_from_source_tokens_and_bindings(probe, tmp_path):
    write(tmp_path, "tokenizer_config.json", {"image_token": "<img>"})
    source = "<img>2{{ image_token|tojson }}{{ bound|trim|upper }}"
    answer = probe.render(source, {"bound": "bind: a<img> "}, folder=tmp_path, markers=MARKERS)
    assert answer == {"text": '<img>2"<img>"A<img>', "sites": [[0, 1], [7, 0], [14, 0]]}


@pytest.mark.parametrize(
    "source",
    [
        "{{ raise_exception('<img>' * 999) }}",
        "{{ {}['<img>'].x }}",
        "{{ 1 '<img>' 2 }}",
        "{{ '%(<img>)s' % {} }}",
    ],
)
def test_errors_show_the_marker_and_never_its_stand_in(probe, source):
    error = probe.render(source, markers=MARKERS)["error"]
    assert "<img>" in error
    assert sum(character.isdigit() for character in error) <= 4


@pytest.mark.parametrize(
    ("loop", "takes_parts"),
    [
        ("{% for p in m['content'] %}{% endfor %}", True),
        ("{% for p in m.content|selectattr('text') %}{% endfor %}", True),
        ("{% set c = m.get('content') %}{% for p in c[1:] %}{% endfor %}", True),
        ("{{ show(0, m.content)|trim }}", True),
        ("{% set text = show(parts=m.content) %}", True),
        ("{{ show(m.content, m.tool_calls) }}", False),
        ("{% for call in m.tool_calls %}{{ m.content }}{% endfor %}", False),
        ("{% for p in m.content or [] %}{% endfor %}", True),
        ("{% for p in tool.content %}{% endfor %}", False),
    ],
)
def test_loop_over_content_means_parts(probe, loop, takes_parts):
    source = (
        "{% macro show(n, parts) %}{% for p in parts %}{% endfor %}{% endmacro %}"
        "{% set rest = messages[1:] %}{% for m in rest %}" + loop + "{% endfor %}"
    )
    assert probe.run(source=source)["parts"] is takes_parts
