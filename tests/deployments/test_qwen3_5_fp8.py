"""Qwen3.5-122B-A10B-FP8. With these flags and this request, vLLM gave status 200 and nonsense."""

import pytest
import torch

from tests.support.oracle import Oracle, openai_messages

CONVERSATION = [("user", "Hello, who are you?")]
SAMPLING = {"max_tokens": 20, "temperature": 0.6, "top_p": 0.95}
TOP_K = 20


@pytest.fixture(scope="module")
def oracle(checkpoint):
    return Oracle(checkpoint("qwen3_5_moe_fp8"))


@pytest.fixture(scope="module")
def server(serve, checkpoint, tmp_path_factory):
    flags = (
        "--gpu-memory-utilization 0.95 --served-model-name qwen --mm-encoder-tp-mode data "
        f"--allowed-local-media-path {tmp_path_factory.mktemp('media')} "
        "--attention-backend FLASH_ATTN --dtype float32"
    )
    with serve(checkpoint("qwen3_5_moe_fp8"), *flags.split()) as running:
        yield running


def test_every_token_is_one_that_transformers_could_have_drawn(server, oracle):
    reply = server.client.chat.completions.create(
        model="qwen",
        messages=openai_messages(CONVERSATION),
        **SAMPLING,
        extra_body={"top_k": TOP_K, "return_token_ids": True},
    )
    tokens, inputs = reply.choices[0].token_ids, oracle.inputs(CONVERSATION)
    assert reply.model == "qwen" and len(tokens) == reply.usage.completion_tokens > 1
    assert reply.prompt_token_ids == inputs["input_ids"][0].tolist()
    likeliest = oracle.logprobs(inputs, tokens)[-len(tokens) - 1 : -1].topk(TOP_K).indices
    assert all(token in row for token, row in zip(tokens, likeliest, strict=True))


@pytest.mark.parametrize("length", [1, 2, 23, 24, 25, 63, 64, 65])
def test_prompts_shorter_or_longer_than_a_head_count(length, server, oracle):
    prompt = [100 + (length + 7 * i) % 700 for i in range(length)]
    request = {"prompt": prompt, "max_tokens": 4, "temperature": 0, "ignore_eos": True}
    response = server.post("/v1/completions", {**request, "logprobs": 0, "return_token_ids": True})
    (choice,) = response.json()["choices"]
    table = oracle.logprobs({"input_ids": torch.tensor([prompt])}, choice["token_ids"])
    expected = table[length - 1 : -1].amax(-1).tolist()
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(expected, abs=1e-3)
    assert "warning" not in server.log()
