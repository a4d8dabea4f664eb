"""Real weights, by hub id, through the official client."""

import pytest

from tests.support.oracle import Oracle, openai_messages

CONVERSATIONS = [
    [("user", "What is the capital of France?")],
    [("system", "Answer in one line."), ("user", "Write a Python function that adds two numbers.")],
    [("user", "My name is Zoë 🙂."), ("assistant", "Hello, Zoë!"), ("user", "What is my name?")],
]
MAX_TOKENS = 32


@pytest.fixture(scope="module")
def greedy_answers(trained_model_id):
    oracle = Oracle(trained_model_id)
    answers = []
    for conversation in CONVERSATIONS:
        inputs = oracle.inputs(conversation)
        output = oracle.model.generate(**inputs, do_sample=False, max_new_tokens=MAX_TOKENS)
        tokens = output[0, inputs["input_ids"].shape[1] :]
        answers.append((oracle.processor.decode(tokens, skip_special_tokens=True), len(tokens)))
    assert "Paris" in answers[0][0]
    return answers


def test_greedy_answers_equal_transformers(serve, trained_model_id, greedy_answers, tmp_path):
    fresh_cache = {"HF_HUB_CACHE": str(tmp_path)}
    with serve(trained_model_id, "--dtype", "float32", env=fresh_cache) as server:
        for conversation, (text, count) in zip(CONVERSATIONS, greedy_answers, strict=True):
            request = {
                "model": trained_model_id,
                "messages": openai_messages(conversation),
                "temperature": 0,
                "max_tokens": MAX_TOKENS,
            }
            reply = server.client.chat.completions.create(**request)
            assert reply.choices[0].message.content == text
            assert reply.usage.completion_tokens == count
            chunks = server.client.chat.completions.create(**request, stream=True)
            assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == text

    # With no flags, in its own bfloat16, and from what the first run downloaded.
    with serve(trained_model_id, env={**fresh_cache, "HF_HUB_OFFLINE": "1"}) as server:
        reply = server.client.chat.completions.create(
            model=trained_model_id, messages=openai_messages(CONVERSATIONS[0]), temperature=0
        )
        assert "Paris" in reply.choices[0].message.content
        assert reply.choices[0].finish_reason == "stop"
