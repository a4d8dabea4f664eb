"""TLS, with certificates that the tests make."""

import json
import re
import socket
import ssl
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.support.traffic import COMPLETIONS, SHORT, wait_for
from tools.server import StartError


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    """NAME.crt and NAME.key: `ca` signs `middle` and `client`, and `middle` signs `server`."""
    folder = tmp_path_factory.mktemp("pem")
    program = Path(sys.executable).with_name("openssl")

    def openssl(words):
        command = [program if program.exists() else "openssl", *words.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    signers = {"ca": None, "middle": "ca", "server": "middle", "client": "ca", "stranger": None}
    for name, signer in signers.items():
        openssl(
            f"req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -noenc -subj /CN={name} "
            f"-keyout {name}.key -out {name}.crt -addext subjectAltName=IP:127.0.0.1 "
            "-addext keyUsage=keyCertSign,digitalSignature "
            + (f"-CA {signer}.crt -CAkey {signer}.key" if signer else "")
        )
    openssl("pkey -in server.key -aes128 -passout pass:words -out locked.key")
    openssl("genpkey -algorithm ed25519 -out other.key")

    def join(target, *sources):
        """As a Windows editor would save them."""
        text = "\n".join((folder / source).read_text() for source in sources)
        (folder / target).write_text(text, encoding="utf-8-sig", newline="\r\n")

    join("chain.crt", "server.crt", "middle.crt")
    join("both.pem", "server.key", "server.crt", "middle.crt")
    join("authorities.crt", "ca.crt")
    return folder


def context_for(pem, name=None):
    context = ssl.create_default_context(cafile=pem / "ca.crt")
    if name:
        context.load_cert_chain(pem / f"{name}.crt", pem / f"{name}.key")
    return context


def client_of(server, context):
    return httpx.Client(base_url=server.url, verify=context, timeout=60, trust_env=False)


def admits(server, context):
    try:
        with client_of(server, context) as client:
            return client.get("/health").status_code == 200
    except httpx.TransportError:
        return False


def connect(server):
    return socket.create_connection(("127.0.0.1", httpx.URL(server.url).port), timeout=60)


@pytest.fixture(scope="module")
def secure(serve, checkpoint, pem):
    flags = ["--ssl-certfile", pem / "chain.crt", "--ssl-keyfile", pem / "server.key"]
    with serve(checkpoint("llama"), *flags) as server:
        yield server


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_2, ssl.TLSVersion.TLSv1_3])
def test_requests_and_streams_travel_whole(secure, pem, version):
    assert secure.url.startswith("https://")
    context = context_for(pem)
    context.maximum_version = version
    with client_of(secure, context) as client:
        request = {**SHORT, "temperature": 0, "logit_bias": {64: 100}, "user": "u" * 3_000_000}
        assert client.post(COMPLETIONS, json=request).json()["choices"][0]["text"] == "aaaaa"
        events = client.post(COMPLETIONS, json={**SHORT, "stream": True}).text
        assert events.endswith("}\n\ndata: [DONE]\n\n")


def test_a_client_that_reads_late_gets_all_of_a_long_stream(secure, pem):
    request = {**SHORT, "n": 40, "max_tokens": 300, "logprobs": 20, "stream": True}
    with (
        client_of(secure, context_for(pem)) as client,
        client.stream("POST", COMPLETIONS, json=request) as response,
    ):
        wait_for(
            lambda: re.search(r"generation_tokens_total\S* 12\d{3}\n", client.get("/metrics").text)
        )
        *events, done, _ = response.read().split(b"\n\n")
    assert done == b"data: [DONE]"
    choices = [json.loads(event.removeprefix(b"data: "))["choices"][0] for event in events]
    assert sum(len(choice["logprobs"]["tokens"]) for choice in choices) == 12_000


def test_a_reply_that_ends_by_closing_ends_cleanly(secure, pem):
    with context_for(pem).wrap_socket(
        connect(secure), server_hostname="127.0.0.1", suppress_ragged_eofs=False
    ) as client:
        client.sendall(b"GET /health HTTP/1.0\r\n\r\n")
        assert b"".join(iter(lambda: client.recv(4096), b"")).startswith(b"HTTP/1.1 200")


def test_a_plain_or_silent_client_harms_no_other(secure, pem):
    with connect(secure):
        with pytest.raises(httpx.TransportError):
            secure.http.get(secure.url.replace("https", "http") + "/health")
        wait_for(lambda: "failed at TLS: http request" in secure.log())
        assert admits(secure, context_for(pem))


@pytest.mark.parametrize(("requirement", "admits_anonymous"), [(1, True), (2, False)])
def test_clients_are_checked(serve, checkpoint, pem, requirement, admits_anonymous):
    flags = ["--ssl-certfile", pem / "both.pem", "--ssl-ca-certs", pem / "authorities.crt"]
    with serve(checkpoint("llama"), *flags, "--ssl-cert-reqs", requirement) as server:
        assert admits(server, context_for(pem, "client"))
        assert not admits(server, context_for(pem, "stranger"))
        assert admits(server, context_for(pem)) == admits_anonymous


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("keyfile=server.key", "need --ssl-certfile"),
        ("cert-reqs=2", "need --ssl-certfile"),
        ("certfile=absent.crt", "--ssl-certfile: cannot open .*absent.crt"),
        ("certfile=server.key", "--ssl-certfile .* no usable certificate"),
        ("certfile=server.crt", "no private key .* --ssl-keyfile"),
        ("certfile=server.crt keyfile=absent.key", "--ssl-keyfile: cannot open"),
        ("certfile=server.crt keyfile=locked.key", "--ssl-keyfile .* needs a password"),
        ("certfile=server.crt keyfile=client.key", "client.key.* does not belong"),
        ("certfile=server.crt keyfile=other.key", "other.key.* does not belong"),
        ("certfile=both.pem cert-reqs=2", "needs --ssl-ca-certs"),
        ("certfile=both.pem ca-certs=ca.key", "--ssl-ca-certs .* no usable certificate"),
        ("certfile=both.pem ciphers=none", "names no known cipher"),
    ],
)
def test_bad_files_are_named_before_the_model_is_read(serve, pem, monkeypatch, flags, message):
    monkeypatch.chdir(pem)
    words = [f"--ssl-{flag}" for flag in flags.split()]
    with pytest.raises(StartError, match=message), serve(pem, *words):
        pass
