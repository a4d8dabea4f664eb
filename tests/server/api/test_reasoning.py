"""Reasoning: how it is set apart, switched, limited and counted."""

import json

from tests.server.api.helpers import (
    CHAT,
    COMPLETIONS,
    HELLO,
    chat,
    complete,
    refusal,
    stream,
    tokens_of,
)
from tests.server.api.outputs import answer
from tests.support.scripted import only, saying

FORMAT = {"type": "json_schema", "json_schema": {"name": "n", "schema": only({"a": "</think>"})}}


def test_the_prompt_decides_where_reasoning_starts(scripted):
    def said(text, messages=HELLO, **fields):
        return answer(scripted, messages, **saying(text), **fields)[:2]

    assert said("<think>\nHm, \u00e9.\n</think>\n\nYes.") == ("Hm, \u00e9.", "Yes.")
    assert said("Yes.") == (None, "Yes.")
    assert said("Hm.</think>Yes.", reasoning_effort="high") == ("Hm.", "Yes.")
    assert said("Hm.", chat_template_kwargs={"enable_thinking": True}) == ("Hm.", None)
    assert said("<think>", reasoning_effort="none") == (None, "<think>")
    assert said("Yes.", [{"role": "user", "content": "What is <think>"}]) == (None, "Yes.")
    begun = [*HELLO, {"role": "assistant", "content": "<think>Hm"}]
    assert said(".</think>Yes.", begun, continue_final_message=True) == (".", "Yes.")


def test_reasoning_can_be_left_out(scripted):
    body = {**saying("<think>Hm.</think>Yes."), "include_reasoning": False, "max_tokens": 40}
    assert answer(scripted, **body)[:2] == (None, "Yes.")
    reply = chat(scripted, **body, logprobs=True, return_token_ids=True)
    assert reply["choices"][0]["logprobs"] is reply["choices"][0]["token_ids"] is None
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] > 0


def test_a_budget_ends_the_reasoning_with_the_configured_words(thinker):
    body = {"reasoning_effort": "low", "thinking_token_budget": 6, "max_tokens": 30}
    body["allowed_token_ids"] = tokens_of(thinker, "7")
    words = len(tokens_of(thinker, " Enough."))
    assert answer(thinker, **body)[:2] == ("777777 Enough.", "7" * (30 - 6 - words - 1))
    usage = chat(thinker, **body)["usage"]
    assert usage["completion_tokens_details"] == {"reasoning_tokens": 6 + words}

    options = {"include_usage": True, "continuous_usage_stats": True}
    chunks = stream(thinker, CHAT, messages=HELLO, stream_options=options, **body)
    counts = [chunk["usage"]["completion_tokens_details"]["reasoning_tokens"] for chunk in chunks]
    assert counts[:7] == list(range(7)) and counts[-1] == 6 + words
    assert answer(thinker, **{**body, "thinking_token_budget": -1})[:2] == ("7" * 30, None)


def test_a_format_starts_after_the_reasoning_or_at_once_without_any(thinker, scripted):
    def reply(server, effort):
        fields = {"reasoning_effort": effort, "thinking_token_budget": 4}
        reasoning, content, _, _ = answer(server, response_format=FORMAT, **fields)
        assert json.loads(content) == {"a": "</think>"}
        return reasoning

    assert reply(thinker, "low").endswith("Enough.")
    assert reply(thinker, "none") is None
    assert reply(scripted, "low") is None  # Its grammars bind from the first token.


def test_a_model_may_open_its_own_reasoning_before_a_format(thinker):
    [opener] = tokens_of(thinker, "<think>")
    fields = {"response_format": FORMAT, "thinking_token_budget": 3}
    eager = answer(thinker, logit_bias={opener: 100}, **fields)
    unwilling = answer(thinker, logit_bias={opener: -100}, **fields)
    assert (eager.reasoning, unwilling.reasoning) == ("Enough.", None)
    assert json.loads(eager.content) == json.loads(unwilling.content) == {"a": "</think>"}


def test_completions_are_not_split_but_have_a_budget(thinker):
    body = {"thinking_token_budget": 0, "skip_special_tokens": False, **saying("Yes.")}
    text = complete(thinker, "Well? <think>", max_tokens=40, **body)["choices"][0]["text"]
    assert text.startswith(" Enough.</think>") and text.endswith("Yes.")


def test_a_missing_flag_is_named_with_the_parser_that_fits(server, narrow):
    def advice(server):
        field = "thinking_token_budget"
        return refusal(server, COMPLETIONS, field, prompt="Hi", **{field: 5})

    assert advice(server).endswith("--reasoning-parser qwen3")
    assert "none of deepseek_r1, gemma4, glm45" in advice(narrow)


def test_only_a_model_that_reasons_needs_a_parser_to_leave_it_out(serve, checkpoint, server):
    assert chat(server, include_reasoning=False)["choices"] == chat(server)["choices"]
    template = "{{ messages[0].content }}<think>"
    with serve(checkpoint("llama"), "--chat-template", template) as thinking:
        body = {"messages": HELLO, "include_reasoning": False}
        message = refusal(thinking, CHAT, "include_reasoning", **body)
    assert message.endswith("--reasoning-parser deepseek_r1")
