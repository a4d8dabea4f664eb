"""Requests that a server must refuse, from what is not HTTP to what fails in decoding."""

from __future__ import annotations

import random
import struct
from collections.abc import Callable
from typing import Any

from bench.soak import media
from bench.soak.wire import CHAT, COMPLETIONS, Json, post
from tools.checkpoints import random_words

# The message, its status, and what its error must mention.
Refusal = tuple[bytes, int, str]

HELLO = [{"role": "user", "content": "Hello"}]


def refusals(
    rng: random.Random, host: media.MediaHost, context: int, takes_video: bool
) -> dict[str, Callable[[], Refusal]]:
    def field(name: str, value: Any, status: int = 400) -> Refusal:
        body = {"messages": HELLO, "stream": rng.random() < 0.5, name: value}
        return post(CHAT, body), status, name

    def photo(kind: str = "JPEG") -> bytes:
        return media.picture_file(rng, (96, 64), kind)

    def among_pictures(bad: Json, status: int = 400) -> Refusal:
        parts = [media.part("image", media.data_url(photo())) for _ in range(rng.randrange(3))]
        place = rng.randint(0, len(parts))
        parts.insert(place, bad)
        body = {"messages": [{"role": "user", "content": parts}], "stream": rng.random() < 0.5}
        return post(CHAT, body), status, f"messages[0].content[{place}]"

    def image(url: str, status: int = 400) -> Refusal:
        return among_pictures(media.part("image", url), status)

    def video(url: str) -> Refusal:
        return among_pictures(media.part("video", url))

    def too_long(content: Any) -> Refusal:
        return post(CHAT, {"messages": [{"role": "user", "content": content}]}), 400, str(context)

    def raw(head: str, status: int) -> Refusal:
        return f"{head}\r\n\r\n".encode(), status, ""

    def vast_bitmap() -> bytes:
        file = photo("BMP")
        return file[:18] + struct.pack("<ii", 30_000, 30_000) + file[26:]

    start = f"POST {CHAT} HTTP/1.1\r\nHost: soak\r\n"
    anywhere: dict[str, Callable[[], Refusal]] = {
        "not HTTP": lambda: raw("\x16\x03\x01 " + random_words(rng, 4), 400),
        "vast headers": lambda: raw(f"{start}X-Padding: {'x' * 70_000}", 431),
        "vast body": lambda: raw(f"{start}Content-Length: {10**12}", 413),
        "bad chunk": lambda: raw(f"{start}Transfer-Encoding: chunked\r\n\r\nzz", 400),
        "unknown route": lambda: (post("/v1/chat", {}), 404, ""),
        "cut JSON": lambda: (post(CHAT, b'{"messages": [{"role": "us'), 400, "JSON"),
        "deep JSON": lambda: (post(CHAT, b'{"messages":' + b"[" * 20_000), 400, "body"),
        "not UTF-8": lambda: (post(COMPLETIONS, b'{"prompt": "\xff\xfe"}'), 400, "body"),
        "unknown model": lambda: field("model", "another", 404),
        "wrong type": lambda: field("messages", 7),
        "bad value": lambda: field("top_p", 7),
        "vast n": lambda: field("n", 10**9),
        "field not built": lambda: field("best_of", 3),
        "bias of no token": lambda: field("logit_bias", {"99999999": 1}),
        "bad regex": lambda: field("guided_regex", f"({random_words(rng, 2)}"),
        "bad schema": lambda: field("guided_json", {"$ref": f"#/{rng.random()}"}),
        "id of no token": lambda: (post(COMPLETIONS, {"prompt": [[5], [10**8]]}), 400, "prompt[1]"),
        "bad Responses": lambda: (post("/v1/responses", {"input": 7}), 400, "input"),
        "bad Messages": lambda: (post("/v1/messages", {"messages": HELLO}), 400, "max_tokens"),
        "long text": lambda: too_long(random_words(rng, context)),
        "many pictures": lambda: too_long(
            [media.part("image", media.data_url(photo()))] * (context // 6)
        ),
        "bad base64": lambda: image("data:image/png;base64,@@@@"),
        "not a picture": lambda: image(media.data_url(random_words(rng, 50).encode())),
        "cut JPEG": lambda: image(media.data_url(photo()[:-60])),
        "cut PNG": lambda: image(media.data_url(photo("PNG")[:-60])),
        "vast picture": lambda: image(media.data_url(vast_bitmap())),
        "unknown uuid": lambda: among_pictures({"type": "image_url", "uuid": str(rng.random())}),
        "local file": lambda: image(f"file://{__file__}"),
        "other scheme": lambda: image(host.url.replace("http", "ftp")),
        "dead URL": lambda: image(f"{host.url}/file/missing", 422),
        "cut download": lambda: image(host.offer(photo(), "cut"), 422),
    }
    if not takes_video:
        clip = media.part("video", media.frame_list(rng, [(64, 48)] * 2))
        body = {
            "messages": [{"role": "user", "content": [clip]}],
            "media_io_kwargs": {"video": {"frames_as_images": False}},
        }
        return anywhere | {"video": lambda: (post(CHAT, body), 400, "video")}
    return anywhere | {
        "not a clip": lambda: video(media.data_url(b"\0\0\0\x18ftypisom" + rng.randbytes(500))),
        "uneven frames": lambda: video(media.frame_list(rng, [(64, 48), (48, 64)])),
        "cut frame": lambda: video(media.frame_list(rng, [(64, 48)] * 4)[:-80]),
    }
