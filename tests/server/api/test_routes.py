"""The small routes, keys, and the flags that shape every response."""

import json
import re
import shutil

import pytest

from tests.server.api.helpers import (
    CHAT,
    COMPLETIONS,
    CONTEXT,
    HELLO,
    ask,
    complete,
    error_of,
    refusal,
    text_of,
    tokens_of,
)

KEY = {"Authorization": "Bearer second"}


@pytest.fixture(scope="module")
def guarded(serve, checkpoint):
    flags = [
        *("--api-key", "first", "second"),
        "--enable-request-id-headers",
        "--enable-force-include-usage",
        "--return-tokens-as-token-ids",
    ]
    with serve(checkpoint("llama"), *flags) as running:
        yield running.http


def test_models_lists_every_served_name(server):
    models = list(server.client.models.list())
    assert [model.id for model in models] == ["tiny", "alias"]
    assert (models[0].max_model_len, models[0].owned_by, models[0].parent) == (
        CONTEXT,
        "vllm",
        None,
    )


def test_one_model_is_found_by_its_name(server):
    assert server.client.models.retrieve("alias").id == "alias"
    message = error_of(server.http.get("/v1/models/a/b"), 404)["message"]
    assert '"a/b" does not exist' in message and "tiny" in message


def test_head_is_get_without_the_body(server):
    for path in ["/health", "/version"]:
        head, get = server.http.head(path), server.http.get(path)
        assert (head.status_code, int(head.headers["content-length"])) == (200, len(get.content))


def test_a_reply_reports_the_load_to_a_proxy_that_asks(server):
    def report(format, **body):
        headers = {"endpoint-load-metrics-format": format}
        response = server.http.post(COMPLETIONS, json={"prompt": "Hi", **body}, headers=headers)
        return response.raise_for_status().headers.get("endpoint-load-metrics")

    kind, _, text = report("json").partition(" ")
    metrics = json.loads(text)["named_metrics"]
    assert (kind, metrics["num_requests_waiting"]) == ("JSON", 0)
    assert 0 <= metrics["kv_cache_usage_perc"] < 1
    pattern = (
        r"TEXT named_metrics.kv_cache_usage_perc=0\.\d+, named_metrics.num_requests_waiting=\d\.0"
    )
    assert re.fullmatch(pattern, report("TEXT", stream=True))
    assert report("BIN") is None


def test_detokenize_undoes_tokenize(server):
    text = "Grüße, 東京!<|im_end|>\n" * CONTEXT
    reply = ask(server, "/tokenize", prompt=text)
    assert reply["count"] == len(reply["tokens"]) > reply["max_model_len"] == CONTEXT
    assert reply["token_strs"] is None
    assert text_of(server, reply["tokens"]) == text
    assert text_of(server, [10**8, *tokens_of(server, "a")]) == "a"


def test_other_routes_and_methods_get_json_errors(server):
    assert "/v1" in error_of(server.http.post("/chat/completions"), 404)["message"]
    wrong_method = server.http.get(CHAT)
    error_of(wrong_method, 405)
    assert wrong_method.headers["allow"] == "POST"
    for path in ["/ready", "/v2/embed", "/v1/decisions", "/abort_requests", CHAT + "/render"]:
        error = error_of(server.http.post(path), 501)
        assert error["type"] == "NotImplementedError" and path in error["message"]


def test_keys_guard_all_but_the_probes(guarded):
    for path in ["/health", "/ping"]:
        response = guarded.get(path)
        assert (response.status_code, response.content) == (200, b"")
    assert guarded.get("/version").json()["version"].count(".") == 2

    for path in [CHAT, COMPLETIONS, "/tokenize", "/detokenize", "/invocations", "/v1/models"]:
        response = guarded.post(path, json={"prompt": "Hi"})
        assert (response.status_code, response.json()) == (401, {"error": "Unauthorized"})
    for value in ["second", "Bearer", "Bearer secon", "Bearer second2", "Basic second"]:
        assert guarded.get("/v1/models", headers={"Authorization": value}).status_code == 401
    for headers in [KEY, {"authorization": "bearer first"}, {"x-api-key": "first"}]:
        assert guarded.get("/v1/models", headers=headers).status_code == 200


def test_flags_shape_the_reply(guarded):
    body = {"prompt": "Hi", "logprobs": 0, "max_tokens": 1}
    response = guarded.post(COMPLETIONS, json=body, headers={**KEY, "X-Request-Id": "mine"})
    assert (response.headers["x-request-id"], response.json()["id"]) == ("mine", "cmpl-mine")
    assert response.json()["choices"][0]["logprobs"]["tokens"][0].startswith("token_id:")

    response = guarded.post(COMPLETIONS, json={**body, "stream": True}, headers=KEY)
    assert f'"cmpl-{response.headers["x-request-id"]}"' in response.text
    assert '"choices":[],"usage":{' in response.text


def test_a_model_without_a_template_still_completes(serve, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("llama"), tmp_path / "base")
    (folder / "chat_template.jinja").unlink()
    with serve(folder, "--log-level", "debug") as server:
        assert "--chat-template" in refusal(server, CHAT, "messages", messages=HELLO)
        assert complete(server, never_heard_of=1, ignore_eos=True)["choices"][0]["text"]
        assert "ignored unknown fields: never_heard_of" in server.log()
