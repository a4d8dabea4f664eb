"""A part's `uuid` names its media in the cache."""

import pytest

from tests.server.api.helpers import CHAT, chat, data_url, png, refusal
from tests.support.traffic import read_metrics

CAT, DOG = data_url(png(101)), data_url(png(102))


def asking(url, uuid):
    return [{"role": "user", "content": [{"image_url": url and {"url": url}, "uuid": uuid}, "?"]}]


def seen(server, url, uuid, **body):
    reply = chat(server, asking(url, uuid), max_tokens=1, logprobs=True, top_logprobs=5, **body)
    (first,) = reply["choices"][0]["logprobs"]["content"]
    return [each["logprob"] for each in first["top_logprobs"]]


def test_a_uuid_that_named_two_pictures_is_only_answered_with_content(guarded_dev):
    server = guarded_dev
    cat, dog = (pytest.approx(seen(server, url, None), abs=1e-4) for url in (CAT, DOG))
    assert seen(server, CAT, "pet") == cat != seen(server, DOG, None)
    assert seen(server, CAT, "pet") == seen(server, None, "pet") == cat
    assert server.post("/reset_mm_cache", {}).status_code == 200  # As an eviction would.
    for url, expected in [(DOG, dog), (CAT, cat)]:
        assert seen(server, url, "pet") == expected
        message = refusal(server, CHAT, "messages[0].content[0]", messages=asking(None, "pet"))
        assert "different media" in message


def test_a_uuid_alone_is_about_the_content_in_its_own_request(server):
    def both(first, second, uuid):
        reply = chat(server, asking(first, uuid) + asking(second, uuid), logprobs=True)
        return [each["logprob"] for each in reply["choices"][0]["logprobs"]["content"]]

    seen(server, CAT, "shared")
    new = data_url(png(103))
    assert both(None, new, "shared") == pytest.approx(both(new, new, None), abs=1e-4)


def test_the_holders_of_two_keys_share_no_uuid_and_no_cache(serve, checkpoint):
    def holding(key):
        server.http.headers["Authorization"] = f"Bearer {key}"
        return server

    with serve(checkpoint("qwen3_vl"), "--api-key", "one", "two") as server:
        cat = pytest.approx(seen(holding("one"), CAT, "p1"), abs=1e-4)
        refusal(holding("two"), CHAT, "messages[0].content[0]", messages=asking(None, "p1"))
        usage = chat(holding("two"), asking(CAT, None))["usage"]
        assert usage["prompt_tokens_details"]["cached_tokens"] == 0
        assert read_metrics(server)["mm_cache_hits_total"] == 0
        dog = pytest.approx(seen(holding("two"), DOG, "p1"), abs=1e-4)
        assert seen(holding("one"), None, "p1") == cat
        assert seen(holding("two"), None, "p1") == dog


def test_a_uuid_holds_under_one_salt_and_one_set_of_settings(server):
    cat = pytest.approx(seen(server, CAT, "own", cache_salt="a"), abs=1e-4)
    seen(server, DOG, "own", cache_salt="b")
    assert seen(server, None, "own", cache_salt="a") == cat
    for body in [{}, {"cache_salt": "a", "mm_processor_kwargs": {"max_pixels": 1 << 20}}]:
        message = refusal(
            server, CHAT, "messages[0].content[0]", messages=asking(None, "own"), **body
        )
        assert "nothing is cached" in message
