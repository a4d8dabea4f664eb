"""Holds many streams open, and times /health meanwhile."""

from __future__ import annotations

import contextlib
import resource
import socket
import time
from collections.abc import Iterator

from bench.soak.wire import COMPLETIONS, address_of, post
from tools.server import Server

PATIENCE_SECONDS = 120
# No stream gets to the end of so long a context. 256 of them run, and the rest wait in the queue.
FLAGS = ("--max-model-len", "32768", "--max-num-seqs", "256", "--kv-cache-memory-bytes", "1G")
ENVIRONMENT = {"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}


def expect_success(connection: socket.socket) -> None:
    if (start := connection.recv(12, socket.MSG_WAITALL)) != b"HTTP/1.1 200":
        raise RuntimeError(f"the server answered {start + connection.recv(500)!r}")


@contextlib.contextmanager
def open_streams(server: Server, count: int) -> Iterator[None]:
    """The block starts once the server has accepted them all. It needs FLAGS and ENVIRONMENT."""
    # Raised only now, so that the server has had to raise its own limit.
    usual, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as stack:
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, (usual, most))
        connections = []
        for number in range(count):
            body = {"prompt": f"Stream {number}", "max_tokens": 32_000, "ignore_eos": True}
            connection = socket.create_connection(address_of(server.url), PATIENCE_SECONDS)
            connections.append(stack.enter_context(connection))
            connection.sendall(post(COMPLETIONS, {**body, "stream": True}))
        for connection in connections:
            expect_success(connection)
        yield


def health_seconds(server: Server) -> float:
    """On a new connection, as an orchestrator asks."""
    start = time.perf_counter()
    with socket.create_connection(address_of(server.url), PATIENCE_SECONDS) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nHost: soak\r\n\r\n")
        expect_success(connection)
    return time.perf_counter() - start
