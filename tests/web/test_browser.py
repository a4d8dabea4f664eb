"""The web page and /docs in Chromium: the one on the path, or the program that CHROMIUM names."""

import base64
import io
import os
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.api.helpers import png
from tests.support import clips
from tests.support.scripted import saying, scripted_flags
from tools.pictures import picture

MARKUP = '<img src=x onerror="document.title=1"><b>bold'


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "install chromium, or name its program in CHROMIUM"
    expect.set_options(timeout=20_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def site(serve, checkpoint):
    flags = ["--api-key", "key", "--root-path", "/llm", "--max-model-len", 4096]
    with serve(checkpoint("qwen3_vl"), *flags, *scripted_flags()) as server:
        yield f"{server.url}/llm"


@pytest.fixture
def tab(browser, site):
    """Fails if the page throws, breaks its policy, or asks for anything outside the server."""
    page, faults = browser.new_page(), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda line: "Failed to load" in line.text or faults.append(line.text))
    page.on("request", lambda call: call.url.startswith((site, "data:")) or faults.append(call.url))
    yield page
    page.close()
    assert not faults


@pytest.fixture
def page(tab, site):
    tab.goto(site)
    tab.get_by_label("API key").fill("key")
    tab.keyboard.press("Enter")
    expect(tab.locator("#model")).to_contain_text("4,096")
    return tab


def adding(page, **fields):
    """Adds fields to the page's chat requests. Returns a list that gathers the requests."""
    bodies = []

    def add(route):
        bodies.append(route.request.post_data_json)
        route.continue_(post_data=bodies[-1] | fields)

    page.route("**/chat/completions", add)
    return bodies


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def hand_over(page, event, name, type, data):
    """Drops or pastes a file."""
    script = """([event, name, type, data]) => {
        const files = new DataTransfer();
        const bytes = Uint8Array.from(atob(data), (c) => c.charCodeAt(0));
        files.items.add(new File([bytes], name, {type}));
        const Kind = event === "drop" ? DragEvent : ClipboardEvent;
        document.dispatchEvent(new Kind(event, {dataTransfer: files, clipboardData: files}));
    }"""
    page.evaluate(script, [event, name, type, base64.b64encode(data).decode()])


def test_the_key_is_asked_for_until_it_is_right_and_then_kept(tab, site):
    tab.goto(site + "/")
    tab.get_by_label("API key").fill("wrong")
    tab.keyboard.press("Enter")
    expect(tab.get_by_text("That key was refused")).to_be_visible()
    tab.get_by_label("API key").fill("key")
    tab.keyboard.press("Enter")
    expect(tab.locator("#health")).to_contain_text("version")
    tab.reload()
    expect(tab.locator("#health")).to_contain_text("version")
    expect(tab.get_by_label("API key")).to_be_hidden()


def test_a_chat_streams_keeps_its_history_and_shows_markup_as_text(page):
    bodies = adding(page, **saying(f"<think>{MARKUP}</think>{MARKUP}"))
    hand_over(page, "drop", f"{MARKUP}.png", "image/png", png(1, (200, 100)))
    for turn in [1, 2]:
        say(page, MARKUP)
        expect(page.locator(".assistant[aria-busy=false]")).to_have_count(turn)
    expect(page.locator(".turn .text")).to_have_text([MARKUP] * 6)
    expect(page.locator(".name")).to_have_text(f"{MARKUP}.png")
    expect(page.locator("#turns .attachment")).to_contain_text("200×100 → 192×96 · 18 tokens")
    expect(page.locator(".stats").last).to_contain_text("to first token")
    expect(page.locator(".stats").last).to_contain_text("tokens/s")
    assert page.locator("img[src=x]").count() == 0
    assert bodies[1]["messages"][:2] == [
        *bodies[0]["messages"],
        {"role": "assistant", "content": MARKUP},
    ]

    page.keyboard.press("Alt+N")
    say(page, "Anew")
    expect(page.locator(".assistant[aria-busy=false]")).to_have_count(1)
    assert bodies[2]["messages"] == [{"role": "user", "content": "Anew"}]


def test_frames_are_shown_with_their_times_and_can_be_enlarged(page):
    hand_over(page, "paste", "clip.mp4", "video/mp4", clips.encode(clips.frames(64, 64, 8, 1), 4))
    times = ["0:00.0", "0:00.5", "0:01.3", "0:01.8"]
    expect(page.locator(".view")).to_have_text([f"{time} · 2 tokens" for time in times])
    page.locator(".view").first.press("Enter")
    page.keyboard.press("ArrowRight")
    expect(page.locator("#viewer-caption")).to_contain_text(times[1])
    page.keyboard.press("Escape")
    expect(page.locator("#viewer")).to_be_hidden()


def test_pages_are_shown_and_can_be_chosen(page):
    file, (first, *rest) = io.BytesIO(), [picture(200, 260, seed) for seed in range(3)]
    first.save(file, "PDF", save_all=True, append_images=rest, resolution=200)
    upload = {"name": "a.pdf", "mimeType": "application/pdf", "buffer": file.getvalue()}
    page.locator("#files").set_input_files(upload)
    expect(page.locator(".view")).to_contain_text(["Page 1", "Page 2", "Page 3"])
    page.get_by_label("Pages").fill("3")
    page.keyboard.press("Enter")
    expect(page.locator(".view")).to_have_text(["Page 3 · 48 tokens"])


def test_a_refused_message_returns_to_the_box_and_its_error_is_listed(page):
    hand_over(page, "drop", "broken.png", "image/png", b"no picture")
    expect(page.locator(".attachment .bad")).to_be_visible()
    say(page, "What is this?")
    expect(page.locator("#refusal")).to_contain_text("messages[0].content[0]")
    expect(page.get_by_label("Message")).to_have_value("What is this?")
    expect(page.locator("#errors li").first).to_contain_text("/v1/chat/completions")
    page.get_by_label("Remove broken.png").click()
    expect(page.locator(".attachment")).to_have_count(0)


def test_the_load_is_plotted_and_escape_stops_a_reply(page):
    adding(page, ignore_eos=True, n=16, temperature=1)
    say(page, "Go on")
    expect(page.locator(".plot").first).to_contain_text(re.compile(r"[1-9]\d* running"))
    page.keyboard.press("Escape")
    expect(page.locator(".stats")).to_contain_text("Stopped")
    expect(page.locator(".plot").first).to_contain_text("Requests0 running")


def test_a_phone_needs_no_sideways_scrolling(page):
    page.set_viewport_size({"width": 360, "height": 700})
    hand_over(page, "drop", "long" * 40 + ".png", "image/png", png(1, (600, 60)))
    expect(page.locator(".view")).to_have_count(1)
    assert page.evaluate("() => document.documentElement.scrollWidth") == 360
    page.get_by_role("button", name="Server").click()
    expect(page.locator("#plots")).to_be_visible()


def test_the_reference_lists_routes_and_their_fields(tab, site):
    tab.goto(f"{site}/docs")
    route = tab.locator("#routes details").first
    route.locator("summary").click()
    expect(route).to_contain_text("return_media")
    route.get_by_role("link", name="MediaEntry").click()
    expect(tab.locator("#MediaEntry").get_by_text("timestamps")).to_be_visible()
