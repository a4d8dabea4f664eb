"""Chats about images and videos that no cache has seen, made quickly."""

from __future__ import annotations

from typing import Any

from PIL import Image

from tools.pictures import data_url, picture

Chat = dict[str, Any]


def _chat(kind: str, url: str) -> Chat:
    content = [{"type": kind, kind: {"url": url}}, {"type": "text", "text": "Describe this."}]
    return {"messages": [{"role": "user", "content": content}]}


def _jpegs(width: int, height: int, seeds: range) -> list[str]:
    """Data URLs of one picture, each with a corner of its own."""
    image = picture(width, height, seeds.start)
    urls = []
    for seed in seeds:
        image.paste(picture(32, 32, seed))
        urls.append(data_url(image, "JPEG"))
    return urls


def photo_chats(side: int, seeds: range) -> list[Chat]:
    return [_chat("image_url", url) for url in _jpegs(side, side, seeds)]


def huge_picture_chat(side: int) -> Chat:
    """A grey ramp, whose file is small whatever its size."""
    return _chat("image_url", data_url(Image.linear_gradient("L").resize((side, side), 0), "JPEG"))


def clip_chat(width: int, height: int, frames: int) -> Chat:
    codes = [url.partition(",")[2] for url in _jpegs(width, height, range(frames))]
    return _chat("video_url", f"data:video/jpeg;base64,{','.join(codes)}")
