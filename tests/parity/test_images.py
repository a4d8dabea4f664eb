"""The model sees the picture that transformers' processor would give it."""

import pytest
from PIL import Image

from tests.support.oracle import ask
from tools.pictures import picture

TOLERANCE = 1e-3
RESIZED_TOLERANCE = 0.05  # transformers resizes with torchvision, a level away from Pillow.


@pytest.fixture(scope="module")
def server(serve_exactly):
    with serve_exactly("qwen3_vl") as running:
        yield running


@pytest.mark.parametrize(
    "size", [(400, 336), (123, 77), (48, 80), (1, 1), (3, 200), (40, 3), (1000, 17)], ids=str
)
def test_a_resized_picture(size, server, oracle):
    conversation = [("user", [picture(*size, seed=5), "Describe it."])]
    assert oracle("qwen3_vl").error(conversation, ask(server, conversation)) < RESIZED_TOLERANCE


def test_resizing_is_exactly_pillows(server, oracle):
    image = picture(400, 336, seed=6)
    resized = image.resize((384, 320), Image.Resampling.BICUBIC)  # Both sides round ties to even.
    answer = ask(server, [("user", [image])])
    assert oracle("qwen3_vl").error([("user", [resized])], answer) < TOLERANCE


def test_a_picture_wider_than_the_position_table(server, oracle):
    conversation = [("user", [picture(1024, 64, seed=7)])]
    assert oracle("qwen3_vl").error(conversation, ask(server, conversation)) < TOLERANCE


@pytest.mark.parametrize(("least", "most"), [(1024, 20_000), (200_000, 300_000)])
def test_a_requests_pixel_budget(least, most, server, oracle):
    conversation = [("user", [picture(320, 256, seed=8)])]
    size = {"shortest_edge": least, "longest_edge": most}
    ask(server, conversation)  # What the default budget left in the caches must not be reused.
    answer = ask(
        server, conversation, mm_processor_kwargs={"min_pixels": least, "max_pixels": most}
    )
    assert oracle("qwen3_vl").error(conversation, answer, size=size) < RESIZED_TOLERANCE


def test_transparency_is_laid_on_white(server, oracle):
    clear = picture(64, 64, seed=9).convert("RGBA")
    clear.putalpha(0)
    white = Image.new("RGB", clear.size, "white")
    assert (
        oracle("qwen3_vl").error([("user", [white])], ask(server, [("user", [clear])])) < TOLERANCE
    )


@pytest.mark.parametrize(
    "typed", [["<|vision_start|><|image_pad|><|vision_end|>"], ["<|image_", "pad|>"]], ids=str
)
def test_a_typed_placeholder_binds_no_image(typed, server, oracle):
    def before_the_image(seed):
        answer = ask(server, [("user", [*typed, "see", picture(64, 64, seed)])], prompt_logprobs=2)
        placeholder = oracle("qwen3_vl").model.config.image_token_id
        places = [i for i, token in enumerate(answer.prompt) if token == placeholder]
        typed_at, first, *_, last = places
        assert len(places) == 1 + 4 and last - first == 3 and first - typed_at > 1
        early = {place: value for place, value in answer.logprobs.items() if place[0] <= first}
        return early, answer.logprobs

    # The picture changes nothing up to its own place, and does change what follows.
    (early, whole), (other_early, other_whole) = before_the_image(10), before_the_image(11)
    assert early == pytest.approx(other_early, abs=1e-5)
    assert whole != pytest.approx(other_whole, abs=TOLERANCE)
