"""Templates differ, role by role, in the form of content that they can read."""

import pytest

PARTS = "{% for part in m.content %}{{ part.text }}{% endfor %}"
ROLES = ["system", "user", "assistant", "tool"]


@pytest.mark.parametrize(
    "other_roles",
    [PARTS, "{{ m.content }}", "{{ m.content + '' }}", "{{ m.content if m.content is string }}"],
    ids=["needs parts", "prints a list", "fails on a list", "drops a list"],
)
def test_every_roles_text_reaches_the_prompt_as_text(other_roles, serve, checkpoint):
    template = (
        "{% for m in messages %}<{% if m.role == 'user' %}"
        + PARTS
        + "{% else %}"
        + other_roles
        + "{% endif %}>{% endfor %}"
    )
    with serve(checkpoint("qwen3_vl"), "--chat-template", template) as server:
        for as_content in (str, lambda text: [{"type": "text", "text": text}]):
            messages = [{"role": role, "content": as_content(role)} for role in ROLES]
            request = {"messages": messages, "max_tokens": 1, "return_prompt_text": True}
            reply = server.post("/v1/chat/completions", request).json()
            assert reply["prompt_text"] == "<system><user><assistant><tool>"


@pytest.mark.parametrize(
    ("role", "expected"),
    [
        ("m.role", "<system:a\n\nc><user:b>"),
        ("'boss' if m.role == 'developer' else m.role", "<system:a><user:b><boss:c>"),
    ],
    ids=["unknown to the template", "known"],
)
def test_a_developer_message(role, expected, serve, checkpoint):
    template = "{% for m in messages %}<{{ " + role + " }}:{{ m.content }}>{% endfor %}"
    said = {"system": "a", "user": "b", "developer": "c"}
    messages = [{"role": speaker, "content": text} for speaker, text in said.items()]
    with serve(checkpoint("llama"), "--chat-template", template) as server:
        request = {"messages": messages, "max_tokens": 1, "return_prompt_text": True}
        assert server.post("/v1/chat/completions", request).json()["prompt_text"] == expected


@pytest.mark.parametrize(
    "later",
    ["", "{{ raise_exception('instructions must come first') }}"],
    ids=["dropped", "refused"],
)
def test_later_instructions_move_if_the_template_would_lose_them(later, serve, checkpoint):
    template = (
        "{% for m in messages %}{% if loop.first or m.role not in ['system', 'developer'] %}"
        "<{{ 'boss' if m.role == 'developer' else m.role }}:{{ m.content }}>"
        "{% else %}" + later + "{% endif %}{% endfor %}"
    )
    cases = {
        ("system", "user", "system"): "<system:a\n\nc><user:b>",
        ("user", "developer", "user"): "<system:b><user:a><user:c>",
        ("system", "assistant", "developer"): "<system:a><assistant:b><user:c>",
        ("developer", "user", "user"): "<boss:a><user:b><user:c>",
    }
    with serve(checkpoint("llama"), "--chat-template", template) as server:
        for roles, expected in cases.items():
            messages = [{"role": r, "content": text} for r, text in zip(roles, "abc", strict=True)]
            request = {"messages": messages, "max_tokens": 1, "return_prompt_text": True}
            assert server.post("/v1/chat/completions", request).json()["prompt_text"] == expected
