"""Measures how soon, and in how much memory, a server refuses requests past its default limits.

Each request goes to a new server of a tiny model. The wait is from its last byte to the refusal;
the other columns include sending it over loopback.
"""

from __future__ import annotations

import argparse
import contextlib
import http.client
import random
import socket
import struct
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from typing import Any

from bench.job_cost import Cost, cost_of, parse_flags
from bench.soak import media
from bench.soak.wire import CHAT, COMPLETIONS, Json, address_of, post
from tools.families import recipes
from tools.server import Server, serve

MOST_SECONDS = 1.0
MOST_MIB = 1024

FLAGS = (
    "--device",
    "cpu",
    "--load-format",
    "dummy",
    "--kv-cache-memory-bytes",
    "2G",
    "--allowed-media-domains",
    "127.0.0.1",
)
CONTEXT = ("--max-model-len", "262144")
ENVIRONMENT = {"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1", "no_proxy": "127.0.0.1"}
MILLION = 10**6


class EndlessFile(BaseHTTPRequestHandler):
    """Under /declared it states a length of 1 TiB, and elsewhere none."""

    def do_GET(self) -> None:
        self.send_response(200)
        if self.path == "/declared":
            self.send_header("Content-Length", str(1 << 40))
        self.end_headers()
        block = bytes(1 << 20)
        with contextlib.suppress(ConnectionError):
            for _ in range(1024):
                self.wfile.write(block)

    def log_message(self, *_: Any) -> None:
        pass


@contextlib.contextmanager
def endless_host() -> Iterator[str]:
    with HTTPServer(("127.0.0.1", 0), EndlessFile) as host:
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{host.server_port}"
        host.shutdown()


def chat(content: Any = "Hello", **fields: Any) -> bytes:
    return post(CHAT, {"messages": [{"role": "user", "content": content}], **fields})


def listing(path: str, name: str, count: int) -> bytes:
    return post(path, b'{"%b":[%b5]}' % (name.encode(), b"5," * count))


def bitmap(side: int) -> Json:
    """A header that claims this size, and few pixels."""
    file = media.picture_file(random.Random(0), (8, 8), "BMP")
    claim = file[:18] + struct.pack("<ii", side, side) + file[26:]
    return media.part("image", media.data_url(claim))


def long_index(frames: int) -> Json:
    """An MP4 whose index lists so many frames, of one byte each."""
    file = bytearray(media.clip_files(random.Random(0), 1, "mp4")[0])
    struct.pack_into(">II", file, file.rindex(b"stts") + 12, frames, 1)
    struct.pack_into(">I", file, file.rindex(b"stsc") + 16, frames)
    struct.pack_into(">II", file, file.rindex(b"stsz") + 8, 1, frames)
    return media.part("video", media.data_url(bytes(file) + bytes(frames)))


@dataclass(frozen=True)
class Row:
    name: str
    setting: str  # The refusal must name it.
    message: Callable[[], bytes]
    flags: Sequence[str] = ()


def spinning(name: str, setting: str, statements: str) -> Row:
    """A chat template that would run `statements` a hundred million times."""
    template = (
        "{% set all = range(spins | default(0)) %}{% for i in all %}{% for j in all %}"
        + statements
        + "{% endfor %}{% endfor %}{{ messages[0].content }}"
    )
    flags = ("--chat-template", template)
    return Row(name, setting, lambda: chat(chat_template_kwargs={"spins": 10_000}), flags)


