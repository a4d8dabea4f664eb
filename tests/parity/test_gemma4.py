"""Gemma 4: its masks, budgets of tokens, videos, and the layouts of its checkpoints."""

import json
import shutil

import pytest
import transformers
from safetensors.torch import load_file

from tests.support import clip_oracle
from tests.support.clips import FrameList, clip, frames
from tests.support.conversations import conversations_for, image_conversations
from tests.support.edited import write_edited
from tests.support.oracle import Oracle, ask, openai_messages
from tools.checkpoints import save_tensors
from tools.pictures import picture
from tools.server import StartError

TOLERANCE = 1e-3
MODELS = ["gemma4_moe", "gemma4_small", "gemma4_unified"]
CONVERSATION = image_conversations()[-1]


@pytest.fixture(scope="module")
def server(serve_exactly):
    with serve_exactly("gemma4_moe") as running:
        yield running


def test_a_causal_mask_over_images_fails_these_checks(server, oracle, monkeypatch):
    causal = oracle("gemma4_moe")
    inputs = causal.inputs(CONVERSATION)
    del inputs["mm_token_type_ids"]
    monkeypatch.setattr(causal, "inputs", lambda _: inputs)
    assert causal.error(CONVERSATION, ask(server, CONVERSATION)) > 10 * TOLERANCE


@pytest.mark.parametrize(
    ("size", "budget", "tokens"),
    [((97, 61), 70, 60), ((1, 1), 140, 121), ((900, 3), 70, 70), ((2, 150), 70, 70)],
    ids=str,
)
def test_a_request_sets_the_tokens_of_an_image(size, budget, tokens, server, oracle):
    conversation, reference = [("user", [picture(*size, seed=3), "And?"])], oracle("gemma4_moe")
    ask(server, conversation)  # What the usual budget left in the caches must not be reused.
    answer = ask(server, conversation, mm_processor_kwargs={"max_soft_tokens": budget})
    assert answer.prompt.count(reference.model.config.image_token_id) == tokens
    assert reference.error(conversation, answer, max_soft_tokens=budget) < TOLERANCE


@pytest.mark.parametrize("name", MODELS)
def test_a_video_is_sampled_and_timed(name, checkpoint, serve_exactly):
    reference = clip_oracle.ClipOracle(checkpoint(name))
    sampled = [("user", [picture(50, 40, seed=1), clip(64, 48, 45, seed=2, fps=9), "And?"])]
    late = FrameList(frames(40, 56, 3, seed=3), fps=2, indices=[1, 119, 7300])
    listed = [("user", [late, "When?"])]
    fields = {
        "media_io_kwargs": {"video": {"fps": 2, "frames_indices": late.indices}},
        "mm_processor_kwargs": {"videos_kwargs": {"max_soft_tokens": 70}},
    }
    with serve_exactly(name) as server:
        first = clip_oracle.ask(server, sampled)
        second = clip_oracle.ask(server, listed, **fields)
    assert reference.error(sampled, first) < TOLERANCE
    assert reference.error(listed, second, videos_kwargs={"max_soft_tokens": 70}) < TOLERANCE


def test_a_video_of_few_frames_shows_them_all(server, oracle):
    answer = clip_oracle.ask(server, [("user", [clip(48, 32, 5, seed=4, fps=2)])])
    assert answer.prompt.count(oracle("gemma4_moe").model.config.video_token_id) == 5 * 6


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"max_soft_tokens": 100}, "max_soft_tokens in mm_processor_kwargs must be one of 70, 140"),
        ({"max_soft_tokens": "many"}, "max_soft_tokens: must be a whole number"),
        ({"max_soft_tokens": 1120}, "raise --max-num-batched-tokens"),
        ({"max_pixels": 10_000}, "has no max_pixels"),
        ({"pooling_kernel_size": 2}, "pooling_kernel_size is 3"),
        ({"do_resize": False}, "leave do_resize out"),
    ],
)
def test_an_option_that_cannot_be_met_is_named(options, expected, server):
    messages = openai_messages([("user", [picture(50, 30, seed=6)])])
    response = server.post(
        "/v1/chat/completions", {"messages": messages, "mm_processor_kwargs": options}
    )
    assert response.status_code == 400
    assert expected in response.text


