"""A wrong kernel never answers a request."""

import re

import pytest

from tools.server import StartError

REQUEST = {"prompt": list(range(100, 160)), "max_tokens": 4, "temperature": 0, "logprobs": 1}


def logprobs(server):
    return server.post("/v1/completions", REQUEST).json()["choices"][0]["logprobs"]


@pytest.mark.parametrize(
    ("flags", "variables"),
    [([], {}), (["-tp", 2], {"FAULTY_RANK": 1}), (["-dp", 2], {"FAULTY_RANK": 1})],
    ids=["alone", "rank 1", "replica 1"],
)
def test_the_general_kernels_take_over(flags, variables, dummy_model, faulty_server, serve):
    model = [*dummy_model("qwen3_vl"), *flags]
    server = faulty_server(*model, KERNEL_FAULT="attention_scale", **variables)
    assert re.search("Falling back to the general kernels.*paged attention", server.log())
    with serve(*model, "--general-kernels") as sound:
        assert "Falling back" not in sound.log()
        assert logprobs(server) == logprobs(sound)


@pytest.mark.parametrize(
    ("name", "fault", "op"),
    [
        ("llama", "linear_tail", r"linear 120 to \d+"),
        ("llama", "top_p", r"sampler over \d+ tokens"),
        ("gemma3", "window", r"paged attention, .*window \d+"),
        ("gemma3", "embedding_scale", r"embedding of \d+ tokens in \d+, tied"),
        ("gemma3", "blend_tail", r"blending \d+ rows"),
        ("qwen3_vl", "segment_scale", r"segment attention, \d+/\d+ heads of \d+"),
        ("qwen3_vl", "patch_mean", "cutting patches of 16x16x2"),
        ("qwen3_vl", "norm_kind", r"layer norm of \d+"),
        ("qwen3_vl_moe_fp8", "fp8_scales", r"linear \d+ to \d+, FP8"),
        ("qwen3_5_moe", "shared_expert", r"experts \d+ by \d+, \d+ of \d+, one shared"),
        ("qwen3_5_moe", "delta_state", r"delta rule, \d+/\d+ heads"),
    ],
)
def test_a_fault_in_both_sets_is_refused_by_name(name, fault, op, dummy_model, faulty_server):
    with pytest.raises(StartError) as error:
        faulty_server(*dummy_model(name), KERNEL_FAULT=fault, GENERAL_KERNEL_FAULT=fault)
    last_line = str(error.value).splitlines()[-1]
    assert re.search(f"general kernels.*disagree with the reference: {op}", last_line)


def test_doctor_names_a_kernel_that_a_server_would_avoid(dummy_model, launch, tmp_path):
    assert launch("doctor", *dummy_model("llama"), KERNEL_FAULT="decode_scale").wait(120) == 1
    report = (tmp_path / "log").read_text()
    assert re.search(r"FAILED +paged attention.*: with \d+ decoding and 0 prompt tokens", report)
    assert re.search(r"general kernels.*\n(  ok .*\n)+Memory", report)
    assert "Found 1 problem" in report
