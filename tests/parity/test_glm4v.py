"""GLM-4.1V: its rope, its tower, its resize rule, and the spellings of its config and tensors."""

import json
import shutil

import pytest
from safetensors.torch import load_file

from tests.support.conversations import conversations_for, image_conversations
from tests.support.oracle import ask, openai_messages
from tools.checkpoints import save_tensors, write_json
from tools.pictures import picture
from tools.server import StartError

TOLERANCE = 1e-3
CONVERSATION = image_conversations()[-1]


@pytest.fixture(scope="module")
def server(serve_exactly):
    with serve_exactly("glm4v") as running:
        yield running


@pytest.fixture
def error_of(serve, oracle):
    def error(folder, *flags, conversation=CONVERSATION):
        with serve(folder, "--dtype", "float32", *flags) as server:
            return oracle("glm4v").error(conversation, ask(server, conversation, prompt_logprobs=2))

    return error


def test_text_and_pictures_cold_and_from_the_cache(server, oracle):
    for conversation in conversations_for(sees=True):
        cold, warm = ask(server, conversation, prompt_logprobs=2), ask(server, conversation)
        assert oracle("glm4v").error(conversation, cold) < TOLERANCE
        assert oracle("glm4v").error(conversation, warm) < TOLERANCE
    assert warm.cached_tokens > 0


# As large as the position table, wider, rounded from ties, and with sides under a token.
@pytest.mark.parametrize(
    "size", [(336, 336), (1008, 56), (126, 98), (1, 1), (3, 200), (1000, 17), (27, 27)], ids=str
)
def test_a_picture_of_any_size(size, server, oracle):
    conversation = [("user", [picture(*size, seed=1), "Describe it."])]
    assert oracle("glm4v").error(conversation, ask(server, conversation)) < TOLERANCE


@pytest.mark.parametrize(("least", "most"), [(1000, 100_000), (300_000, 400_000)])
def test_a_picture_counts_as_two_frames_of_a_budget(least, most, server, oracle):
    conversation = [("user", [picture(336, 252, seed=2)])]
    size = {"shortest_edge": least, "longest_edge": most}
    answer = ask(server, conversation, mm_processor_kwargs={"size": size})
    assert len(answer.prompt) != len(ask(server, conversation).prompt)
    assert oracle("glm4v").error(conversation, answer, size=size) < TOLERANCE


@pytest.mark.parametrize(
    ("size", "options", "expected"),
    [
        ((402, 2), {}, "at most 200 times the other"),
        ((64, 64), {"min_pixels": 9_000_000}, "the image needs 5776 tokens"),
        ((64, 64), {"do_pan_and_scan": True}, "has no do_pan_and_scan"),
    ],
)
def test_a_picture_that_cannot_be_taken_is_explained(size, options, expected, server):
    messages = openai_messages([("user", [picture(*size, seed=3)])])
    response = server.post(
        "/v1/chat/completions", {"messages": messages, "mm_processor_kwargs": options}
    )
    assert response.status_code == 400
    assert expected in response.text


def test_as_transformers_saves_it(oracle, error_of, tmp_path):
    oracle("glm4v").model.save_pretrained(tmp_path)
    oracle("glm4v").processor.save_pretrained(tmp_path)
    assert error_of(tmp_path) < TOLERANCE

    # It leaves a copy of the text fields at the top level, which later releases do not have.
    config = json.loads((tmp_path / "config.json").read_text())
    copied = config["text_config"].keys() - {"model_type", "architectures"}
    write_json(tmp_path / "config.json", {key: config[key] for key in config.keys() - copied})
    assert error_of(tmp_path) < TOLERANCE


@pytest.mark.parametrize("decoder", ["model.", "language_model.", "language_model.model."])
def test_other_namings_of_its_tensors(decoder, checkpoint, error_of, tmp_path):
    unweighted = shutil.ignore_patterns("*.safetensors*")
    folder = shutil.copytree(checkpoint("glm4v"), tmp_path / "renamed", ignore=unweighted)
    tensors = {
        name.replace("model.visual.", "visual.").replace("model.language_model.", decoder): value
        for shard in checkpoint("glm4v").glob("*.safetensors")
        for name, value in load_file(shard).items()
    }
    save_tensors(folder, tensors)
    assert error_of(folder) < TOLERANCE


def test_text_alone(checkpoint, error_of):
    text = conversations_for(sees=False)[-1]
    assert error_of(checkpoint("glm4v"), "--language-model-only", conversation=text) < TOLERANCE


@pytest.mark.parametrize(
    "sabotage",
    [
        {"rope_scaling": {"mrope_section": [3, 2, 3]}},
        {"partial_rotary_factor": 1, "rope_scaling": {"mrope_section": [2, 3, 11]}},
        {"vision_config": {"rope_parameters": {"rope_theta": 9000}}},
        {"vision_config": {"hidden_act": "gelu"}},
    ],
    ids=str,
)
def test_a_sabotaged_model_fails_these_checks(sabotage, checkpoint, error_of):
    assert error_of(checkpoint("glm4v"), "--hf-overrides", json.dumps(sabotage)) > TOLERANCE


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ({"rope_scaling": {"mrope_section": [8, 12, 12]}}, "add up to the 8 rotated pairs"),
        ({"partial_rotary_factor": 2}, "partial_rotary_factor"),
        ({"vision_config": {"image_size": 10}}, "image_size"),
    ],
)
def test_an_impossible_config_is_named(overrides, expected, serve_exactly):
    flags = ["--hf-overrides", json.dumps(overrides)]
    with pytest.raises(StartError, match=expected), serve_exactly("glm4v", *flags):
        pass


@pytest.mark.xfail(strict=True, reason="the text of an assistant turn reaches it as a list")
def test_the_published_template_gets_plain_text_where_it_takes_no_parts(
    published_models, serve_exactly, oracle
):
    template = published_models / "GLM-4.1V-9B-Thinking" / "chat_template.jinja"
    conversation = [
        ("system", "Be brief."),
        ("user", [picture(84, 84, seed=4), "What?"]),
        ("assistant", "Paint."),
        ("user", "Why?"),
    ]
    with serve_exactly("glm4v", "--chat-template", template) as server:
        prompt = ask(server, conversation).prompt
    assert oracle("glm4v").processor.tokenizer.decode(prompt) == (
        f"[gMASK]<sop><|system|>\nBe brief.<|user|>\n<|begin_of_image|>{'<|image|>' * 9}"
        "<|end_of_image|>What?<|assistant|>\nPaint.<|user|>\nWhy?<|assistant|>\n"
    )
