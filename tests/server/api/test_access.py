"""Who is let in, and what an operator sees of those who are not."""

import pytest

from tests.support.traffic import COMPLETIONS, SHORT, read_samples, wait_for

PAGE = {"Origin": "https://page.example"}


@pytest.fixture(scope="module")
def keyless(serve, checkpoint):
    with serve(checkpoint("llama"), env={"VLLM_HTTP_MAX_REQUEST_BODY_SIZE": "4K"}) as server:
        yield server


def test_another_sites_page_cannot_spend_the_server(keyless):
    port = keyless.url.rpartition(":")[2]
    rebound = {"Origin": f"http://page.example:{port}", "Host": f"page.example:{port}"}
    for headers in (PAGE, rebound, {"Origin": "null"}, {**PAGE, "Authorization": "Bearer any"}):
        reply = keyless.http.post(COMPLETIONS, json=SHORT, headers=headers)
        assert reply.status_code == 403 and "--allowed-origins" in reply.json()["error"]["message"]
    assert keyless.http.get("/v1/models", headers=PAGE).status_code == 403
    reply = keyless.http.post("/v1/messages", json={}, headers=PAGE)
    assert reply.json()["error"]["type"] == "permission_error"
    for headers in ({}, {"Origin": keyless.url}, {"Origin": f"http://localhost:{port}"}):
        assert keyless.http.post(COMPLETIONS, json=SHORT, headers=headers).status_code == 200


def test_the_log_line_of_a_refusal_gives_its_reason_but_no_prompt(keyless):
    keyless.post(COMPLETIONS, {**SHORT, "top_p": 7})
    keyless.post(COMPLETIONS, {"prompt": "a" * 5000})
    keyless.http.get("/v1/models", headers=PAGE)
    keyless.post("/v1/chat/completions", {"messages": "a private matter"})
    wait_for(lambda: " ms: messages: must be a list, not a string" in keyless.log())
    lines = keyless.log().splitlines()
    for status, reason in [(400, "top_p"), (413, "BODY_SIZE"), (403, "--allowed-origins")]:
        assert any(f" {status} " in line and reason in line for line in lines)
    assert "private" not in keyless.log()


def test_http_series_count_answers_and_refusals_by_route(serve, checkpoint):
    with serve(checkpoint("llama"), "--api-key", "key") as server:
        assert server.http.post(COMPLETIONS).status_code == 401
        server.http.headers["Authorization"] = "Bearer key"
        replies = [server.post(COMPLETIONS, {**SHORT, "stream": on}) for on in (False, True)]
        server.http.request("BREW", "/coffee")
        server.http.get("/health")
        values = {(s.name, *s.labels.values()): s.value for s in read_samples(server, http=True)}
    assert {key[1:]: n for key, n in values.items() if key[0] == "http_requests_total"} == {
        (COMPLETIONS, "POST", "2xx"): 2,
        (COMPLETIONS, "POST", "4xx"): 1,
        ("none", "other", "4xx"): 1,
    }
    answered = sum(len(reply.content) for reply in replies) + len('{"error":"Unauthorized"}')
    assert values["http_response_size_bytes_sum", COMPLETIONS] == answered
    read = sum(len(reply.request.content) for reply in replies)
    assert values["http_request_size_bytes_sum", COMPLETIONS] == read
    assert values["http_request_duration_seconds_bucket", COMPLETIONS, "POST", "+Inf"] == 3
    assert values["http_request_duration_highr_seconds_count",] == 4
