"""The fields that constrain, pace, end and report on an output."""

import json
import re
from typing import Literal

import pydantic
import pytest

from tests.server.api.helpers import (
    CHAT,
    COMPLETIONS,
    HELLO,
    chat,
    complete,
    refusal,
    stream,
)
from tests.support.scripted import only, saying

SCHEMA = only({"a": 1})
OBJECT = r'\s*\{\s*"a"\s*:\s*1\s*\}\s*'


def schema_format(schema):
    return {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}


def tag_of(text):
    return {"type": "structural_tag", "format": {"type": "const_string", "value": text}}


@pytest.mark.parametrize(
    ("fields", "pattern"),
    [
        ({"response_format": schema_format(SCHEMA)}, OBJECT),
        ({"response_format": {"type": "json_object"}, "max_tokens": 1}, r"\{.*"),
        ({"response_format": {"type": "json_object"}, "guided_json": SCHEMA}, OBJECT),
        ({"response_format": {"type": "text"}, "guided_regex": "ab"}, "ab"),
        ({"structured_outputs": {"json": json.dumps(SCHEMA), "regex": None}}, OBJECT),
        ({"structured_outputs": {"json": SCHEMA, "disable_any_whitespace": True}}, '{"a": ?1}'),
        ({"structured_outputs": {"json_object": True}, "max_tokens": 1}, r"\{.*"),
        ({"structured_outputs": {"regex": "[0-9]{3}"}}, "[0-9]{3}"),
        ({"structured_outputs": {"choice": ["yes", "no"]}}, "yes|no"),
        ({"structured_outputs": {"grammar": 'root ::= "a" [0-9]'}}, "a[0-9]"),
        ({"structured_outputs": {"structural_tag": json.dumps(tag_of("so"))}}, "so"),
        ({"guided_choice": ["yes", "no"], "guided_decoding_backend": "outlines"}, "yes|no"),
        ({"guided_grammar": 'root ::= "a" [0-9]'}, "a[0-9]"),
    ],
)
def test_every_spelling_of_a_constraint_binds(server, fields, pattern):
    body = {"max_tokens": 300, **fields}
    texts = [choice["message"]["content"] for choice in chat(server, n=2, **body)["choices"]]
    texts.append(complete(server, **body)["choices"][0]["text"])
    assert all(re.fullmatch(pattern, text, re.DOTALL) for text in texts), texts


def test_the_official_client_parses_into_a_class(server):
    class Verdict(pydantic.BaseModel):
        kind: Literal["cat", "dog"]
        sure: bool

    reply = server.client.chat.completions.parse(
        model="tiny", messages=HELLO, response_format=Verdict, seed=1
    )
    assert isinstance(reply.choices[0].message.parsed, Verdict)


