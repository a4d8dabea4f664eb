"""The model sees the frames, times and sizes that transformers' processor would give it."""

import json
import shutil
import socket

import pytest

from tests.net.mock_server import LOOPBACK_MEDIA
from tests.support.clip_oracle import ClipOracle, ask
from tests.support.clips import Clip, FrameList, clip, file_url, frames
from tools.pictures import picture
from tools.server import StartError

TOLERANCE = 1e-3
RESIZED_TOLERANCE = 0.05  # transformers resizes with torchvision, a level away from Pillow.
CLIP = clip(64, 64, 32, seed=1, fps=8)
LISTED = FrameList(frames(64, 32, 5, seed=2), fps=29.97, indices=[3, 40, 41, 200, 777])


def about(video):
    return [("user", [video, "What happens?"])]


@pytest.fixture(scope="module")
def reference(checkpoint):
    return ClipOracle(checkpoint("qwen3_vl"))


@pytest.fixture(scope="module")
def server(serve_exactly):
    with serve_exactly("qwen3_vl", "--max-model-len", 2048) as running:
        yield running


@pytest.fixture(scope="module")
def strict(serve_exactly):
    """With steps shorter than a pair of frames, and with the server's own video settings."""
    flags = [
        *("--max-model-len", 2048, "--max-num-batched-tokens", 5, "--max-num-seqs", 2),
        *("--media-io-kwargs", '{"video": {"num_frames": 10, "backend": "opencv"}}'),
        *("--mm-processor-kwargs", '{"videos_kwargs": {"fps": 1.5}}'),
        *("--limit-mm-per-prompt", '{"video": 2}'),
    ]
    with serve_exactly("qwen3_vl", *flags) as running:
        yield running


@pytest.mark.parametrize("count", [1, 2, 3, 31, 32])
def test_a_clip_of_any_length(count, server, reference):
    conversation = about(clip(96, 64, count, seed=count, fps=4))
    assert reference.error(conversation, ask(server, conversation)) < TOLERANCE
    every = {"do_sample_frames": False}
    answer = ask(server, conversation, mm_processor_kwargs=every)
    assert reference.error(conversation, answer, **every) < TOLERANCE


def test_images_and_clips_in_one_prompt_chunked_and_cached(strict, reference):
    conversation = [
        ("user", [picture(64, 96, 3), "and", clip(96, 64, 3, seed=4), "then", picture(64, 64, 5)]),
        ("assistant", "I see."),
        ("user", [CLIP, "What changed?"]),
    ]
    cold, cached = ask(strict, conversation), ask(strict, conversation)
    assert cached.cached_tokens > len(cached.prompt) // 2
    for answer in (cold, cached):
        assert reference.error(conversation, answer, fps=1.5) < TOLERANCE


@pytest.mark.parametrize(
    ("processor", "io", "expected"),
    [
        ({"fps": 3}, {}, {"fps": 3}),
        ({"videos_kwargs": {"num_frames": 5}}, {}, {"num_frames": 5}),
        ({"num_frames": 35}, {}, {"num_frames": 35}),
        ({}, {"fps": 1.25}, {"fps": 1.25}),
        ({}, {"num_frames": 11}, {"num_frames": 11}),
        ({}, {"num_frames": 30, "fps": 3}, {"fps": 3}),
        ({"fps": 2, "do_sample_frames": True}, {"num_frames": -1}, {}),
        ({}, {"max_frames": 3}, {"num_frames": 3}),
        ({}, {"min_frames": 9}, {"num_frames": 9}),
        ({}, {"max_duration": 3}, {"num_frames": 6}),
    ],
    ids=str,
)
def test_a_requests_sampling(processor, io, expected, server, reference):
    fields = {"mm_processor_kwargs": processor, "media_io_kwargs": {"video": io}}
    assert reference.error(about(CLIP), ask(server, about(CLIP), **fields), **expected) < TOLERANCE


def test_the_servers_num_frames_is_a_ceiling(strict, reference):
    answer = ask(strict, about(CLIP), media_io_kwargs={"video": {"num_frames": 20, "fps": 8}})
    assert reference.error(about(CLIP), answer, num_frames=10) < TOLERANCE


@pytest.mark.parametrize(
    ("size", "count", "most"),
    [((123, 77), 5, 1 << 24), ((20, 9), 3, 1 << 24), ((320, 200), 7, 9e4)],
)
def test_a_resized_clip(size, count, most, server, reference):
    conversation = about(clip(*size, count, seed=6, fps=2))
    answer = ask(server, conversation, mm_processor_kwargs={"videos_kwargs": {"max_pixels": most}})
    budget = {"shortest_edge": 4096, "longest_edge": int(most)}
    assert reference.error(conversation, answer, size=budget) < RESIZED_TOLERANCE


