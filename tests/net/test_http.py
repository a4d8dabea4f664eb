"""Requests that carry a body, or are pinned to an address."""

import subprocess

import pytest

from tests.net.mock_server import MockServer, clean_environment

CONTENT = b"0123456789" * 200_000


@pytest.fixture
def send(bin_folder, tmp_path):
    def run(method, url, *source):
        (tmp_path / "file").write_bytes(CONTENT)
        command = [bin_folder / "http_probe", method, url, tmp_path / "file", *source]
        return subprocess.check_output(command, env=clean_environment(), text=True)

    return run


@pytest.mark.parametrize("method", ["POST", "PUT"])
@pytest.mark.parametrize("source", [[], ["memory"]])
def test_a_body_follows_a_redirect_but_headers_stay_with_their_origin(send, method, source):
    with (
        MockServer(lambda request: request.reply(201, b"kept")) as second,
        MockServer(lambda request: request.reply(307, b"", {"Location": second.url})) as first,
    ):
        assert send(method, first.url, *source) == "201 kept"
    seen = [*first.requests, *second.requests]
    assert [(each.command, each.body) for each in seen] == [(method, CONTENT)] * 2
    assert [each.headers["X-Key"] for each in seen] == ["secret", None]


def test_a_redirect_that_would_drop_the_body_is_the_response(send):
    with MockServer(lambda request: request.redirect("/elsewhere")) as server:
        assert send("POST", server.url) == "302 "


def test_a_proxy_is_given_the_pinned_address_and_not_the_name(bin_folder):
    lines = []

    def tunnel(request):
        lines.append(f"{request.command} {request.path}")
        request.close_connection = request.command != "CONNECT"
        request.reply(
            body=b"" if request.command == "CONNECT" else request.headers["Host"].encode()
        )

    with MockServer(tunnel) as proxy:
        port = proxy.server_port
        command = [bin_folder / "http_probe", "GET", f"http://localhost:{port}/x", "127.0.0.1"]
        output = subprocess.check_output(command, env=clean_environment(http_proxy=proxy.url))
    assert (lines, output) == (
        [f"CONNECT 127.0.0.1:{port}", "GET /x"],
        f"200 localhost:{port}".encode(),
    )


def test_the_start_of_a_refusal_is_kept(send):
    with MockServer(lambda request: request.reply(400, b"x" * 100_000)) as server:
        assert send("POST", server.url) == "400 " + "x" * 65_536
