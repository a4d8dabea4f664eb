"""Times streamed replies, as a client sees them.

While the clock runs, one thread only moves bytes and notes when they came. They are parsed after.
"""

from __future__ import annotations

import bisect
import itertools
import json
import selectors
import socket
import time
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import urlsplit

# Qwen3-VL's published defaults, so that every step samples.
SAMPLING = {"temperature": 0.7, "top_k": 20, "top_p": 0.8}
SILENCE_SECONDS = 30


@dataclass(frozen=True)
class Call:
    message: bytes
    tokens: int
    at: float = 0  # Seconds after the start, at the earliest.
    pause: float = 0  # Seconds after the start or the latest end of a reply, at the earliest.
    background: bool = False  # Dropped once the other calls have ended.


def call(
    fields: dict[str, Any], tokens: int, at: float = 0, pause: float = 0, background: bool = False
) -> Call:
    """A chat if `fields` has messages, and else a completion. It shares no cache with another."""
    settings = {
        "max_tokens": tokens,
        "ignore_eos": True,
        "return_token_ids": True,
        "stream": True,
        "stream_options": {"include_usage": True},
        "cache_salt": uuid.uuid4().hex,
    }
    body = json.dumps({**SAMPLING, **settings, **fields}).encode()
    head = (
        f"POST /v1/{'chat/' if 'messages' in fields else ''}completions HTTP/1.1\r\n"
        "Host: localhost\r\nConnection: close\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(body)}\r\n\r\n"
    )
    return Call(head.encode() + body, tokens, at, pause, background)


@dataclass(frozen=True)
class Reply:
    """Times are those of `time.perf_counter`."""

    sent: float
    arrivals: list[float]  # Of each token.
    prompt_tokens: int

    @property
    def first_token_seconds(self) -> float:
        return self.arrivals[0] - self.sent

    @property
    def later_tokens_per_second(self) -> float:
        return rate_of(self.arrivals)


def rate_of(arrivals: Sequence[float]) -> float:
    """The tokens after the first, over the time from the first to the last."""
    if len(arrivals) < 2 or arrivals[-1] == arrivals[0]:
        raise RuntimeError(f"{len(arrivals)} tokens that came at once give no rate")
    return (len(arrivals) - 1) / (arrivals[-1] - arrivals[0])


@dataclass
class _Exchange:
    call: Call
    unsent: memoryview
    sent: float = 0
    pieces: list[bytes] = field(default_factory=list)
    times: list[float] = field(default_factory=list)

    def events(self) -> Iterator[tuple[float, bytes]]:
        """Each whole event, with the time at which its last byte came."""
        raw = b"".join(self.pieces)
        if not raw.startswith(b"HTTP/1.1 200"):
            refusal = raw.partition(b"\r\n\r\n")[2][:500].decode(errors="replace")
            raise RuntimeError(refusal or "the server gave no answer")
        ends = list(itertools.accumulate(map(len, self.pieces)))
        position = raw.index(b"\r\n\r\n") + 4
        unfinished = b""
        while (size_end := raw.find(b"\r\n", position)) >= 0:
            start = size_end + 2
            end = start + int(raw[position:size_end], 16)
            if end == start or end > len(raw):
                return
            *whole, unfinished = (unfinished + raw[start:end]).split(b"\n\n")
            yield from ((self.times[bisect.bisect_left(ends, end)], event) for event in whole)
            position = end + 2

    def reply(self) -> Reply:
        arrivals: list[float] = []
        usage: dict[str, Any] = {}
        for when, event in self.events():
            if not event.startswith(b"data: {"):
                continue
            chunk = json.loads(event.removeprefix(b"data: "))
            if "error" in chunk:
                raise RuntimeError(event.decode())
            usage = chunk.get("usage") or usage
            for choice in chunk["choices"]:
                arrivals += [when] * len(choice.get("token_ids") or [])
        cached = usage.get("prompt_tokens_details", {}).get("cached_tokens")
        if not self.call.background and (len(arrivals), cached) != (self.call.tokens, 0):
            raise RuntimeError(
                f"expected {self.call.tokens} tokens and no cache hit, not {len(arrivals)}: {usage}"
            )
        return Reply(self.sent, arrivals, usage.get("prompt_tokens", 0))


def _move_bytes(selector: selectors.BaseSelector, key: selectors.SelectorKey) -> bool:
    """Returns whether the exchange has ended."""
    exchange: _Exchange = key.data
    connection = key.fileobj
    assert isinstance(connection, socket.socket)
    if exchange.unsent:
        exchange.unsent = exchange.unsent[connection.send(exchange.unsent) :]
        if not exchange.unsent:
            selector.modify(connection, selectors.EVENT_READ, exchange)
    elif piece := connection.recv(1 << 16):
        exchange.times.append(time.perf_counter())
        exchange.pieces.append(piece)
    else:
        selector.unregister(connection)
        connection.close()
        return True
    return False


def play(url: str, calls: Sequence[Call], most_open: int = 1024, seconds: float = 0) -> list[Reply]:
    """Sends the calls in order, and goes on until all but those in the background have ended and
    `seconds` have passed. Raises RuntimeError unless each got its tokens, and none from a cache.
    """
    address = (urlsplit(url).hostname, urlsplit(url).port)
    exchanges = [_Exchange(each, memoryview(each.message)) for each in calls]
    waiting = deque(exchanges)
    awaited = sum(not each.background for each in calls)
    with selectors.DefaultSelector() as selector:
        try:
            start = heard = ended = time.perf_counter()
            while (now := time.perf_counter()) < start + seconds or awaited:
                if now > heard + SILENCE_SECONDS:
                    raise RuntimeError(f"the server was silent for {SILENCE_SECONDS} s")
                patience = 0.05
                if waiting and len(selector.get_map()) < most_open:
                    patience = max(start + waiting[0].call.at, ended + waiting[0].call.pause) - now
                if patience <= 0:
                    waiting[0].sent = now
                    connection = socket.create_connection(address, SILENCE_SECONDS)
                    connection.setblocking(False)
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    selector.register(connection, selectors.EVENT_WRITE, waiting.popleft())
                for key, _ in selector.select(min(patience, 0.05)):
                    heard = time.perf_counter()
                    if _move_bytes(selector, key):
                        ended = heard
                        awaited -= not key.data.call.background
        finally:
            for key in selector.get_map().values():
                assert isinstance(key.fileobj, socket.socket)
                key.fileobj.close()
    return [each.reply() for each in exchanges]