def test_audio_is_refused(server):
    part = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    response = server.post(
        "/v1/chat/completions", {"messages": [{"role": "user", "content": [part]}]}
    )
    assert response.status_code == 400
    assert "does not support a part of type input_audio" in response.text


@pytest.mark.parametrize("name", MODELS)
def test_as_transformers_saves_it(name, oracle, serve, checkpoint, tmp_path):
    folder, reference = shutil.copytree(checkpoint(name), tmp_path / "model"), oracle(name)
    reference.model.save_pretrained(folder, save_original_format=False)
    reference.processor.save_pretrained(folder)
    assert json.loads((folder / "config.json").read_text())["text_config"]["per_layer_config"]
    with serve(folder, "--dtype", "float32") as server:
        assert reference.error(CONVERSATION, ask(server, CONVERSATION)) < TOLERANCE


def test_each_type_of_layer_has_its_own_rope(oracle, serve, checkpoint, tmp_path):
    ropes = {
        "sliding_attention": {"rope_type": "linear", "rope_theta": 300.0, "factor": 2.0},
        "full_attention": {
            "rope_type": "proportional",
            "rope_theta": 50.0,
            "partial_rotary_factor": 0.5,
            "factor": 3.0,
        },
    }
    folder = write_edited(checkpoint("gemma4_moe"), tmp_path, {"text.rope_parameters": ropes})
    with serve(folder, "--dtype", "float32") as server:
        answer = ask(server, CONVERSATION)
    assert Oracle(folder).error(CONVERSATION, answer) < TOLERANCE
    assert oracle("gemma4_moe").error(CONVERSATION, answer) > 10 * TOLERANCE


def test_the_decoder_alone(oracle, serve, checkpoint, tmp_path):
    whole = oracle("gemma4_small").model
    decoder = transformers.Gemma4ForCausalLM(whole.config.text_config)
    decoder.model.load_state_dict(whole.model.language_model.state_dict())
    folder = shutil.copytree(checkpoint("gemma4_small"), tmp_path / "model")
    decoder.save_pretrained(folder)
    conversation = conversations_for(sees=False)[-1]
    with serve(folder, "--dtype", "float32") as server:
        assert Oracle(folder).error(conversation, ask(server, conversation)) < TOLERANCE


@pytest.mark.parametrize(
    ("name", "tensor"),
    [
        ("gemma4_moe", "layers.1.layer_scalar"),
        ("gemma4_moe", "layers.0.router.per_expert_scale"),
        ("gemma4_moe", "std_bias"),
        ("gemma4_small", "layers.1.mlp.up_proj.output_max"),
        ("gemma4_small", "layers.0.self_attn.k_proj.input_min"),
        ("gemma4_unified", "pos_embedding"),
    ],
)
def test_a_sabotaged_model_fails_these_checks(name, tensor, oracle, serve, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint(name), tmp_path / "model")
    tensors = {key: value.clone() for key, value in load_file(folder / "model.safetensors").items()}
    [changed] = [value for key, value in tensors.items() if key.endswith(tensor)]
    changed.view(-1)[: (changed.numel() + 1) // 2] *= 0.7
    save_tensors(folder, tensors)
    with serve(folder, "--dtype", "float32") as server:
        answer = ask(server, CONVERSATION, prompt_logprobs=2)
    assert oracle(name).error(CONVERSATION, answer) > 2 * TOLERANCE


@pytest.mark.parametrize(
    ("text_config", "expected"),
    [
        ({"use_bidirectional_attention": "all"}, "use_bidirectional_attention"),
        ({"per_layer_config": {"1": {"sliding_window": 5}}}, "per_layer_config.1.sliding_window"),
        ({"per_layer_config": {"9": {"head_dim": 8}}}, "the number of a layer"),
        ({"global_head_dim": 1024}, "global_head_dim"),
        ({"num_kv_shared_layers": 3}, "num_kv_shared_layers"),
        ({"rotary_pct": 0.5}, "rotary_pct"),
    ],
)
def test_a_setting_that_cannot_be_met_is_named(text_config, expected, serve_exactly):
    overrides = json.dumps({"text_config": text_config})
    with (
        pytest.raises(StartError, match=expected),
        serve_exactly("gemma4_moe", "--hf-overrides", overrides),
    ):
        pass
