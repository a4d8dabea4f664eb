"""Measures what a bound on a string costs, with a vocabulary as large as Qwen3.5's.

A string is asked for as JSON and as a forced call under each tool parser. A bias keeps the model
inside it, up to its bound. Mask time is the CPU time of the server's threads that make masks.
"""

from __future__ import annotations

import contextlib
from dataclasses import dataclass
from pathlib import Path

from bench.job_cost import cost_of
from bench.soak.wire import CHAT, Json
from tools.server import Server, serve

VOCABULARY = 248_320
TOKENS = 300
# A bounded string may cost this many times a free one. Memory under the floor counts as the floor.
MOST_RATIO = 2
FLOOR_MIB = 2
MOST_COMPILE_SECONDS = 1

FORMATS = ("response_format", "hermes", "llama3_json", "qwen3_coder")
LIMITS: dict[str, Json] = {
    "free": {},
    "maxLength 300": {"maxLength": TOKENS},
    "maxLength 2,000": {"maxLength": 2_000},
    "maxLength 100,000": {"maxLength": 100_000},
    "minLength 1,000": {"minLength": 1_000},
    "pattern ^.{1,2000}$": {"pattern": "^.{1,2000}$"},
}
ORDINARY: Json = {
    "id": {"type": "string", "format": "uuid"},
    "email": {"type": "string", "format": "email"},
    "due": {"type": "string", "format": "date-time"},
    "code": {"type": "string", "pattern": r"^[A-Z]{2}-\d{4,8}$"},
    "note": {"anyOf": [{"type": "string", "maxLength": 500}, {"type": "null"}]},
    "total": {"type": "number", "exclusiveMinimum": 0, "maximum": 1e6},
    "tags": {"type": "array", "items": {"enum": ["new", "paid", "late"]}, "maxItems": 50},
    "extra": {"type": "object"},
}


@dataclass(frozen=True)
class Figures:
    compile_seconds: float  # Of a whole request for one token, which includes compiling.
    mask_microseconds: float  # For each token.
    peak_mib: float


def mask_seconds(server: Server) -> float:
    nanoseconds = 0
    for thread in Path(f"/proc/{server.process.pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            if (thread / "comm").read_text().strip() == "foveal-masks":
                nanoseconds += int((thread / "schedstat").read_text().split()[0])
    return nanoseconds / 1e9


def request(form: str, properties: Json) -> Json:
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    if form == "response_format":
        return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    tool = {"type": "function", "function": {"name": "write", "parameters": schema}}
    return {"tools": [tool], "tool_choice": "required"}


def measure(server: Server, fields: Json) -> Figures:
    [letter] = server.post("/tokenize", {"prompt": "z"}).json()["tokens"]

    def ask(tokens: int) -> None:
        body = {"messages": [{"role": "user", "content": "Go"}], "max_tokens": tokens, "seed": 0}
        body |= {"logit_bias": {letter: 100}, "chat_template_kwargs": {"enable_thinking": False}}
        response = server.post(CHAT, body | fields)
        if response.status_code != 200 or response.json()["usage"]["completion_tokens"] != tokens:
            raise RuntimeError(f"the server answered {response.status_code}: {response.text}")

    first = cost_of(lambda _: ask(1), server)
    before = mask_seconds(server)
    rest = cost_of(lambda _: ask(TOKENS), server)
    masks = (mask_seconds(server) - before) / TOKENS
    if masks <= 0:
        raise RuntimeError("the server has no thread named foveal-masks that worked")
    return Figures(first.cpu_seconds, masks * 1e6, max(first.peak_mib, rest.peak_mib))


def report(program: Path, model: Path, flags: tuple[str, ...]) -> bool:
    """Prints the table, and returns whether every row is within its limits."""
    passed = True
    print(f"{'format':<18}{'string':<22}compile s  mask us     MiB   x mask    x MiB")
    for form in FORMATS:
        parser = () if form == "response_format" else ("--tool-call-parser", form)
        with serve(program, model, *flags, "--max-model-len", "4096", *parser) as server:
            # The vocabulary is sorted, and the workspace is resident, from here on.
            measure(server, request(form, {"first": {"type": "string"}}))
            rows = {name: {"text": {"type": "string", **limit}} for name, limit in LIMITS.items()}
            rows["two counted repeats"] = {"text": {"pattern": r"^\w{1,300}@[a-z.]{1,50}$"}}
            rows["ordinary schema"] = {"text": {"type": "string"}, **ORDINARY}
            free = None
            for name, properties in rows.items():
                own = measure(server, request(form, properties))
                free = free or own
                time = own.mask_microseconds / free.mask_microseconds
                memory = max(own.peak_mib, FLOOR_MIB) / max(free.peak_mib, FLOOR_MIB)
                fits = own.compile_seconds < MOST_COMPILE_SECONDS
                fits &= name not in LIMITS or max(time, memory) <= MOST_RATIO
                passed &= fits
                line = f"{form:<18}{name:<22}{own.compile_seconds:9.3f}{own.mask_microseconds:9.0f}"
                line += f"{own.peak_mib:8.1f}{time:9.2f}{memory:9.2f}"
                print(line if fits else f"{line}  TOO COSTLY", flush=True)
    return passed
