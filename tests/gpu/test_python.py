"""The Python package on a card that torch is using too."""

import importlib

import pytest
import torch

from tools.pictures import picture


def test_a_model_shares_the_card_with_torch_and_gives_its_memory_back(bin_folder, checkpoint):
    if not (bin_folder.parent / "python" / "foveal").is_dir():
        pytest.skip("this build has no Python package; unpack a wheel into python/, beside bin/")
    if not torch.cuda.is_available():
        pytest.skip("this torch has no CUDA")
    helpers = importlib.import_module("tests.python.helpers")
    ones = torch.ones(256, 256, device="cuda", dtype=torch.bfloat16)

    def run():
        settings = {"max_model_len": 1024, "kv_cache_memory_bytes": "1G"}
        llm = helpers.foveal.LLM(checkpoint("qwen3_vl"), device="cuda", **settings)
        output = helpers.generate(llm, helpers.showing(picture(256, 256, 1)))
        assert (ones @ ones).eq(256).all()
        llm.shutdown()
        return output, torch.cuda.mem_get_info()[0]

    (first, free), (second, free_again) = run(), run()
    assert helpers.same(first, second)
    assert free - free_again < 64 << 20
