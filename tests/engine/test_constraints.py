"""A model with random weights writes nothing valid by itself, so these test only the masks."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import jsonschema
import openai
import pytest

SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "minLength": 2, "maxLength": 9},
        "code": {"type": "string", "pattern": "^[A-Fé]{2}-[0-9]{3}$"},
        "count": {"type": "integer", "minimum": -20, "maximum": 300},
        "parts": {"type": "array", "items": {"$ref": "#/$defs/part"}, "minItems": 1, "maxItems": 2},
    },
    "required": ["name", "code", "count", "parts"],
    "additionalProperties": False,
    "$defs": {"part": {"oneOf": [{"enum": ["a", 'b"']}, {"type": ["boolean", "null"]}]}},
}
PATTERN = r"([a-z]{3,9} ){12}\d{2}€"
CHOICES = ["yes", "no", "jein ✓"]
SUMS = 'root ::= term ("+" term){1,3}\nterm ::= [1-9] | "(" [1-9] "*" [1-9] ")"'
CASES = [
    (
        {"json": SCHEMA, "whitespace_pattern": "[ ]?"},
        lambda text: jsonschema.validate(json.loads(text), SCHEMA) is None,
    ),
    ({"regex": PATTERN}, lambda text: re.fullmatch(PATTERN, text)),
    ({"choice": CHOICES}, lambda text: text in CHOICES),
    (
        {"grammar": SUMS},
        lambda text: re.fullmatch(r"(\d|\(\d\*\d\))(\+(\d|\(\d\*\d\))){1,3}", text),
    ),
]
FLAGS = ["--dtype", "float32", "--reasoning-parser", "qwen3"]
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


def ask(server, constraint=None, *, seed=0, max_tokens=150, n=1, **fields):
    return server.client.chat.completions.create(
        model=server.model,
        messages=[{"role": "user", "content": f"ba {seed}"}],
        seed=seed,
        max_tokens=max_tokens,
        n=n,
        extra_body={"structured_outputs": constraint, **NO_THINKING, **fields},
    )


def answer(*args, **kwargs):
    return ask(*args, **kwargs).choices[0].message.content


def tokens_of(server, text):
    return server.post("/tokenize", {"prompt": text, "add_special_tokens": False}).json()["tokens"]


@pytest.fixture(scope="module")
def server(serve, checkpoint):
    with serve(checkpoint("llama"), *FLAGS) as running:
        yield running


@pytest.mark.parametrize(("constraint", "is_valid"), CASES, ids=[next(iter(c)) for c, _ in CASES])
def test_every_choice_is_valid(server, constraint, is_valid):
    choices = ask(server, constraint, n=24).choices
    for choice in choices:
        assert choice.finish_reason == "stop"
        assert is_valid(choice.message.content), choice.message.content
    assert len({choice.message.content for choice in choices}) > 1


def test_neither_company_nor_preemption_changes_an_answer(server, serve, checkpoint):
    def run(where, seed):
        constraint = [CASES[0][0], CASES[1][0], None][seed % 3]
        return answer(where, constraint, seed=seed, max_tokens=120, ignore_eos=True)

    seeds = range(9)
    alone = [run(server, seed) for seed in seeds]
    small = ["--kv-cache-memory-bytes", "300K", "--max-model-len", 200]
    with serve(checkpoint("llama"), *FLAGS, *small) as crowded, ThreadPoolExecutor(9) as pool:
        assert list(pool.map(lambda seed: run(crowded, seed), seeds)) == alone
        assert "preemptions" in crowded.log()
    assert all(CASES[seed % 3][1](alone[seed]) for seed in seeds if seed % 3 < 2)


def test_other_settings_cannot_break_the_constraint(server):
    def token(text):
        return tokens_of(server, text)[0]

    constraint = {"regex": "[ab]{1,12}"}
    assert answer(server, constraint, logit_bias={token("z"): 100, token("b"): 50})[0] == "b"
    assert answer(server, constraint, allowed_token_ids=[token("a"), token("z")]) == "a" * 12
    assert len(answer(server, constraint, min_tokens=100)) == 12
    eager = {"stop_token_ids": [token("z")], "logit_bias": {token("z"): 100}}
    stopped = ask(server, {"regex": "aaa+"}, **eager)
    assert stopped.choices[0].message.content == "aaa"
    assert stopped.choices[0].stop_reason == token("z")
    padded = ask(server, {"choice": CHOICES}, ignore_eos=True, max_tokens=30)
    assert padded.usage.completion_tokens == 30 and padded.choices[0].message.content in CHOICES

    with ThreadPoolExecutor(1) as pool:
        beside = pool.submit(answer, server, {"regex": PATTERN})
        with pytest.raises(openai.BadRequestError, match="no further token"):
            ask(server, {"regex": "aab"}, allowed_token_ids=[token("a")])
        assert re.fullmatch(PATTERN, beside.result())


def test_the_constraint_follows_reasoning_that_the_budget_ends(server):
    closer = tokens_of(server, "</think>")
    reply = server.post(
        "/v1/chat/completions",
        {
            "messages": [
                {"role": "user", "content": "ba"},
                {"role": "assistant", "content": "<think>"},
            ],
            "continue_final_message": True,
            "add_generation_prompt": False,
            "structured_outputs": {"choice": CHOICES},
            "thinking_token_budget": 7,
            "return_token_ids": True,
            "min_tokens": 8,
            "seed": 1,
        },
    )
    assert reply.status_code == 200, reply.text
    choice = reply.json()["choices"][0]
    assert choice["token_ids"][7 : 7 + len(closer)] == closer
    assert choice["message"]["reasoning"] and choice["message"]["content"] in CHOICES


def test_a_schema_that_cannot_be_enforced_is_refused(server):
    schema = {"properties": {"tags": {"type": "array", "contains": {}}}}
    with pytest.raises(openai.BadRequestError, match=r"properties/tags.*contains"):
        ask(
            server,
            response_format={"type": "json_schema", "json_schema": {"name": "a", "schema": schema}},
        )


def test_a_grammar_that_is_too_slow_fails_alone(server):
    ambiguous = {"grammar": "root ::= part\npart ::= [a-z ] | part part | part part part"}
    with ThreadPoolExecutor(1) as pool:
        beside = pool.submit(answer, server, {"regex": PATTERN})
        with pytest.raises(openai.BadRequestError, match="takes too long to follow"):
            ask(server, ambiguous, max_tokens=2000, min_tokens=2000)
        assert re.fullmatch(PATTERN, beside.result())
    assert re.fullmatch("[a-z ]+", answer(server, ambiguous, max_tokens=2))
    assert answer(server, {"choice": CHOICES}) in CHOICES


def test_a_model_that_favours_white_space_still_ends(server):
    schema = {"properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    for blank in "\n \t":
        bias = {tokens_of(server, blank)[0]: 100}
        [choice] = ask(server, {"json": schema}, logit_bias=bias, max_tokens=400).choices
        assert choice.finish_reason == "stop"
        jsonschema.validate(json.loads(choice.message.content), schema)


def test_a_bounded_string_may_hold_escapes(server):
    bias = {tokens_of(server, "\\")[0]: 100}
    for limit in ({"maxLength": 3}, {"pattern": "^.{3}$"}):
        assert json.loads(answer(server, {"json": limit}, logit_bias=bias)) == "\\" * 3


def test_a_priority_needs_the_priority_policy(server):
    with pytest.raises(openai.BadRequestError, match="--scheduling-policy priority"):
        ask(server, priority=1)
