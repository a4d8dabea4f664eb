"""`foveal chat` and `foveal complete`."""

import base64
import json
import signal
import socket

import pytest

from tests.commands.terminal import Terminal
from tests.net.mock_server import MockServer
from tests.server.api.helpers import chat, complete, data_url, png, showing


def events(*deltas):
    chunks = [json.dumps({"choices": [{"delta": delta}]}) for delta in deltas]
    return "".join(f"data: {chunk}\n\n" for chunk in chunks).encode()


DONE = b"data: [DONE]\n\n"


def parrot(call):
    """Answers "re: TEXT", except to a few words."""
    if call.command == "GET":
        return call.reply(body=b'{"data": [{"id": "first"}, {"id": "second"}]}')
    call.json = json.loads(call.body)
    content = call.json["messages"][-1]["content"]
    text = content if isinstance(content, str) else content[-1]["text"]
    if text == "refuse":
        return call.reply(400, json.dumps({"error": {"message": "no\x1b[2J way"}}).encode())
    if text == "break":
        return call.reply(body=events({"content": "half"}))
    if text == "fail":
        return call.reply(body=b'data: {"error": {"message": "lost the card"}}\n\n' + DONE)
    if text == "hang":
        call.reply(body=events({"content": "so far"}), headers={"Content-Length": None})
        return call.hang()
    thought = [{"reasoning": "hm"}] if text == "think" else []
    return call.reply(body=events(*thought, {"content": "re: "}, {"content": text}) + DONE)


@pytest.fixture
def web():
    with MockServer(parrot) as server:
        yield server


def said(web):
    return [(each["role"], each["content"]) for each in web.requests[-1].json["messages"]]


def test_both_commands_print_what_a_real_server_answers(foveal, serve, checkpoint, tmp_path):
    picture = tmp_path / "a cat.png"
    picture.write_bytes(png(1))
    flags = ["--api-key", "key", "--override-generation-config", '{"temperature": 0}']
    with serve(checkpoint("qwen3_vl"), "--max-model-len", 1024, *flags) as server:
        server.http.headers["Authorization"] = "Bearer key"
        words = ["--url", server.url, "--max-tokens", 8, "-q", "What is this?"]
        assert "--api-key" in foveal("chat", *words).stderr

        run = foveal("chat", *words, "--image", picture, "--api-key", "key", "--stats")
        expected = chat(server, showing(data_url(png(1))))["choices"][0]["message"]["content"]
        assert run.stdout == printed(expected) + "\n"
        assert "TTFT" in run.stderr and "(8 tokens" in run.stderr

        run = foveal("complete", *words, env={"OPENAI_API_KEY": "key"})
        expected = complete(server, "What is this?", max_tokens=8)["choices"][0]["text"]
        assert run.stdout == printed(expected) + "\n"


def printed(text):
    controls = {code: f"\\x{code:02x}" for code in [*range(32), *range(127, 160)]}
    return text.translate(controls | {9: "\t", 10: "\n", 13: None})


def test_history_is_kept_without_reasoning_until_it_is_cleared(foveal, web):
    words = ["chat", "--url", f"{web.url}/v1/", "--system-prompt", "Be brief"]
    run = foveal(*words, input=b"\xef\xbb\xbfthink\r\n\r\n//two\r\n/etc/hosts?")
    assert run.stdout == "<think>\nhm\n</think>\nre: think\nre: /two\nre: /etc/hosts?\n"
    assert said(web) == [
        ("system", "Be brief"),
        *[("user", "think"), ("assistant", "re: think")],
        *[("user", "/two"), ("assistant", "re: /two")],
        ("user", "/etc/hosts?"),
    ]
    assert (web.requests[-1].path, web.requests[-1].json["model"]) == (
        "/v1/chat/completions",
        "first",
    )

    foveal(*words, "--model-name", "mine", input=b"one\n/clear\ntwo\n/exit\nthree\n")
    assert said(web) == [("system", "Be brief"), ("user", "two")]
    assert web.requests[-1].json["model"] == "mine"


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_text_in_another_encoding_is_refused_and_not_sent_changed(foveal, web, encoding):
    for command in ("chat", "complete"):
        run = foveal(command, "--url", web.url, input="café\n".encode(encoding))
        assert run.returncode == 1 and "the input is not UTF-8" in run.stderr
    for words in (["-q", "caf\udce9"], ["--system-prompt", "caf\udce9", "-q", "hi"]):
        run = foveal("chat", "--url", web.url, *words)
        assert run.returncode == 1 and "is not UTF-8" in run.stderr
    assert {each.command for each in web.requests} == {"GET"}


