"""Requests and checks that the API's tests share."""

import base64
import contextlib
import io
import json
import random
import socket
from urllib.parse import urlsplit

from PIL import Image

from tests.support.traffic import PATIENCE_SECONDS

CHAT = "/v1/chat/completions"
COMPLETIONS = "/v1/completions"
CONTEXT = 1024
HELLO = [{"role": "user", "content": "Hello there"}]


def strict_json(data):
    """Parses as strictly as any client might: valid UTF-8, and no NaN or Infinity."""

    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(data.decode(), parse_constant=refuse)


def ask(server, path, **body):
    response = server.post(path, body)
    assert response.status_code == 200, response.text
    return strict_json(response.content)


def chat(server, messages=HELLO, **body):
    return ask(server, CHAT, **{"messages": messages, "max_tokens": 8, "seed": 1, **body})


def complete(server, prompt="Once upon a time", **body):
    return ask(server, COMPLETIONS, **{"prompt": prompt, "seed": 1, **body})


def stream(server, path, **body):
    """The chunks of a streamed reply, whose framing is checked on the way."""
    response = server.post(path, {"stream": True, **body})
    assert response.status_code == 200, response.text
    assert response.headers["content-type"].startswith("text/event-stream")
    *events, done, rest = response.content.split(b"\n\n")
    assert (done, rest) == (b"data: [DONE]", b"")
    assert all(event.startswith(b"data: ") for event in events)
    assert all(len(event.decode().splitlines()) == 1 for event in events)
    return [strict_json(event[len(b"data: ") :]) for event in events]


def connect(server):
    address = urlsplit(server.url)
    return socket.create_connection((address.hostname, address.port), PATIENCE_SECONDS)


@contextlib.contextmanager
def sent(server, path, body, headers=""):
    """A connection with a request on it, closed on leaving."""
    content = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: test\r\n{headers}Content-Length: {len(content)}\r\n\r\n"
    with connect(server) as connection:
        connection.sendall(head.encode() + content)
        yield connection


def error_of(response, status=400):
    assert response.status_code == status, response.text
    error = strict_json(response.content)["error"]
    assert set(error) == {"message", "type", "param", "code"}
    assert error["code"] == status
    return error


def refusal(server, path, field, status=400, **body):
    """Checks that the request is refused for `field`, and returns the message."""
    error = error_of(server.post(path, body), status)
    assert error["param"] == field, error
    assert error["message"].startswith(field + ": ")
    return error["message"]


def tokens_of(server, text):
    return ask(server, "/tokenize", prompt=text, add_special_tokens=False)["tokens"]


def text_of(server, tokens):
    return ask(server, "/detokenize", tokens=tokens)["prompt"]


def png(seed, size=(96, 64), mode="RGB"):
    pixels = random.Random(seed).randbytes(size[0] * size[1] * len(mode))
    file = io.BytesIO()
    Image.frombytes(mode, size, pixels).save(file, "PNG")
    return file.getvalue()


def data_url(file):
    return "data:image/png;base64," + base64.b64encode(file).decode()


def showing(*urls, text="What is this?"):
    """One user message with these images."""
    images = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    return [{"role": "user", "content": [*images, {"type": "text", "text": text}]}]
