"""A PDF or multi-page TIFF gives the answer of its pages as images, or a 400 that says why."""

import codecs
import contextlib
import re
import time
from pathlib import Path

import pytest

from tests.net.mock_server import MockServer
from tests.server.api.helpers import CHAT, CONTEXT, ask, chat, refusal
from tests.support import documents
from tests.support.documents import encoded, file_part, image_parts, pdf, pdf_pages, url

PART = "messages[0].content[0]"
FILE = pdf(3)
PAGES = pdf_pages(FILE)
TIFF = documents.tiff([documents.noise(seed) for seed in range(3)])


def user(*parts):
    return [{"role": "user", "content": [*parts, {"type": "text", "text": "What is it?"}]}]


def answer(server, *parts, **body):
    """What would change with any pixel."""
    reply = chat(server, user(*parts), max_tokens=1, logprobs=True, top_logprobs=5, **body)
    top = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    return [reply["usage"]["prompt_tokens"], *(each["logprob"] for each in top)]


def same(expected):
    return pytest.approx(expected, abs=1e-5)


def refused(server, *parts, field=PART, **body):
    return refusal(server, CHAT, field, messages=user(*parts), **body)


@pytest.fixture(scope="module")
def site():
    files = {"/a": FILE, "/text": b"Not for the sender's eyes"}
    with MockServer(lambda request: request.reply(body=files[request.path])) as mock:
        yield mock.url


def test_every_spelling_equals_the_pages_as_images(server, site):
    expected = answer(server, *image_parts(PAGES))
    assert expected != same(answer(server, *image_parts(PAGES[::-1])))
    for part in [
        file_part(FILE),
        {"type": "file", "file": {"file_data": encoded(FILE)}},
        {"type": "file", "file": {"file_data": url(FILE, "text/plain")}},
        {"type": "file", "file": {"file_data": site + "/a"}},
        {"type": "input_file", "file_url": site + "/a"},
        {"type": "image_url", "image_url": {"url": url(FILE, "image/png")}},
        {"type": "image_url", "image_url": {"url": url(FILE, "")}},
        {"type": "image_url", "image_url": {"url": site + "/a"}},
    ]:
        assert answer(server, part) == same(expected), str(part)[:90]


def test_documents_keep_their_places_among_other_parts(server):
    (picture,) = image_parts([documents.noise(9)])
    scan = {"type": "image_url", "image_url": {"url": url(TIFF, "image/tiff")}}
    pages = [*image_parts(documents.tiff_pages(TIFF)), "and", picture, *image_parts(PAGES * 2)]
    sent = [scan, "and", picture, file_part(FILE), file_part(FILE)]
    assert answer(server, *sent) == same(answer(server, *pages))


def test_responses_and_messages_take_them_in_messages_and_in_results(server, site):
    def responses(parts):
        call = {"type": "function_call", "call_id": "c", "name": "get", "arguments": "{}"}
        result = {"type": "function_call_output", "call_id": "c", "output": parts}
        items = [{"role": "user", "content": parts}, call, result]
        reply = ask(server, "/v1/responses", input=items, max_output_tokens=6, temperature=0)
        return reply["usage"]["input_tokens"], reply["output"][0]["content"][0]["text"]

    def messages(blocks):
        call = {"type": "tool_use", "id": "c", "name": "get", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "c", "content": blocks}
        turns = zip(["user", "assistant", "user"], [blocks, [call], [result]], strict=True)
        body = [{"role": role, "content": content} for role, content in turns]
        counted = ask(server, "/v1/messages/count_tokens", messages=body)
        reply = ask(server, "/v1/messages", messages=body, max_tokens=6, temperature=0)
        return counted, reply["content"]

    expected = responses(image_parts(PAGES))
    assert responses([{"type": "input_file", "file_data": url(FILE)}]) == expected
    assert responses([{"type": "input_file", "file_url": site + "/a"}]) == expected

    def block(kind, **source):
        return {"type": kind, "source": source}

    images = [block("image", type="base64", data=encoded(documents.saved(page))) for page in PAGES]
    expected = messages(images)
    inline = block("document", type="base64", media_type="application/pdf", data=encoded(FILE))
    assert messages([inline]) == expected
    assert messages([block("document", type="url", url=site + "/a")]) == expected
    assert messages([block("document", type="content", content=images)]) == expected
    note = block("document", type="text", media_type="text/plain", data="Grüße") | {"title": "Note"}
    assert messages([note]) == messages([{"type": "text", "text": t} for t in ("Note", "Grüße")])


@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_a_text_file_is_text_even_for_a_text_model(narrow, mark):
    text = "BMW: Grüße, and %PDF-1.7\n"
    for data in (url(mark + text.encode(), "text/csv"), encoded(mark + text.encode())):
        part = {"type": "file", "file": {"filename": "a.csv", "file_data": data}}
        assert answer(narrow, part) == same(answer(narrow, text))
    assert "text only" in refused(narrow, file_part(FILE))


def test_pages_and_dpi_are_chosen_by_the_request_or_the_part(server):
    pages = pdf_pages(FILE, 100)
    expected = answer(server, *image_parts([pages[2], pages[0]]))
    settings = {"pages": "3-,1", "dpi": 100}
    assert answer(server, file_part(FILE), media_io_kwargs={"pdf": settings}) == same(expected)
    assert answer(server, file_part(FILE, pages=[3, 1], dpi=100)) == same(expected)
    assert answer(server, file_part(FILE, media_io_kwargs={"pdf": settings})) == same(expected)
    second = image_parts(documents.tiff_pages(TIFF)[1:2])
    assert answer(server, file_part(TIFF, pages=2)) == same(answer(server, *second))

    for key, value in [("pages", "0"), ("pages", "2-1"), ("dpi", 0), ("dpi", "a"), ("page", 1)]:
        kwargs = {"pdf": {key: value}}
        refused(server, file_part(FILE), field=f"media_io_kwargs.pdf.{key}", media_io_kwargs=kwargs)
    assert "the file has 3 pages" in refused(server, file_part(FILE, pages="2-4"))


