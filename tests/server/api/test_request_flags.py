"""Flags that decide what a request may bring: a template, an effort, a file of some size."""

import pytest

from tests.server.api.helpers import (
    CHAT,
    HELLO,
    ask,
    chat,
    data_url,
    png,
    refusal,
    showing,
    text_of,
)
from tools.server import StartError


@pytest.fixture(scope="module")
def flagged(serve, checkpoint):
    flags = [
        *("--trust-request-chat-template", "--reasoning-effort-map", '{"minimal": "none"}'),
        *("--media-io-kwargs.image.max_filesize_mb", 0.01),
        *("--enable-scale-out", "--enable-prompt-token-ids"),
    ]
    with serve(checkpoint("qwen3_vl"), *flags) as running:
        yield running


def prompt_of(server, **fields):
    text = chat(server, return_prompt_text=True, **fields)["prompt_text"]
    assert text_of(server, ask(server, "/tokenize", messages=HELLO, **fields)["tokens"]) == text
    return text


def test_a_trusted_request_brings_its_own_template(flagged):
    assert prompt_of(flagged, chat_template="[{{ messages[0].content }}]") == "[Hello there]"
    assert prompt_of(flagged).startswith("<|im_start|>user")
    for bad in ["{% if %}", "x" * 2**21, 1]:
        refusal(flagged, CHAT, "chat_template", messages=HELLO, chat_template=bad)


def test_an_effort_is_mapped(flagged, serve, checkpoint):
    template = "{{ messages[0].content }}: {{ reasoning_effort }} {{ enable_thinking }}"

    def shown(effort):
        return prompt_of(flagged, chat_template=template, reasoning_effort=effort)

    assert shown("minimal") == "Hello there: none False"
    assert shown("low") == "Hello there: low True"
    for bad in ['{"lwo": "none"}', '{"low": "lwo"}']:
        with pytest.raises(StartError, match="lwo"):
            serve(checkpoint("llama"), "--reasoning-effort-map", bad).__enter__()


def test_a_request_can_only_lower_the_limit_on_a_file(flagged):
    small, large = (showing(data_url(png(1, size))) for size in [(32, 32), (96, 64)])
    chat(flagged, small)
    for messages, limit in [(large, None), (large, 0), (large, 5), (small, 0.001)]:
        kwargs = {"image": {"max_filesize_mb": limit}}
        body = {"messages": messages, "media_io_kwargs": kwargs}
        assert "max_filesize_mb" in refusal(flagged, CHAT, "messages[0].content[0]", **body)


def test_the_routes_of_scale_out_are_still_refused(flagged):
    assert flagged.post("/inference/v1/generate", {}).status_code == 501


def test_a_router_may_send_the_prompt_as_ids(flagged, server):
    ids = {"kv_transfer_params": {"prompt_token_ids": [5, 6]}}
    assert chat(flagged, **ids, return_token_ids=True)["prompt_token_ids"] == [5, 6]
    assert chat(flagged, showing(data_url(png(1, (32, 32)))), **ids)["usage"]["prompt_tokens"] > 2
    refusal(server, CHAT, "kv_transfer_params", messages=HELLO, **ids)
    refusal(flagged, "/v1/completions", "kv_transfer_params", prompt="Hi", **ids)
    more = {"kv_transfer_params": {"do_remote_prefill": True}}
    refusal(flagged, CHAT, "kv_transfer_params.do_remote_prefill", messages=HELLO, **more)


def test_a_setting_of_the_tokenizer_is_no_variable_of_the_template(flagged):
    kwargs = {"chat_template_kwargs": {"max_length": 4}}
    assert "max_length" in refusal(flagged, CHAT, "chat_template_kwargs", messages=HELLO, **kwargs)
