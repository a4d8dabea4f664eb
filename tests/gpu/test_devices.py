"""Asking for devices and libraries that are not there."""

import pytest
import torch

from tools.server import StartError


def test_more_gpus_than_exist_are_refused(serve, checkpoint):
    cards = torch.cuda.device_count()
    with (
        pytest.raises(StartError, match=f"take {cards + 1} GPUs, but CUDA sees {cards};"),
        serve(checkpoint("qwen3_vl"), "--device", "cuda", "-tp", cards + 1),
    ):
        pass


def test_a_missing_nccl_is_named(serve, checkpoint, tmp_path):
    env = {"FORCE_NCCL": "1", "VLLM_NCCL_SO_PATH": str(tmp_path / "absent.so")}
    with (
        pytest.raises(StartError, match=r"cannot load .*absent\.so.*give the path of libnccl"),
        serve(checkpoint("qwen3_vl"), "--device", "cuda", env=env, program="fault_probe"),
    ):
        pass


def test_a_card_that_cannot_be_used_stops_the_start(serve, checkpoint):
    for flags, env, cause in [
        ([], {"CUDA_VISIBLE_DEVICES": "99"}, "an NVIDIA card that cannot be used"),
        (["--dtype", "float32"], {}, "float32 runs only on the CPU"),
    ]:
        with (
            pytest.raises(StartError, match=f"{cause}.*--device cpu"),
            serve(checkpoint("llama"), "--device", "auto", *flags, env=env),
        ):
            pass
