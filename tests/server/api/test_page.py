"""The routes and headers of the web page. tests/web drives it in a browser."""

import base64
import hashlib
import re

import httpx
import pytest

from tests.server.api.helpers import CHAT, HELLO, error_of

MINE, THEIRS = {"x-api-key": "mine"}, {"x-api-key": "theirs"}


@pytest.fixture(scope="module")
def prefixed(serve, checkpoint):
    with serve(
        checkpoint("llama"), "--api-key", "mine", "theirs", "--root-path", "/llm"
    ) as running:
        yield running


@pytest.mark.parametrize("path", ["/", "/llm", "/llm/", "/llm/docs"])
def test_a_page_needs_no_key_and_may_run_only_its_own_text(prefixed, path):
    response = prefixed.http.get(path)
    assert response.headers["content-type"] == "text/html; charset=utf-8"
    policy = dict(
        rule.split(" ", 1) for rule in response.headers["content-security-policy"].split("; ")
    )
    for tag in ["script", "style"]:
        (text,) = re.findall(f"<{tag}>(.+?)</{tag}>", response.text, re.S)
        digest = base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
        assert policy.pop(f"{tag}-src") == f"'sha256-{digest}'"
    assert policy == {
        **dict.fromkeys(["default-src", "base-uri", "form-action", "frame-ancestors"], "'none'"),
        "img-src": "data:",
        "connect-src": "'self'",
        "require-trusted-types-for": "'script'",
        "trusted-types": "'none'",
    }


def test_status_gives_the_load_to_key_holders_and_stays_out_of_the_log(prefixed):
    assert prefixed.http.post("/status").status_code == 401
    before = prefixed.http.post("/llm/status", headers=MINE).json()
    body = {"messages": HELLO, "max_tokens": 3, "ignore_eos": True}
    prefixed.http.post(CHAT, json=body, headers=THEIRS)
    after = prefixed.http.post("/llm/status", headers=MINE).json()
    assert after["generated_tokens"] - before["generated_tokens"] == 3
    assert (after["takes_media"], after["healthy"], after["errors"]) == (False, True, [])
    assert "/status" not in prefixed.log()


def test_the_text_of_an_error_is_shown_only_to_its_own_key(prefixed):
    body = {"messages": HELLO, "model": "secret"}
    prefixed.http.post(CHAT, json=body | {"cache_salt": "tenant"}, headers=THEIRS)
    prefixed.http.post(CHAT, json=body, headers=THEIRS)
    prefixed.http.get("/v1/models/secret", headers=THEIRS)
    prefixed.http.get("/secret", headers=THEIRS)
    prefixed.http.get("/secret")
    mine, theirs = (prefixed.http.post("/status", headers=key) for key in [MINE, THEIRS])
    assert "secret" not in mine.text
    assert [(error["route"], error["status"]) for error in mine.json()["errors"]] == [
        *[("", 401), ("", 404), ("/v1/models/{model}", 404), (CHAT, 404), (CHAT, 404)]
    ]
    told = ["secret" in (error["message"] or "") for error in theirs.json()["errors"]]
    assert told == [False, True, True, True, False]


def test_without_keys_the_text_is_for_its_own_address_and_origin(server):
    server.http.get("/v1/models/secret")
    assert "secret" in server.http.post("/status").json()["errors"][0]["message"]
    with httpx.Client(transport=httpx.HTTPTransport(local_address="127.0.0.2")) as neighbour:
        assert neighbour.post(f"{server.url}/status").json()["errors"][0]["message"] is None
    error_of(server.http.post("/status", headers={"Origin": "http://elsewhere.test"}), 403)
