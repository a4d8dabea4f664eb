"""Gemma 3: windows, images that attend both ways, pan-and-scan, and its config's spellings."""

import functools
import json

import pytest

from tests.support.conversations import conversations_for, image_conversations
from tests.support.oracle import Oracle, ask, openai_messages
from tools.pictures import picture
from tools.server import StartError

TOLERANCE = 1e-3
IMAGE_TOKENS = 16
SMALL_CROPS = {"do_pan_and_scan": True, "pan_and_scan_min_crop_size": 20}


@pytest.fixture(scope="module")
def server(serve_exactly):
    with serve_exactly("gemma3") as running:
        yield running


def placeholders(oracle, answer):
    token = oracle("gemma3").model.config.image_token_id
    return [index for index, each in enumerate(answer.prompt) if each == token]


@pytest.mark.parametrize("name", ["gemma3", "gemma3_text"])
@pytest.mark.parametrize("step_tokens", [IMAGE_TOKENS, 23, 2048])
def test_whole_or_in_chunks_and_then_from_the_cache(name, step_tokens, oracle, serve_exactly):
    with serve_exactly(name, "--max-num-batched-tokens", step_tokens) as server:
        for conversation in conversations_for(oracle(name).sees):
            cold, warm = ask(server, conversation, prompt_logprobs=2), ask(server, conversation)
            assert oracle(name).error(conversation, cold) < TOLERANCE
            assert oracle(name).error(conversation, warm) < TOLERANCE
    assert warm.cached_tokens > 0


def test_an_image_longer_than_a_step_is_refused(serve_exactly):
    request = {"messages": openai_messages(image_conversations()[0])}
    with serve_exactly("gemma3", "--max-num-batched-tokens", IMAGE_TOKENS - 1) as server:
        response = server.post("/v1/chat/completions", request)
    assert response.status_code == 400
    assert "raise --max-num-batched-tokens" in response.text


def test_a_cache_hit_never_ends_inside_an_image(server, oracle):
    image = picture(50, 50, seed=1)
    for shift in range(0, 16, 3):  # The image lies across the edge of a page in several ways.
        opening = ["7" * shift, image]
        ask(server, [("user", [*opening, "a"])])
        conversation = [("user", [*opening, "b"])]
        answer = ask(server, conversation)
        first, *_, last = placeholders(oracle, answer)
        assert not first < answer.cached_tokens <= last
        assert oracle("gemma3").error(conversation, answer) < TOLERANCE


def test_a_causal_mask_over_images_fails_these_checks(server, oracle, monkeypatch):
    conversation, causal = image_conversations()[0], oracle("gemma3")
    inputs = causal.inputs(conversation)
    del inputs["token_type_ids"]
    monkeypatch.setattr(causal, "inputs", lambda _: inputs)
    assert causal.error(conversation, ask(server, conversation)) > 10 * TOLERANCE


def test_newlines_join_those_that_an_image_brings(server, oracle):
    image = picture(30, 20, seed=2)
    conversation = [("user", ["\n", image, image, "\nWhich?"])]
    answer = ask(server, conversation)
    assert oracle("gemma3").processor.tokenizer.convert_tokens_to_ids("\n" * 4) in answer.prompt
    assert oracle("gemma3").error(conversation, answer) < TOLERANCE


@pytest.mark.parametrize(
    ("size", "options", "crops"),
    [
        ((801, 300), {"do_pan_and_scan": True}, 3),
        ((500, 300), {"do_pan_and_scan": True}, 0),  # Its crops would be under 256 wide.
        ((119, 100), SMALL_CROPS, 0),
        ((120, 100), SMALL_CROPS, 2),
        ((40, 100), SMALL_CROPS, 3),  # A ratio of 2.5 rounds up.
        ((25, 403), SMALL_CROPS, 4),
        ((403, 25), {**SMALL_CROPS, "pan_and_scan_max_num_crops": 3}, 3),
        ((61, 61), {**SMALL_CROPS, "pan_and_scan_min_ratio_to_activate": 1.0}, 2),
        ((1, 1), SMALL_CROPS, 0),
    ],
    ids=str,
)
def test_a_requests_pan_and_scan(size, options, crops, server, oracle):
    conversation = [("user", [picture(*size, seed=3), "Describe it."])]
    ask(server, conversation)  # What the uncropped picture left in the caches must not be reused.
    answer = ask(server, conversation, mm_processor_kwargs=options)
    assert len(placeholders(oracle, answer)) == (1 + crops) * IMAGE_TOKENS
    assert oracle("gemma3").error(conversation, answer, **options) < TOLERANCE