def rows(host_url: str) -> list[Row]:
    context, values = "max-model-len", "FOVEAL_MAX_JSON_VALUES"
    download = "DOWNLOAD_SIZE_MB"
    head = f"POST {CHAT} HTTP/1.1\r\nHost: bench\r\nContent-Length: {600 * MILLION}\r\n\r\n"
    turn = {"role": "user", "content": "Hello"}

    def download_of(path: str) -> bytes:
        return chat([media.part("image", host_url + path)])

    return [
        Row("body", "VLLM_HTTP_MAX_REQUEST_BODY_SIZE", head.encode),
        Row("n", "VLLM_MAX_N_SEQUENCES", lambda: chat(n=10**9)),
        Row(
            "nesting",
            "FOVEAL_MAX_JSON_DEPTH",
            lambda: post(CHAT, b'{"x":%b%b}' % (b"[" * 900_000, b"]" * 900_000)),
        ),
        Row("values", values, lambda: listing(CHAT, "x", 250 * MILLION)),
        Row("messages", "FOVEAL_MAX_MESSAGES", lambda: post(CHAT, {"messages": [turn] * 100_000})),
        Row("text-10", context, lambda: chat("word " * 2 * MILLION)),
        Row("text-100", context, lambda: chat("word " * 20 * MILLION)),
        Row("text-500", "FOVEAL_MAX_TEMPLATE_MEMORY", lambda: chat("word " * 100 * MILLION)),
        Row("ids", context, lambda: listing(COMPLETIONS, "prompt", 8 * MILLION)),
        spinning("steps", "FOVEAL_MAX_TEMPLATE_STEPS", "{% if i == j + 1 %}{% endif %}" * 20),
        spinning("memory", "FOVEAL_MAX_TEMPLATE_MEMORY", ""),
        Row(
            "tokenize",
            "--max-tokenize-tokens",
            lambda: post("/tokenize", {"prompt": "a, " * 4 * MILLION}),
        ),
        Row("bias", "logit_bias", lambda: chat(logit_bias=dict.fromkeys(range(330_000), 1))),
        Row(
            "schema",
            "FOVEAL_MAX_GRAMMAR_SIZE",
            lambda: chat(guided_json={"const": "a" * 20 * MILLION}),
        ),
        Row("pixels", "VLLM_MAX_IMAGE_PIXELS", lambda: chat([bitmap(60_001)])),
        Row("pictures", "--limit-mm-per-prompt", lambda: chat([bitmap(8)] * 30_000)),
        Row("frames", "FOVEAL_MAX_VIDEO_FRAMES", lambda: chat([long_index(5 * MILLION)])),
        Row("declared", download, lambda: download_of("/declared")),
        Row("endless", download, lambda: download_of("/endless")),
    ]


def seconds_to_refuse(server: Server, message: bytes, setting: str) -> float:
    """From the last byte sent."""
    with socket.create_connection(address_of(server.url), 60) as connection:
        with contextlib.suppress(ConnectionError):  # The refusal may come before the end.
            connection.sendall(message)
        sent = time.perf_counter()
        reply = http.client.HTTPResponse(connection)
        reply.begin()
        text = reply.read().decode()
    if reply.status // 100 != 4 or setting not in text:
        raise RuntimeError(f"expected a 4xx that names {setting}, not {reply.status}: {text[:500]}")
    return time.perf_counter() - sent


def measure(program: Path, model: Path, row: Row, repeats: int) -> tuple[float, Cost]:
    """The median wait for the refusal, and that run's cost with the sending."""
    message = row.message()
    waits: list[float] = []
    costs = []

    def job(server: Server) -> None:
        waits.append(seconds_to_refuse(server, message, row.setting))

    for _ in range(repeats):
        with serve(program, model, *FLAGS, *CONTEXT, *row.flags, env=ENVIRONMENT) as server:
            costs.append(cost_of(job, server))
    return sorted(zip(waits, costs, strict=True), key=lambda run: run[0])[repeats // 2]


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.refusals", description=__doc__)
    names = [row.name for row in rows("")]
    args = parse_flags(parser, words, names, "runs of each request; the median counts")

    print(f"{'row':<12} wait s   CPU s  wall s    MiB")
    failed = False
    with tempfile.TemporaryDirectory() as scratch, endless_host() as host_url:
        model = recipes()["qwen3_vl"].write_without_weights(Path(scratch, "model"))
        for row in (row for row in rows(host_url) if row.name in args.only):
            wait, cost = measure(args.bin / "foveal", model, row, args.repeats)
            too_costly = wait > MOST_SECONDS or cost.peak_mib > MOST_MIB
            failed |= too_costly
            note = "  TOO COSTLY" if too_costly else ""
            print(f"{row.name:<12}{wait:7.3f} {cost}{note}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
