"""/openapi.json is true to the server. `make test-web` also runs schemathesis against it."""

import re

import jsonschema
import pytest

from tests.conftest import ROOT
from tests.server.api.helpers import CHAT, data_url, png, showing
from tests.support import clips
from tools.families import qwen3_vl

# They are read only to be refused.
REFUSED = {"conversation", "previous_input_messages", "enable_response_messages"}


@pytest.fixture(scope="module")
def complete_server(serve, checkpoint):
    flags = ["--enable-tokenizer-info-endpoint", "--enable-per-request-metrics", "--api-key", "k"]
    env = {"VLLM_SERVER_DEV_MODE": "1", "VLLM_ENABLE_RESPONSES_API_STORE": "1"}
    with serve(checkpoint("qwen3_vl"), *flags, "--max-model-len", 1024, env=env) as running:
        running.api = running.http.get("/openapi.json").json()
        running.http.headers["x-api-key"] = "k"
        yield running


def operations(api):
    return [(m, path, op) for path, item in api["paths"].items() for m, op in item.items()]


def resolved(api, schema):
    return api["components"]["schemas"][schema["$ref"].rpartition("/")[2]]


def body_of(api, operation):
    content = operation.get("requestBody", {}).get("content")
    return content and resolved(api, content["application/json"]["schema"])


def fields_of(api, schema):
    inherited = [fields_of(api, resolved(api, base)) for base in schema.get("allOf", [])]
    return {
        k: v for fields in [*inherited, schema.get("properties", {})] for k, v in fields.items()
    }


def check_reply(api, operation, response):
    status = str(response.status_code)
    described = operation["responses"].get(status) or operation["responses"][status[0] + "XX"]
    if "content" not in described:
        assert response.content == b""
    elif schema := described["content"][response.headers["content-type"].split(";")[0]]:
        jsonschema.Draft202012Validator(api | schema["schema"]).validate(response.json())


def test_every_operation_answers_as_described(complete_server):
    api, http = complete_server.api, complete_server.http
    for schema in api["components"]["schemas"].values():
        jsonschema.Draft202012Validator.check_schema(schema)
    for method, path, operation in operations(api):
        stored = {"input": "Hi", "max_output_tokens": 1000, "ignore_eos": True, "background": True}
        id = "{response_id}" in path and http.post("/v1/responses", json=stored).json()["id"]
        url = path.format(model=complete_server.model, response_id=id)
        body = (body_of(api, operation) or {"examples": [None]})["examples"][0]
        keyless = http.request(method, url, json=body, headers={"x-api-key": ""})
        assert (keyless.status_code == 401) == ("security" in operation), path
        response = http.request(method, url, json=body)
        assert response.status_code == 200 or "already ended" in response.text, response.text
        for each in [keyless, response, *([http.request(method, url, json=[])] if body else [])]:
            check_reply(api, operation, each)

    messages = showing(data_url(png(1)))
    messages[0]["content"].append({"video_url": clips.clip(64, 64, 4, seed=1).url})
    body = {"messages": messages, "max_tokens": 2, "return_media": {"pictures": True}}
    check_reply(api, api["paths"][CHAT]["post"], http.post(CHAT, json=body))


def test_every_described_field_is_read(complete_server):
    api = complete_server.api
    for _, path, operation in operations(api):
        schema = body_of(api, operation) or {}
        if path.endswith("input_tokens"):  # It reads the same body, but stores nothing.
            continue
        for name, field in fields_of(api, schema).items():
            validator = jsonschema.Draft202012Validator(api | field)
            for wrong in [value for value in (0.5, [[[]]]) if not validator.is_valid(value)][:1]:
                beside = {"guided_regex": "a"} if name == "guided_whitespace_pattern" else {}
                response = complete_server.post(
                    path, schema["examples"][0] | beside | {name: wrong}
                )
                assert response.status_code == 400 and name in response.text, (path, name)


def test_every_field_that_is_read_is_described(complete_server):
    sources = "".join(path.read_text() for path in (ROOT / "src/server/api").rglob("*.cc"))
    read = set(re.findall(r'body\["(\w+)"\]', sources))
    api = complete_server.api
    bodies = [body_of(api, operation) or {} for *_, operation in operations(api)]
    bodies += [api["components"]["schemas"][f"{name}Request"] for name in ("Embedding", "Rerank")]
    assert read - {name for body in bodies for name in fields_of(api, body)} == REFUSED


def test_routes_that_are_off_are_left_out(serve, checkpoint, server, complete_server):
    usual = server.http.get("/openapi.json").json()["paths"]
    for path in complete_server.api["paths"].keys() - usual.keys():
        assert "exists only with" in server.http.get(path).text
    assert "/tokenizer_info" not in usual and "security" not in usual[CHAT]["post"]
    with serve(checkpoint("llama"), "--disable-fastapi-docs") as plain:
        assert [plain.http.get(path).status_code for path in ["/docs", "/openapi.json"]] == [
            404
        ] * 2


def test_tokenizer_info_has_the_template_in_use(complete_server):
    info = complete_server.http.get("/tokenizer_info").json()
    assert info["chat_template"] == qwen3_vl.TEMPLATE
    assert info["eos_token"] == "<|im_end|>" and info["tokenizer_class"]
