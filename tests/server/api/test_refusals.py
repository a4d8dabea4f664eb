"""Bad requests get a 4xx that names the field, and never anything worse."""

import json
import random

import pytest

from tests.server.api.helpers import (
    CHAT,
    COMPLETIONS,
    CONTEXT,
    HELLO,
    chat,
    complete,
    data_url,
    error_of,
    png,
    refusal,
    showing,
    strict_json,
)

TOOLS = [{"type": "function", "function": {"name": "look"}}]

BAD_VALUES = {
    "temperature": [-0.1, 2.5, "hot", 1e300],
    "top_p": [0, 1.1],
    "top_k": [-2, 1.5, 2**64],
    "min_p": [2],
    "presence_penalty": [3],
    "frequency_penalty": [-3],
    "repetition_penalty": [0],
    "seed": [2**63, 10**30, "7"],
    "n": [0, 20000, True],
    "max_tokens": [0, -1, CONTEXT + 1, 2**31 - 1],
    "min_tokens": [-1, CONTEXT],
    "stop": ["", [""], 3, ["a"] * 100, "a" * 20000],
    "stop_token_ids": [[10**8], 5],
    "allowed_token_ids": [[], [10**8]],
    "logit_bias": [{"x": 1}, {"100000000": 1}, {"-1": 1}, []],
    "prompt_logprobs": [-2, -1, 21],
    "stream": ["yes"],
    "stream_options": [{"include_usage": True}],
    "cache_salt": ["", "s" * 129],
    "request_id": ["r" * 300],
    "truncate_prompt_tokens": [0, -2],
    "truncation_side": ["middle"],
    "length_penalty": [2],
    "chat_template": ["{{ 1 }}"],
}

# Each with a value that asks for the feature, and one that does not.
UNSUPPORTED = {
    "suffix": ("end", ""),
    "prompt_embeds": ("AAAA", None),
}


def user(content):
    return {"messages": [{"role": "user", "content": content}]}


@pytest.mark.parametrize("field", BAD_VALUES)
def test_a_bad_value_is_named(server, field):
    for value in BAD_VALUES[field]:
        refusal(server, CHAT, field, messages=HELLO, **{field: value})
        refusal(server, COMPLETIONS, field, prompt="Hi", **{field: value})


def test_what_is_not_supported_is_refused_unless_it_asks_for_nothing(server):
    for field, (value, _) in UNSUPPORTED.items():
        assert "not support" in refusal(server, CHAT, field, messages=HELLO, **{field: value})
        refusal(server, COMPLETIONS, field, prompt="Hi", **{field: value})
    neutral = {field: value for field, (_, value) in UNSUPPORTED.items()}
    nulls = dict.fromkeys(BAD_VALUES.keys() - {"seed", "max_tokens"})
    reply = chat(server, **neutral, **nulls, user="me", never_heard_of=[1], max_tokens=8.0)
    assert reply["choices"] == chat(server)["choices"]


def test_values_that_turn_a_setting_off(server):
    assert chat(server, top_k=-1)["choices"] == chat(server, top_k=0)["choices"]
    huge = dict.fromkeys(["top_k", "stream_interval"], 2**63 - 1)
    assert chat(server, **huge)["choices"] == chat(server, top_k=0)["choices"]
    assert len({complete(server, seed=-1)["choices"][0]["text"] for _ in range(4)}) > 1
    greedy = chat(server, temperature=0, top_p=0.1, min_p=0.9, seed=2)
    assert greedy["choices"] == chat(server, top_k=1)["choices"]


