"""A part's `uuid` names its media in the cache."""

import pytest

from tests.server.api.helpers import CHAT, chat, data_url, png, refusal

CAT, DOG = data_url(png(101)), data_url(png(102))


def asking(url, uuid):
    return [{"role": "user", "content": [{"image_url": url and {"url": url}, "uuid": uuid}, "?"]}]


def seen(server, url, uuid, **body):
    reply = chat(server, asking(url, uuid), max_tokens=1, logprobs=True, top_logprobs=5, **body)
    (first,) = reply["choices"][0]["logprobs"]["content"]
    return [each["logprob"] for each in first["top_logprobs"]]


def test_content_beats_a_uuid_that_names_something_else(server):
    cat, dog = (pytest.approx(seen(server, url, None), abs=1e-4) for url in (CAT, DOG))
    assert seen(server, CAT, "pet") == cat != seen(server, DOG, None)
    assert seen(server, None, "pet") == cat
    assert seen(server, DOG, "pet") == dog
    assert seen(server, None, "pet") == dog
    assert seen(server, CAT, None) == cat


def test_a_uuid_holds_under_one_salt_and_one_set_of_settings(server):
    cat = pytest.approx(seen(server, CAT, "own", cache_salt="a"), abs=1e-4)
    seen(server, DOG, "own", cache_salt="b")
    assert seen(server, None, "own", cache_salt="a") == cat
    for body in [{}, {"cache_salt": "a", "mm_processor_kwargs": {"max_pixels": 1 << 20}}]:
        message = refusal(
            server, CHAT, "messages[0].content[0]", messages=asking(None, "own"), **body
        )
        assert "nothing is cached" in message
