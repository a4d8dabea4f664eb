"""Seeded pictures and clips as parts of a message, and a host on loopback that serves them."""

from __future__ import annotations

import asyncio
import base64
import contextlib
import io
import random
import socket
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

from PIL import Image

from bench.soak.wire import Json

FFMPEG = Path(__file__).resolve().parents[2] / ".env" / "clips" / "bin" / "ffmpeg"
FORMATS = ["JPEG"] * 8 + ["PNG"] * 3 + ["WEBP", "GIF", "BMP", "TIFF"]
# Few sizes, so that many prompts differ in nothing but their pixels.
SIZES = [(64, 64), (96, 64), (96, 64), (50, 121), (160, 120), (3, 40)]
CLIP_SIZE = (64, 48)
CLIP_FRAMES = 12
CLIP_ENCODERS = {"mp4": "libx264 -preset ultrafast", "webm": "libvpx-vp9 -deadline realtime"}

Size = tuple[int, int]


def patches(rng: random.Random, size: Size) -> Image.Image:
    """Patches of colour around a tint of the picture's own, so that no two pictures look alike."""
    tint = Image.new("RGB", (4, 4), (rng.randrange(256), rng.randrange(256), rng.randrange(256)))
    coarse = Image.blend(tint, Image.frombytes("RGB", (4, 4), rng.randbytes(48)), 0.6)
    return coarse.resize(size, Image.Resampling.NEAREST)


def picture_file(rng: random.Random, size: Size, kind: str = "JPEG") -> bytes:
    file = io.BytesIO()
    patches(rng, size).save(file, kind)
    return file.getvalue()


def data_url(file: bytes) -> str:
    return "data:application/octet-stream;base64," + base64.b64encode(file).decode()


def frame_list(rng: random.Random, sizes: Sequence[Size]) -> str:
    frames = (base64.b64encode(picture_file(rng, size)).decode() for size in sizes)
    return "data:video/jpeg;base64," + ",".join(frames)


def part(kind: str, url: str) -> Json:
    """`kind` is image or video."""
    return {"type": f"{kind}_url", f"{kind}_url": {"url": url}}


def text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def clip_files(rng: random.Random, count: int, container: str) -> list[bytes]:
    """Cut from one film, since starting ffmpeg costs far more than encoding so small a clip."""
    film = b"".join(
        patches(rng, CLIP_SIZE).tobytes() * (CLIP_FRAMES // 4) for _ in range(4 * count)
    )
    options = (
        f"-v error -f rawvideo -pix_fmt rgb24 -s {CLIP_SIZE[0]}x{CLIP_SIZE[1]} -framerate 6 -i - "
        f"-c:v {CLIP_ENCODERS[container]} -threads 1 -pix_fmt yuv420p -g {CLIP_FRAMES} "
        f"-keyint_min {CLIP_FRAMES} -f segment -segment_time {CLIP_FRAMES / 6} "
        f"-reset_timestamps 1 %06d.{container}"
    )
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([FFMPEG, *options.split()], input=film, cwd=folder, check=True)
        return [path.read_bytes() for path in sorted(Path(folder).iterdir())]


class MediaHost:
    """Serves what `offer` was given. Under /stall it never answers, under /cut it stops half way,
    and under /moved it redirects."""

    def __init__(self, listener: socket.socket) -> None:
        self._listener = listener
        self._files: dict[str, bytes] = {}
        self._stalled: dict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"

    def offer(self, file: bytes, manner: str = "file") -> str:
        name = str(len(self._files))
        self._files[name] = file
        return f"{self.url}/{manner}/{name}"

    async def wait_for_stall(self, url: str) -> None:
        await self._stalled[url].wait()

    @contextlib.asynccontextmanager
    async def serving(self) -> AsyncIterator[None]:
        server = await asyncio.start_server(self._answer, sock=self._listener.dup())
        try:
            yield
        finally:
            server.close()
            self._stalled.clear()

    async def _answer(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        gone = (ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError)
        with contextlib.closing(writer), contextlib.suppress(*gone):
            path = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode()
            manner, _, name = path[1:].partition("/")
            file = self._files.get(name, b"")
            if manner == "stall":
                self._stalled[self.url + path].set()
                await reader.read()
                return
            status = "200 OK" if file else "404 Not Found"
            if manner == "moved":
                status, file = f"302 Found\r\nLocation: /file/{name}", b""
            head = f"HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {len(file)}\r\n\r\n"
            writer.write(head.encode() + (file[: len(file) // 2] if manner == "cut" else file))
            await writer.drain()
