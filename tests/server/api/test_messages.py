"""What the chat template is given, and how images enter the prompt."""

import json

import pytest

from tests.server.api.helpers import (
    CHAT,
    HELLO,
    ask,
    chat,
    complete,
    data_url,
    png,
    refusal,
    showing,
    tokens_of,
)

TOOLS = [{"type": "function", "function": {"name": "look", "parameters": {"type": "object"}}}]
PICTURE = data_url(png(1))


def rendered(server, messages=HELLO, **body):
    return chat(server, messages, max_tokens=1, return_prompt_text=True, **body)["prompt_text"]


def variables(mirror, messages=HELLO, **body):
    return json.loads(rendered(mirror, messages, **body).rstrip("."))


def first_logprobs(server, messages, **body):
    reply = chat(server, messages, max_tokens=1, logprobs=True, top_logprobs=5, **body)
    return [top["logprob"] for top in reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]]


def same(logprobs):
    return pytest.approx(logprobs, abs=1e-4)


def test_every_spelling_of_text_is_joined_by_newlines(mirror):
    parts = [
        "a",
        {"type": "text", "text": "b"},
        {"type": "input_text", "text": "c"},
        {"type": "output_text", "text": "d"},
        {"type": "refusal", "refusal": "e"},
        {"type": "thinking", "thinking": "f"},
    ]
    seen = variables(mirror, [{"role": "narrator", "content": parts}])
    assert seen["messages"] == [{"role": "narrator", "content": "a\nb\nc\nd\ne\nf"}]


def test_history_reaches_the_template_parsed(mirror):
    def call(arguments):
        return {"id": "7", "type": "function", "function": {"name": "f", "arguments": arguments}}

    sent = [
        {"role": "assistant", "content": None, "tool_calls": [call('{"b":1,"a":[2.5]}'), call("")]},
        {"role": "tool", "content": "ok", "tool_call_id": "7", "name": "f"},
        {"role": "assistant", "content": "x", "tool_calls": [], "reasoning": "why", "audio": None},
        {"role": "assistant", "reasoning_content": "so"},
    ]
    assert variables(mirror, sent)["messages"] == [
        {"role": "assistant", "content": "", "tool_calls": [call({"b": 1, "a": [2.5]}), call({})]},
        sent[1],
        {"role": "assistant", "content": "x", "reasoning": "why", "reasoning_content": "why"},
        {"role": "assistant", "content": "", "reasoning": "so", "reasoning_content": "so"},
    ]


def test_request_settings_are_laid_over_the_servers(mirror):
    defaults = dict(
        messages=HELLO, tools=None, documents=None, mood="calm", prompt=True, effort=None,
        thinking=None,
    )  # fmt: skip
    assert variables(mirror) == defaults
    documents = [{"title": "t", "text": "x"}]
    assert variables(
        mirror, tools=TOOLS, tool_choice="none", documents=documents, add_generation_prompt=False,
        reasoning_effort="none", chat_template_kwargs={"mood": "glad"},
    ) == dict(
        defaults, tools=TOOLS, documents=documents, prompt=False, effort="none", thinking=False,
        mood="glad",
    )  # fmt: skip
    assert variables(mirror, reasoning_effort="low")["thinking"] is True
    kwargs = {"enable_thinking": False}
    assert not variables(mirror, reasoning_effort="low", chat_template_kwargs=kwargs)["thinking"]


def test_a_null_keyword_is_none_and_replaces_no_value(serve, checkpoint):
    template = "{{ messages[0].content }} {{ [enable_thinking, a, b, c] }}"
    flags = ["--chat-template", template, "--default-chat-template-kwargs", '{"a": 1, "b": null}']
    with serve(checkpoint("llama"), *flags) as server:
        kwargs = {"enable_thinking": None, "a": None, "c": {"d": None}}
        assert rendered(server).endswith("[Undefined, 1, None, Undefined]")
        text = rendered(server, chat_template_kwargs=kwargs)
        assert text.endswith("[None, 1, None, {'d': None}]")
        assert "[True, " in rendered(server, chat_template_kwargs=kwargs, reasoning_effort="low")


def test_truncation_keeps_the_special_tokens_that_the_tokenizer_adds(narrow):
    def kept(prompt, most, **body):
        reply = complete(narrow, prompt, truncate_prompt_tokens=most, return_token_ids=True, **body)
        return reply["choices"][0]["prompt_token_ids"]

    text = "Once upon a time, far away"
    bos, *ids = ask(narrow, "/tokenize", prompt=text)["tokens"]
    assert kept(text, 3) == kept(text, 3, truncation_side="left") == [bos, *ids[-2:]]
    assert kept(text, 3, truncation_side="right") == [bos, *ids[:2]]
    assert kept(text, 1) == [bos]
    assert kept(text, 3, add_special_tokens=False) == kept([bos, *ids], 3) == ids[-3:]
    assert kept(text * 5000, 3) == [bos, *ids[-2:]]

    whole = ask(narrow, "/tokenize", messages=HELLO)["tokens"]
    reply = chat(narrow, truncate_prompt_tokens=3, add_special_tokens=True, return_token_ids=True)
    assert reply["prompt_token_ids"] == [bos, *whole[-2:]]


def test_a_templates_own_refusal_reaches_the_client(mirror):
    body = dict(messages=HELLO, chat_template_kwargs={"mood": "cross"})
    assert "not today" in refusal(mirror, CHAT, "messages", **body)