def test_a_list_of_frames_is_not_sampled_again(server, reference):
    source = {"fps": 29.97, "frames_indices": LISTED.indices, "total_num_frames": 900}
    answer = ask(
        server,
        about(LISTED),
        media_io_kwargs={"video": {**source, "duration": 30.03, "do_sample_frames": True}},
    )
    assert reference.error(about(LISTED), answer) < TOLERANCE


def test_a_list_of_frames_takes_its_rate_from_each_request(server, reference):
    pixels = frames(64, 32, 7, seed=7)
    for rate, io in [(1, {}), (10, {"fps": 10})]:
        conversation = about(FrameList(pixels, fps=rate))
        answer = ask(server, conversation, media_io_kwargs={"video": io})
        assert reference.error(conversation, answer) < TOLERANCE


def test_a_list_of_frames_is_thinned_or_sampled_on_request(server, reference):
    pixels = frames(64, 32, 12, seed=8)
    listed = FrameList(pixels)
    thinned = ask(server, about(listed), media_io_kwargs={"video": {"num_frames": 3}})
    assert (
        reference.error(about(FrameList(pixels[[0, 6, 11]], indices=[0, 6, 11])), thinned)
        < TOLERANCE
    )
    io = {"video": {"fps": 4, "do_sample_frames": True}}
    sampled = ask(server, about(listed), media_io_kwargs=io)
    assert reference.error(about(Clip(listed.frames, fps=4)), sampled) < TOLERANCE


def test_frames_in_the_wrong_order_would_be_noticed(server, reference):
    backwards = Clip(CLIP.frames[::-1], CLIP.fps)
    assert reference.error(about(backwards), ask(server, about(CLIP))) > 10 * TOLERANCE


def post(server, *parts, **fields):
    messages = [{"role": "user", "content": parts}]
    return server.post("/v1/chat/completions", {"messages": messages, "max_tokens": 1, **fields})


def test_every_spelling_counts_its_tokens_as_video(server):
    for part in [
        {"type": "video_url", "video_url": {"url": CLIP.url}},
        {"type": "video_url", "video_url": CLIP.url},
        {"video_url": CLIP.url},
    ]:
        details = post(server, part).json()["usage"]["prompt_tokens_details"]
        assert details["multimodal_tokens"] == {"video": 4 * 2 * 2}


def test_a_bad_clip_fails_its_own_request(strict):
    good = {"video_url": CLIP.url}
    uneven = LISTED.url + "," + FrameList(frames(32, 32, 1, seed=9)).url.partition(",")[2]
    for parts, fields, message in [
        ([good, {"video_url": file_url(b"junk")}], {}, "content[1]: cannot decode the video"),
        ([good] * 3, {}, "content[2]: a prompt may hold at most 2 videos"),
        ([{"video_url": uneven}], {}, "frame 5 of the list: it is 32x32, but the first is 64x32"),
        ([{"video_url": "data:video/jpeg;base64,"}], {}, "the list has no frames"),
        (
            [{"video_url": LISTED.url}],
            {"media_io_kwargs": {"video": {"frames_indices": [1, 2]}}},
            "has 2 entries for 5 frames",
        ),
        ([good], {"mm_processor_kwargs": {"min_pixels": 1 << 24}}, "the video needs"),
        ([good], {"mm_processor_kwargs": {"fps": 1, "num_frames": 2}}, "give one"),
    ]:
        response = post(strict, *parts, **fields)
        assert response.status_code == 400 and message in response.text, response.text
    assert post(strict, good).status_code == 200


def test_videos_have_time_limits_of_their_own(serve, checkpoint):
    env = {
        "VLLM_IMAGE_FETCH_TIMEOUT": "900",
        "VLLM_VIDEO_FETCH_TIMEOUT": "0.1",
        "VLLM_MEDIA_FETCH_MAX_RETRIES": "1",
        "FOVEAL_VIDEO_DECODE_TIMEOUT": "0.001",
        "no_proxy": "127.0.0.1",
    }
    with (
        socket.create_server(("127.0.0.1", 0)) as silent,
        serve(checkpoint("qwen3_vl"), *LOOPBACK_MEDIA, env=env) as server,
    ):
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/clip.mp4"
        assert post(server, {"video_url": url}).status_code == 422
        slow = post(server, {"video_url": CLIP.url})
        assert slow.status_code == 400 and "FOVEAL_VIDEO_DECODE_TIMEOUT" in slow.text
        assert post(server, {"video_url": LISTED.url}).status_code == 200


def test_a_model_served_for_text_says_so(serve_exactly):
    with serve_exactly("qwen3_vl", "--language-model-only") as server:
        response = post(server, {"video_url": CLIP.url})
    assert response.status_code == 400 and "is a video, but this model" in response.text


def test_clips_normalized_unlike_images_are_refused_at_the_start(serve, checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint("qwen3_vl"), tmp_path / "model")
    path = folder / "video_preprocessor_config.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), "image_mean": [0.1, 0.2, 0.3]}))
    with pytest.raises(StartError, match="image_mean.*must agree"), serve(folder):
        pass
