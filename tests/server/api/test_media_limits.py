"""Each limit on media names itself, and requests share the memory for media without failing."""

import contextlib
import io
import select
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from PIL import Image

from tests.net.mock_server import LOOPBACK_MEDIA, MockServer
from tests.server.api.helpers import CHAT, HELLO, ask, chat, data_url, png, refusal, showing
from tests.server.api.test_isolation import PATIENCE_SECONDS, sent
from tests.support import clips
from tools.server import serve as serve_program

FIRST = "messages[0].content[0]"
LIMITS = {
    "VLLM_MAX_IMAGE_PIXELS": "4000000",
    "VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB": "1",
    "VLLM_MAX_MEDIA_REQUEST_DOWNLOAD_SIZE_MB": "2",
    "VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES": "13000000",
    "FOVEAL_MAX_VIDEO_FRAMES": "20",
    "FOVEAL_MAX_FETCHED_MEDIA_BYTES": "100K",
    "FOVEAL_MAX_DECODED_MEDIA_BYTES": "8M",
    "VLLM_IMAGE_FETCH_TIMEOUT": "600",
    "no_proxy": "127.0.0.1",
}
SMALL = {"mm_processor_kwargs": {"min_pixels": 4096, "max_pixels": 16384}}


def blank(size, shade=0, format="PNG"):
    file = io.BytesIO()
    Image.new("L", size, shade).save(file, format)
    return file.getvalue()


def playing(*urls):
    return [{"role": "user", "content": [{"video_url": url} for url in urls]}]


def load_of(server):
    return server.http.get("/load").json()["server_load"]


def until(condition):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("media")


@pytest.fixture(scope="module")
def tight(serve, checkpoint, folder):
    flags = ["--allowed-local-media-path", folder, "--max-model-len", 4096, "--max-num-seqs", 2]
    with serve(
        checkpoint("qwen3_vl"), *flags, *LOOPBACK_MEDIA, "--enable-log-requests", env=LIMITS
    ) as running:
        running.http.timeout = 4 * PATIENCE_SECONDS
        yield running


@pytest.fixture
def host(folder):
    """Serves the folder's files, and /trickle a byte at a time for as long as it is read."""

    def answer(request):
        if request.path.startswith("/trickle"):
            request.reply(headers={"Content-Length": 1 << 19})
            while not request.server.closing.wait(0.2):
                request.wfile.write(b"x")
        elif (file := folder / request.path[1:].partition("?")[0]).exists():
            request.reply(body=file.read_bytes())
        else:
            request.reply(404)

    with MockServer(answer) as server:
        yield server


def urls_of(file, name, folder, host):
    (folder / name).write_bytes(file)
    return [data_url(file), (folder / name).as_uri(), f"{host.url}/{name}"]


def test_limits_on_files_hold_for_every_scheme(tight, folder, host):
    for url in urls_of(png(1).ljust((1 << 20) + 1), "over", folder, host):
        message = refusal(tight, CHAT, FIRST, messages=showing(url))
        assert "raise VLLM_MAX_MEDIA_DOWNLOAD_SIZE_MB" in message
    for url in urls_of(png(1).ljust(1 << 20), "just", folder, host):
        chat(tight, showing(url, url))
        response = tight.post(CHAT, {"messages": showing(url, url, url)})
        assert response.status_code == 400
        assert "raise VLLM_MAX_MEDIA_REQUEST_DOWNLOAD_SIZE_MB" in response.text


def test_limits_on_pixels_and_frames_name_their_variables(tight):
    def clip(width, height, count):
        return clips.file_url(clips.encode(clips.frames(width, height, count, seed=1)))

    def huge_clip(size):
        options = f"-vf scale={size} -c:v mjpeg"
        return clips.file_url(clips.ffmpeg(png(1), "", options, "mov"))

    listed = clips.FrameList(clips.frames(32, 32, 21, seed=1)).url
    for messages, variable in [
        (showing(data_url(blank((2001, 2000)))), "VLLM_MAX_IMAGE_PIXELS"),
        (playing(huge_clip("2002:2000")), "VLLM_MAX_IMAGE_PIXELS"),
        (showing(*[data_url(blank((1100, 1000)))] * 4), "VLLM_MAX_MEDIA_REQUEST_DECODE_BYTES"),
        (showing(data_url(blank((2000, 2000)))), "FOVEAL_MAX_DECODED_MEDIA_BYTES"),
        (playing(huge_clip("2000:2000")), "FOVEAL_MAX_DECODED_MEDIA_BYTES"),
        (playing(clip(32, 32, 21)), "FOVEAL_MAX_VIDEO_FRAMES"),
        (playing(listed), "FOVEAL_MAX_VIDEO_FRAMES"),
    ]:
        response = tight.post(CHAT, {"messages": messages, "max_tokens": 1, **SMALL})
        assert response.status_code == 400 and f"raise {variable}" in response.text, response.text
    chat(tight, playing(clip(32, 32, 20), listed.rpartition(",")[0]))


