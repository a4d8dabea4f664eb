"""Checkpoints load as published, and one that is wrong is refused with the name of the fault."""

import json

import pytest
import torch

from tests.support.conversations import conversations_for
from tests.support.oracle import Oracle, ask, rounding_errors

UP = "model.layers.1.mlp.up_proj.weight"


def without(name):
    return lambda tensors: {key: value for key, value in tensors.items() if key != name}


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (without(UP), f"missing: {UP}"),
        (without("lm_head.weight"), "missing: lm_head.weight"),
        (lambda t: {**t, "model.layers.3.x": t[UP].clone()}, 'unexpected: "model.layers.3.x"'),
        (lambda t: {**t, UP: t[UP].T.contiguous()}, f"{UP} is [120, 176] instead of [176, 120]"),
        (lambda t: {**t, UP: t[UP].to(torch.int8)}, f'{UP} has type "I8"'),
        (lambda t: {**t, UP.removeprefix("model."): t[UP].clone()}, "one tensor twice"),
    ],
)
def test_a_wrong_tensor_is_named(change, expected, copy_of, refusal, rewrite_tensors):
    assert expected in refusal(rewrite_tensors(copy_of("llama"), change))


@pytest.mark.parametrize(
    ("damage", "expected"),
    [
        (lambda data: data[:-1], "cut off"),
        (lambda data: data[:100], "cut off"),
        (lambda data: b"", "cut off"),
        (lambda data: b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (lambda data: b"<!doctype html>" + data, "not a safetensors file"),
        (lambda data: data.replace(b'"shape"', b'"shope"', 1), "damaged header"),
        (lambda data: data.replace(b'"BF16"', b'"F32" ', 1), "do not match its shape"),
        (None, "is missing"),
    ],
)
def test_a_damaged_shard_is_named(damage, expected, copy_of, refusal):
    shard = copy_of("qwen3_vl") / "model-00002-of-00002.safetensors"
    if damage:
        shard.write_bytes(damage(shard.read_bytes()))
    else:
        shard.unlink()
    log = refusal(shard.parent)
    assert expected in log and shard.name in log


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"architectures": ["MambaForCausalLM"]}, 'architectures is ["MambaForCausalLM"]'),
        ({"quantization_config": {"quant_method": "hqq"}}, 'quant_method is "hqq"'),
        ({"rope_scaling": {"rope_type": "longrope"}}, 'rope_scaling.rope_type is "longrope"'),
        ({"hidden_size": None}, "hidden_size is missing"),
        ({"hidden_size": "120"}, "it must be a number"),
        ({"num_hidden_layers": -1}, "num_hidden_layers is -1"),
        ({"num_key_value_heads": 2}, "must divide num_attention_heads"),
        ({"head_dim": 514}, "at most 512"),
        ({"hidden_act": "relu2"}, 'hidden_act is "relu2"'),
    ],
)
def test_a_config_that_cannot_be_run_is_named(overrides, expected, checkpoint, refusal):
    assert expected in refusal(checkpoint("llama"), "--hf-overrides", json.dumps(overrides))


