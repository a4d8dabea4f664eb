"""A fault of one client, of the log or of memory costs only the request concerned."""

import contextlib
import json
import os
import re
import resource
import subprocess
from pathlib import Path

import httpx
import pytest

from tests.server.api.helpers import (
    CHAT,
    COMPLETIONS,
    HELLO,
    chat,
    complete,
    connect,
    error_of,
    sent,
)
from tests.support.traffic import ENDLESS, metrics_once, read_metrics, read_samples, wait_for
from tools.server import serve as launch

KEY = "s3cret-api-key"
HOSTILE = "a\r\nforged\x1b[2J\x9b\u2028\u202e"


@pytest.fixture(scope="module")
def watched(serve, checkpoint):
    """Logs all that it can, and has little patience with clients."""
    flags = [
        *("--api-key", KEY, "--hf-token", "s3cret-hub-token", "--log-level", "debug"),
        *("--enable-log-requests", "--enable-log-outputs", "--enable-request-id-headers"),
        *("--allowed-origins", '["*"]', "--allow-credentials"),
        *("--max-model-len", 1024, "--max-num-batched-tokens", 64),
    ]
    env = {
        "FOVEAL_HTTP_MAX_UNREAD_SIZE": "64K",
        "VLLM_UNKNOWN_SETTING": "s3cret-variable",
        "VLLM_SERVER_DEV_MODE": "1",
    }
    with serve(checkpoint("llama"), *flags, env=env) as running:
        running.http.headers["Authorization"] = f"Bearer {KEY}"
        yield running


def keyed(server, body):
    return sent(server, COMPLETIONS, body, f"x-api-key: {KEY}\r\n")


def expect_all_freed(server):
    for gauge in ("num_requests_waiting", "num_requests_running", "kv_cache_usage_perc"):
        metrics_once(server, gauge, 0)
    wait_for(lambda: server.http.get("/load").json()["server_load"] == 0)
    complete(server)


def test_no_key_reaches_the_log_or_a_reply(watched):
    chat(watched)
    replies = [
        watched.http.get(f"/v1/models?api_key={KEY}", headers={"Authorization": "Bearer s3cret-2"}),
        watched.http.post("/v1/messages", json={"api_key": KEY}, headers={"x-api-key": KEY}),
        watched.http.post(CHAT, json={"messages": HELLO, "max_tokens": 1, "api_key": KEY}),
        watched.http.get("/server_info"),
        watched.http.get("/metrics"),
    ]
    assert [reply.status_code for reply in replies] == [401, 400, 200, 200, 200]
    assert "s3cret" not in watched.log() + "".join(reply.text for reply in replies)


def test_a_body_without_a_key_is_refused_before_it_is_sent(watched):
    with connect(watched) as client:
        client.sendall(f"POST {CHAT} HTTP/1.1\r\nContent-Length: 100000000\r\n\r\n".encode())
        assert client.recv(12) == b"HTTP/1.1 401"


def test_text_from_a_client_stays_text(watched):
    def series():
        return {(each.name, *sorted(each.labels.items())) for each in read_samples(watched)}

    chat(watched)
    before = series()
    chat(watched, [{"role": "user", "content": HOSTILE}], request_id=HOSTILE, **{HOSTILE: 1})
    error_of(watched.post(CHAT, {"messages": HELLO, "model": HOSTILE}), 404)
    raw = b"a\t\xc2\x9b\xe2\x80\xa8\xff"
    with connect(watched) as client:
        head = b"GET /%s HTTP/1.1\r\nx-api-key: %s\r\n" % (raw[2:], KEY.encode())
        client.sendall(
            head + b"Origin: %s\r\nX-Request-Id: %s\r\nConnection: close\r\n\r\n" % (raw, raw)
        )
        reply_head, reply_body = client.makefile("rb").read().split(b"\r\n\r\n")
    assert reply_head.count(b": a %C2%9B%E2%80%A8%FF\r\n") == 2
    assert json.loads(reply_body.decode())["error"]["code"] == 404

    assert series() == before
    log = watched.log()
    assert log.count("forged") >= 3 and r"\xff" in log
    for line in log.removesuffix("\n").split("\n"):
        assert line.isprintable() and re.match(r"\d\d-\d\d ", line), line


