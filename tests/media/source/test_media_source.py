"""Reading data:, file: and http(s): URLs."""

import base64
import gzip
import os
import random
import ssl
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.net.mock_server import MockServer, clean_environment

BYTES = random.Random(0).randbytes(1000)


class Refused(Exception):
    pass


@pytest.fixture
def read(bin_folder):
    def run(url, env=None, **options):
        done = subprocess.run(
            [
                bin_folder / "media_source_probe",
                *(str(x) for pair in options.items() for x in pair),
            ],
            input=url.encode(),
            capture_output=True,
            env=clean_environment(**env or {}),
            timeout=60,
        )
        assert done.returncode in (0, 1), done.stderr
        if done.returncode:
            raise Refused(done.stderr.decode())
        return done.stdout

    return run


@pytest.fixture
def refusal(read):
    def run(url, **options):
        with pytest.raises(Refused) as caught:
            read(url, **options)
        return str(caught.value)

    return run


@pytest.fixture
def serve():
    with ExitStack() as stack:
        yield lambda answer=send_bytes, tls=None: stack.enter_context(MockServer(answer, tls))


def send_bytes(request):
    request.reply(body=BYTES)


@pytest.mark.parametrize("url", ["", "cat.png", "/tmp/cat.png", "ftp:cat.png", "QUJD" * 99])
def test_other_schemes_get_the_list_of_those_that_work(refusal, url):
    assert "bad value: a media URL must start with data:, http(s): or file:" in refusal(url)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 57, 998, 999, 1000])
def test_base64_decodes_however_it_was_written(read, size):
    data = BYTES[:size]
    plain = base64.b64encode(data).decode()
    for text in (
        plain,
        plain.rstrip("="),
        plain + "=\n=",
        base64.urlsafe_b64encode(data).decode(),
        base64.encodebytes(data).decode().replace("\n", "\r\n"),
        " " + " ".join(plain),
        quote(plain, safe=""),
    ):
        assert read("data:image/png;base64," + text) == data


@pytest.mark.parametrize("head", ["data:;base64", " DATA:a/b;charset=x; BASE64", "data:a/b;base64"])
def test_the_declared_type_does_not_matter(read, head):
    assert read(head + ",QUJD") == b"ABC"


def test_data_without_base64_is_percent_decoded(read):
    assert read("data:image/png," + quote(BYTES)) == BYTES


@pytest.mark.parametrize(
    ("rest", "cause"),
    [
        (";base64", "no comma"),
        (";base64,", "no data"),
        (";base64,QUJDR", "cut off"),
        (";base64,QU*D", "not base64 from character 2"),
        (";base64,QQ==QUJD", "not base64"),
        (";base64,QUJé", "not base64"),
        (";base64," + "QUJD" * 4, "over the limit"),
    ],
)
def test_bad_data_is_a_bad_value(refusal, rest, cause):
    message = refusal("data:image/png" + rest, max_bytes=11)
    assert message.startswith("bad value") and cause in message