@pytest.mark.parametrize(
    ("file", "content", "expected"),
    [
        ("config.json", b'{"architectures": [', "config.json is not valid JSON"),
        ("config.json", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("config.json", None, "has no config.json"),
        ("model.safetensors.index.json", b"{}", "index.json has no valid weight_map"),
    ],
)
def test_a_broken_config_or_index_is_named(file, content, expected, copy_of, refusal):
    path = copy_of("qwen3_vl") / file
    if content:
        path.write_bytes(content)
    else:
        path.unlink()
    assert expected in refusal(path.parent)


def test_scales_for_an_fp8_cache_matter_only_with_one(
    checkpoint, copy_of, logprobs, rewrite_tensors
):
    scales = {f"model.layers.0.self_attn.{each}_scale": torch.tensor(0.5) for each in "kv"}
    folder = rewrite_tensors(copy_of("llama"), lambda tensors: tensors | scales)
    assert logprobs(folder) == logprobs(checkpoint("llama"))


def test_what_does_not_fit_is_refused_with_its_size(checkpoint, refusal):
    huge = json.dumps({"hidden_size": 2**20, "intermediate_size": 2**20})
    log = refusal(checkpoint("llama"), "--load-format", "dummy", "--hf-overrides", huge)
    assert "the model needs 18.0 TiB" in log
    assert "config allows 4096" in refusal(checkpoint("llama"), "--max-model-len", 5000)


def test_the_context_shrinks_to_the_cache_unless_it_was_asked_for(checkpoint, serve, refusal):
    small_cache = [checkpoint("qwen3"), "--kv-cache-memory-bytes", "120K"]
    longest = 9 * 16  # Ten pages of 12 KiB and 16 tokens, one of which is the scratch page.
    with serve(*small_cache) as server:
        assert server.http.get("/v1/models").json()["data"][0]["max_model_len"] == longest
        request = {"prompt": [1], "max_tokens": longest - 1, "ignore_eos": True}
        assert server.post("/v1/completions", request).json()["usage"]["total_tokens"] == longest
    assert f"enough for {longest} tokens" in refusal(*small_cache, "--max-model-len", longest + 1)


@pytest.mark.parametrize(
    "prefixes",
    [
        {"model.visual.": "visual.", "model.language_model.": "model."},
        {
            "model.visual.": "visual.",
            "model.language_model.": "language_model.model.",
            "lm_head.": "language_model.lm_head.",
        },
    ],
)
def test_other_tensor_names_give_the_same_model(
    prefixes, checkpoint, copy_of, logprobs, rewrite_tensors
):
    def renamed(name):
        old = next((each for each in prefixes if name.startswith(each)), "")
        return prefixes.get(old, "") + name.removeprefix(old)

    folder = rewrite_tensors(copy_of("qwen3_vl"), lambda t: {renamed(k): v for k, v in t.items()})
    assert logprobs(folder, sees=True) == logprobs(checkpoint("qwen3_vl"), sees=True)


@pytest.mark.parametrize(
    "name", ["qwen3_vl", "qwen3_windows", "llama", "qwen3_moe", "qwen3_vl_moe", "qwen3_5_moe"]
)
def test_a_checkpoint_saved_again_by_transformers(name, checkpoint, tmp_path, logprobs):
    oracle = Oracle(checkpoint(name))  # In float32, with the newer spellings of every config.
    oracle.model.save_pretrained(tmp_path, max_shard_size="500KB")
    oracle.processor.save_pretrained(tmp_path)
    assert logprobs(tmp_path, sees=oracle.sees) == logprobs(checkpoint(name), sees=oracle.sees)


@pytest.mark.parametrize(
    "change",
    [
        without("lm_head.weight"),
        without("model.embed_tokens.weight"),
        lambda t: {**t, "model.layers.0.self_attn.rotary_emb.inv_freq": torch.ones(16)},
    ],
)
def test_tied_and_derived_tensors_may_be_stored_or_not(
    change, checkpoint, copy_of, logprobs, rewrite_tensors
):
    assert logprobs(rewrite_tensors(copy_of("qwen3"), change)) == logprobs(checkpoint("qwen3"))


def test_configs_saved_on_windows(checkpoint, copy_of, logprobs):
    folder = copy_of("qwen3_vl")
    for path in folder.glob("*.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert logprobs(folder, sees=True) == logprobs(checkpoint("qwen3_vl"), sees=True)


def test_the_language_model_alone(checkpoint, logprobs):
    folder = checkpoint("qwen3_vl")
    assert logprobs(folder, "--language-model-only") == logprobs(folder)


def test_dummy_weights_need_no_file(copy_of, serve):
    folder = copy_of("qwen3_vl")
    for path in folder.glob("model*"):
        path.unlink()
    with serve(folder, "--load-format", "dummy") as server:
        values = ask(server, conversations_for(sees=True)[-1]).logprobs.values()
    assert len(set(values)) == len(values)  # Zeros would make every token equally likely.


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_16_bits_are_as_close_as_transformers_own(dtype, checkpoint, serve):
    folder, conversations = checkpoint("qwen3_vl"), conversations_for(sees=True)
    with serve(folder, "--dtype", dtype) as server:
        answers = [ask(server, each, prompt_logprobs=2) for each in conversations]
    ours, theirs = rounding_errors(folder, dtype, conversations, answers)
    assert 0 < ours.rms <= theirs.rms