def test_pixels_keep_their_room_until_the_engine_is_done_and_waiting_costs_others_nothing(tight):
    def request(shade, **fields):
        """Its pixels take 1.4 MiB, and preparing them 6.3 MiB more."""
        return {"messages": showing(data_url(blank((704, 704), shade))), "stream": True, **fields}

    def is_admitted(connection):
        return connection.recv(12) == b"HTTP/1.1 200"

    seen = showing(data_url(png(7)))
    chat(tight, seen)
    with contextlib.ExitStack() as holder:
        endless = request(1, n=4000, max_tokens=3000, ignore_eos=True)
        assert is_admitted(holder.enter_context(sent(tight, CHAT, endless)))
        with sent(tight, CHAT, request(2, max_tokens=1)) as patient:
            with contextlib.ExitStack() as leavers:
                for shade in range(10, 40):  # More than there are threads.
                    leavers.enter_context(sent(tight, CHAT, request(shade)))
                until(lambda: load_of(tight) == 32)
                until(lambda: "raise FOVEAL_MAX_DECODED_MEDIA_BYTES" in tight.log())
                ask(tight, "/tokenize", messages=request(3)["messages"])
                for messages in (HELLO, seen):
                    with sent(tight, CHAT, {"messages": messages, "stream": True}) as other:
                        assert is_admitted(other)
            until(lambda: load_of(tight) == 2)
            assert not select.select([patient], [], [], 0.2)[0]
            holder.close()
            assert is_admitted(patient)


def test_a_crowd_that_overfills_both_budgets_gets_the_answers_of_one(tight, folder, host):
    def request(i, scheme):
        pictures = [png(100 + i + j, (200, 160)) for j in (0, 50)]
        urls = [urls_of(file, f"{i}-{j}", folder, host)[scheme] for j, file in enumerate(pictures)]
        messages = showing(*urls)
        if i % 4 == 0:
            messages += playing(urls_of(clip, f"{i}.mp4", folder, host)[scheme])
        return {"messages": messages, "max_tokens": 1, "temperature": 0, **SMALL}

    def computed_tokens(body):
        usage = ask(tight, CHAT, **body)["usage"]
        return usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]

    clip = clips.encode(clips.frames(64, 64, 4, seed=2))
    with ThreadPoolExecutor(24) as pool:
        assert min(pool.map(computed_tokens, [request(i, 1 + i % 3 % 2) for i in range(24)])) > 32
    # The cache is keyed by content, so a hit shows that every byte arrived.
    assert max(computed_tokens(request(i, 0)) for i in range(24)) <= 16


def test_hosts_that_trickle_starve_no_other_download(tight, folder, host):
    with contextlib.ExitStack() as clients:
        for _ in range(40):
            messages = showing(*[host.url + "/trickle"] * 2)
            clients.enter_context(sent(tight, CHAT, {"messages": messages}))
        until(lambda: len(host.requests) == 80)
        for url in urls_of(png(8), "beside", folder, host):
            chat(tight, showing(url))
    until(lambda: load_of(tight) == 0)


def test_a_picture_is_known_by_content_whatever_it_is_called(tight, folder, host):
    expected = chat(tight, showing(data_url(blank((64, 64), 9))))["choices"]
    for url in urls_of(blank((64, 64), 9, "TIFF"), "picture.jpg", folder, host):
        assert chat(tight, showing(url))["choices"] == expected


def test_secrets_in_urls_reach_neither_the_log_nor_the_reply(tight, folder, host):
    (folder / "secret").write_bytes(png(9))
    for start in (host.url, "ftp://127.0.0.1", "file://localhost", "http://127.0.0.1:99999"):
        for name in ("secret", "absent"):
            url = f"{start.replace('//', '//me:hush@')}/{name}?key=hush"
            assert "hush" not in tight.post(CHAT, {"messages": showing(url), "max_tokens": 1}).text
    assert "Received request" in tight.log() and "hush" not in tight.log()


def test_stuck_video_decoders_hold_up_no_picture_and_end_with_their_clients(
    bin_folder, checkpoint, tmp_path
):
    shutil.copy(bin_folder / "foveal", tmp_path)
    started = tmp_path / "started"
    started.touch()
    (tmp_path / "foveal-video").write_text(f"#!/bin/sh\necho $$ >> {started}\nexec sleep 900\n")
    (tmp_path / "foveal-video").chmod(0o755)
    flags = ["--device", "cpu"]
    env = {"VLLM_MEDIA_LOADING_THREAD_COUNT": "1"}
    with serve_program(tmp_path / "foveal", checkpoint("qwen3_vl"), *flags, env=env) as server:
        with contextlib.ExitStack() as clients:
            for _ in range(4):
                clients.enter_context(sent(server, CHAT, {"messages": playing("data:,clip")}))
            until(lambda: len(started.read_text().split()) == 2)
            chat(server, showing(data_url(png(1))))
        until(lambda: load_of(server) == 0)
        assert not any(Path("/proc", id).exists() for id in started.read_text().split())
