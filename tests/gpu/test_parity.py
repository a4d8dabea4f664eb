"""In 16 bits, foveal is at most twice as far from float32 as transformers itself is."""

import ctypes
import json
import os
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.support import clip_oracle
from tests.support.clips import FrameList, frames
from tests.support.conversations import conversations_for, crowd
from tests.support.fp8_cache import fp8_cache
from tests.support.oracle import Oracle, ask, rounding_errors
from tests.support.quantized import CASES, HYBRID, Case, w8a8_oracle
from tools import packers
from tools.checkpoints import DEQUANTIZED, random_words
from tools.families import Size, recipes
from tools.pictures import picture
from tools.quantized_checkpoints import DECODER_PROJECTIONS
from tools.server import StartError

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ON_THE_CARD = ["--device", "cuda", "--max-model-len", 4096, "--kv-cache-memory-bytes", "1G"]
SHARING_A_CARD = {"SHARE_GPU": "1"}
FEW_SEQUENCES = ["--max-num-seqs", 32]
# SmolVLM has 9 heads, InternVL 14, the Qwen2 models 12 and 28; and the 30B's experts are 6 FP8
# blocks wide.
UNSUITED_SIZES = {("smolvlm_256m_widths", ranks) for ranks in (2, 4, 8)} | {
    ("qwen3_vl_30b_fp8_widths", 8),
    ("qwen2_vl_2b_widths", 8),
    ("qwen2_5_vl_7b_widths", 8),
    ("internvl_1b_widths", 4),
    ("internvl_1b_widths", 8),
}
# Settings that broke these families in vLLM. No model may mind them.
BACK_END_NAMES = {
    "tuned": (["--attention-backend", "FLASH_ATTN"], {"VLLM_ATTENTION_BACKEND": "FLASHINFER"}),
    "general": (
        ["--general-kernels", "--disable-hybrid-kv-cache-manager"],
        {"VLLM_ATTENTION_BACKEND": "FLASH_ATTN"},
    ),
}


def assert_as_close_as_transformers(errors, record_property):
    ours, theirs = errors
    record_property("measured", f"{ours}; transformers {theirs}")
    assert ours.rms <= 2 * theirs.rms
    assert ours.largest <= 2 * theirs.largest


def oracle_for(log, is_fp8=DECODER_PROJECTIONS.search):
    """It rounds its activations where the server that wrote `log` does."""
    return w8a8_oracle(is_fp8) if "W8A8" in log else Oracle


@pytest.fixture
def check(serve, record_property):
    """Asks alone, then in a crowd and from the cache, and compares every logprob reported."""

    def run(folder, dtype, *flags, env=None, program="foveal", is_fp8=DECODER_PROJECTIONS.search):
        sees = "vision_config" in json.loads((folder / "config.json").read_text())
        text = random_words(random.Random(4), 300)
        large = [("user", [picture(1024, 768, seed=12), text] if sees else text)]
        own, others = [*conversations_for(sees), large], crowd(sees, 12)
        flags = [*ON_THE_CARD, "--dtype", dtype, *flags]
        with serve(folder, *flags, env=env, program=program) as server:
            answers = [ask(server, each, prompt_logprobs=2) for each in own]
            with ThreadPoolExecutor(len(own + others)) as pool:
                answers += pool.map(lambda each: ask(server, each, max_tokens=24), own + others)
            log = server.log()
        assert any(answer.cached_tokens for answer in answers)
        oracle = oracle_for(log, is_fp8)
        errors = rounding_errors(folder, dtype, own + own + others, answers, DEVICE, oracle)
        torch.cuda.empty_cache()  # For the next server.
        assert_as_close_as_transformers(errors, record_property)
        return log

    return run


@pytest.fixture(scope="module", params=recipes(Size.WIDE))
def wide_model(request, tmp_path_factory):
    folder = recipes()[request.param].write(tmp_path_factory.mktemp("wide"), DEVICE)
    yield request.param, folder
    shutil.rmtree(folder)


@pytest.mark.parametrize("kernels", BACK_END_NAMES)
def test_published_widths(wide_model, kernels, check):
    flags, env = BACK_END_NAMES[kernels]
    check(wide_model[1], "bfloat16", *flags, env=env)


def test_published_widths_with_an_fp8_cache(wide_model, check):
    with fp8_cache():
        check(wide_model[1], "bfloat16", "--kv-cache-dtype", "fp8", "--max-num-batched-tokens", 300)


