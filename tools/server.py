"""Runs `foveal serve` on a free loopback port, for tests and benchmarks."""

from __future__ import annotations

import contextlib
import functools
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import httpx

START_SECONDS = 600  # A start may include a download.


class StartError(Exception):
    """The server exited instead of serving. The message is its log."""


class Server:
    def __init__(self, process: subprocess.Popen[bytes], log_path: Path) -> None:
        self.process = process
        self._log_path = log_path
        self.model, self.url = self._wait_until_serving()
        limits = httpx.Limits(max_connections=None)
        # The URL is plain HTTP, and reading certificates would add to the time of a launch.
        self.http = httpx.Client(
            base_url=self.url, timeout=300, limits=limits, trust_env=False, verify=False
        )

    def log(self) -> str:
        return self._log_path.read_text(errors="replace")

    def post(self, path: str, json: Any) -> httpx.Response:
        return self.http.post(path, json=json)

    @functools.cached_property
    def client(self) -> Any:
        """The official client. It is imported late, since only some callers have it."""
        import openai

        return openai.OpenAI(
            base_url=f"{self.url}/v1", api_key="unused", max_retries=0, http_client=self.http
        )

    def _wait_until_serving(self) -> tuple[str, str]:
        deadline = time.monotonic() + START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            if found := re.search(r"Serving (.+) at (\S+) \(ready", self.log()):
                return found[1], found[2]
            time.sleep(0.01)
        raise StartError(self.log())


@contextlib.contextmanager
def serve(
    program: Path, model: Path | str, *flags: object, env: Mapping[str, str] | None = None
) -> Iterator[Server]:
    """Raises StartError if the server does not start, and RuntimeError if it ends badly."""
    command = [program, "serve", model, "--host", "127.0.0.1", "--port", 0, *flags]
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            [str(word) for word in command],
            stdout=log,
            stderr=log,
            env={**os.environ, **(env or {})},
        )
        try:
            server = Server(process, Path(log.name))
            with server.http:
                yield server
            process.terminate()
            if process.wait(60) != 0:
                raise RuntimeError(f"foveal exited with {process.returncode}:\n{server.log()}")
        finally:
            process.kill()
            process.wait()


def least_cache_bytes(start: Callable[..., contextlib.AbstractContextManager[Server]]) -> int:
    """The cache that one request of the greatest length needs, as a refusal to start states it.

    `start(*flags)` is `serve` with a model and its --max-model-len.
    """
    try:
        with start("--kv-cache-memory-bytes", 1):
            raise RuntimeError("foveal started with one byte of cache")
    except StartError as refusal:
        if found := re.search(r"needs .* \((\d+) bytes\) of cache", str(refusal)):
            return int(found[1])
        raise
