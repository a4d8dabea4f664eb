"""GLM-4.1V's architecture under GLM-4.6V's processor classes, as GLM-4.6V-Flash is published."""

import pytest

from tests.support.clip_oracle import ClipOracle, ask
from tests.support.clips import clip
from tests.support.edited import write_edited

TOLERANCE = 1e-3
SIZE = (28, 28)
CLASSES = {
    "image.processor_class": "Glm46VProcessor",
    "image.image_processor_type": "Glm46VImageProcessor",
    "video.processor_class": "Glm46VProcessor",
    "video.video_processor_type": "Glm46VVideoProcessor",
    "video.size": {"shortest_edge": 1, "longest_edge": 47_040_000},  # Nothing is resized.
    "text.max_position_embeddings": 8192,
}


@pytest.fixture(scope="module")
def folder(checkpoint, tmp_path_factory):
    return write_edited(checkpoint("glm4v"), tmp_path_factory.mktemp("glm46v"), CLASSES)


@pytest.fixture(scope="module")
def reference(folder):
    return ClipOracle(folder)


@pytest.fixture(scope="module")
def server(serve, folder):
    with serve(folder, "--dtype", "float32") as running:
        yield running


def about(count, rate):
    return [("user", [clip(*SIZE, count, seed=count, fps=rate), "What happens?"])]


def test_two_seconds_are_twelve_frames(server, reference):
    conversation = about(60, 30)
    answer = ask(server, conversation)
    assert answer.prompt.count(reference.model.config.image_token_id) == 12 // 2
    assert reference.error(conversation, answer) < TOLERANCE


# Under a second, with a part of a second, with too few frames, and around each change of rate.
@pytest.mark.parametrize(
    ("count", "rate"), [(20, 25), (68, 25), (7, 2), (240, 8), (244, 8), (75, 0.25), (302, 1)]
)
def test_frames_and_times_are_its_processors(count, rate, server, reference):
    conversation = about(count, rate)
    prompt = ask(server, conversation, max_tokens=1).prompt
    assert prompt == reference.inputs(conversation)["input_ids"][0].tolist()


def test_a_rate_that_is_asked_for_is_followed(server, reference):
    answer = ask(server, about(60, 30), mm_processor_kwargs={"fps": 2})
    assert answer.prompt.count(reference.model.config.image_token_id) == 4 // 2
