"""What the rows of one model share: its files, its inputs, one server and one peer."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from bench import ceilings, media, weights
from bench.ceilings import Ceilings, Unavailable
from bench.loads import Load
from bench.models import Model
from bench.peer import Peer
from tools.server import Server, StartError, serve

T = TypeVar("T")


@dataclass(frozen=True)
class Sizes:
    """Tokens and pixels. The defaults are those of the published table."""

    short_prompt: int = 128
    prompt: int = 1024
    long_prompt: int = 2048
    longest_prompt: int = 16_384
    cpu_prompt: int = 256
    long_context: int = 32_768
    reply: int = 128
    long_reply: int = 256
    requests: int = 256  # Of a saturating load.
    photo_side: int = 1024
    large_photo_side: int = 2048
    huge_side: int = 13_376  # Just under the default limit of 178,956,970 pixels.
    clip: tuple[int, int, int] = (1024, 768, 32)  # All the pixels that Qwen3-VL gives a video.
    photo_interval_seconds: float = 1


TINY_SIZES = Sizes(8, 96, 64, 80, 32, 200, 128, 12, 16, 64, 96, 128, (64, 64, 4), 0.02)


class Session:
    """What lasts for a whole run. Inputs are made by other processes, ahead of their use."""

    def __init__(self, programs: Path, scratch: Path, workers: Executor, sizes: Sizes) -> None:
        self.programs = programs
        self.scratch = scratch
        self.sizes = sizes
        self.llama_bench: tuple[Path, Path] | None = None  # The program, and its model file.
        self.measured: dict[str, Ceilings] = {}
        self._missing: dict[str, Unavailable] = {}
        self._workers = workers
        self._jobs: dict[str, Future[Any]] = {}

    def ceilings(self, device: str) -> Ceilings:
        if device in self._missing:
            raise self._missing[device]
        if device not in self.measured:
            if device == "cpu":
                self.settle()
            try:
                self.measured[device] = ceilings.measure(device, self.programs)
            except Unavailable as error:
                self._missing[device] = error
                raise
            print(self.measured[device], flush=True)
        return self.measured[device]

    def job(self, name: str, make: Callable[..., T], *arguments: object) -> Future[T]:
        if name not in self._jobs:
            self._jobs[name] = self._workers.submit(make, *arguments)
        return self._jobs[name]

    def settle(self) -> None:
        """Waits until the host has no other work, for rows in which it takes part."""
        wait(self._jobs.values())


class Rig:
    """The server and the peer never hold the device together: asking for one ends the other."""

    def __init__(self, session: Session, model: Model, loads: Sequence[Load] = ()) -> None:
        self.session = session
        self.model = model
        self.loads = loads  # Those whose routing its rows will ask for.
        self.sizes = session.sizes
        self.peer_seconds_to_launch: float | None = None
        self._running = contextlib.ExitStack()
        self._server: Server | None = None
        self._server_words: tuple[object, ...] = ()
        self._peer: Peer | None = None
        self._kept: dict[object, Any] = {}

    @property
    def ceilings(self) -> Ceilings:
        return self.session.ceilings(self.model.device)

    def once(self, measure: Callable[[Rig], T]) -> T:
        """For a measurement that several rows report on. A failure is kept too."""
        if measure not in self._kept:
            try:
                self._kept[measure] = measure(self)
            except Exception as error:
                self._kept[measure] = error
        kept: T = self._kept[measure]
        if isinstance(kept, Exception):
            raise kept
        return kept

    def folder(self) -> Future[Path]:
        key = self.model.key
        return self.session.job(key, self.model.write, self.session.scratch / key)

    def checkpoint(self) -> Future[Path]:
        key = f"{self.model.key}-stored"
        folder = self.session.scratch / key
        return self.session.job(key, weights.write_checkpoint, self.model, folder)

    def photos(self) -> Future[list[media.Chat]]:
        return self.session.job("photos", media.photo_chats, self.sizes.photo_side, range(11))

    def many_photos(self) -> Future[list[media.Chat]]:
        seeds = range(100, 100 + self.sizes.requests * 3 // 8)
        return self.session.job("many photos", media.photo_chats, self.sizes.photo_side, seeds)

    def large_photos(self) -> Future[list[media.Chat]]:
        side = self.sizes.large_photo_side
        return self.session.job("large photos", media.photo_chats, side, range(6))

    def other_large_photos(self) -> Future[list[media.Chat]]:
        side = self.sizes.large_photo_side
        return self.session.job("other large photos", media.photo_chats, side, range(20, 24))

    def huge_picture(self) -> Future[media.Chat]:
        return self.session.job("huge picture", media.huge_picture_chat, self.sizes.huge_side)

    def clip(self) -> Future[media.Chat]:
        return self.session.job("clip", media.clip_chat, *self.sizes.clip)

    def server(
        self,
        *flags: object,
        folder: Path | None = None,
        program: str = "foveal",
        env: Mapping[str, str] | None = None,
    ) -> Server:
        """With random weights, unless `folder` is a checkpoint."""
        if folder is None:
            folder, flags = self.folder().result(), (*flags, "--load-format", "dummy")
            # Random models repeat themselves, so the lookup would make them look fast.
            if "--speculative-config" not in flags:
                flags = (*flags, "--spec-method", "none")
        if self._server and self._server_words == (program, folder, *flags):
            return self._server
        self.release()
        device = ["--device", self.model.device]
        if self.model.device == "cuda":
            device += ["--gpu-memory-utilization", str(self.model.memory_share)]
        try:
            started = serve(self.session.programs / program, folder, *flags, *device, env=env)
            self._server = self._running.enter_context(started)
        except StartError as error:
            if too_large := re.search(r"the model needs .* is available", str(error)):
                raise Unavailable(too_large[0]) from error
            raise
        self._server_words = (program, folder, *flags)
        return self._server

    def idle_peer(self) -> Peer:
        """Starts importing its libraries, and leaves the device alone."""
        self._peer = self._peer or Peer(self.ceilings.threads)
        return self._peer

    def peer(self, folder: Path | None = None) -> Peer:
        """With random weights, unless it is first asked for with a checkpoint."""
        if not (self._peer and self._peer.loaded):
            self.release()
            self.idle_peer().load(folder or self.folder().result(), self.model.device, not folder)
        return self.idle_peer()

    def last_words(self) -> str:
        """The end of the log of a server that has died, or is about to."""
        if self._server is None:
            return ""
        time.sleep(0.2)
        died = self._server.process.poll() is not None
        return "\n" + self._server.log()[-1500:] if died else ""

    def release(self) -> None:
        """Frees the device. A server may be hung, so it is given no time to end by itself."""
        if self._server:
            self._server.process.kill()
            self._server = None
        with contextlib.suppress(RuntimeError):
            self._running.close()
        if self._peer and self._peer.loaded:
            self._close_peer()

    def close(self) -> None:
        self.release()
        self._close_peer()

    def _close_peer(self) -> None:
        if self._peer:
            self._peer.close()
            self._peer = None
