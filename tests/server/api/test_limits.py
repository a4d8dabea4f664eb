"""Each limit lets a request at it through, and refuses one past it with the setting to raise."""

import json

import pytest

from tests.server.api.helpers import CHAT, COMPLETIONS, HELLO, chat, error_of, refusal
from tests.support.traffic import metrics_once

MESSAGES = "/v1/messages"
RESPONSES = "/v1/responses"

TIGHT = {
    "VLLM_HTTP_MAX_REQUEST_BODY_SIZE": "100000",
    "FOVEAL_MAX_JSON_DEPTH": "12",
    "FOVEAL_MAX_JSON_VALUES": "5000",
    "FOVEAL_MAX_MESSAGES": "6",
    "FOVEAL_MAX_TOOLS": "3",
    "VLLM_MAX_STOP_STRINGS": "2",
    "FOVEAL_MAX_STOP_LENGTH": "10",
    "VLLM_MAX_STOP_TOKEN_IDS": "5",
    "FOVEAL_MAX_LISTED_TOKENS": "40",
    "VLLM_MAX_N_SEQUENCES": "8",
    "VLLM_MAX_COMPLETION_PROMPTS": "4",
    "VLLM_MAX_TOKENIZE_TOKENS": "50",
    "FOVEAL_MAX_REPLY_SIZE": "8000",
    "FOVEAL_MAX_TEMPLATE_STEPS": "1000",
    "FOVEAL_MAX_TEMPLATE_MEMORY": "200000",
    "FOVEAL_MAX_GRAMMAR_SIZE": "16K",
}
TEMPLATE = (
    "{% for i in range(spins | default(0)) %}{% endfor %}"
    "{% for tool in tools or [] %}{{ tool.function.name }}{% endfor %}"
    "{% for m in messages %}{{ m.content[:20] }}"
    "{% for call in m.tool_calls %}{{ call.function.name }}{% endfor %}{% endfor %} said"
)
PART = {"type": "text", "text": "a"}


@pytest.fixture(scope="module")
def tight(serve, checkpoint):
    flags = ["--chat-template", TEMPLATE, "--h11-max-incomplete-event-size", "2K"]
    with serve(checkpoint("llama"), *flags, "--max-model-len", 512, env=TIGHT) as running:
        yield running


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


def user(content):
    return [{"role": "user", "content": content}]


EIGHTY_KEYS = {" " * size: 0 for size in range(80)}  # A template may leave out white space.


def calls(*arguments):
    made = [{"function": {"name": "f", "arguments": json.dumps(each)}} for each in arguments]
    return [{"role": "assistant", "tool_calls": made}]


def tools(count, **more):
    return [{"type": "function", "name": f"f{i}", **more} for i in range(count)]