def test_a_large_page_is_drawn_at_the_size_of_the_model(server):
    file = pdf(1, size=(14400, 7200))
    (page,) = pdf_pages(file, 72 * 255.5 / 14400)
    limit = {"mm_processor_kwargs": {"max_pixels": 256 * 128 + 99}}
    assert page.size == (256, 128)
    expected = answer(server, *image_parts([page]), **limit)
    assert answer(server, file_part(file), **limit) == same(expected)


def test_a_uuid_stands_for_the_whole_document(server):
    def alone(**members):
        return {"type": "file", "file": {}, "uuid": "report", **members}

    assert "nothing is cached" in refused(server, alone())
    both = answer(server, alone(pages=3), file_part(FILE, uuid="report", pages=1))
    assert both == same(answer(server, *image_parts([PAGES[2], PAGES[0]])))
    assert answer(server, alone()) == same(answer(server, *image_parts(PAGES)))
    assert "nothing is cached" in refused(server, alone(), cache_salt="another")
    answer(server, file_part(TIFF, uuid="report"))
    assert "different media" in refused(server, alone())


@pytest.mark.parametrize("max_tokens", [None, 300])
def test_too_many_pages_are_told_how_many_fit(server, max_tokens):
    file = pdf(1200, size=(40, 40))
    message = refused(server, file_part(file), max_tokens=max_tokens)
    assert "has 1200 pages" in message
    assert f"context length is {CONTEXT}" in message
    fit = int(re.search(r"only (\d+) fit", message)[1])
    body = {"max_tokens": max_tokens, "stop_token_ids": [7], "allowed_token_ids": [7]}
    assert fit > 20
    chat(server, user(file_part(file, pages=f"1-{fit}")), **body)
    assert f"only {fit} fit" in refused(server, file_part(file, pages=f"1-{fit + 1}"), **body)


def test_each_page_counts_as_an_image(mirror):
    message = refused(mirror, file_part(FILE))
    assert "only 2 fit" in message
    assert "--limit-mm-per-prompt" in message


def test_what_cannot_be_used_is_refused_by_name(server, site):
    def data(file, media_type):
        return {"type": "file", "file": {"file_data": url(file, media_type)}}

    for part, cause in [
        (file_part(pdf(1, password="secret")), "needs a password"),
        (file_part(FILE[:-400]), "cut off"),
        (file_part(TIFF[:18_600]), "cut off"),
        (file_part(pdf(2).replace(b"/Count 2", b"/Count 3")), "page 3: "),
        (file_part(b"<html>Sign in</html>"), "holds only text"),
        (data("Grüße".encode("utf-16"), "text/plain"), "UTF-8"),
        (data(b"PK\3\4\0", "application/msword"), "Office document"),
    ]:
        assert cause in refused(server, part)
    assert "eyes" not in refused(server, {"type": "input_file", "file_url": site + "/text"})
    refused(server, {"type": "file", "file": {"file_id": "f"}}, field=PART + ".file.file_id")
    refused(server, {"type": "file", "file": {}}, field=PART + ".file.file_data")
    for field, block in [
        ("source.file_id", {"source": {"type": "file", "file_id": "f"}}),
        ("citations.enabled", {"source": {"type": "text"}, "citations": {"enabled": True}}),
    ]:
        body = {"messages": user({"type": "document", **block}), "max_tokens": 1}
        response = server.post("/v1/messages", body)
        assert (response.status_code, f"{PART}.{field}: " in response.text) == (400, True)


def children(server):
    tasks = Path(f"/proc/{server.process.pid}/task").iterdir()
    return [child for task in tasks for child in (task / "children").read_text().split()]


def test_the_process_that_draws_is_confined(server):
    seen = []
    for seed in range(100, 110):  # A process outlasts its last page by only a moment.
        answer(server, file_part(pdf(1, seed)))
        with contextlib.suppress(OSError):
            folders = [Path("/proc", child) for child in children(server)]
            seen = [((f / "status").read_text(), (f / "environ").read_bytes()) for f in folders]
        if seen:
            break
    assert {("Seccomp:\t2" in status, variables) for status, variables in seen} == {(True, b"")}


@pytest.mark.parametrize(
    "limits",
    [
        {"FOVEAL_PDF_TIMEOUT": "2", "FOVEAL_MAX_PDF_MEMORY": "8G"},
        {"FOVEAL_MAX_PDF_MEMORY": "100M", "FOVEAL_PDF_TIMEOUT": "100"},
    ],
    ids=["time", "memory"],
)
def test_a_page_past_a_cap_fails_alone_and_leaves_no_process(serve, checkpoint, limits):
    flags = ["--max-model-len", CONTEXT, "--media-io-kwargs", '{"pdf": {"pages": "2-9"}}']
    with serve(checkpoint("qwen3_vl"), *flags, env=limits) as server:
        message = refused(server, file_part(documents.endless_pdf()))
        assert "page 2: " in message
        assert next(iter(limits)) in message
        assert answer(server, file_part(FILE)) == same(answer(server, *image_parts(PAGES[1:])))
        deadline = time.monotonic() + 60
        while children(server) and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not children(server)
