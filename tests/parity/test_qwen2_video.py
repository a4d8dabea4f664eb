"""Qwen2-VL and Qwen2.5-VL put a video's time into its positions, which transformers 5.17 does
wrongly."""

import pytest

from tests.support.clip_oracle import ClipOracle, ask
from tests.support.clips import FrameList, clip, frames
from tests.support.variants import TOLERANCE, about, error_of, refusal_of, saved_again
from tools.pictures import picture

pytestmark = [pytest.mark.later_transformers, pytest.mark.usefixtures("exact_resizing")]

CLIP = clip(84, 56, 45, seed=1, fps=7)
CONTEXT = 2400


@pytest.fixture(scope="module")
def reference(checkpoint):
    return ClipOracle(checkpoint("qwen2_5_vl"))


@pytest.fixture(scope="module")
def server(serve_exactly):
    flags = ["--max-model-len", CONTEXT, "--max-num-batched-tokens", 100]
    small_images = ["--mm-processor-kwargs", '{"max_pixels": 400000}']
    with serve_exactly("qwen2_5_vl", *flags, *small_images) as running:
        yield running


@pytest.mark.parametrize(
    "options",
    [{}, {"fps": 0.9}, {"fps": 5}, {"num_frames": 7}, {"do_sample_frames": False}],
    ids=str,
)
def test_frames_and_positions_are_its_processors(options, server, reference):
    answer = ask(server, about(CLIP), mm_processor_kwargs=options)
    assert reference.error(about(CLIP), answer, **options or {"fps": 2}) < TOLERANCE


def test_images_and_clips_in_one_prompt(server, reference):
    short = clip(100, 61, 3, seed=4)
    conversation = [("user", [CLIP, "then", picture(56, 84, 3), short, "What changed?"])]
    cold, cached = ask(server, conversation), ask(server, conversation)
    assert cached.cached_tokens > len(cached.prompt) // 2
    for answer in (cold, cached):
        assert reference.error(conversation, answer, fps=2) < TOLERANCE


def test_each_block_of_qwen2_vl_takes_one_position(serve_exactly, checkpoint):
    with serve_exactly("qwen2_vl") as server:
        answer = ask(server, about(CLIP))
    assert ClipOracle(checkpoint("qwen2_vl")).error(about(CLIP), answer, fps=2) < TOLERANCE


def test_the_same_frames_at_another_pace_miss_the_caches(server, reference):
    listed = FrameList(frames(56, 56, 6, seed=2), fps=1)
    source = {"frames_indices": listed.indices, "fps": 1}
    for total, is_right in [(6, True), (9, False)]:
        io = {"video": {**source, "total_num_frames": total}}
        answer = ask(server, about(listed), media_io_kwargs=io)
        assert (reference.error(about(listed), answer) < TOLERANCE) == is_right


def test_a_long_video_gets_the_frames_that_fill_half_of_the_context(server, reference):
    """It has several pieces, and more rows than the tower has room for at once."""
    long = about(clip(280, 280, 80, seed=5, fps=2))
    answer = ask(server, long)
    assert reference.error(long, answer, num_frames=CONTEXT // 2 // 100 * 2) < TOLERANCE
    assert "needs 4000 tokens for 80" in refusal_of(server, long, mm_processor_kwargs={"fps": 2})


def test_max_pixels_bounds_a_frame_and_total_pixels_all(server):
    def tokens(**settings):
        part = {"type": "video_url", "video_url": {"url": CLIP.url}, "min_pixels": 1, **settings}
        request = {"messages": [{"role": "user", "content": [part]}], "max_tokens": 1}
        usage = server.post("/v1/chat/completions", request).json()["usage"]
        return usage["prompt_tokens_details"]["multimodal_tokens"]["video"]

    assert (tokens(max_pixels=6 * 784), tokens(total_pixels=6 * 784)) == (6 * 6, 6)


def test_a_video_past_the_reach_of_positions_is_refused(server):
    slow = {"video": {"fps": 0.001, "total_num_frames": 1000}}
    listed = FrameList(frames(56, 56, 4, seed=3))
    assert "positions reach" in refusal_of(server, about(listed), media_io_kwargs=slow)


def test_as_this_version_saves_it(serve, oracle, reference, tmp_path):
    """It writes do_sample_frames as false, which must not make a video take every frame."""
    folder = saved_again(oracle("qwen2_5_vl"), tmp_path)
    assert error_of(serve, folder, oracle("qwen2_5_vl")) < TOLERANCE
    with serve(folder, "--dtype", "float32") as server:
        assert reference.error(about(CLIP), ask(server, about(CLIP)), fps=2) < TOLERANCE
