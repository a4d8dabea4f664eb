"""A context is extended in whichever spelling a config or --hf-overrides has."""

import json

import pytest

from tests.support.conversations import text_conversations
from tests.support.edited import EditedOracle, Files
from tests.support.oracle import ask

TOLERANCE = 1e-3
CONVERSATION = text_conversations()[-1]
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}
OLDER_YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 2048}
IN_THE_ROPE = {f"rope.{key}": value for key, value in YARN.items()}


@pytest.fixture
def served(serve):
    """served(folder, overrides): an answer, and the context."""

    def run(folder, overrides):
        flags = ["--dtype", "float32", "--hf-overrides", json.dumps(overrides)]
        with serve(folder, *flags) as server:
            context = server.http.get("/v1/models").json()["data"][0]["max_model_len"]
            return ask(server, CONVERSATION, max_tokens=2, prompt_logprobs=1), context

    return run


@pytest.mark.parametrize("family", ["qwen3", "qwen3_vl", "qwen3_5", "glm4v", "smolvlm", "gemma3"])
def test_an_override_in_any_spelling_and_at_either_level(family, checkpoint, edited, served):
    # transformers fails on GLM's flat config with YaRN beside rope_theta, which is its default.
    expected = edited(
        family, IN_THE_ROPE | ({"text.rope_theta": None} if family == "glm4v" else {})
    )
    answer, context = served(expected, {})
    assert EditedOracle(expected).error(CONVERSATION, answer) < TOLERANCE
    assert answer != served(checkpoint(family), {})[0]
    assert context == (4096 if family == "gemma3" else 8192)

    spellings = [{"rope_scaling": YARN}, {"rope_scaling": OLDER_YARN}, {"rope_parameters": YARN}]
    if "text_config" in Files(expected)["config.json"]:
        spellings += [{"text_config": each} for each in spellings]
    for overrides in spellings:
        assert served(checkpoint(family), overrides) == (answer, context), overrides


@pytest.mark.parametrize(
    ("family", "overrides", "edits"),
    [
        ("qwen3_5", {"rope_theta": 900}, {"rope.rope_theta": 900}),
        ("qwen3_5", {"partial_rotary_factor": 0.5}, {"rope.partial_rotary_factor": 0.5}),
        ("qwen3_vl", {"max_position_embeddings": 512}, {"text.max_position_embeddings": 512}),
        (
            "llama",
            {"rope_parameters": {"rope_type": "yarn", "factor": 2}},
            {"text.rope_scaling": {"rope_type": "yarn", "factor": 2}},
        ),
        (
            "gemma3",
            {"rope_parameters": {"full_attention": {"factor": 2}}},
            {"rope.factor": 2},
        ),
        (
            "gemma3_text",
            {"rope_scaling": OLDER_YARN, "rope_local_base_freq": 50},
            {
                "rope.full_attention": {**YARN, "rope_theta": 2e5},
                "rope.sliding_attention": {"rope_theta": 50},
            },
        ),
    ],
)
def test_an_override_is_not_hidden_by_the_file(
    family, overrides, edits, checkpoint, edited, served
):
    overridden = served(checkpoint(family), overrides)
    assert overridden == served(edited(family, edits), {}) != served(checkpoint(family), {})


def test_rope_scaling_takes_the_place_of_rope_parameters(checkpoint, edited, served, refusal):
    folder = edited("qwen3_5", {"text.rope_scaling": {**YARN, "rope_theta": 5e6}})
    answer, context = served(folder, {})
    assert EditedOracle(folder).error(CONVERSATION, answer) < TOLERANCE
    assert context == 8192

    # Here transformers would run the model on its class's theta, 500 times too small.
    log = refusal(edited("qwen3_5", {"text.rope_scaling": YARN}))
    assert "rope_parameters.rope_theta is 5000000" in log and "copy it there" in log
