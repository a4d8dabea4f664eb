"""Drafts leave every bit of an answer alone. The true output, spoiled, is the prediction."""

import functools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.api.helpers import CHAT, HELLO, chat, complete, png, refusal, showing, stream
from tests.server.api.helpers import data_url as png_url
from tests.support.clips import FrameList, frames
from tests.support.drafts import OFF, at_depth, draft_counts, spoiled
from tests.support.scripted import only, saying
from tests.support.traffic import read_metrics
from tools.server import StartError, least_cache_bytes

TOKENS = 20
SCORED = {"logprobs": 2, "return_token_ids": True, "ignore_eos": True, "max_tokens": TOKENS}
PARSERS = [
    "--reasoning-parser",
    "qwen3",
    "--enable-auto-tool-choice",
    "--tool-call-parser",
    "hermes",
]
ONE_THREAD = ["--cpu-threads", 1]


@pytest.mark.parametrize(
    ("name", "ranks"),
    [("llama", 1), ("qwen3_moe", 1), ("gemma3_text", 1), ("qwen3_5", 1), ("qwen3_5_moe", 2)],
)
def test_a_prediction_spoiled_at_each_index_changes_no_token_logprob_or_cache_hit(
    name, ranks, serve, checkpoint
):
    prompt = list(range(100, 125))

    def turns(server, salt, **fields):
        first = complete(server, prompt, cache_salt=salt, **SCORED, **fields)["choices"][0]
        longer = [*prompt, *first["token_ids"], 7, 8]
        second = complete(server, longer, cache_salt=salt, **SCORED | {"max_tokens": 2})
        return first, second["choices"], second["usage"]

    start = functools.partial(serve, checkpoint(name), "-tp", ranks, "--cpu-threads", ranks)
    with start(*OFF) as plain, start(*at_depth(7)) as drafting:
        expected = turns(plain, "a")
        assert expected[2]["prompt_tokens_details"]["cached_tokens"] == len(prompt) + TOKENS - 1
        for index in range(TOKENS + 1):
            prediction = spoiled(expected[0]["token_ids"], index)
            assert turns(drafting, str(index), prediction=prediction) == expected, index
        accepted, rejected = draft_counts(drafting)
    assert accepted > TOKENS * TOKENS / 2
    assert rejected > TOKENS


@pytest.fixture(scope="module")
def servers(serve, checkpoint):
    start = functools.partial(serve, checkpoint("qwen3_5"), *PARSERS, *ONE_THREAD)
    with start(*OFF) as plain, start(*at_depth(5)) as drafting:
        yield plain, drafting


@pytest.fixture(scope="module")
def default_server(serve, checkpoint):
    with serve(checkpoint("llama"), *ONE_THREAD) as server:
        yield server


def reply_of(server, **fields):
    usual = {"logprobs": True, "top_logprobs": 2, "return_token_ids": True, "max_tokens": 30}
    choices = chat(server, **usual | fields)["choices"]
    for call in choices[0]["message"].get("tool_calls") or []:
        del call["id"]
    return choices


FEW = list(range(300, 306))
CLIP = {"type": "video_url", "video_url": {"url": FrameList(frames(64, 64, 4, seed=1)).url}}
TOOL = {"type": "function", "function": {"name": "f", "parameters": only({"city": "Oslo"})}}
SETTINGS = {
    "greedy": {"temperature": 0},
    "sampled": {"temperature": 0.8, "top_p": 0.9, "top_k": 40, "min_p": 0.01, "n": 2},
    "image": {"messages": showing(png_url(png(1)))},
    "video": {"messages": [{"role": "user", "content": [CLIP, "What happens?"]}]},
    "penalties": {"allowed_token_ids": FEW, "frequency_penalty": 0.7, "presence_penalty": 0.5},
    "repetition": {"logit_bias": dict.fromkeys(FEW, 9), "repetition_penalty": 1.6},
    "min_tokens": {"logit_bias": {300: 100}, "stop_token_ids": [300], "min_tokens": 17},
    "budget": {"thinking_token_budget": 7},
    "grammar": {"thinking_token_budget": 3, "structured_outputs": {"regex": r"([a-z]{3,9} ){9}"}},
    "call": {"thinking_token_budget": 0, "tools": [TOOL], "tool_choice": "required"},
    "choice": {"thinking_token_budget": 2, **saying("Only this, and nothing else.")},
}


@pytest.mark.parametrize("setting", SETTINGS)
def test_drafts_go_with_every_setting(setting, servers):
    plain, drafting = servers
    expected = reply_of(plain, **SETTINGS[setting])
    tokens = expected[0]["token_ids"]
    before = draft_counts(drafting)
    for faults in [(), (2, 9), (3, 4, 11), (6, 16)]:
        got = reply_of(drafting, prediction=spoiled(tokens, *faults), **SETTINGS[setting])
        assert got == expected, faults
    accepted, rejected = draft_counts(drafting)
    assert accepted - before[0] > len(tokens)
    assert rejected > before[1]


