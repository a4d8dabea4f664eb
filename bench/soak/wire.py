"""Just enough of an HTTP client to be cheap, to send what is not HTTP, and to hang up anywhere."""

from __future__ import annotations

import asyncio
import json
import socket
import struct
from collections.abc import AsyncIterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"

Json = dict[str, Any]


def address_of(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    assert parts.hostname and parts.port
    return parts.hostname, parts.port


def post(path: str, body: Json | bytes) -> bytes:
    content = body if isinstance(body, bytes) else json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: soak\r\nContent-Length: {len(content)}\r\n\r\n"
    return head.encode() + content


@dataclass(frozen=True)
class Head:
    status: int
    length: int | None  # None for a body in chunks.
    closes: bool


class Connection:
    """Connects when it is first used, and again after each `hang_up`."""

    def __init__(self, url: str) -> None:
        self._address = address_of(url)
        self._reader: asyncio.StreamReader
        self._writer: asyncio.StreamWriter | None = None

    async def send(self, message: bytes) -> None:
        if not self._writer:
            self._reader, self._writer = await asyncio.open_connection(*self._address)
            self._writer.transport.set_write_buffer_limits(0)
        self._writer.write(message)
        await self._writer.drain()

    async def head(self) -> Head:
        first, *lines = (await self._reader.readuntil(b"\r\n\r\n")).lower().split(b"\r\n")
        headers = dict(line.split(b": ", 1) for line in lines if line)
        length = headers.get(b"content-length")
        closes = headers.get(b"connection") == b"close"
        return Head(int(first.split()[1]), None if length is None else int(length), closes)

    async def chunks(self) -> AsyncIterator[bytes]:
        while size := int(await self._reader.readuntil(b"\r\n"), 16):
            yield (await self._reader.readexactly(size + 2))[:-2]
        await self._reader.readexactly(2)

    async def exchange(self, message: bytes) -> tuple[int, bytes]:
        """The status and the whole body."""
        await self.send(message)
        head = await self.head()
        if head.length is None:
            body = b"".join([chunk async for chunk in self.chunks()])
        else:
            body = await self._reader.readexactly(head.length)
        if head.closes:
            self.hang_up()
        return head.status, body

    def hang_up(self, reset: bool = False) -> None:
        """With `reset`, as a process that is killed does."""
        writer, self._writer = self._writer, None
        if not writer or writer.is_closing():
            return
        if reset:
            no_linger = struct.pack("ii", 1, 0)
            writer.get_extra_info("socket").setsockopt(
                socket.SOL_SOCKET, socket.SO_LINGER, no_linger
            )
        writer.transport.abort()