def test_the_final_message_can_be_continued_and_echoed(server):
    messages = [*HELLO, {"role": "assistant", "content": "Well,"}]
    assert rendered(server, messages, continue_final_message=True).endswith("assistant\nWell,")
    plain, echoed = (
        chat(server, messages, continue_final_message=True, echo=echo)["choices"][0]["message"]
        for echo in (False, True)
    )
    assert echoed["content"] == "Well," + plain["content"]


def test_special_tokens_are_added_to_plain_prompts_but_not_to_chats(narrow):
    def count(**body):
        return ask(narrow, "/tokenize", **body)["count"]

    assert count(prompt="Hi") == count(prompt="Hi", add_special_tokens=False) + 1
    assert count(messages=HELLO) == count(messages=HELLO, add_special_tokens=True) - 1


def test_every_spelling_of_an_image_gives_the_same_answer(server):
    expected = first_logprobs(server, showing(PICTURE))
    for part in [
        {"type": "image_url", "image_url": {"url": PICTURE, "detail": "low"}, "uuid": "one"},
        {"type": "image_url", "image_url": PICTURE},
        {"type": "input_image", "image_url": PICTURE},
        {"image_url": PICTURE},
    ]:
        messages = [{"role": "user", "content": [part, "What is this?"]}]
        assert first_logprobs(server, messages) == same(expected)


def test_caches_tell_pictures_and_their_options_apart(server):
    clear = data_url(png(2, mode="RGBA"))
    black = {"media_io_kwargs": {"image": {"rgba_background_color": [0, 0, 0]}}}
    larger = {"mm_processor_kwargs": {"min_pixels": 300 * 300, "max_pixels": 400 * 400}}
    cases = [
        (showing(clear), {}),
        (showing(clear), black),
        (showing(clear), larger),
        (showing(PICTURE), {}),
        (showing(clear, PICTURE), {}),
        (showing(PICTURE, clear), {}),
        (showing(data_url(png(3)), data_url(png(3))), {}),
    ]
    cold = [first_logprobs(server, messages, **body) for messages, body in cases]
    for i, (messages, body) in enumerate(cases):
        assert first_logprobs(server, messages, **body) == same(cold[i])
        assert all(other != same(cold[i]) for other in cold[:i])


def test_tokenize_expands_images_as_chat_does(server):
    messages = [*showing(PICTURE), {**showing(data_url(png(4, (64, 160))))[0], "role": "tool"}]
    reply = chat(server, messages, return_token_ids=True)
    counted = ask(server, "/tokenize", messages=messages, return_token_strs=True)
    assert counted["tokens"] == reply["prompt_token_ids"]
    assert reply["usage"]["prompt_tokens"] == counted["count"]
    placeholders = counted["token_strs"].count("<|image_pad|>")
    assert placeholders > 2
    assert reply["usage"]["prompt_tokens_details"]["multimodal_tokens"] == {"image": placeholders}


def test_a_typed_placeholder_binds_no_image(server):
    [placeholder] = tokens_of(server, "<|image_pad|>")
    typed = [{"role": "user", "content": "<|vision_start|><|image_pad|><|vision_end|>"}]
    alone, both = (
        chat(server, before + showing(PICTURE), return_token_ids=True)["prompt_token_ids"]
        for before in ([], typed)
    )
    assert both.count(placeholder) == alone.count(placeholder) + 1
    assert both[-len(alone) :] == alone


def test_a_template_that_takes_strings_gets_images_before_the_text(mirror):
    messages = [{"role": "user", "content": ["Look", {"image_url": PICTURE}]}]
    text = rendered(mirror, messages, chat_template_kwargs={"plain": True})
    assert text == "<|vision_start|><|image_pad|><|vision_end|>\nLook."


@pytest.mark.parametrize(("copies", "fault"), [(0, "dropped"), (2, "repeated")])
def test_a_template_must_place_each_image_once(mirror, copies, fault):
    body = dict(messages=showing(PICTURE), chat_template_kwargs={"plain": True, "copies": copies})
    assert fault in refusal(mirror, CHAT, "messages", **body)


def test_the_servers_limits_on_media_hold(mirror, narrow):
    message = refusal(mirror, CHAT, "messages[0].content[2]", messages=showing(*[PICTURE] * 3))
    assert "--limit-mm-per-prompt" in message
    kwargs = {"max_pixels": 10000}
    refusal(mirror, CHAT, "mm_processor_kwargs", messages=HELLO, mm_processor_kwargs=kwargs)
    assert "text only" in refusal(narrow, CHAT, "messages[0].content[0]", messages=showing(PICTURE))


def test_what_cannot_fit_is_refused_before_pictures_are_decoded(server):
    whole = png(5, (256, 256))
    damaged = data_url(whole[: len(whole) // 2])
    refusal(server, CHAT, "messages[0].content[1]", messages=showing(PICTURE, damaged))
    assert "context length" in refusal(server, CHAT, "messages", messages=showing(*[damaged] * 20))
    refusal(server, CHAT, "max_tokens", messages=showing(damaged), max_tokens=2000)
    body = dict(messages=showing(PICTURE), truncate_prompt_tokens=4)
    refusal(server, CHAT, "truncate_prompt_tokens", **body)