def test_a_picture_too_small_for_its_crops_is_left_whole(server, oracle):
    options = {**SMALL_CROPS, "pan_and_scan_min_crop_size": 1}
    answer = ask(server, [("user", [picture(5, 1, seed=4)])], mm_processor_kwargs=options)
    assert len(placeholders(oracle, answer)) == IMAGE_TOKENS


def test_the_servers_pan_and_scan_which_a_request_may_turn_off(serve_exactly, oracle):
    options = {**SMALL_CROPS, "pan_and_scan_max_num_crops": 6}
    conversation = [("user", [picture(300, 30, seed=5)])]
    with serve_exactly("gemma3", "--mm-processor-kwargs", json.dumps(options)) as server:
        cropped = ask(server, conversation)
        whole = ask(server, conversation, mm_processor_kwargs={"do_pan_and_scan": False})
    assert len(placeholders(oracle, cropped)) == 7 * IMAGE_TOKENS
    assert oracle("gemma3").error(conversation, cropped, **options) < TOLERANCE
    assert oracle("gemma3").error(conversation, whole) < TOLERANCE


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"max_pixels": 10_000}, "has no max_pixels"),
        ({"do_image_splitting": True}, "has no do_image_splitting"),
        ({"do_pan_and_scan": "yes"}, "do_pan_and_scan: must be true or false"),
        ({"pan_and_scan_min_crop_size": 0}, "pan_and_scan_min_crop_size: must be a whole number"),
        ({**SMALL_CROPS, "pan_and_scan_max_num_crops": 5}, "lower pan_and_scan_max_num_crops"),
    ],
)
def test_an_option_that_cannot_be_met_is_named(options, expected, server):
    messages = openai_messages([("user", [picture(300, 30, seed=6)])])
    response = server.post(
        "/v1/chat/completions", {"messages": messages, "mm_processor_kwargs": options}
    )
    assert response.status_code == 400
    assert expected in response.text


def test_attention_scores_are_capped(checkpoint, oracle, serve_exactly):
    # transformers' Gemma 3 never hands the config's cap to its attention, which does have one.
    capped = Oracle(checkpoint("gemma3_text"))
    capped.model.set_attn_implementation("eager")
    capped.model.forward = functools.partial(capped.model.forward, softcap=2.0)
    conversation = conversations_for(sees=False)[-1]
    with serve_exactly("gemma3_text", "--hf-overrides", '{"attn_logit_softcapping": 2}') as server:
        answer = ask(server, conversation)
    assert capped.error(conversation, answer) < TOLERANCE
    assert oracle("gemma3_text").error(conversation, answer) > 10 * TOLERANCE


def error_with(text_config, oracle, serve_exactly):
    conversation = image_conversations()[-1]
    overrides = json.dumps({"text_config": text_config})
    with serve_exactly("gemma3", "--hf-overrides", overrides) as server:
        return oracle("gemma3").error(conversation, ask(server, conversation, prompt_logprobs=2))


def test_flat_rope_parameters_are_those_of_the_global_layers(oracle, serve_exactly):
    flat = {"rope_scaling": None, "rope_parameters": {"rope_type": "linear", "factor": 8}}
    assert error_with(flat, oracle, serve_exactly) < TOLERANCE


@pytest.mark.parametrize(
    "sabotage",
    [
        {"sliding_window": 13},
        {"sliding_window_pattern": 2},
        {"rope_local_base_freq": 11_000},
        {"rope_theta": 900_000},
        {"query_pre_attn_scalar": 25},
    ],
    ids=str,
)
def test_a_sabotaged_model_fails_these_checks(sabotage, oracle, serve_exactly):
    assert error_with(sabotage, oracle, serve_exactly) > TOLERANCE


def test_rope_scaling_does_not_stretch_the_context(server):
    assert server.http.get("/v1/models").json()["data"][0]["max_model_len"] == 4096


def test_text_alone_from_a_model_that_sees(oracle, serve_exactly):
    conversation = conversations_for(sees=False)[-1]
    with serve_exactly("gemma3", "--language-model-only") as server:
        assert oracle("gemma3").error(conversation, ask(server, conversation)) < TOLERANCE


@pytest.mark.parametrize(
    ("flag", "value", "expected"),
    [
        ("--hf-overrides", {"text_config": {"final_logit_softcapping": 30}}, "final_logit_softcap"),
        ("--hf-overrides", {"text_config": {"layer_types": ["full_attention"]}}, "layer_types"),
        ("--hf-overrides", {"mm_tokens_per_image": 9}, "mm_tokens_per_image is 9"),
        ("--mm-processor-kwargs", {"max_pixels": 10_000}, "has no max_pixels"),
    ],
)
def test_a_setting_that_cannot_be_met_is_named(flag, value, expected, serve_exactly):
    with (
        pytest.raises(StartError, match=expected),
        serve_exactly("gemma3", flag, json.dumps(value)),
    ):
        pass
