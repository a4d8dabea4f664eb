"""`foveal read`: a line for each page, the same from an engine and a server, and safe to kill."""

import json
import os
import signal
import time
from urllib.parse import unquote_to_bytes

import pytest

from tests.support import clips, documents
from tests.support.documents import image_parts, noise, pdf, pdf_pages, saved, tiff

ASK = ["--prompt", "Read it.", "--max-tokens", 6]
ENGINE = ["--device", "cpu", "--max-model-len", 1024]


@pytest.fixture(scope="module")
def server(serve, checkpoint):
    with serve(checkpoint("qwen3_vl"), "--max-model-len", 1024) as running:
        yield running


@pytest.fixture
def read(foveal, checkpoint):
    return lambda *words: foveal("read", checkpoint("qwen3_vl"), *ASK, *ENGINE, *words)


def rows(text):
    return [json.loads(line) for line in text.splitlines()]


def places(text):
    return [(os.path.basename(row["file"]), row["page"]) for row in rows(text)]


def reply_to(server, part, **body):
    content = [part, {"type": "text", "text": "Read it."}]
    body = {"max_tokens": 6, "temperature": 0, "skip_special_tokens": False, **body}
    body["messages"] = [{"role": "user", "content": content}]
    choice = server.post("/v1/chat/completions", body).json()["choices"][0]
    return choice["message"]["content"], choice["finish_reason"]


def test_a_folder_is_read_in_order_by_an_engine_or_a_server(read, foveal, server, tmp_path):
    clip = clips.clip(4, 32, 32, seed=1, fps=2)
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub" / "loop").symlink_to(tmp_path)
    (tmp_path / "knot").symlink_to("knot")
    (tmp_path / "a.pdf").write_bytes(pdf(3))
    (tmp_path / "b 100%").write_bytes(saved(noise(1)))
    (tmp_path / "notes.txt").write_text("The wide BMW")
    (tmp_path / ".hidden.pdf").write_text("junk")
    (tmp_path / "sub" / "c.TIF").write_bytes(tiff([noise(2), noise(3)]))
    (tmp_path / "sub" / "d.mp4").write_bytes(clips.encode(clip.frames, clip.fps))
    parts = image_parts([*pdf_pages(pdf(3)), noise(1), noise(2), noise(3)])
    expected = [reply_to(server, part) for part in [*parts, {"video_url": clip.url}]]
    assert len(set(expected)) > 3

    pages = [("a.pdf", 1), ("a.pdf", 2), ("a.pdf", 3), ("b 100%", 1), ("c.TIF", 1), ("c.TIF", 2)]
    for done in (
        read(tmp_path, tmp_path / "a.pdf"),
        foveal("read", tmp_path, *ASK, "--url", server.url),
        foveal("read", server.model, tmp_path, *ASK, "--url", server.url, "--max-inflight", 1),
    ):
        assert done.returncode == 0, done.stderr
        assert places(done.stdout) == [*pages, ("d.mp4", None)]
        assert [(row["text"], row["finish_reason"]) for row in rows(done.stdout)] == expected
        assert "Left out 2" in done.stderr


def test_flags_reach_each_request(read, server, tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdf(3))
    (part,) = image_parts(pdf_pages(pdf(3), 100)[2:])
    flags = ["--pages", "3-9", "--dpi", 100, "--temperature", 2, "--top-k", 9, "--seed", 5]
    (row,) = rows(read(tmp_path, *flags).stdout)
    assert row["text"] == reply_to(server, part, temperature=2, top_k=9, seed=5)[0]

    (mark,) = server.post("/tokenize", {"prompt": "<|vision_start|>"}).json()["tokens"]
    forced = ["--pages", 1, "--extra-body", json.dumps({"allowed_token_ids": [mark]})]
    assert rows(read(tmp_path, *forced).stdout)[0]["text"] == "<|vision_start|>" * 6
    assert rows(read(tmp_path, *forced, "--skip-special-tokens").stdout)[0]["text"] == ""