@pytest.mark.parametrize(
    ("field", "body"),
    [
        ("messages", {"messages": None}),
        ("messages", {"messages": []}),
        ("messages", user("word " * 2 * CONTEXT)),
        ("messages[0]", {"messages": ["Hi"]}),
        ("messages[0].role", {"messages": [{"content": "Hi"}]}),
        ("messages[0].content", user(5)),
        ("messages[0].content[0].type", user([{"type": "smell"}])),
        ("messages[0].content[0].type", user([{}])),
        ("messages[0].content[1].text", user(["a", {"type": "text"}])),
        ("messages[0].content[0]", user([{"type": "video_url", "video_url": {"url": "x"}}])),
        ("messages[0].content[0]", user([{"video_url": "x"}])),
        ("messages[0].content[0]", user([{"type": "input_audio"}])),
        ("messages[0].content[0].image_url.url", user([{"image_url": {}}])),
        ("messages[0].content[0]", user([{"image_url": {}, "uuid": "never sent"}])),
        ("messages[0].content[0]", user([{"image_url": "data:image/png;base64,@@"}])),
        ("messages[0].content[0]", user([{"image_url": data_url(b"not a picture")}])),
        ("max_completion_tokens", {"max_completion_tokens": CONTEXT + 1, "max_tokens": 1}),
        ("top_logprobs", {"top_logprobs": 2}),
        ("top_logprobs", {"logprobs": True, "top_logprobs": 21}),
        ("logprobs", {"logprobs": 2}),
        ("prompt_logprobs", {"prompt_logprobs": 1, "stream": True}),
        ("n", {"n": 2, "temperature": 0}),
        ("n", {"n": 16000, "allowed_token_ids": [1] * 2000}),
        ("tools[0].function.name", {"tools": [{}], "tool_choice": "none"}),
        ("reasoning_effort", {"reasoning_effort": "some"}),
        ("continue_final_message", {"continue_final_message": True, "add_generation_prompt": True}),
        ("chat_template_kwargs.messages", {"chat_template_kwargs": {"messages": []}}),
        ("mm_processor_kwargs.max_pixels", {"mm_processor_kwargs": {"max_pixels": -1}}),
        ("media_io_kwargs.video.fps", {"media_io_kwargs": {"video": {"fps": 0}}}),
        ("temperature", {"temperature": 9, "stream": True}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_chat_is_named(server, field, body):
    refusal(server, CHAT, field, **{"messages": HELLO, **body})


def test_a_bad_prompt_is_named(server):
    for field, prompt in [
        ("prompt", None),
        ("prompt", ""),
        ("prompt", []),
        ("prompt", [10**8]),
        ("prompt", [1] * CONTEXT),
        ("prompt", ["a"] * 1025),
        ("prompt[1]", [1, -1]),
        ("prompt[1]", [1, "a"]),
        ("prompt[1]", ["fine", [10**8]]),
        ("prompt[1][0]", [[1], [[1]]]),
    ]:
        refusal(server, COMPLETIONS, field, prompt=prompt)
    refusal(server, COMPLETIONS, "logprobs", prompt="Hi", logprobs=21, echo=True)
    refusal(server, "/tokenize", "prompt")
    refusal(server, "/detokenize", "tokens[1]", tokens=[1, 2**40])


def test_text_far_past_the_context_is_refused_without_being_counted(server):
    message = refusal(server, COMPLETIONS, "prompt", prompt="word " * 4_000_000)
    assert "20000000 bytes" in message and f"context length is {CONTEXT}" in message


def test_errors_have_vllms_types(server):
    def type_of(status, **body):
        return error_of(server.post(CHAT, {"messages": HELLO, **body}), status)["type"]

    assert type_of(400, top_p=7) == "BadRequestError"
    assert type_of(400, top_p="7") == "Bad Request"
    assert type_of(404, model="other") == "NotFoundError"
    assert "tiny" in refusal(server, "/detokenize", "model", 404, model="other", tokens=[])


@pytest.mark.parametrize(
    ("field", "content"),
    [
        ("body", b""),
        ("body", b"[]"),
        ("body", b"7"),
        ("body", b'{"prompt": "a"'),
        ("body", b'{"prompt": "a"} {}'),
        ("body", b'{"prompt": "a",}'),
        ("body", b'{"prompt": "\xff"}'),
        ("body", b'{"prompt": "a\nb"}'),
        ("body", b'{"\\q": 1}'),
        ("prompt", b'{"prompt": "\\ud8 short"}'),
        ("top_p", b'{"prompt": "a", "top_p": 1e999}'),
        ("top_p", b'{"prompt": "a", "top_p": NaN}'),
        ("top_p", b'{"prompt": "a", "top_p": nul}'),
        ("x" + "[0]" * 7, b'{"x":' + b"[" * 100_000 + b"]" * 100_000 + b"}"),
    ],
    ids=lambda value: str(value[:24]),
)
def test_a_body_that_is_not_sound_json_is_refused(server, field, content):
    assert error_of(server.http.post(COMPLETIONS, content=content))["param"] == field


def test_a_body_reads_the_same_however_it_was_saved(server):
    body = {"prompt": 'Ünï "cödé" \U0001f9a9 a/b\\', "echo": True, "max_tokens": 0}
    for content in [
        json.dumps(body).encode(),
        json.dumps(body, ensure_ascii=False).encode("utf-8-sig"),
        json.dumps(body, indent=2).replace("\n", " \r\n").encode() + b"\r\n",
        b'{"prompt": "overridden" , "big": 123456789012345678901234, '
        + json.dumps(body)[1:].encode(),
    ]:
        reply = server.http.post(COMPLETIONS, content=content).json()
        assert reply["choices"][0]["text"] == body["prompt"]


def test_no_damaged_request_gets_a_500_or_bad_json(server):
    call = {"function": {"name": "f", "arguments": '{"a": 1}'}}
    valid = {
        "messages": [
            *showing(data_url(png(1, (2, 2)))),
            {"role": "assistant", "tool_calls": [call]},
        ],
        "tools": TOOLS,
        "tool_choice": "none",
        "stop": ["x"],
        "logit_bias": {"5": 1},
        "logprobs": True,
        "top_logprobs": 1,
        "chat_template_kwargs": {"a": 1},
        "documents": [{}],
        "media_io_kwargs": {"image": {"rgba_background_color": [1, 2, 3]}},
        "mm_processor_kwargs": {"size": {"shortest_edge": 4096}},
        "response_format": {"type": "text"},
    }
    odd = [None, True, -1, 0, 2**64, 1e308, "", "\0", [], [[]], [None], {}, {"type": {}}]
    draw = random.Random(1)

    def with_odd_value(value):
        if not isinstance(value, (dict, list)) or not value or draw.random() < 0.15:
            return draw.choice(odd)
        key = draw.choice(list(value) if isinstance(value, dict) else range(len(value)))
        copy = value.copy()
        copy[key] = with_odd_value(value[key])
        return copy

    def with_odd_byte(text):
        place = draw.randrange(len(text))
        return text[:place] + draw.choice([*'{}[]:,"\\0-e ', ""]) + text[place + 1 :]

    statuses = set()
    for trial in range(900):
        key = draw.choice([*valid, *["messages"] * 8])
        body = {"max_tokens": 1, **valid}
        if trial % 2:
            text = json.dumps({**body, key: with_odd_value(valid[key])})
        else:
            text = with_odd_byte(json.dumps(body))
        response = server.http.post(CHAT, content=text)
        statuses.add(response.status_code)
        if response.status_code == 200:
            strict_json(response.content)
            json.loads(text)  # Nothing malformed was let through.
        else:
            assert error_of(response)["param"], text
    assert statuses == {200, 400}
