"""A media setting is honoured or refused by name, whether a request or one of its parts has it."""

import io
import re

import pytest
from PIL import Image

from tests.server.api.helpers import CHAT, ask, chat, data_url, png, refusal, text_of
from tests.support import clips

PART = "messages[0].content[0]"
PICTURE = data_url(png(201, (256, 192)))
LIST = clips.FrameList(clips.frames(32, 32, 60, seed=1)).url


@pytest.fixture(scope="module")
def file():
    """Eight seconds."""
    return clips.clip(32, 32, 32, seed=2, fps=4).url


def user(*parts):
    return [{"role": "user", "content": [*parts, "?"]}]


def tokens(server, *parts, **body):
    return ask(server, "/tokenize", messages=user(*parts), **body)["tokens"]


def times(server, part, **body):
    """The mean time of each pair of frames."""
    text = text_of(server, tokens(server, part, **body))
    return [float(time) for time in re.findall(r"<([\d.]+) seconds>", text)]


def answer(server, *parts, **body):
    reply = chat(server, user(*parts), max_tokens=1, logprobs=True, top_logprobs=5, **body)
    return [
        each["logprob"] for each in reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    ]


def places(key, url, settings):
    return [
        {key: url, **settings},
        {key: {"url": url, **settings}},
        {key: url, "mm_processor_kwargs": settings},
    ]


def test_a_setting_on_a_part_is_that_of_the_request(server, file):
    for key, url, settings in [
        ("image_url", PICTURE, {"max_pixels": 16384, "min_pixels": 4096}),
        ("image_url", PICTURE, {"min_pixels": 200_000}),
        ("video_url", file, {"fps": 1}),
        ("video_url", file, {"num_frames": 6}),
        ("video_url", file, {"do_sample_frames": False}),
        ("video_url", LIST, {"fps": 10}),
        ("video_url", LIST, {"num_frames": 6}),
    ]:
        expected = tokens(server, {key: url}, mm_processor_kwargs=settings)
        assert expected != tokens(server, {key: url}), settings
        for part in places(key, url, settings):
            assert tokens(server, part) == expected, settings


def test_a_setting_on_a_part_holds_in_the_other_protocols(server):
    def size(path, key, part, **body):
        usage = ask(server, path, **{key: [{"role": "user", "content": [part]}]}, **body)["usage"]
        return (
            usage["input_tokens"]
            + usage.get("cache_read_input_tokens", 0)
            + usage.get("cache_creation_input_tokens", 0)
        )

    small = {"max_pixels": 16384}
    plain = {"image_url": PICTURE}
    saved = len(tokens(server, plain)) - len(tokens(server, plain | small))
    source = {"type": "base64", "media_type": "image/png", "data": PICTURE.partition(",")[2]}
    for path, key, part, body in [
        ("/v1/responses", "input", {"type": "input_image", **plain}, {"max_output_tokens": 1}),
        ("/v1/messages", "messages", {"type": "image", "source": source}, {"max_tokens": 1}),
    ]:
        assert size(path, key, part, **body) - size(path, key, part | small, **body) == saved > 0


def test_a_setting_holds_for_its_own_part_and_beats_the_requests(server, file):
    plain, small = {"image_url": PICTURE}, {"image_url": PICTURE, "max_pixels": 16384}
    saved = len(tokens(server, plain)) - len(tokens(server, small))
    assert len(tokens(server, plain, plain)) - len(tokens(server, plain, small)) == saved > 0
    assert answer(server, small) != pytest.approx(answer(server, plain), abs=1e-4)
    large = {"mm_processor_kwargs": {"max_pixels": 1 << 20}}
    assert tokens(server, small, **large) == tokens(server, small)
    for body in [
        {"mm_processor_kwargs": {"fps": 0.5}},
        {"mm_processor_kwargs": {"do_sample_frames": False}},
        {"media_io_kwargs": {"video": {"fps": 0.5, "num_frames": 2}}},
    ]:
        assert len(times(server, {"video_url": file, "nframes": 12}, **body)) == 6


def test_a_resized_part_is_the_picture_that_pillow_would_make(server, file):
    resized = io.BytesIO()
    Image.open(io.BytesIO(png(201, (256, 192)))).resize((100, 70), Image.BICUBIC).save(
        resized, "PNG"
    )
    size = {"resized_width": 100, "resized_height": 70}
    expected = answer(server, {"image_url": data_url(resized.getvalue())})
    assert answer(server, {"image_url": PICTURE, **size}) == pytest.approx(expected, abs=1e-4)
    large = clips.clip(100, 70, 32, seed=2, fps=4).url
    assert tokens(server, {"video_url": file, **size}) == tokens(server, {"video_url": large})
    assert answer(server, {"video_url": file, **size}) != answer(server, {"video_url": file})


def test_a_setting_that_cannot_be_honoured_is_named(server, mirror, file):
    for part, name in [
        ({"image_url": PICTURE, "fps": 2}, "fps"),
        ({"image_url": PICTURE, "max_pixels": "many"}, "max_pixels"),
        ({"image_url": {"url": PICTURE, "max_pixels": 5000}, "max_pixels": 6000}, "max_pixels"),
        ({"image_url": PICTURE, "resized_height": 64}, "resized_width"),
        ({"image_url": {"url": PICTURE, "max_dynamic_patch": 2}}, "max_dynamic_patch"),
        ({"video_url": file, "video_start": 2}, "video_start"),
        ({"video_url": file, "frames_indices": [0, 1]}, "frames_indices"),
    ]:
        response = server.post(CHAT, {"messages": user(part)})
        assert response.status_code == 400 and PART in response.text and name in response.text
    body = {"messages": user({"video_url": file}), "media_io_kwargs": {"video": {"duration": 2}}}
    refusal(server, CHAT, "media_io_kwargs.video.duration", **body)
    untrusted = user({"image_url": PICTURE, "max_pixels": 16384})
    assert "--no-trust" in refusal(mirror, CHAT, f"{PART}.max_pixels", messages=untrusted)


@pytest.mark.parametrize(
    ("video", "expected"),
    [
        ({}, [0.5 + 2 * i for i in range(30)]),
        ({"num_frames": 4}, [10, 49]),  # Frames 0, 20, 39 and 59.
        ({"max_frames": 4}, [10, 49]),
        ({"max_duration": 2}, [10, 49]),
        ({"num_frames": 4, "frames_indices": [*range(0, 600, 10)], "fps": 10}, [10, 49]),
        ({"num_frames": 4, "duration": 6}, [1, 4.9]),
        ({"num_frames": 2, "total_num_frames": 601, "fps": 10}, [30]),
        # The model's rule takes 4 frames of these 2 seconds.
        ({"frames_indices": [*range(0, 120, 2)], "fps": 59, "do_sample_frames": True}, [0.3, 1.7]),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, dict) else "",
)
def test_a_list_of_frames_is_seen_from_end_to_end(server, video, expected):
    assert times(server, {"video_url": LIST}, media_io_kwargs={"video": video}) == expected


def test_rates_and_counts_hold_in_every_combination(server, file):
    def pairs(url, processor, **video):
        body = {"mm_processor_kwargs": processor, "media_io_kwargs": {"video": video}}
        return len(times(server, {"video_url": url}, **body))

    assert pairs(file, {}) == 8
    assert pairs(file, {}, do_sample_frames=False) == 16
    assert pairs(file, {"fps": 3}, fps=1) == pairs(file, {"fps": 1}, fps=3) == 4
    assert pairs(LIST, {"fps": 2}, fps=10) == 6
    assert pairs(LIST, {"fps": 2, "do_sample_frames": False}, fps=10) == 30
