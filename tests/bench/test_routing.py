"""Dummy weights spread tokens over the experts, as `routing_server` measures it."""

import copy
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from bench import costs, models, routing
from bench.loads import Load
from bench.rig import TINY_SIZES, Rig, Session

PROMPT = Load(streams=1, prompt_tokens=64, reply_tokens=1)
ONE_TOKEN = Load(streams=1, prompt_tokens=1, reply_tokens=4)


def deep_and_sparse(model):
    """The tiny twin, with enough layers for routing to collapse and enough experts to show it."""
    config = copy.deepcopy(model.tiny().config)
    text = config["text_config"]
    text.update(num_hidden_layers=12, num_experts=32, num_experts_per_tok=2)
    if "layer_types" in text:
        text["layer_types"] = (["linear_attention"] * 3 + ["full_attention"]) * 3
    return replace(model.tiny(), config=config)


@pytest.mark.parametrize(
    "model", [models.VL_30B, models.VL_30B_FP8, models.HYBRID_35B], ids=lambda each: each.key
)
def test_one_prompt_touches_about_as_many_experts_as_even_routing(model, bin_folder, tmp_path):
    with ThreadPoolExecutor(1) as workers:
        session = Session(bin_folder, tmp_path, workers, TINY_SIZES)
        rig = Rig(session, deep_and_sparse(model), [PROMPT, ONE_TOKEN])
        try:
            touched = [routing.experts_touched(rig, load) for load in rig.loads]
        finally:
            rig.close()
    assert touched[0] > 0.9 * costs.even_share(rig.model.config, PROMPT.prompt_tokens)
    assert touched[1] == 2 / 32


def test_the_size_of_step_that_did_most_of_the_work_counts():
    lines = ["1024 96", "8 30", "8 34", "1 8", "1 8", "1 8"]
    decode = routing.read_routing(models.VL_30B.config, Load(8, 128, 3), lines)
    prefill = routing.read_routing(models.VL_30B.config, Load(1, 1025, 1), lines)
    assert (decode, prefill) == (routing.Routing(8, 0.25), routing.Routing(1024, 0.75))