@pytest.mark.parametrize("remote", [False, True])
def test_a_bad_file_fails_alone_and_is_tried_again(read, foveal, server, tmp_path, remote):
    folder, output = tmp_path / "in", tmp_path / "out.jsonl"
    folder.mkdir()
    (folder / "a.pdf").write_bytes(pdf(1, password="secret"))
    (folder / "b.pdf").write_bytes(pdf(1).replace(b"/Count 1", b"/Count 2"))
    (folder / "c.png").write_bytes(saved(noise(1))[:99])
    (folder / "d.pdf").write_bytes(b"")

    def run(*more):
        words = [folder, *more, "-o", output]
        return foveal("read", *words, *ASK, "--url", server.url) if remote else read(*words)

    assert run(folder / "gone.pdf").returncode == 1
    errors = [row.get("error", "") for row in rows(output.read_text())]
    causes = ["password", "", "page 2: ", "PNG", "", "No such file"]
    assert [bool(error) for error in errors] == [True, False, True, True, True, True]
    assert all(cause in error for cause, error in zip(causes, errors, strict=True))

    for name in ("a.pdf", "b.pdf", "c.png", "d.pdf", "gone.pdf"):
        (folder / name).write_bytes(pdf(1, seed=5))
    assert run().returncode == 0
    assert len(rows(output.read_text())) == 5
    assert len({row["text"] for row in rows(output.read_text())}) == 1


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_goes_on_with_nothing_lost_or_repeated(
    start, read, checkpoint, tmp_path, stop
):
    source, output = tmp_path / "a.pdf", tmp_path / "out.jsonl"
    source.write_bytes(pdf(80, size=(40, 40)))
    words = [checkpoint("qwen3_vl"), source, *ASK, *ENGINE, "-o", output, "--max-inflight", 2]
    with start("read", *words) as process:
        while process.poll() is None and not (output.exists() and output.stat().st_size):
            time.sleep(0.001)
        process.send_signal(stop)
        process.communicate()
    assert process.returncode in (-stop, 128 + stop)
    # The mark shows that a page is not read again, and the last line is as a kill may leave it.
    first, *others = output.read_text().splitlines(keepends=True)
    marked = json.loads(first) | {"text": "kept"}
    output.write_text("".join([json.dumps(marked), "\n", *others, first[:30]]))

    assert read(f"{tmp_path}/./a.pdf", "-o", output).returncode == 0
    whole = rows(read(source).stdout)
    whole[marked["page"] - 1] = marked
    assert [(row["page"], row["text"]) for row in rows(output.read_text())] == [
        (page, row["text"]) for page, row in enumerate(whole, 1)
    ]


def test_an_output_is_never_mixed_or_clobbered(read, tmp_path):
    source, output = tmp_path / "a.pdf", tmp_path / "out.jsonl"
    source.write_bytes(pdf(2))
    assert "overwrite the input" in read(source, "-o", source, "--overwrite").stderr
    output.write_text("my notes")
    assert "no result of" in read(source, "-o", output).stderr
    assert output.read_text() == "my notes"
    assert read(source, "-o", output, "--overwrite").returncode == 0
    before = output.read_text()
    assert "another model, prompt or sampling" in read(source, "-o", output, "--dpi", 99).stderr
    assert "kept 2" in read(source, "-o", output).stderr
    assert (output.read_text(), len(rows(before))) == (before, 2)


def test_names_that_are_not_utf8_stay_apart(read, tmp_path):
    folder, output = tmp_path / "in", tmp_path / "out.jsonl"
    folder.mkdir()
    names = [bytes(folder) + name for name in (b"/\xe9.pdf", b"/\xea.png")]
    for name, file in zip(names, [pdf(1), saved(noise(1))], strict=True):
        (folder / os.fsdecode(name)).write_bytes(file)
        assert read(folder, "-o", output).returncode == 0
    assert [unquote_to_bytes(row["file_escaped"]) for row in rows(output.read_text())] == names


def test_a_fault_of_the_run_ends_it_without_a_line_for_each_page(read, foveal, server, tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdf(3))
    for done, cause in [
        (read(tmp_path, "--top-p", 7), "top_p"),
        (read(tmp_path, "--pages", "0"), "--pages"),
        (foveal("read", "other", tmp_path, "--url", server.url), "does not exist"),
        (foveal("read", tmp_path, "--url", server.url, "--dtype", "half"), "--dtype"),
    ]:
        assert (done.returncode != 0, done.stdout, cause in done.stderr) == (True, "", True)


def test_a_server_that_keeps_no_documents_is_sent_them_again(serve, checkpoint, foveal, tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdf(3))
    flags = ["--max-model-len", 1024, "--mm-processor-cache-gb", 0]
    with serve(checkpoint("qwen3_vl"), *flags) as server:
        done = foveal("read", tmp_path, *ASK, "--url", server.url)
    assert (done.returncode, len(rows(done.stdout))) == (0, 3)


def test_chat_and_run_batch_take_a_pdf(foveal, server, batch, tmp_path):
    (tmp_path / "a.pdf").write_bytes(pdf(2))
    body = {
        "max_tokens": 1,
        "messages": [{"role": "user", "content": image_parts(pdf_pages(pdf(2)))}],
    }
    expected = server.post("/v1/chat/completions", body).json()["usage"]["prompt_tokens"]
    body["messages"][0]["content"] = [documents.file_part(pdf(2))]
    line = {"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body}
    done = foveal(*batch, "-i", "-", "-o", "-", input=json.dumps(line).encode())
    assert rows(done.stdout)[0]["response"]["body"]["usage"]["prompt_tokens"] == expected

    (tmp_path / "locked.pdf").write_bytes(pdf(1, password="secret"))
    chat = ["chat", "--url", server.url, "--max-tokens", 2]
    assert foveal(*chat, "--file", tmp_path / "a.pdf", "-q", "Hi").returncode == 0
    assert "password" in foveal(*chat, input=f"/file {tmp_path}/locked.pdf\nHi\n".encode()).stderr
