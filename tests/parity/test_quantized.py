"""In float32, a quantized checkpoint answers as transformers does on its dequantized weights."""

import functools
import json
import re
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.parity.test_fp8_cache import median_error
from tests.support.conversations import conversations_for
from tests.support.fp8_cache import fp8_cache
from tests.support.oracle import Oracle, ask
from tests.support.quantized import CASES, HYBRID, NARROW, RAGGED, Case
from tools import packers
from tools.families import recipes
from tools.server import StartError

TOLERANCE = 1e-3
EXACTLY = ["--dtype", "float32"]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return functools.cache(lambda name: CASES[name].write(tmp_path_factory.mktemp(name)))


@pytest.fixture
def changed(written, tmp_path):
    """changed(name, scheme=..., tensors=...): a copy, with keys of quantization_config replaced
    and with its tensors passed through a function."""

    def run(name, scheme=None, tensors=None):
        folder = shutil.copytree(written(name), tmp_path / name, dirs_exist_ok=True)
        config = json.loads((folder / "config.json").read_text())
        config["quantization_config"] |= scheme or {}
        (folder / "config.json").write_text(json.dumps(config))
        if tensors:
            stored = load_file(written(name) / "model.safetensors")
            save_file(tensors(stored), folder / "model.safetensors")
        return folder

    return run


@pytest.fixture
def refusal(serve):
    def run(folder, *flags):
        with pytest.raises(StartError) as error, serve(folder, *flags):
            pass
        return str(error.value)

    return run


def error_of(server, oracle):
    conversation = conversations_for(oracle.sees)[-1]
    return oracle.error(conversation, ask(server, conversation, prompt_logprobs=2, max_tokens=3))


@pytest.mark.parametrize("name", CASES)
def test_every_scheme_on_one_rank_and_on_two(name, written, serve):
    case, oracle = CASES[name], Oracle(written(name))
    for ranks in [1, 2] if case.splits else [1]:
        with serve(written(name), *EXACTLY, "-tp", ranks) as server:
            assert error_of(server, oracle) < TOLERANCE
            assert "Quantized as" in server.log()
            assert ("held unquantized" not in server.log()) == case.stays_quantized


@pytest.mark.parametrize(
    ("recipe", "flag", "by"),
    [(RAGGED, "fp8", "channel"), (HYBRID, "fp8_per_block", "block")],
    ids=["rows", "blocks"],
)
def test_a_plain_checkpoint_is_quantized_as_it_loads(recipe, flag, by, serve, tmp_path):
    case = Case(recipe, packers.compressed_fp8(by, varied=False))
    oracle = Oracle(case.write(tmp_path / "twin"))
    for ranks in [1, 2] if recipe is HYBRID else [1]:
        with serve(recipe.write(tmp_path / "plain"), *EXACTLY, "-q", flag, "-tp", ranks) as server:
            assert error_of(server, oracle) < TOLERANCE


def test_transposed_experts_are_quantized_as_they_load(checkpoint, serve, tmp_path):
    folder = shutil.copytree(checkpoint("qwen3_vl_moe"), tmp_path / "twin")
    rows = packers.compressed_fp8("channel", varied=False)
    for path in folder.glob("*.safetensors"):
        tensors = {name: value.clone() for name, value in load_file(path).items()}
        for name in filter(Case(None, rows).choose, tensors):
            if ".experts." in name:
                each = [rows.pack(expert.T)[1].T for expert in tensors[name]]
                tensors[name] = torch.stack(each).contiguous()
            else:
                tensors[name] = rows.pack(tensors[name])[1]
        save_file(tensors, path, {"format": "pt"})
    with serve(checkpoint("qwen3_vl_moe"), *EXACTLY, "-q", "fp8_per_channel") as server:
        assert error_of(server, Oracle(folder)) < TOLERANCE


@pytest.mark.parametrize("name", ["ct_nvfp4", "ct_fp8_by_channel", "gptq"])
def test_dummy_weights_are_as_large_as_stored_ones(name, written, serve):
    sizes = set()
    for load_format in ("auto", "dummy"):
        with serve(written(name), "--load-format", load_format) as server:
            assert len(set(ask(server, conversations_for(False)[0]).logprobs.values())) > 1
            sizes.add(re.search(r"Loading (\S+ \S+) of.*\n.*(Quantized .*)", server.log()).groups())
    assert len(sizes) == 1


def test_modelopt_may_keep_its_config_in_a_file_of_its_own(changed, serve, refusal):
    folder = changed("modelopt_nvfp4")
    config = json.loads((folder / "config.json").read_text())
    del config["quantization_config"]
    (folder / "config.json").write_text(json.dumps(config))
    own = folder / "hf_quant_config.json"
    own.write_text(json.dumps({"quantization": {"quant_algo": "NVFP4", "group_size": 16}}))
    with serve(folder, *EXACTLY, "-q", "modelopt_fp4") as server:
        assert error_of(server, Oracle(folder)) < TOLERANCE
    own.write_text(json.dumps({"quantization": {"quant_algo": "W4A8_AWQ"}}))
    assert 'quantization.quant_algo is "W4A8_AWQ"' in refusal(folder)