@pytest.mark.parametrize("ranks", [2, 4, 8])
def test_published_widths_across_ranks(wide_model, ranks, check):
    """On one card, which they share. They exchange through its memory, without graphs."""
    flags = ["-tp", ranks, *FEW_SEQUENCES]
    try:
        check(wide_model[1], "bfloat16", *flags, env=SHARING_A_CARD, program="fault_probe")
    except StartError as error:
        if (wide_model[0], ranks) not in UNSUITED_SIZES:
            raise
        assert f"--tensor-parallel-size {ranks} does not suit" in str(error)


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_published_widths_through_nccl(wide_model, ranks, check):
    """Inside the graphs. With too few cards, ranks share one where NCCL allows that."""
    if wide_model[0] not in ("qwen3_vl_8b_widths", "qwen3_5_122b_fp8_widths"):
        pytest.skip("two families stand for all, since the exchanges are the same")
    env = {"FORCE_NCCL": "1"}
    if ranks > torch.cuda.device_count():
        if nccl_version() < 23000:
            pytest.skip(f"{ranks} ranks need as many GPUs, or NCCL 2.30 in VLLM_NCCL_SO_PATH")
        env |= SHARING_A_CARD | {"NCCL_MULTI_RANK_GPU_ENABLE": "1", "NCCL_NVLS_ENABLE": "0"}
        env |= {"NCCL_MAX_CTAS": "4"}  # Its kernels must leave each other room.
    log = check(
        wide_model[1], "bfloat16", "-tp", ranks, *FEW_SEQUENCES, env=env, program="fault_probe"
    )
    assert f"Joining {ranks} ranks by NCCL" in log


def nccl_version():
    version = ctypes.c_int()
    if path := os.environ.get("VLLM_NCCL_SO_PATH"):
        ctypes.CDLL(path).ncclGetVersion(ctypes.byref(version))
    return version.value


def with_every_expert_active(folder):
    """In float16 a handful of near-ties between experts fall the other way, here or in
    transformers, and those few outweigh all other error. Without a choice, the arithmetic is what
    is measured. The op suite and the published widths check the choice."""
    for path in folder.rglob("config.json"):
        config = json.loads(path.read_text())
        text = config.get("text_config", config)
        if "num_experts" in text:
            key = "top_k_experts" if "top_k_experts" in text else "num_experts_per_tok"
            text[key] = text["num_experts"]
            path.write_text(json.dumps(config))
    return folder


@pytest.mark.parametrize("name", [*recipes(Size.TINY), "qwen2", "internvl_large"])
def test_tiny_model_in_chunks(name, checkpoint, tmp_path, check):
    folder = with_every_expert_active(shutil.copytree(checkpoint(name), tmp_path / name))
    check(folder, "float16", "--max-num-batched-tokens", 37)


@pytest.mark.parametrize("name", CASES)
def test_every_quantized_scheme(name, tmp_path, check):
    case = CASES[name]
    folder = with_every_expert_active(case.write(tmp_path, DEVICE))

    def is_fp8(parameter):
        return DECODER_PROJECTIONS.search(parameter) and case.choose(parameter) is case.scheme

    check(folder, "bfloat16", "--max-num-batched-tokens", 137, is_fp8=is_fp8)


WIDE_SCHEMES = {
    "fp8": packers.compressed_fp8("channel"),
    "int4": packers.compressed_int4(128),
    "awq": packers.awq(128),
    "nvfp4": packers.modelopt_nvfp4(),
}


@pytest.mark.parametrize("scheme", WIDE_SCHEMES)
def test_published_widths_quantized(scheme, tmp_path, check):
    case = Case(recipes()["qwen3_vl_8b_widths"], WIDE_SCHEMES[scheme])
    check(case.write(tmp_path, DEVICE), "bfloat16")
    shutil.rmtree(tmp_path)


def test_activations_keep_16_bits_on_request(checkpoint, tmp_path, check):
    folder = shutil.copytree(checkpoint("qwen3_5_moe_fp8"), tmp_path / "model")
    assert "W8A8" not in check(with_every_expert_active(folder), "bfloat16", "--no-fp8-activations")


def test_a_plain_checkpoint_is_quantized_as_it_loads(tmp_path, check):
    twin = Case(HYBRID, packers.compressed_fp8("channel", varied=False)).write(tmp_path / "twin")
    plain = HYBRID.write(tmp_path / "plain")
    shutil.move(twin / DEQUANTIZED, plain)
    assert "Quantized as FP8" in check(plain, "bfloat16", "--quantization", "fp8")


@pytest.mark.parametrize(
    ("name", "side"),
    [
        ("glm4v", 28),
        ("qwen3_vl", 32),
        ("qwen3_5", 32),
        pytest.param("qwen2_5_vl", 28, marks=pytest.mark.later_transformers),
    ],
)
def test_clips(name, side, checkpoint, serve, record_property):
    """A clip of 32 frames killed vLLM's engine. These are whole tokens wide, so none is resized."""
    clips = [FrameList(frames(4 * side, 2 * side, count, seed=count)) for count in (2, 3, 31, 32)]
    conversations = [[("user", [clip, "What happens?"])] for clip in clips]
    with serve(checkpoint(name), *ON_THE_CARD, "--max-num-batched-tokens", 100) as server:
        answers = [clip_oracle.ask(server, each, prompt_logprobs=2) for each in conversations]
    errors = rounding_errors(
        checkpoint(name), "bfloat16", conversations, answers, DEVICE, clip_oracle.ClipOracle
    )
    assert_as_close_as_transformers(errors, record_property)