@pytest.fixture
def folder(tmp_path):
    """An allowed folder, with files beside it that links inside lead to."""
    allowed = tmp_path / "media"
    for path in (allowed / "sub" / "é 1.png", tmp_path / "out.png", tmp_path / "media2" / "x.png"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(BYTES)
    (allowed / "in").symlink_to("sub")
    (allowed / "up").symlink_to(tmp_path)
    (allowed / "out").symlink_to(tmp_path / "out.png")
    (allowed / "dangling").symlink_to(tmp_path / "absent.png")
    (tmp_path / "alias").symlink_to(allowed)
    return allowed


def test_files_inside_the_allowed_folder_are_read(read, folder):
    for start in ("file://", "FILE://LocalHost", "file:"):
        for name in ("sub/é 1.png", "in/%C3%A9%201.png", "sub/../sub/é 1.png?x#y"):
            assert read(f"{start}{folder}/{name}", folder=folder) == BYTES
    for spelling in (f"{folder}/", folder.parent / "alias", os.path.relpath(folder)):
        assert read(f"file://{folder}/sub/é 1.png", folder=spelling) == BYTES


@pytest.mark.parametrize(
    "name",
    ["../out.png", "../absent.png", "%2e%2e%2fout.png", "../media2/x.png", "../out.png/x"]
    + ["out", "out/x", "dangling", "up/out.png", "up/absent.png"],
)
def test_files_outside_get_one_answer_whether_or_not_they_exist(refusal, folder, name):
    kind, _, cause = refusal(f"file://{folder}/{name}", folder=folder).split('"')
    assert (kind, cause) == ("bad value: ", " is not inside --allowed-local-media-path")


def test_only_regular_files_with_content_are_usable(refusal, folder):
    os.mkfifo(folder / "pipe")
    (folder / "empty").touch()
    for name in ("pipe", "empty", "sub", "absent.png", "absent/x.png", "sub/é 1.png/"):
        assert refusal(f"file://{folder}/{name}", folder=folder).startswith("unusable")


def test_a_device_is_not_read_even_inside_the_folder(refusal):
    assert "not a regular file" in refusal("file:///dev/zero", folder="/dev")


@pytest.mark.parametrize("change", ["file link", "folder link", "pipe", "growth"])
def test_what_takes_a_files_place_after_the_check_is_not_read(refusal, folder, change):
    new, old = folder.parent / "new", folder / "sub" / "x.png"
    old.write_bytes(bytes(len(BYTES)))
    url = old.as_uri()
    if change == "file link":
        new.symlink_to(folder.parent / "out.png")
    elif change == "folder link":
        new.symlink_to(folder.parent / "media2")
        old = old.parent
    elif change == "pipe":
        os.mkfifo(new)
    else:
        new.write_bytes(BYTES * 2)
    assert refusal(url, folder=folder, swap_in=new, swap_out=old).startswith("unusable")


def test_file_urls_are_refused_with_the_remedy(refusal, folder):
    url = f"file://{folder}/sub/é 1.png"
    assert "--allowed-local-media-path" in refusal(url)
    assert "over the limit" in refusal(url, folder=folder, max_bytes=999)
    for bad in (url + "%00", url + "/x" * 5000, "file:sub/x.png", "file://sub/x.png", "file:"):
        assert "write it as file:///" in refusal(bad, folder=folder)


def test_a_url_is_fetched_as_a_browser_would_send_it(read, serve):
    server = serve()
    assert read(server.url.upper() + "/é 1%2B.png?a=%2F&b=c#part", max_bytes=1000) == BYTES
    assert server.requests[0].path == "/%C3%A9%201%2B.png?a=%2F&b=c"


def test_only_passing_faults_are_tried_again(read, refusal, serve):
    faults = [
        lambda request: request.reply(503),
        lambda request: request.reply(body=BYTES[:9], headers={"Content-Length": 1000}),
        lambda request: None,
        send_bytes,
    ]
    assert read(serve(lambda request: faults.pop(0)(request)).url, tries=4) == BYTES
    for status, tries in ((500, 3), (404, 1), (204, 1)):
        server = serve(lambda request, status=status: request.reply(status))
        assert refusal(server.url).startswith("unusable")
        assert len(server.requests) == tries


def test_a_silent_server_times_out(refusal, serve):
    message = refusal(serve(lambda request: request.hang()).url, timeout_ms=100, tries=2)
    assert message.startswith("unusable") and "took too long" in message


def test_a_trickle_does_not_put_off_the_deadline(refusal, serve):
    def trickle(request):
        request.reply(headers={"Content-Length": 10**8})
        while not request.server.closing.wait(0.01):
            request.wfile.write(b"x")

    assert "over 0.2 s for a try" in refusal(serve(trickle).url, timeout_ms=200, tries=1)


@pytest.mark.parametrize("size", [1, 1000, 3_000_000])
@pytest.mark.parametrize("headers", [{}, {"Content-Length": None}], ids=["declared", "undeclared"])
def test_a_download_that_waits_for_room_loses_nothing(read, serve, size, headers):
    body = random.Random(size).randbytes(size)
    server = serve(lambda request: request.reply(200, body, headers))
    assert read(server.url, first_wait_ms=20, timeout_ms=60_000, tries=1) == body


def test_waiting_for_room_does_not_count_against_the_deadline(read, serve):
    def send_in_halves(request):
        request.reply(body=BYTES, headers={"Content-Length": 2 * len(BYTES)})
        request.server.closing.wait(3.3)
        request.wfile.write(BYTES)

    assert (
        read(serve(send_in_halves).url, first_wait_ms=3000, timeout_ms=3000, tries=1) == BYTES * 2
    )


def test_a_compressed_body_starts_over_instead_of_waiting(read, serve):
    headers = {"Content-Encoding": "gzip"}
    server = serve(lambda request: request.reply(200, gzip.compress(BYTES), headers))
    assert read(server.url, first_wait_ms=0) == BYTES
    assert len(server.requests) == 2


@pytest.mark.parametrize("coding", ["aws-chunked", "UTF-8", "binary, utf8"])
def test_a_content_encoding_that_is_no_compression_is_passed_over(read, serve, coding):
    server = serve(lambda request: request.reply(200, BYTES, {"Content-Encoding": coding}))
    assert read(server.url) == read(server.url, first_wait_ms=0, tries=1) == BYTES


def test_a_fetch_stops_when_cancelled(refusal, serve, tmp_path):
    server = serve(lambda request: ((tmp_path / "stop").touch(), request.hang()))
    assert "cancelled" in refusal(server.url, timeout_ms=600_000, cancel_file=tmp_path / "stop")


@pytest.mark.parametrize(
    ("body", "headers"),
    [
        (b"", {"Content-Length": 2**40}),
        (BYTES, {"Content-Length": None}),
        (gzip.compress(bytes(10_000)), {"Content-Encoding": "gzip"}),
    ],
    ids=["declared", "undeclared", "compressed"],
)
def test_a_body_past_the_limit_is_refused(refusal, serve, body, headers):
    message = refusal(serve(lambda request: request.reply(200, body, headers)).url, max_bytes=999)
    assert message.startswith("bad value") and "over the limit" in message


def test_domains_match_exactly_and_on_every_redirect(read, refusal, serve):
    target = serve()
    by_name = f"http://localhost:{target.server_port}"
    hop = serve(lambda request: request.redirect(by_name))
    for url, domain in (
        (hop.url, "127.0.0.1"),
        (by_name, "host"),
        (by_name, "local"),
        (target.url.replace("//", "//localhost@"), "localhost"),
    ):
        assert "--allowed-media-domains" in refusal(url, domain=domain)
    assert "redirects are off" in refusal(hop.url, redirects=False)
    assert not target.requests
    assert read(by_name, domain="LocalHost") == read(hop.url) == BYTES


@pytest.mark.parametrize(
    "host", ["127.0.0.1", "localhost", "a.localhost", "127.1", "0x7f000001", "[::ffff:7f00:1]"]
)
def test_a_server_connects_to_no_loopback_host_that_is_not_named(read, refusal, serve, host):
    target, proxy = serve(), serve()
    url = f"http://{host}:{target.server_port}"
    hop = serve(lambda request: request.redirect(url)).url.replace("127.0.0.1", "hop.localhost")
    for env in ({}, {"http_proxy": proxy.url, "no_proxy": "hop.localhost"}):
        for start, access in [
            (url, {}),
            (url, {"domain": "*"}),
            (hop, {"domain": "hop.localhost", "also": "*"}),
        ]:
            message = refusal(start, env=env, private=False, **access)
            assert message.startswith("bad value") and "--allowed-media-domains" in message
    assert target.connections == proxy.connections == 0


def test_a_named_host_and_a_librarys_caller_reach_loopback_through_a_proxy_too(read, serve):
    target, proxy = serve(), serve(lambda request: request.reply(body=b"proxied"))
    url = f"http://localhost:{target.server_port}"
    for access in ({"private": False, "domain": "localhost", "also": "*"}, {"private": True}):
        assert read(url, env={"http_proxy": proxy.url}, **access) == b"proxied"
        assert read(url, **access) == BYTES
    assert target.connections == proxy.connections == 2


def test_a_kept_connection_to_a_proxy_carries_no_unjudged_host(refusal, serve):
    def answer(request):
        paths.append(request.path)
        request.protocol_version = "HTTP/1.1"
        request.close_connection = False
        if len(paths) == 1:
            request.reply(302, b"", {"Location": f"http://localhost:{proxy.server_port}/second"})
        else:
            request.reply(body=BYTES)

    paths = []
    proxy = serve(answer)
    access = {"private": False, "domain": "127.0.0.1", "also": "*"}
    assert "non-public" in refusal(proxy.url + "/first", env={"http_proxy": proxy.url}, **access)
    assert paths == [proxy.url + "/first"]


def test_redirects_end_and_stay_on_http(refusal, serve, folder):
    assert "more than 10 times" in refusal(serve(lambda request: request.redirect("/again")).url)
    other = serve()
    elsewhere = [other.url.replace("http", scheme) for scheme in ("ftp", "gopher", "dict", "ws")]
    for target in [(folder / "sub" / "é 1.png").as_uri(), *elsewhere]:
        hop = serve(lambda request, target=target: request.redirect(target))
        assert "not an http(s) URL" in refusal(hop.url, folder=folder)
    assert not other.requests


def test_credentials_reach_their_own_server_and_nothing_else(refusal, serve):
    other = serve(lambda request: request.reply(404))
    own = serve(lambda request: request.redirect(other.url))
    assert "secret" not in refusal(own.url.replace("//", "//me:secret@") + "/?key=secret")
    assert own.requests[0].headers["Authorization"] == "Basic bWU6c2VjcmV0"
    assert "Authorization" not in other.requests[0].headers


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY", "ALL_PROXY"])
def test_proxy_variables_are_honoured(read, serve, variable):
    server, proxy = serve(), serve(lambda request: request.reply(body=request.path.encode()))
    assert read(server.url + "/x", env={variable: proxy.url}) == f"{server.url}/x".encode()
    assert read(server.url, env={variable: proxy.url, "NO_PROXY": "127.0.0.1"}) == BYTES


def test_certificates_are_checked_against_those_named(read, refusal, serve, tmp_path):
    openssl = Path(sys.executable).with_name("openssl")
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key"
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([openssl, *request.split(), "-keyout", key, "-out", certificate], check=True)
    subprocess.run([openssl, "rehash", tmp_path], check=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    url = serve(tls=tls).url

    assert "SSL_CERT_FILE" in refusal(url)
    for variable in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        assert read(url, env={variable: certificate}) == BYTES
    assert read(url, env={"SSL_CERT_DIR": tmp_path}) == BYTES

    proxy = serve(lambda request: request.reply(407))
    with_password = proxy.url.replace("//", "//me:secret@")
    assert "secret" not in refusal(url, env={"HTTPS_PROXY": with_password}, tries=1)
    assert proxy.requests[0].command == "CONNECT"
