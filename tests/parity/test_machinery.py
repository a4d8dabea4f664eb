"""Batching, chunking, caching and preemption never change an answer: each is transformers'."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.conversations import conversations_for, crowd, image_conversations
from tests.support.oracle import ask
from tools.families import Size, recipes
from tools.server import least_cache_bytes

TOLERANCE = 1e-3
MODELS = list(recipes(Size.TINY))

every_model = pytest.mark.parametrize("name", MODELS)


def ask_together(server, conversations, **fields):
    with ThreadPoolExecutor(len(conversations)) as pool:
        return list(pool.map(lambda each: ask(server, each, **fields), conversations))


def assert_all_match(oracle, conversations, answers):
    errors = [oracle.error(*pair) for pair in zip(conversations, answers, strict=True)]
    assert all(error < TOLERANCE for error in errors), errors


@every_model
def test_alone_and_cold(name, oracle, serve_exactly):
    conversations = conversations_for(oracle(name).sees)
    with serve_exactly(name, "--no-enable-prefix-caching") as server:
        answers = [ask(server, each, prompt_logprobs=3) for each in conversations]
        assert ask(server, conversations[-1]).cached_tokens == 0
    assert_all_match(oracle(name), conversations, answers)


@every_model
def test_among_32_others(name, oracle, serve_exactly):
    conversations = crowd(oracle(name).sees) + conversations_for(oracle(name).sees)
    with serve_exactly(name) as server:
        answers = ask_together(server, conversations, max_tokens=20)
    assert_all_match(oracle(name), conversations, answers)


@pytest.mark.parametrize(
    ("name", "step_tokens"), [*((name, 17) for name in MODELS), ("qwen3_vl", 1), ("qwen3_5", 1)]
)
def test_in_chunks(name, step_tokens, oracle, serve_exactly):
    conversations = conversations_for(oracle(name).sees)
    with serve_exactly(name, "--max-num-batched-tokens", step_tokens) as server:
        answers = ask_together(server, conversations)
        answers += ask_together(server, conversations[-2:], prompt_logprobs=1)
    assert_all_match(oracle(name), conversations + conversations[-2:], answers)


@pytest.mark.parametrize(
    ("name", "caching"), [*((name, "true") for name in MODELS), ("qwen3_vl", "false")]
)
def test_preempted(name, caching, oracle, serve_exactly):
    conversations = crowd(oracle(name).sees, 4) + conversations_for(oracle(name).sees)[-2:]
    flags = ["--max-model-len", 512, "--max-num-batched-tokens", 64]
    flags += ["--spec-method", "none"]  # With drafts, replies may end before the cache is full.
    least = least_cache_bytes(functools.partial(serve_exactly, name, *flags))
    flags += ["--kv-cache-memory-bytes", least * 3 // 2]
    with serve_exactly(name, *flags, f"--enable-prefix-caching={caching}") as server:
        answers = ask_together(server, conversations, max_tokens=250)
        assert "preemptions" in server.log()
    assert_all_match(oracle(name), conversations, answers)


@every_model
def test_from_the_cache(name, oracle, serve_exactly):
    conversations = conversations_for(oracle(name).sees)
    next_turns = [[*each, ("assistant", "so"), ("user", "Go on")] for each in conversations]
    with serve_exactly(name) as server:
        first = [ask(server, each) for each in conversations]
        again = [ask(server, each) for each in conversations]
        continued = [ask(server, each) for each in next_turns]
    assert first[0].cached_tokens == 0
    for earlier, *later in zip(first, again, continued, strict=True):
        assert all(each.cached_tokens >= len(earlier.prompt) - 16 for each in later)
    assert_all_match(oracle(name), conversations * 2 + next_turns, first + again + continued)


def test_another_picture_of_the_same_size_misses_the_cache(oracle, serve_exactly):
    one, other = image_conversations()[:2]
    with serve_exactly("qwen3_vl") as server:
        first, second = ask(server, one), ask(server, other)
    assert first.prompt == second.prompt
    assert second.cached_tokens <= second.prompt.index(
        oracle("qwen3_vl").model.config.image_token_id
    )
    assert_all_match(oracle("qwen3_vl"), [one, other], [first, second])


@pytest.mark.parametrize("flag", ["--no-async-scheduling", "--no-enable-chunked-prefill"])
def test_with_a_mechanism_off(flag, oracle, serve_exactly):
    conversations = conversations_for(sees=True)
    with serve_exactly("qwen3_vl", flag) as server:
        answers = ask_together(server, conversations)
    assert_all_match(oracle("qwen3_vl"), conversations, answers)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("qwen3_vl", '{"text_config": {"rope_scaling": {"mrope_section": [44, 0, 20]}}}'),
        ("qwen3_vl", '{"vision_config": {"deepstack_visual_indexes": [0, 1, 3]}}'),
        ("qwen3_vl", '{"vision_config": {"rope_parameters": {"rope_theta": 9000}}}'),
        ("qwen3_vl", '{"vision_config": {"num_heads": 4}}'),
        ("qwen3", '{"rope_theta": 990000}'),
        ("qwen3_windows", '{"sliding_window": 22}'),
        ("qwen3_windows", '{"rope_scaling": {"beta_fast": 16}}'),
        ("qwen3_moe", '{"norm_topk_prob": true}'),
        ("qwen3_vl_moe_fp8", '{"text_config": {"num_experts_per_tok": 3}}'),
        ("qwen3_5", '{"text_config": {"rope_parameters": {"partial_rotary_factor": 0.5}}}'),
        ("llama", '{"rope_scaling": {"high_freq_factor": 5}}'),
        ("llama", '{"rms_norm_eps": 1e-4}'),
    ],
)
def test_a_sabotaged_model_fails_these_checks(name, overrides, oracle, serve_exactly):
    conversation = conversations_for(oracle(name).sees)[-1]
    with serve_exactly(name, "--hf-overrides", overrides) as server:
        answer = ask(server, conversation, prompt_logprobs=3)
    assert oracle(name).error(conversation, answer) > TOLERANCE
