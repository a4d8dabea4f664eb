"""Two servers behind deploy/nginx.conf, of which one is stopped under load."""

import contextlib
import os
import signal
import socket
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.support.traffic import COMPLETIONS, SHORT, read_metrics, wait_for

ROOT = Path(__file__).resolve().parents[2]
NGINX = ROOT / ".env" / "proxy" / "sbin" / "nginx"
CLIENTS = 6
MOST_REQUESTS = 5000  # Of each client.
TOKENS = 40


def accepts_connections(path):
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(path)) == 0


@contextlib.contextmanager
def nginx(folder, first, second):
    """A client of the proxy, which listens on a socket file, since it cannot choose a free port."""
    site = (ROOT / "deploy" / "nginx.conf").read_text()
    addresses = [f"unix:{folder}/socket", first.url, second.url]
    for port, address in enumerate(addresses, 8000):
        site = site.replace(f"127.0.0.1:{port}", address.removeprefix("http://"))
    kinds = ("client_body", "proxy", "fastcgi", "scgi", "uwsgi")
    scratch = " ".join(f"{kind}_temp_path {kind};" for kind in kinds)
    user = "user root;" if os.geteuid() == 0 else ""  # Its default group may not exist.
    (folder / "nginx.conf").write_text(
        f"{user} daemon off; master_process off; pid pid; events {{}}\n"
        f"http {{ access_log off; {scratch}\n{site}}}"
    )
    process = subprocess.Popen([NGINX, "-p", folder, "-c", "nginx.conf", "-e", "stderr"])
    try:
        wait_for(lambda: process.poll() is not None or accepts_connections(folder / "socket"))
        assert process.poll() is None, "nginx did not start"
        transport = httpx.HTTPTransport(uds=str(folder / "socket"), verify=False)
        with httpx.Client(
            transport=transport, base_url="http://localhost", timeout=120, trust_env=False
        ) as client:
            yield client
    finally:
        process.kill()
        process.wait()


def is_answered(client, stream):
    request = {**SHORT, "max_tokens": TOKENS, "stream": stream}
    try:
        reply = client.post(COMPLETIONS, json=request)
    except httpx.TransportError:
        return False
    return reply.status_code == 200 and '"finish_reason":"length"' in reply.text


def finished(server):
    return read_metrics(server)["request_success_total length"]


@pytest.fixture(scope="module")
def start(serve, checkpoint):
    flags = ["--shutdown-timeout", 60, "--cpu-threads", 1, "--max-model-len", 1024]
    return lambda: serve(checkpoint("qwen3_vl"), *flags)


@pytest.fixture(scope="module")
def survivor(start):
    with start() as server:
        yield server


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL], ids=lambda each: each.name)
def test_requests_succeed_while_a_server_is_stopped(start, survivor, tmp_path_factory, ending):
    is_killed = ending == signal.SIGKILL
    gone, done = threading.Event(), threading.Event()
    before, after = [], []  # Whether each request was answered, by when it was sent.

    def keep_asking(client, stream):
        for _ in range(MOST_REQUESTS):
            if done.is_set():
                return
            (after if gone.is_set() else before).append(is_answered(client, stream))

    status = pytest.raises(RuntimeError, match="exited with -9")
    with (
        status if is_killed else contextlib.nullcontext(),
        start() as victim,
        nginx(tmp_path_factory.mktemp("nginx"), victim, survivor) as client,
        ThreadPoolExecutor(CLIENTS) as pool,
    ):
        earlier = finished(survivor)
        clients = [pool.submit(keep_asking, client, i % 2 == 0) for i in range(CLIENTS)]
        try:
            wait_for(lambda: finished(victim) >= 5 and finished(survivor) >= earlier + 5)
            wait_for(lambda: read_metrics(victim)["num_requests_running"])
            victim.process.send_signal(ending)
            victim.process.wait(120)
            gone.set()
            wait_for(lambda: len(after) >= 5 * CLIENTS)
        finally:
            done.set()
        for each in clients:
            each.result()

    assert all(after)
    # Only a reply that had begun on a killed server is lost: at most one for each client.
    assert before.count(False) <= (CLIENTS if is_killed else 0)
