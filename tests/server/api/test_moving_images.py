"""An animation sent as an image is a video, and a model without video sees frames as images."""

import pytest
from PIL import Image

from tests.media.image import heif, profiles
from tests.media.image.files import save
from tests.media.image.test_color_profiles import converted
from tests.server.api.helpers import CHAT, ask, chat, data_url, refusal
from tests.support import clips

PIXELS = clips.frames(96, 64, 12, seed=1)
FRAMES = [Image.fromarray(frame) for frame in PIXELS]
FIELD = "messages[0].content[1]"


def part(kind, file, **more):
    return {"type": f"{kind}_url", f"{kind}_url": file and {"url": data_url(file)}, **more}


def stills(*indices):
    return [part("image", save(FRAMES[index], "PNG")) for index in indices]


def around(parts):
    content = [{"type": "text", "text": "See"}, *parts, {"type": "text", "text": "and tell."}]
    return [{"role": "user", "content": content}]


def reading(server, *parts, **body):
    """What shows whether the model read the same."""
    reply = chat(server, around(parts), max_tokens=1, logprobs=True, top_logprobs=5, **body)
    likeliest = reply["choices"][0]["logprobs"]["content"][0]["top_logprobs"]
    tokens = ask(server, "/tokenize", messages=around(parts), **body)["tokens"]
    return [*tokens, *(each["logprob"] for each in likeliest)]


def same(expected):
    return pytest.approx(expected, abs=1e-4)


def animation(format):
    options = {"duration": 250, "lossless": True}
    return save(FRAMES[0], format, save_all=True, append_images=FRAMES[1:], **options)


@pytest.fixture(scope="module")
def movie():
    return clips.encode(PIXELS, 4)


@pytest.fixture(scope="module", params=["gemma3", "smolvlm"])
def stills_server(request, serve, checkpoint):
    with serve(checkpoint(request.param), "--max-model-len", 2048) as running:
        yield running


def test_an_animation_sent_as_an_image_is_a_video(server, movie):
    expected = reading(server, part("video", movie))
    for format in ("PNG", "WEBP"):
        assert reading(server, part("image", animation(format), uuid=format)) == same(expected)
        assert reading(server, part("image", None, uuid=format)) == same(expected)
    avif = clips.encode(PIXELS, 4, "av1", "avif")
    for file in (animation("GIF"), avif):
        assert reading(server, part("image", file)) == same(reading(server, part("video", file)))

    off = {"media_io_kwargs": {"image": {"animation_as_video": False}}}
    first = reading(server, *stills(0))
    assert reading(server, part("image", animation("PNG")), **off) == same(first)


def test_a_phones_multi_picture_jpeg_is_one_image(server):
    expected = reading(server, part("image", save(FRAMES[0], "JPEG")))
    assert reading(server, part("image", animation("MPO"))) == same(expected)


def test_a_profile_is_applied_unless_that_is_turned_off(server):
    profile = profiles.rgb(profiles.DISPLAY_P3)
    tagged = part("image", save(FRAMES[0], "PNG", icc_profile=profile))
    in_srgb = part("image", save(Image.fromarray(converted(FRAMES[0], profile)), "PNG"))
    assert reading(server, tagged) == same(reading(server, in_srgb))
    off = {"media_io_kwargs": {"image": {"convert_to_srgb": False}}}
    assert reading(server, tagged, **off) == same(reading(server, *stills(0)))
    assert reading(server, tagged, **off) != same(reading(server, in_srgb))


def test_a_turned_heic_has_the_tokens_of_its_upright_size(server):
    photo = heif.photo(heif.smooth(160, 96), heif.turn(1), tile=64)
    upright = save(Image.new("RGB", (96, 160)), "PNG")
    assert (
        reading(server, part("image", photo))[:-5] == reading(server, part("image", upright))[:-5]
    )


def test_a_model_without_video_sees_the_sampled_frames_as_images(stills_server, movie):
    usual = reading(stills_server, *stills(0, 2, 4, 7, 9, 11))
    assert reading(stills_server, part("video", movie, uuid="movie")) == same(usual)
    assert reading(stills_server, part("video", None, uuid="movie")) == same(usual)
    assert reading(stills_server, part("image", animation("WEBP"))) == same(usual)

    three = reading(stills_server, *stills(0, 6, 11, 3, 0, 6, 11))
    parts = [part("video", movie), *stills(3), part("video", movie)]
    for body in [
        {"mm_processor_kwargs": {"fps": 1}},
        {"media_io_kwargs": {"video": {"num_frames": 3}}},
    ]:
        assert reading(stills_server, *parts, **body) == same(three)


def test_frames_are_fitted_to_the_context_unless_their_count_is_given(stills_server):
    messages = around([part("video", clips.encode(PIXELS.repeat(60, axis=0), 4))])
    assert chat(stills_server, messages)["usage"]["prompt_tokens"] < 2048
    every = {"video": {"num_frames": -1, "do_sample_frames": False}}
    message = refusal(stills_server, CHAT, FIELD, messages=messages, media_io_kwargs=every)
    assert "720 frames as images" in message and "num_frames" in message


def test_frames_as_images_can_be_turned_off(stills_server, movie):
    off = {"video": {"frames_as_images": False}}
    for sent in (part("video", movie), part("image", animation("GIF"))):
        message = refusal(stills_server, CHAT, FIELD, messages=around([sent]), media_io_kwargs=off)
        assert "takes only images" in message
