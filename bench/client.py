"""Times streamed replies, as a client sees them."""

from __future__ import annotations

import json
import time
from dataclasses import dataclass
from typing import Any

from tools.server import Server

# Qwen3-VL's published defaults, so that every step samples.
SAMPLING = {"temperature": 0.7, "top_k": 20, "top_p": 0.8}


@dataclass(frozen=True)
class Timing:
    first_token_seconds: float  # From sending the request.
    later_tokens_per_second: float


def time_reply(server: Server, path: str, prompt: dict[str, Any], tokens: int) -> Timing:
    """Raises RuntimeError unless exactly `tokens` came, and none of the prompt from the cache."""
    body = json.dumps(
        {
            **prompt,
            **SAMPLING,
            "max_tokens": tokens,
            "ignore_eos": True,
            "return_token_ids": True,
            "stream": True,
            "stream_options": {"include_usage": True},
            "cache_salt": str(time.monotonic_ns()),
        }
    ).encode()
    arrivals: list[float] = []
    usage: dict[str, Any] = {}
    headers = {"Content-Type": "application/json"}
    start = time.perf_counter()
    with server.http.stream("POST", path, content=body, headers=headers) as response:
        if response.status_code != 200:
            raise RuntimeError(response.read().decode())
        for line in response.iter_lines():
            now = time.perf_counter()
            if not line.startswith("data: {"):
                continue
            chunk = json.loads(line.removeprefix("data: "))
            if "error" in chunk:
                raise RuntimeError(line)
            usage = chunk.get("usage") or usage
            for choice in chunk["choices"]:
                arrivals += [now] * len(choice.get("token_ids") or [])
    if len(arrivals) != tokens or usage["prompt_tokens_details"]["cached_tokens"] != 0:
        raise RuntimeError(f"expected {tokens} tokens and no cache hit: {len(arrivals)}, {usage}")
    rate = (tokens - 1) / (arrivals[-1] - arrivals[0]) if tokens > 1 else 0
    return Timing(arrivals[0] - start, rate)