def test_a_reader_that_stalls_loses_its_request_and_its_pages(watched):
    with keyed(watched, {**ENDLESS, "stream": True, "logprobs": 20}) as client:
        assert client.recv(12) == b"HTTP/1.1 200"
        wait_for(lambda: "FOVEAL_HTTP_MAX_UNREAD_SIZE" in watched.log())
        expect_all_freed(watched)


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("stage", ["arrival", "grammar", "prefill", "decode"])
def test_leaving_at_any_stage_frees_everything(watched, stage, stream):
    body = {**ENDLESS, "n": 400, "stream": stream}
    if stage == "grammar":
        body["guided_regex"] = "".join(f"[^{i % 10}]{{1,120}}{i}{stream}" for i in range(150))
    if stage == "prefill":
        body |= {"prompt": [[first + stream] * 900 for first in range(10, 90, 2)], "n": 2}
        body["max_tokens"] = 100
    before = read_metrics(watched)["generation_tokens_total"]
    with keyed(watched, body):
        if stage == "grammar":
            wait_for(lambda: watched.http.get("/load").json()["server_load"] == 1)
        if stage == "prefill":
            wait_for(lambda: read_metrics(watched)["num_requests_running"] > 0)
        if stage == "decode":
            wait_for(lambda: read_metrics(watched)["generation_tokens_total"] > before + 400)
    expect_all_freed(watched)
    whole = body["n"] * body["max_tokens"] * (40 if stage == "prefill" else 1)
    assert read_metrics(watched)["generation_tokens_total"] < before + whole / 2


@pytest.mark.skipif("FOVEAL_SANITIZER" in os.environ, reason="a sanitizer needs its address space")
def test_a_lack_of_memory_fails_only_the_request_that_meets_it(serve, checkpoint):
    with serve(checkpoint("llama")) as server:
        complete(server, max_tokens=1)
        pages = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[0])
        cap = pages * resource.getpagesize() + (150 << 20)
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (cap, cap))
        content = b'{"prompt": "' + b"a" * (70 << 20) + b'"}'
        for promised in (len(content), 500 << 20):  # Too much to parse, and too much to receive.
            with connect(server) as client:
                head = f"POST {COMPLETIONS} HTTP/1.1\r\nContent-Length: {promised}\r\n"
                client.sendall(head.encode() + b"Connection: close\r\n\r\n" + content)
                reply = client.makefile("rb").read()
            assert reply.startswith(b"HTTP/1.1 503") and b"no memory" in reply
            complete(server)


@pytest.mark.parametrize("fault", ["unread pipe", "closed pipe", "full disk", "file size", "none"])
def test_a_broken_log_does_not_stop_the_server(bin_folder, checkpoint, tmp_path, fault):
    def prepare():
        if fault == "file size":
            resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        if fault == "none":
            os.close(2)

    address = tmp_path / "socket"
    command = [bin_folder / "foveal", "serve", checkpoint("llama"), "--device", "cpu"]
    with contextlib.ExitStack() as stack:
        file = {"full disk": Path("/dev/full"), "file size": tmp_path / "log"}.get(fault)
        log = stack.enter_context(file.open("wb")) if file else subprocess.PIPE
        process = stack.enter_context(
            subprocess.Popen([*command, "--uds", address], stderr=log, preexec_fn=prepare)
        )
        stack.callback(process.kill)
        if fault == "closed pipe":
            process.stderr.close()
        transport = httpx.HTTPTransport(uds=str(address), verify=False)
        client = stack.enter_context(httpx.Client(transport=transport, timeout=30))

        def is_up():
            with contextlib.suppress(httpx.ConnectError):
                return client.get("http://test/health").is_success

        wait_for(is_up)
        for _ in range(400):  # More lines than a pipe holds.
            assert client.get("http://test/" + "a" * 200).status_code == 404
        assert client.post("http://test" + COMPLETIONS, json={"prompt": "a"}).is_success
        process.terminate()
        assert process.wait(30) == 0


def test_connections_stay_within_the_limit_on_open_files(bin_folder, checkpoint, tmp_path):
    program = tmp_path / "foveal"
    program.write_text(f'#!/bin/sh\nulimit -n 64\nexec "{bin_folder}/foveal" "$@"\n')
    program.chmod(0o755)
    with (
        launch(program, checkpoint("llama"), "--device", "cpu") as server,
        contextlib.ExitStack() as clients,
    ):
        assert "at most 24 connections" in server.log()
        for _ in range(24):
            clients.enter_context(sent(server, COMPLETIONS, {**ENDLESS, "n": 200}))
        with sent(server, COMPLETIONS, ENDLESS) as client:
            reply = client.makefile("rb").read()
        assert reply.startswith(b"HTTP/1.1 503") and b"ulimit -Hn" in reply
        assert server.http.get("/health").status_code == 200
