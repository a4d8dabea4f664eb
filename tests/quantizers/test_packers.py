"""tools/packers.py packs as each scheme's own library does, and that library unpacks the values
that the parity tests give their oracle. `make test-quantizers` installs the libraries."""

import os
import sys

import pytest
import torch

from tools import packers

if "FOVEAL_QUANTIZERS" not in os.environ:
    pytest.skip("run `make test-quantizers`", allow_module_level=True)
sys.path.append(os.environ["FOVEAL_QUANTIZERS"])  # Last, so that the oracle's packages come first.

ROWS, COLS = 160, 384


def weight():
    return torch.randn(ROWS, COLS, generator=torch.Generator().manual_seed(0)).bfloat16() / 8


def assert_same_bytes(theirs, ours):
    assert theirs.keys() == ours.keys()
    for name, value in ours.items():
        assert (theirs[name].dtype, theirs[name].shape) == (value.dtype, value.shape), name
        assert torch.equal(
            theirs[name].flatten().view(torch.uint8), value.flatten().view(torch.uint8)
        )


def compressor_of(scheme):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationConfig

    config = QuantizationConfig.model_validate(scheme.config)
    return BaseCompressor.get_value_from_registry(config.format), config.config_groups["group_0"]


@pytest.mark.parametrize("by", ["channel", "tensor", "block"])
def test_compressed_fp8(by):
    scheme = packers.compressed_fp8(by)
    compressor, group = compressor_of(scheme)
    stored, exact = scheme.pack(weight())
    given = {"weight": weight().float(), "weight_scale": stored["weight_scale"]}
    assert_same_bytes(compressor.compress(given, group), stored)
    assert torch.equal(compressor.decompress(stored, group)["weight"], exact)


@pytest.mark.parametrize("size", [32, 128, -1])
@pytest.mark.parametrize("symmetric", [True, False])
def test_compressed_int4(size, symmetric):
    scheme = packers.compressed_int4(size, symmetric, torch.float32)
    compressor, group = compressor_of(scheme)
    stored, exact = scheme.pack(weight())
    zeros = packers.to_int4(weight(), size, symmetric, torch.float32)[2]
    given = {"weight": exact, "weight_scale": stored["weight_scale"]}
    given["weight_zero_point"] = (zeros - 8).to(torch.int8)
    assert_same_bytes(compressor.compress(given, group), stored)
    assert torch.equal(compressor.decompress(stored, group)["weight"], exact)


def test_compressed_nvfp4():
    scheme = packers.compressed_nvfp4(varied=False)  # The library divides by each scale.
    compressor, group = compressor_of(scheme)
    stored, exact = scheme.pack(weight())
    given = {"weight": exact, "weight_scale": stored["weight_scale"].float()}
    given["weight_global_scale"] = stored["weight_global_scale"]
    assert_same_bytes(compressor.compress(given, group), stored)
    stored, exact = packers.compressed_nvfp4().pack(weight())
    unpacked = compressor.decompress(stored, group)["weight"]
    assert unpacked.dtype == torch.bfloat16
    torch.testing.assert_close(unpacked.float(), exact, rtol=2**-8, atol=0)


def test_modelopt_nvfp4():
    from modelopt.torch.quantization.qtensor import NVFP4QTensor

    codes, scales, overall, exact = packers.to_nvfp4(weight(), varied=False)
    packed, _, _ = NVFP4QTensor.quantize(exact.clone(), 16, scales, overall)
    assert_same_bytes({"codes": packed._quantized_data}, {"codes": codes})
    _, their_scales, their_overall = NVFP4QTensor.quantize(weight().float(), 16)
    assert_same_bytes({"s": their_scales, "g": their_overall}, {"s": scales, "g": overall})

    stored, exact = packers.modelopt_nvfp4().pack(weight())
    unpacked = NVFP4QTensor(exact.shape, torch.float32, stored["weight"]).dequantize(
        scale=stored["weight_scale"], double_scale=stored["weight_scale_2"], block_sizes={-1: 16}
    )
    torch.testing.assert_close(unpacked, exact, rtol=2**-22, atol=0)


def test_modelopt_fp8():
    from modelopt.torch.export.quant_utils import from_quantized_weight, to_quantized_weight

    stored, exact = packers.modelopt_fp8().pack(weight())
    codes = to_quantized_weight(weight(), stored["weight_scale"], "fp8")
    assert_same_bytes({"weight": codes}, {"weight": stored["weight"]})
    assert torch.equal(
        from_quantized_weight(codes, stored["weight_scale"], "fp8", torch.float32), exact
    )


def linear_of(values):
    linear = torch.nn.Linear(COLS, ROWS, bias=False)
    linear.weight.data = values
    return linear


@pytest.mark.parametrize("size", [64, 128])
def test_awq(size):
    from auto_round.export.export_to_awq.utils import WQLinear_GEMM, dequantize_gemm

    stored, exact = packers.awq(size).pack(weight())
    _, scales, zeros, _ = packers.to_int4(weight(), size, False, torch.float16)
    packed = WQLinear_GEMM.from_linear(linear_of(exact), 4, size, False, scales.T, zeros.T, "cpu")
    assert_same_bytes(packed.state_dict(), stored)
    unpacked = dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, size)
    assert torch.equal(unpacked.T, exact)


@pytest.mark.parametrize("layout", ["gptq", "gptq_v2"])
@pytest.mark.parametrize("symmetric", [True, False])
def test_gptq(layout, symmetric):
    from auto_round_extension.torch import qlinear_torch, qlinear_torch_zp

    stored, exact = packers.gptq(128, symmetric, layout).pack(weight())
    _, scales, zeros, _ = packers.to_int4(weight(), 128, symmetric, torch.float16)
    library = qlinear_torch_zp if layout == "gptq" else qlinear_torch
    packed = library.QuantLinear(4, 128, COLS, ROWS, bias=False, g_idx=True)
    packed.device = "cpu"
    packed.pack(linear_of(exact), scales, zeros, device="cpu")
    assert_same_bytes(packed.state_dict(), stored)
    packed.scales = packed.scales.float()
    assert torch.equal(packed(torch.eye(COLS)).T, exact)
