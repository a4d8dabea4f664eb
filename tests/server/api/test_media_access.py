"""A server fetches from no private host unasked, and repeats nothing that it has fetched."""

from tests.net.mock_server import MockServer
from tests.server.api.helpers import CHAT, chat, error_of, png, showing

TEXT = b"hush: the password is swordfish\n" * 20


def test_loopback_is_refused_before_any_connection(mirror):
    with MockServer(lambda request: request.reply(body=png(1))) as web:
        for host in ("127.0.0.1", "localhost"):
            url = web.url.replace("127.0.0.1", host)
            for part in ({"image_url": url}, {"video_url": url}):
                for path in (CHAT, "/tokenize"):
                    body = {"messages": [{"role": "user", "content": [part]}]}
                    assert "--allowed-media-domains" in error_of(mirror.post(path, body))["message"]
        assert web.connections == 0


def test_a_named_host_is_fetched_from_but_never_quoted(serve, checkpoint, tmp_path):
    def answer(request):
        if request.path == "/away":
            request.redirect(f"http://hush.localhost:{request.server.server_port}/hush")
        else:
            request.reply(404 if request.path == "/absent" else 200, files.get(request.path, TEXT))

    starts = [b"", b"BM", b"\xff\xd8\xff", png(1)[:8] + b"\0\0\0\5", b"II*\0", b"\x1a\x45\xdf\xa3"]
    files = {f"/{i}": start + TEXT for i, start in enumerate(starts)}
    flags = ["--allowed-media-domains", "*", "127.0.0.1", "--allowed-local-media-path", tmp_path]
    with (
        MockServer(answer) as web,
        serve(checkpoint("qwen3_vl"), *flags, env={"no_proxy": "*"}) as server,
    ):
        urls = [web.url + path for path in (*files, "/away", "/absent")]
        for path, content in files.items():
            (tmp_path / path[1:]).write_bytes(content)
            urls.append((tmp_path / path[1:]).as_uri())
        said = ""
        for url in urls:
            for key in ("image_url", "video_url"):
                response = server.post(
                    CHAT, {"messages": [{"role": "user", "content": [{key: url}]}]}
                )
                assert response.status_code in (400, 422)
                said += response.text
        assert "/hush" not in [request.path for request in web.requests]
        # The last two are "h" as libjpeg prints it, and the size that a BMP's header would have.
        for trace in ("hush", "sword", "0x68", str(int.from_bytes(TEXT[12:16], "little"))):
            assert trace not in said + server.log()
        files["/picture"] = png(1)
        chat(server, showing(web.url + "/picture"))
