"""What proxies and browsers need of the server."""

import socket
import tempfile
from pathlib import Path

import httpx
import pytest

from tests.support.traffic import COMPLETIONS, ENDLESS, SHORT, open_stream, wait_for
from tools.server import StartError

PAGE = "https://page.example"
KEY = {"Authorization": "Bearer key"}


@pytest.fixture(scope="module")
def proxied(serve, checkpoint):
    flags = [
        *("--api-key", "key", "--root-path", "/llm/", "--max-num-seqs", 1),
        *("--allowed-origins", f'["{PAGE}"]', "--allowed-methods", '["POST"]'),
        *("--allowed-headers", '["authorization"]', "--allow-credentials"),
        *("--sse-keep-alive-interval", 0.01),
        *("--disable-access-log-for-endpoints", "/health, /metrics"),
    ]
    env = {"VLLM_HTTP_MAX_REQUEST_BODY_SIZE": "1K"}
    with serve(checkpoint("llama"), *flags, env=env) as server:
        server.http.headers.update(KEY)
        yield server


def preflight(server, origin=PAGE, method="POST", headers="Authorization, content-type"):
    asked = {"Access-Control-Request-Method": method, "Access-Control-Request-Headers": headers}
    url = server.url + COMPLETIONS
    return httpx.options(url, headers={"Origin": origin, **asked}, trust_env=False)


def grants(response):
    prefix = "access-control-allow-"
    return {k.removeprefix(prefix): v for k, v in response.headers.items() if k.startswith(prefix)}


def test_a_preflight_needs_no_key_and_names_what_is_not_allowed(proxied):
    allowed = preflight(proxied)
    assert allowed.status_code == 200
    assert grants(allowed) == {
        "origin": PAGE,
        "credentials": "true",
        "methods": "POST",
        "headers": "Accept, Accept-Language, Content-Language, Content-Type, authorization",
    }
    refused = preflight(proxied, PAGE + ".other", "PUT", "authorization, x-other")
    assert (refused.status_code, refused.text) == (400, "Disallowed CORS origin, method, headers")
    assert "origin" not in grants(refused)


@pytest.mark.parametrize(
    ("request_body", "headers", "status"),
    [
        (SHORT, {}, 200),
        ({**SHORT, "stream": True}, {}, 200),
        (SHORT, {"Authorization": "Bearer wrong"}, 401),
        ({"prompt": "a" * 2000}, {}, 413),
    ],
)
def test_only_an_allowed_page_may_read_a_reply(proxied, request_body, headers, status):
    for origin, granted in [(PAGE, PAGE), ("https://other.example", None)]:
        sent = {"Origin": origin, **headers}
        reply = proxied.http.post(COMPLETIONS, json=request_body, headers=sent)
        expected = 403 if status == 401 and not granted else status
        assert (reply.status_code, reply.headers["vary"]) == (expected, "Origin")
        assert grants(reply).get("origin") == granted


def test_too_large_a_body_is_refused_in_the_shape_of_its_protocol(proxied):
    body = {"prompt": "a" * 2000}
    assert proxied.post(COMPLETIONS, body).json()["error"]["code"] == 413
    for path in ("/v1/messages", "/llm/v1/messages"):
        reply = proxied.post(path, body)
        assert (reply.status_code, reply.json()["type"]) == (413, "error")
        assert reply.json()["error"]["type"] == "request_too_large"


@pytest.mark.parametrize(
    ("flags", "granted"),
    [
        ([], None),
        (["--allowed-origins", '["*"]'], "*"),
        (["--allowed-origins", '["*"]', "--allow-credentials"], PAGE),
    ],
)
def test_no_page_or_every_page_may_be_allowed(serve, checkpoint, flags, granted):
    with serve(checkpoint("llama"), *flags) as server:
        asked = preflight(server, headers="x-any")
        assert asked.status_code == (200 if granted else 400)
        assert (grants(asked).get("origin"), grants(asked)["headers"]) == (granted, "x-any")
        assert grants(server.http.get("/health", headers={"Origin": PAGE})).get("origin") == granted


def test_routes_answer_with_and_without_the_root_path(proxied):
    paths = {"/llm/v1/models": 200, "/v1/models": 200, "/llmv1/models": 404, "/llm/llm/health": 404}
    assert {path: proxied.http.get(path).status_code for path in paths} == paths
    for path, status in [("/llm/v1/models", 401), ("/llm/health", 200)]:
        assert httpx.get(proxied.url + path, trust_env=False).status_code == status


def test_chosen_paths_stay_out_of_the_access_log(proxied):
    for path in ("/health", "/llm/metrics", "/version"):
        proxied.http.get(path)
    wait_for(lambda: "GET /version" in proxied.log())
    assert "GET /health" not in proxied.log()
    assert "/metrics" not in proxied.log()


def test_a_waiting_stream_gets_comments_and_then_its_events(proxied):
    request = {**SHORT, "stream": True}
    with open_stream(proxied, ENDLESS):
        waiting = proxied.http.send(
            proxied.http.build_request("POST", COMPLETIONS, json=request), stream=True
        )
        lines = waiting.iter_lines()
        assert [next(lines) for _ in range(4)] == [": keep-alive", ""] * 2
    *events, done = (line for line in lines if line not in ("", ": keep-alive"))
    assert '"finish_reason":"length"' in events[-1]
    assert done == "data: [DONE]"


@pytest.fixture
def socket_path():
    """Pytest's own folders may be too long for a socket."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder) / "socket"


def test_a_stale_socket_is_replaced_and_a_live_one_is_not(serve, checkpoint, socket_path):
    def assert_refused():
        with (
            pytest.raises(StartError, match="in use"),
            serve(socket_path.parent, "--uds", socket_path),
        ):
            pass

    with socket.socket(socket.AF_UNIX) as loading:
        loading.bind(str(socket_path))
        assert_refused()
    transport = httpx.HTTPTransport(uds=str(socket_path))
    with serve(checkpoint("llama"), "--uds", socket_path) as server:
        assert server.url == f"unix:{socket_path}"
        assert_refused()
        with httpx.Client(transport=transport, base_url="http://localhost", timeout=60) as client:
            assert client.post(COMPLETIONS, json=SHORT).json()["usage"]["completion_tokens"] == 5
    assert not socket_path.exists()


def test_a_path_that_cannot_be_a_socket_is_left_alone(serve, socket_path):
    socket_path.write_text("kept")
    for path, message in [
        (socket_path, "is not a socket"),
        (socket_path.parent / "absent" / "socket", "No such file"),
        (socket_path.parent / ("x" * 120), "too long"),
    ]:
        with pytest.raises(StartError, match=message), serve(socket_path.parent, "--uds", path):
            pass
    assert socket_path.read_text() == "kept"
