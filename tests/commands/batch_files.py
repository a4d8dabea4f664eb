"""Writes the input of `foveal run-batch`, and reads its output."""

import json

from tests.server.api.helpers import CHAT, HELLO


def request(custom_id, url=CHAT, **body):
    prompt = {"messages": HELLO} if url == CHAT else {}
    body = {**prompt, "max_tokens": 4, "seed": 1, "ignore_eos": True, **body}
    return {"custom_id": str(custom_id), "method": "POST", "url": url, "body": body}


def lines(*requests):
    return b"".join(json.dumps(each).encode() + b"\n" for each in requests)


def results(text):
    text = text if isinstance(text, str) else text.decode()
    assert text.endswith("\n")
    return [json.loads(line) for line in text.splitlines()]


def ids(text):
    return [result["custom_id"] for result in results(text)]
