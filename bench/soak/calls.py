"""The three kinds of request in a soak, and how each is played on a connection."""

from __future__ import annotations

import asyncio
import json
import random
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto

from bench.soak.answers import Answer, read_answer
from bench.soak.media import MediaHost
from bench.soak.wire import Connection, Json, post
from tools.server import Server

PATIENCE_SECONDS = 300


@dataclass(eq=False)
class Good:
    number: int
    kind: str
    path: str
    body: Json
    streamed: bool

    def message(self, streamed: bool) -> bytes:
        stream = {"stream": True, "stream_options": {"include_usage": True}}
        return post(self.path, self.body | stream if streamed else self.body)


@dataclass(eq=False)
class Bad:
    number: int
    kind: str
    message: bytes
    status: int
    words: str  # What the error must mention.


class Stage(Enum):
    """Where a client hangs up."""

    HEADERS = auto()
    BODY = auto()
    SENT = auto()
    FETCHING = auto()
    ANY_MOMENT = auto()
    QUEUED = auto()
    STREAMING = auto()


@dataclass(eq=False)
class Abandoned:
    number: int
    stage: Stage
    message: bytes
    stalled_url: str = ""

    @property
    def kind(self) -> str:
        return self.stage.name.lower()


Call = Good | Bad | Abandoned
# An answer to a good call; None for any other call that went as it should; or what went wrong.
Outcome = Answer | str | None


async def ask(connection: Connection, call: Good, streamed: bool) -> Outcome:
    status, body = await connection.exchange(call.message(streamed))
    return read_answer(body) if status == 200 else f"got {status}: {body[:300]!r}"


async def be_refused(connection: Connection, call: Bad) -> Outcome:
    status, body = await connection.exchange(call.message)
    if status == call.status and call.words in json.loads(body)["error"]["message"]:
        return None
    return f"expected {call.status} naming {call.words!r}, but got {status}: {body[:300]!r}"


async def abandon(connection: Connection, call: Abandoned, host: MediaHost) -> Outcome:
    rng = random.Random(call.number)
    head_size = call.message.index(b"\r\n\r\n") + 4
    cuts = {
        Stage.HEADERS: rng.randrange(1, head_size),
        Stage.BODY: rng.randrange(head_size, len(call.message)),
    }
    await connection.send(call.message[: cuts.get(call.stage)])
    status = 200
    if call.stage is Stage.FETCHING:
        await host.wait_for_stall(call.stalled_url)
    elif call.stage is Stage.ANY_MOMENT:
        await asyncio.sleep(10 ** rng.uniform(-3.5, -0.5))
    elif call.stage in (Stage.QUEUED, Stage.STREAMING):
        status = (await connection.head()).status
    if call.stage is Stage.STREAMING and status == 200:
        chunks = connection.chunks()
        for _ in range(rng.randint(2, 12)):
            await anext(chunks, None)
    connection.hang_up(reset=rng.random() < 0.5)
    return None if status == 200 else f"got {status}"


async def guarded(connection: Connection, call: Call, host: MediaHost, alone: bool) -> Outcome:
    if isinstance(call, Good):
        playing = ask(connection, call, call.streamed and not alone)
    elif isinstance(call, Bad):
        playing = be_refused(connection, call)
    else:
        playing = abandon(connection, call, host)
    try:
        return await asyncio.wait_for(playing, PATIENCE_SECONDS)
    except (asyncio.TimeoutError, OSError, EOFError, ValueError, LookupError) as error:
        connection.hang_up()
        return f"{type(error).__name__}: {error}"


async def play_together(
    server: Server, host: MediaHost, calls: Sequence[Call], at_a_time: int
) -> dict[Call, Outcome]:
    outcomes: dict[Call, Outcome] = {}
    unsent = iter(calls)

    async def client() -> None:
        connection = Connection(server.url)
        for call in unsent:
            outcomes[call] = outcome = await guarded(connection, call, host, alone=False)
            if isinstance(outcome, str) and outcome.startswith("TimeoutError"):
                break  # A server that hangs would otherwise cost this long for every call.
        connection.hang_up()

    async with host.serving():
        await asyncio.gather(*(client() for _ in range(at_a_time)))
    return outcomes | dict.fromkeys(unsent, "never sent, since every client had timed out")


async def play_alone(server: Server, host: MediaHost, calls: Sequence[Good]) -> list[Outcome]:
    """One by one and unstreamed, each on empty caches. The server is in development mode."""
    outcomes: list[Outcome] = []
    connection = Connection(server.url)
    async with host.serving():
        for call in calls:
            await asyncio.wait_for(empty_caches(connection), PATIENCE_SECONDS)
            outcomes.append(await guarded(connection, call, host, alone=True))
    connection.hang_up()
    return outcomes


async def empty_caches(connection: Connection) -> None:
    """The server declines while the last request is still leaving."""
    while True:
        _, body = await connection.exchange(post("/reset_prefix_cache", b""))
        if json.loads(body)["success"]:
            return
        await asyncio.sleep(0.001)