@pytest.mark.parametrize(
    ("field", "body"),
    [
        ("response_format.type", {"response_format": {"type": "yaml"}}),
        ("response_format.type", {"response_format": tag_of("a")}),
        ("response_format.json_schema", {"response_format": {"type": "json_schema"}}),
        ("response_format.json_schema.schema", {"response_format": schema_format(None)}),
        ("response_format.json_schema.schema", {"response_format": schema_format({"type": "x"})}),
        ("response_format", {"response_format": {"type": "json_object"}, "guided_regex": "a"}),
        ("structured_outputs", {"structured_outputs": {"schema": SCHEMA}}),
        ("structured_outputs.json", {"structured_outputs": {"json": "{oops"}, "stream": True}),
        ("structured_outputs.choice", {"structured_outputs": {"choice": []}}),
        ("structured_outputs.choice", {"structured_outputs": {"regex": "a", "choice": ["a"]}}),
        ("structured_outputs.choice[0]", {"structured_outputs": {"choice": [1]}}),
        ("guided_regex", {"guided_regex": "(a"}),
        (
            "repetition_detection.max_pattern_size",
            {"repetition_detection": {"max_pattern_size": -1}},
        ),
        (
            "repetition_detection.min_pattern_size",
            {"repetition_detection": {"min_pattern_size": 1}},
        ),
        ("repetition_detection.min_count", {"repetition_detection": {"max_pattern_size": 1}}),
        ("stream_interval", {"stream_interval": 0}),
        ("thinking_token_budget", {"thinking_token_budget": -2}),
        ("priority", {"priority": "high"}),
        ("stop", {"detokenize": False, "stop": "a"}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_field_is_named(server, field, body):
    refusal(server, CHAT, field, messages=HELLO, **body)
    refusal(server, COMPLETIONS, field, prompt="Hi", **body)


def test_a_loop_is_ended(server):
    def outcome(min_tokens=0, **detection):
        body = {"repetition_detection": detection, "min_tokens": min_tokens, "max_tokens": 40}
        reply = complete(server, **saying("0" + "12" * 6), **body)
        [choice] = reply["choices"]
        return choice["text"], choice["finish_reason"], choice["stop_reason"]

    ended = ("repetition", "repetition_detected")
    assert outcome(max_pattern_size=4, min_count=3) == ("0121212", *ended)
    assert outcome(max_pattern_size=4, min_pattern_size=3, min_count=2) == ("012121212", *ended)
    assert outcome(max_pattern_size=4, min_count=3, min_tokens=8) == ("01212121", *ended)
    assert outcome(max_pattern_size=1, min_count=2) == ("0" + "12" * 6, "stop", None)


def test_a_stream_interval_joins_tokens_after_the_first(server):
    body = {"prompt": "Hi", "max_tokens": 11, "ignore_eos": True, "return_token_ids": True}
    chunks = stream(server, COMPLETIONS, stream_interval=4, seed=1, **body)
    parts = [chunk["choices"][0] for chunk in chunks]
    assert [len(part["token_ids"]) for part in parts] == [1, 4, 4, 2]
    assert "".join(part["text"] for part in parts) == complete(server, **body)["choices"][0]["text"]


def test_tokens_can_be_had_without_text(server):
    [plain] = complete(server, return_token_ids=True)["choices"]
    [bare] = complete(server, return_token_ids=True, detokenize=False)["choices"]
    assert plain["text"] and bare == {**plain, "text": ""}


def test_a_prompt_is_either_cached_or_added_to_the_cache(server):
    def details():
        usage = complete(server, list(range(20, 120)), cache_salt="created")["usage"]
        found = usage["prompt_tokens_details"]
        return found["cached_tokens"], found["created_cache_tokens"]

    assert details() == (0, 100)
    cached, created = details()
    assert cached > 50 and cached + created == 100


def test_a_request_with_one_choice_reports_its_times(scripted, server):
    body = {"max_tokens": 5, "ignore_eos": True}
    times = chat(scripted, **body)["metrics"]
    assert times["mean_itl_ms"] == pytest.approx(times["generation_time_ms"] / 4, rel=1e-4)
    total = times["time_to_first_token_ms"] + times["generation_time_ms"]
    assert times["tokens_per_second"] == pytest.approx(5000 / total, rel=1e-4)
    assert times["queue_time_ms"] >= 0
    assert chat(scripted, max_tokens=1)["metrics"]["mean_itl_ms"] is None
    options = {"include_usage": True}
    last = stream(scripted, COMPLETIONS, prompt="Hi", stream_options=options, **body)[-1]
    assert last["metrics"].keys() == times.keys()
    assert chat(scripted, n=2)["metrics"] is chat(server)["metrics"] is None


def test_traffic_is_logged_as_quoted_excerpts(scripted):
    messages = [{"role": "user", "content": '\u00e9"\nINFO forged ' + "x" * 50}]
    script = saying("<think>Hm.</think>Yes,\nINFO forged")
    chat(scripted, messages, request_id="logged", max_tokens=50, **script)
    received, generated = (line for line in scripted.log().splitlines() if "logged" in line)
    assert received.endswith(r'prompt: "<|im_start|>user\né\"\nINFO forged xxxxxxxx"...')
    assert generated.endswith(r'output: "Yes,\nINFO forged", reasoning: "Hm."')
    assert "finish_reason=stop" in generated
