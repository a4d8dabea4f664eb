"""Requests as clients really write them get the answers of their plain forms."""

import gzip
import json

import pytest

from tests.server.api.helpers import CHAT, COMPLETIONS, HELLO, ask, data_url, error_of, png

SHARED = """model stream stream_options temperature top_p top_k min_p seed stop stop_token_ids n
    presence_penalty frequency_penalty repetition_penalty repetition_detection logit_bias logprobs
    top_logprobs prompt_logprobs allowed_token_ids bad_words min_tokens ignore_eos echo priority
    include_stop_str_in_output skip_special_tokens spaces_between_special_tokens structured_outputs
    response_format guided_json guided_regex guided_choice guided_grammar thinking_token_budget
    include_reasoning chat_template chat_template_kwargs mm_processor_kwargs media_io_kwargs
    cache_salt request_id vllm_xargs kv_transfer_params truncate_prompt_tokens truncation_side
    add_special_tokens add_generation_prompt continue_final_message return_token_ids best_of suffix
    use_beam_search length_penalty tools tool_choice parallel_tool_calls functions function_call
    documents reasoning_effort max_tokens max_completion_tokens modalities audio metadata store
    service_tier prediction instructions reasoning text include truncation background conversation
    previous_response_id system stop_sequences thinking output_config output_format container
    mcp_servers return_token_strs messages prompt user"""


def nulls(names, **given):
    return dict.fromkeys(names.split()) | given


IMAGE = data_url(png(3))
PART = "type text image_url video_url uuid cache_control citations source file_id detail"
PLAIN = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": IMAGE}}, "Hi"]}]
ROUTES = {
    CHAT: (
        {"messages": PLAIN, "max_tokens": 4},
        {
            "messages": [
                nulls(
                    "name tool_calls tool_call_id function_call refusal reasoning audio",
                    role="user",
                    content=[
                        nulls(PART, type="image_url", image_url=nulls("detail", url=IMAGE)),
                        nulls(PART, type="text", text="Hi"),
                    ],
                )
            ],
            "stream_options": nulls("include_usage continuous_usage_stats"),
            "structured_outputs": nulls("json regex choice grammar json_object whitespace_pattern"),
            "response_format": nulls("json_schema", type="text"),
            "repetition_detection": nulls("max_pattern_size min_pattern_size min_count"),
            "chat_template_kwargs": nulls("enable_thinking"),
            "mm_processor_kwargs": nulls("min_pixels max_pixels fps size"),
            "media_io_kwargs": nulls("image", video=nulls("fps num_frames")),
        },
    ),
    COMPLETIONS: ({"prompt": "Hi"}, {}),
    "/v1/responses": (
        {"input": "Hi", "max_output_tokens": 4},
        {
            "input": [
                nulls("type id status", role="user", content=[nulls(PART, type="text", text="Hi")])
            ],
            "text": nulls("format verbosity"),
            "reasoning": nulls("effort summary"),
        },
    ),
    "/v1/messages": (
        {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4},
        {
            "messages": [{"role": "user", "content": [nulls(PART, type="text", text="Hi")]}],
            "output_config": nulls("effort format"),
            "metadata": nulls("user_id"),
        },
    ),
    "/v1/messages/count_tokens": ({"messages": HELLO}, {}),
    "/invocations": ({"prompt": "Hi"}, {}),
    "/tokenize": ({"messages": HELLO}, {}),
    "/detokenize": ({"tokens": [40, 41]}, {}),
}


def answer_in(reply):
    for item in reply.get("output", []):
        del item["id"]
    return next((reply[key] for key in ("choices", "output", "content") if key in reply), reply)


@pytest.mark.parametrize("path", ROUTES)
def test_null_is_unset_in_every_field(server, path):
    plain, inner = ROUTES[path]
    plain = plain | {"seed": 1}
    padded = nulls(SHARED) | plain | inner
    assert answer_in(ask(server, path, **padded)) == answer_in(ask(server, path, **plain))


TEXT = "Ünï \U0001f9a9"
ECHO = json.dumps({"prompt": TEXT, "echo": True, "max_tokens": 0.0, "n": 1e0}, ensure_ascii=False)


def echoed(server, content, **headers):
    response = server.http.post(COMPLETIONS, content=content, headers=headers)
    assert response.status_code == 200, response.text
    return response.json()["choices"][0]["text"]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
def test_a_body_may_be_in_any_encoding_that_python_reads(server, encoding):
    assert echoed(server, ECHO.encode(encoding)) == TEXT


@pytest.mark.parametrize(
    "headers",
    [
        {"Content-Type": "application/json; charset=UTF-8"},
        {"Content-Type": "application/x-www-form-urlencoded"},
        {"Content-Encoding": "identity"},
        {"Expect": "100-continue"},
    ],
    ids=str,
)
def test_a_body_may_come_in_chunks_and_under_any_type(server, headers):
    assert echoed(server, (bytes([byte]) for byte in ECHO.encode()), **headers) == TEXT


def test_half_of_a_surrogate_pair_becomes_a_replacement_mark(server):
    body = {
        "prompt": "a\ud83d b\udc00\ud83d\u00e9\ud83d",
        "echo": True,
        "max_tokens": 0,
        "\ud800": 1,
    }
    unescaped = json.dumps(body, ensure_ascii=False)
    in_utf16 = [unescaped.encode(name, "surrogatepass") for name in ("utf-16-le", "utf-16-be")]
    for content in (json.dumps(body), *in_utf16):
        assert echoed(server, content) == "a\ufffd b\ufffd\ufffd\u00e9\ufffd"


def test_a_compressed_body_is_refused_by_name(server):
    content = gzip.compress(ECHO.encode())
    response = server.http.post(COMPLETIONS, content=content, headers={"Content-Encoding": "gzip"})
    assert "Content-Encoding" in error_of(response)["message"]