def test_gemma_runs_in_bfloat16_though_its_awq_config_says_float16(serve, tmp_path):
    folder = Case(recipes()["gemma3_text"], packers.awq(32)).write(tmp_path)
    with serve(folder, "--hf-overrides", '{"dtype": "float16"}', "-q", "awq_marlin") as server:
        assert "stored bfloat16 weights" in server.log()


@pytest.mark.parametrize("place", ["{}_scale", "{0}_proj.{0}_scale"])
def test_stored_scales_serve_an_fp8_cache_and_do_not_ask_for_one(place, changed, serve):
    scales = {"k": 0.37, "v": 0.0061}
    stored = {
        f"model.layers.{layer}.self_attn.{place.format(kind)}": torch.tensor(scale * (1 + layer))
        for layer in range(NARROW.config["num_hidden_layers"])
        for kind, scale in scales.items()
    }
    announced = {"kv_cache_scheme": {"num_bits": 8, "type": "float"}}
    folder = changed("ct_int4_by_channel", announced, lambda tensors: tensors | stored)
    oracle, conversation = Oracle(folder), conversations_for(False)[-1]
    with serve(folder, *EXACTLY) as server:
        assert error_of(server, oracle) < TOLERANCE
    with serve(folder, *EXACTLY, "--kv-cache-dtype", "fp8") as server:
        answer = ask(server, conversation, prompt_logprobs=2)
    with fp8_cache():
        unscaled = median_error(oracle, conversation, answer)
    with fp8_cache(lambda layer: [scale * (1 + layer) for scale in scales.values()]):
        assert median_error(oracle, conversation, answer) < unscaled / 5


def _weights(**keys):
    return {"config_groups": {"group_0": {"weights": keys}}}


@pytest.mark.parametrize(
    ("name", "scheme", "expected"),
    [
        ("gptq_v2", {"quant_method": "bitsandbytes"}, 'quant_method is "bitsandbytes"'),
        ("gptq_v2", {"bits": 8}, "bits is 8"),
        ("gptq_v2", {"desc_act": True}, "desc_act is true"),
        ("gptq_v2", {"checkpoint_format": "marlin"}, 'checkpoint_format is "marlin"'),
        ("gptq_v2", {"group_size": 16}, "group_size is 16"),
        ("gptq_v2", {"sym": True}, "but the config says that all are 8"),
        ("auto_round", {"packing_format": "auto_round:auto_gptq"}, "zero point of 9"),
        ("auto_round", {"data_type": "mx_fp"}, 'data_type is "mx_fp"'),
        ("awq_across_groups", {"version": "gemv"}, 'version is "gemv"'),
        ("ct_int4_by_channel", _weights(num_bits=8, type="int"), "weights.num_bits is 8"),
        ("ct_int4_by_channel", _weights(num_bits=4, type="float", group_size=32), "not as MXFP4"),
        ("ct_int4_by_channel", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24"),
        (
            "ct_int4_by_channel",
            {"transform_config": {"config_groups": {"u": {"apply": [{"location": "input"}]}}}},
            "transform_config is",
        ),
    ],
)
def test_a_scheme_that_is_not_built_is_refused_by_name(name, scheme, expected, changed, refusal):
    assert expected in refusal(changed(name, scheme))


UP = "model.layers.1.mlp.up_proj."


def _without(name):
    return lambda tensors: {each: value for each, value in tensors.items() if each != name}


def _replacing(name, change):
    return lambda tensors: tensors | {name: change(tensors.get(name)).contiguous()}


@pytest.mark.parametrize(
    ("name", "change", "expected"),
    [
        ("awq_across_groups", _without(UP + "qzeros"), f"missing: {UP}qzeros"),
        ("awq_across_groups", _without(UP + "scales"), f"missing: {UP}scales"),
        ("awq_across_groups", _replacing(UP + "scales", lambda t: t.T), f"{UP}scales is [128, 2]"),
        ("awq_across_groups", _replacing(UP + "qweight", torch.Tensor.float), 'type "F32"'),
        ("auto_round", _replacing(UP + "g_idx", lambda t: t.flip(0)), "puts input 0 in group 3"),
        ("auto_round", _replacing(UP + "pre_quant_scale", lambda _: torch.ones(256)), "unexpected"),
        (
            "gptq",
            _replacing("model.language_model.layers.1.self_attn.o_proj.bias", lambda t: t + 1),
            'o_proj.bias" is not zero',
        ),
    ],
)
def test_a_faulty_tensor_is_named(name, change, expected, changed, refusal):
    assert expected in refusal(changed(name, tensors=change))