def test_sequences_with_different_settings_verify_in_one_step(servers):
    plain, drafting = servers
    expected = [reply_of(plain, **fields) for fields in SETTINGS.values()]

    def ask(fields, choices):
        return reply_of(drafting, prediction=spoiled(choices[0]["token_ids"], 5, 13), **fields)

    with ThreadPoolExecutor(len(SETTINGS)) as pool:
        assert [*pool.map(ask, SETTINGS.values(), expected)] == expected


def test_a_stream_has_the_same_chunks_and_a_stop_string_ends_it_at_the_same_token(servers):
    plain, drafting = servers
    fields = {"prompt": "Once", "seed": 1, "allowed_token_ids": list(range(300, 400)), **SCORED}
    whole = complete(plain, **fields)["choices"][0]
    fields["stop"] = "".join(whole["logprobs"]["tokens"][8:10])

    def chunks(server):
        got = stream(server, "/v1/completions", prediction=spoiled(whole["token_ids"]), **fields)
        return [chunk["choices"] for chunk in got]

    assert chunks(drafting) == chunks(plain)
    assert chunks(plain)[-1][0]["stop_reason"] == fields["stop"]


def test_preempted_sequences_go_on_drafting(serve, checkpoint):
    start = functools.partial(serve, checkpoint("llama"), "--max-model-len", 128, *ONE_THREAD)
    fields = SCORED | {"max_tokens": 100, "n": 3, "frequency_penalty": 0.3}
    with start(*OFF) as plain:
        expected = complete(plain, **fields)["choices"]
    with start("--kv-cache-memory-bytes", least_cache_bytes(start), *at_depth(7)) as small:
        prediction = spoiled([t for choice in expected for t in choice["token_ids"]], 30, 170, 260)
        assert complete(small, prediction=prediction, **fields)["choices"] == expected
        assert read_metrics(small)["num_preemptions_total"] > 0
        assert read_metrics(small)["request_num_preemptions_sum"] > 0
        assert draft_counts(small)[0] > 150


def test_usage_counts_the_tokens_of_a_prediction_that_the_reply_has(default_server):
    def counts(prediction, **fields):
        details = chat(default_server, prediction=prediction, **fields)["usage"]
        details = details["completion_tokens_details"]
        return details["accepted_prediction_tokens"], details["rejected_prediction_tokens"]

    fields = {"max_tokens": TOKENS, "ignore_eos": True, "return_token_ids": True}
    plain = chat(default_server, **fields)
    assert "accepted_prediction_tokens" not in plain["usage"]["completion_tokens_details"]
    tokens = plain["choices"][0]["token_ids"]
    assert counts(spoiled(tokens), **fields) == (TOKENS, 0)
    assert counts(spoiled(tokens, 4, 11), **fields) == (TOKENS - 2, 2)
    assert counts(spoiled(tokens), **fields | {"max_tokens": 5}) == (5, TOKENS - 5)

    word = default_server.post("/tokenize", {"prompt": " ba", "add_special_tokens": False}).json()
    parts = [{"type": "text", "text": " ba ba"}, {"type": "text", "text": " ba"}]
    for content in (" ba ba ba", parts):
        prediction = {"type": "content", "content": content}
        assert counts(prediction, allowed_token_ids=word["tokens"], max_tokens=2) == (2, 1)


@pytest.mark.parametrize(
    ("prediction", "field"),
    [
        ({"type": "file", "content": "a"}, "prediction.type"),
        ({"type": "content"}, "prediction.content"),
        ({"content": [{"type": "image_url"}]}, "prediction.content[0].type"),
        ({"content": [10**6]}, "prediction"),
        ({"content": "a" * (2**20 + 1)}, "prediction"),
    ],
    ids=range(5),
)
def test_a_bad_prediction_is_refused_by_name(prediction, field, default_server):
    refusal(default_server, CHAT, field, messages=HELLO, prediction=prediction)


def test_synthetic_acceptance_warns_and_gives_its_length(serve, checkpoint):
    flags = at_depth(3, rejection_sample_method="synthetic", synthetic_acceptance_length=2.5)
    with serve(checkpoint("llama"), *flags, *ONE_THREAD) as server:
        assert (
            complete(server, max_tokens=300, ignore_eos=True)["usage"]["completion_tokens"] == 300
        )
        values = read_metrics(server)
        assert "replies are wrong text" in server.log()
    steps = values["spec_decode_num_drafts_total"]
    rates = [values[f"spec_decode_num_accepted_tokens_per_pos_total {i}"] / steps for i in range(3)]
    assert rates == [1, pytest.approx(0.5, abs=0.15), 0]


@pytest.mark.parametrize(
    ("config", "named"),
    [
        ({"method": "eagle3"}, "eagle3"),
        ({"model": "some/drafter"}, "some/drafter"),
        ({"suffix_decoding_max_tree_depth": 4}, "suffix_decoding_max_tree_depth"),
        ({"num_speculative_tokens": 0}, "num_speculative_tokens"),
        ({"synthetic_acceptance_length": 2}, "rejection_sample_method"),
    ],
)
def test_a_drafter_or_key_that_is_not_built_is_refused_by_name(config, named, serve, checkpoint):
    flags = ["--speculative-config", json.dumps(config)]
    with pytest.raises(StartError, match=named), serve(checkpoint("llama"), *flags):
        pass
