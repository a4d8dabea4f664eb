"""InternVL's tiles, its video, and the variants of its tower and decoder."""

import pytest

from tests.support import oracle as plain
from tests.support.clip_oracle import ClipOracle, ask
from tests.support.clips import clip
from tests.support.edited import write_edited
from tests.support.variants import TOLERANCE, about, error_of, refusal_of, saved_again
from tools.pictures import picture

CLIP = clip(40, 30, 45, seed=1, fps=7)


@pytest.fixture(scope="module")
def server(serve_exactly):
    with serve_exactly("internvl") as running:
        yield running


@pytest.mark.parametrize(
    ("size", "options"),
    [
        *((size, {}) for size in [(20, 20), (45, 45), (90, 90), (400, 10), (61, 80), (1, 1)]),
        ((90, 60), {"crop_to_patches": False}),
        ((90, 60), {"max_patches": 3}),
        ((20, 20), {"min_patches": 2}),
    ],
    ids=str,
)
def test_tiles_are_its_processors(size, options, server, oracle):
    conversation = [("user", [picture(*size, seed=2), "Describe it."])]
    answer = plain.ask(server, conversation, mm_processor_kwargs=options)
    assert oracle("internvl").error(conversation, answer, **options) < TOLERANCE


@pytest.mark.usefixtures("exact_resizing")
@pytest.mark.parametrize("options", [{}, {"fps": 0.9}, {"num_frames": 7}], ids=str)
def test_a_video_beside_an_image(options, server, checkpoint):
    conversation = [("user", [picture(50, 28, seed=3), CLIP, "What happens?"])]
    answer = ask(server, conversation, mm_processor_kwargs=options)
    reference = ClipOracle(checkpoint("internvl"))
    assert reference.error(conversation, answer, **options or {"fps": 2}) < TOLERANCE


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"max_pixels": 1000}, "has no max_pixels"),
        ({"min_patches": 13}, "must not exceed max_patches"),
        ({"do_resize": False}, "do_resize must be true"),
        ({"max_frames": 2}, "has no min_frames, max_frames"),
    ],
)
def test_an_option_that_cannot_be_met_is_named(options, expected, server):
    assert expected in refusal_of(server, about(CLIP), mm_processor_kwargs=options)


def test_a_video_processor_that_was_saved_unset_gives_way(server, serve, checkpoint, tmp_path):
    edits = {"video.size": {"height": 384, "width": 384}, "video.image_mean": None}
    folder = write_edited(checkpoint("internvl"), tmp_path, edits)
    with serve(folder, "--dtype", "float32") as other:
        assert "videos take the images' settings" in other.log()
        expected = pytest.approx(ask(server, about(CLIP)).logprobs, abs=TOLERANCE)
        assert ask(other, about(CLIP)).logprobs == expected


def test_the_large_tower_on_qwen3_as_transformers_saves_it(serve, checkpoint, oracle, tmp_path):
    large = oracle("internvl_large")
    for folder in (
        checkpoint("internvl_large"),
        saved_again(large, tmp_path, save_original_format=False),
    ):
        assert error_of(serve, folder, large) < TOLERANCE


def test_a_sabotaged_tower_fails_these_checks(serve, checkpoint, oracle):
    overrides = {"vision_config": {"num_attention_heads": 2}}
    assert error_of(serve, checkpoint("internvl"), oracle("internvl"), overrides) > TOLERANCE