def test_a_picture_is_found_however_its_path_is_written(foveal, web, tmp_path):
    picture = tmp_path / "Bob's cat.png"
    picture.write_bytes(png(1))
    escaped = str(picture).replace(" ", "\\ ").replace("'", "\\'")
    paths = [picture, f'"{picture}" ', escaped, "~/Bob's cat.png", picture.as_uri()]
    typed = "".join(f"/image {path}\n" for path in paths) + f"/video {web.url}/clip\nlook\nagain\n"
    run = foveal("chat", "--url", web.url, input=typed.encode(), env={"HOME": tmp_path})
    assert run.returncode == 0, run.stderr

    (_, (*images, video, text)), _, last = said(web)
    files = [base64.b64decode(image["image_url"]["url"].split(",")[1]) for image in images]
    assert files == [png(1)] * len(paths)
    assert (video["video_url"]["url"], text["text"]) == (f"{web.url}/clip", "look")
    assert last == ("user", "again")


def test_text_from_the_server_cannot_drive_the_terminal(foveal, web):
    run = foveal("chat", "--url", web.url, "-q", "a\x1b]0;title\x07\x9b2J\x08\x7f\r\n\té©")
    assert run.stdout == "re: a\\x1b]0;title\\x07\\x9b2J\\x08\\x7f\n\té©\n"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-q", "refuse"], "400: no\\x1b[2J way"),
        (["-q", "break"], "broke off"),
        (["-q", "fail"], "lost the card"),
        (["-q", "hi", "--image", "no such.png"], "no such.png"),
    ],
)
def test_a_failure_is_explained_and_exits_with_1(foveal, web, words, message):
    run = foveal("chat", "--url", web.url, *words)
    assert run.returncode == 1 and message in run.stderr


def test_a_missing_or_foreign_server_is_explained(foveal):
    with socket.socket() as closed, MockServer(lambda call: call.reply(body=b"<html>")) as other:
        closed.bind(("127.0.0.1", 0))
        nobody = f"http://127.0.0.1:{closed.getsockname()[1]}"
        for words, message in [
            ([nobody], "no server answers"),
            ([nobody, "--model-name", "m"], "no server answers"),
            ([other.url], "OpenAI's format"),
        ]:
            run = foveal("chat", "-q", "hi", "--url", *words)
            assert (run.returncode, run.stdout) == (1, "") and message in run.stderr


def test_a_session_outlives_errors_and_ctrl_c_and_forgets_those_turns(start, web):
    with Terminal() as terminal:
        streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal.device)
        with start("chat", "--url", web.url, **streams) as process:
            try:
                for typed, shown in [
                    ("one", "re: one"),
                    ("refuse", "400"),
                    ("/image none.png", "cannot open"),
                    ("/imgae", "no command"),
                    ("hang", "so far"),
                ]:
                    terminal.expect("> ")
                    terminal.type(typed + "\n")
                    terminal.expect(shown)
                process.send_signal(signal.SIGINT)
                terminal.expect("> ")
                terminal.type("two\n\x04")
                assert process.wait(60) == 0
            finally:
                process.kill()
    assert said(web) == [("user", "one"), ("assistant", "re: one"), ("user", "two")]