# By setting: the route, a request of a given size, a size that fits and one that does not.
CASES = [
    ("FOVEAL_MAX_JSON_DEPTH", CHAT, lambda n: {"x": nested(n)}, 12, 13),
    (
        "FOVEAL_MAX_JSON_DEPTH",
        CHAT,
        lambda n: {"guided_json": json.dumps({"x": nested(n)})},
        11,
        12,
    ),
    ("FOVEAL_MAX_JSON_VALUES", CHAT, lambda n: {"x": [10] * n}, 4700, 5000),
    ("FOVEAL_MAX_JSON_VALUES", CHAT, lambda n: {"x": dict.fromkeys(range(n), 1)}, 180, 200),
    ("FOVEAL_MAX_JSON_VALUES", CHAT, lambda n: {"x": ['\\",[{\\'] * n}, 585, 625),
    ("FOVEAL_MAX_JSON_VALUES", CHAT, lambda n: {"messages": calls(*[EIGHTY_KEYS] * n)}, 2, 3),
    ("FOVEAL_MAX_MESSAGES", CHAT, lambda n: {"messages": HELLO * n}, 6, 7),
    ("FOVEAL_MAX_MESSAGES", CHAT, lambda n: {"messages": user([PART] * n) * 2}, 3, 4),
    ("FOVEAL_MAX_MESSAGES", CHAT, lambda n: {"messages": calls(*[{}] * n)}, 6, 7),
    ("FOVEAL_MAX_MESSAGES", MESSAGES, lambda n: {"messages": HELLO * n}, 6, 7),
    ("FOVEAL_MAX_MESSAGES", MESSAGES, lambda n: {"messages": user([PART] * n)}, 6, 7),
    ("FOVEAL_MAX_MESSAGES", RESPONSES, lambda n: {"input": HELLO * n}, 6, 7),
    (
        "FOVEAL_MAX_TOOLS",
        CHAT,
        lambda n: {"tools": [{"function": tool} for tool in tools(n)], "tool_choice": "none"},
        3,
        4,
    ),
    ("FOVEAL_MAX_TOOLS", RESPONSES, lambda n: {"tools": tools(n), "tool_choice": "none"}, 3, 4),
    ("VLLM_MAX_STOP_STRINGS", CHAT, lambda n: {"stop": ["x"] * n}, 2, 3),
    ("FOVEAL_MAX_STOP_LENGTH", CHAT, lambda n: {"stop": "x" * n}, 10, 11),
    ("VLLM_MAX_STOP_TOKEN_IDS", CHAT, lambda n: {"stop_token_ids": [*range(n)]}, 5, 6),
    (
        "FOVEAL_MAX_LISTED_TOKENS",
        CHAT,
        lambda n: {"n": 2, "logit_bias": dict.fromkeys(range(n), 1)},
        20,
        21,
    ),
    ("VLLM_MAX_N_SEQUENCES", COMPLETIONS, lambda n: {"prompt": ["a", "b"], "n": n}, 4, 5),
    ("VLLM_MAX_COMPLETION_PROMPTS", COMPLETIONS, lambda n: {"prompt": ["a"] * n}, 4, 5),
    ("--max-logprobs", CHAT, lambda n: {"logprobs": True, "top_logprobs": n}, 20, 21),
    ("--max-tokenize-tokens", "/tokenize", lambda n: {"prompt": "\x07" * n}, 40, 60),
    ("--max-tokenize-tokens", "/detokenize", lambda n: {"tokens": [5] * n}, 50, 51),
    (
        "FOVEAL_MAX_REPLY_SIZE",
        COMPLETIONS,
        lambda n: {"prompt": [5] * n, "prompt_logprobs": 0},
        99,
        101,
    ),
    (
        "FOVEAL_MAX_REPLY_SIZE",
        COMPLETIONS,
        lambda n: {"prompt": [5] * 300, "return_token_ids": True, "n": n},
        3,
        4,
    ),
    (
        "FOVEAL_MAX_REPLY_SIZE",
        COMPLETIONS,
        lambda n: {"logprobs": 0, "ignore_eos": True, "n": 2, "max_tokens": n},
        45,
        46,
    ),
    (
        "FOVEAL_MAX_TEMPLATE_STEPS",
        CHAT,
        lambda n: {"chat_template_kwargs": {"spins": n}},
        99,
        1001,
    ),
    ("FOVEAL_MAX_TEMPLATE_MEMORY", CHAT, lambda n: {"messages": user(" " * n)}, 50000, 50001),
    ("FOVEAL_MAX_GRAMMAR_SIZE", CHAT, lambda n: {"guided_json": "{}".ljust(n)}, 16384, 16385),
    ("FOVEAL_MAX_GRAMMAR_SIZE", CHAT, lambda n: {"guided_regex": "[ab]" * n}, 300, 320),
    ("VLLM_HTTP_MAX_REQUEST_BODY_SIZE", CHAT, lambda n: {"x": "a" * n}, 99000, 100000),
]
USUAL = {
    CHAT: {"messages": HELLO, "max_tokens": 1},
    MESSAGES: {"messages": HELLO, "max_tokens": 1},
    COMPLETIONS: {"prompt": "a", "max_tokens": 1},
    RESPONSES: {"input": "a", "max_output_tokens": 1},
}


@pytest.mark.parametrize(
    ("setting", "path", "body", "fits", "too_much"), CASES, ids=[case[0] for case in CASES]
)
def test_a_limit_names_its_setting(tight, setting, path, body, fits, too_much):
    within, past = (tight.post(path, USUAL.get(path, {}) | body(n)) for n in (fits, too_much))
    assert within.status_code == 200, within.text
    assert past.status_code == (413 if "BODY" in setting else 400), past.text
    assert setting in past.json()["error"]["message"]


def test_malformed_text_is_held_to_the_limit_on_values_too(tight):
    for unit in (b"]", b",", b"\x80 "):
        error = error_of(tight.http.post(CHAT, content=b"{" + unit * 6000))
        assert "FOVEAL_MAX_JSON_VALUES" in error["message"]


def test_headers_have_a_limit(tight):
    assert tight.http.get("/health", headers={"X": "a" * 1500}).status_code == 200
    error = error_of(tight.http.get("/health", headers={"X": "a" * 2500}), 431)
    assert "--h11-max-incomplete-event-size" in error["message"]


def test_a_reply_that_outgrows_its_limit_frees_the_engine(tight):
    body = {"prompt": "a", "n": 8, "max_tokens": 500, "ignore_eos": True, "stream": True}
    assert "FOVEAL_MAX_REPLY_SIZE" in tight.post(COMPLETIONS, body).text
    metrics_once(tight, "kv_cache_usage_perc", 0)


def test_a_grammar_that_compiles_too_slowly_is_given_up(serve, checkpoint):
    env = {"FOVEAL_GRAMMAR_COMPILE_TIMEOUT": "0.02"}
    with serve(checkpoint("llama"), env=env) as server:
        slow = "".join(
            f"[^{letter}]{{1,120}}{letter}" for letter in "abcdefghijklmnopqrstuvwxyz" * 5
        )
        for pattern in (slow, "((.?){1,10}){1,100}" * 8):  # Many quick steps, and a few long ones.
            message = refusal(server, CHAT, "guided_regex", messages=HELLO, guided_regex=pattern)
            assert "FOVEAL_GRAMMAR_COMPILE_TIMEOUT" in message
        chat(server)
