"""PIL images keep their profiles and their frames, and every model takes a video."""

import io

import pytest
from PIL import Image

from tests.media.image import profiles
from tests.media.image.files import save
from tests.media.image.test_color_profiles import converted
from tests.python.helpers import chat, foveal, generate, playing, same, showing
from tests.support.clips import frames

PIXELS = frames(64, 32, 12, seed=2)
FRAMES = [Image.fromarray(frame) for frame in PIXELS]
SAMPLED = (PIXELS, {"fps": 4, "do_sample_frames": True})


def as_ids(llm, prompt):
    ids = llm.get_tokenizer().encode(prompt["prompt"])
    return {"prompt_token_ids": ids, "multi_modal_data": prompt["multi_modal_data"]}


def animation():
    file = save(FRAMES[0], "PNG", save_all=True, append_images=FRAMES[1:], duration=250)
    return Image.open(io.BytesIO(file))


@pytest.mark.parametrize(
    ("mode", "profile"),
    [("RGB", profiles.rgb(profiles.DISPLAY_P3)), ("CMYK", profiles.cmyk())],
    ids=["RGB", "CMYK"],
)
def test_a_pil_images_profile_counts(mode, profile, llm):
    image = Image.open(io.BytesIO(save(FRAMES[0].convert(mode), "TIFF", icc_profile=profile)))
    assert same(generate(llm, showing(image)), generate(llm, showing(converted(image, profile))))


def test_an_open_animation_is_a_video_and_a_copy_of_its_frame_is_not(llm, checkpoint):
    assert same(generate(llm, showing(animation())), generate(llm, playing(SAMPLED)))
    assert same(generate(llm, showing(animation().copy())), generate(llm, showing(FRAMES[0])))

    glm = foveal.LLM(checkpoint("glm4v"), device="cpu", dtype="float32")
    image, video = (f"See <|begin_of_{k}|><|{k}|><|end_of_{k}|> this" for k in ("image", "video"))
    expected = generate(glm, {"prompt": video, "multi_modal_data": {"video": SAMPLED}})
    prompt = {"prompt": image, "multi_modal_data": {"image": animation()}}
    assert same(generate(glm, prompt), expected)
    assert same(generate(glm, as_ids(glm, prompt)), expected)


def test_a_video_takes_an_images_placeholder_in_a_model_without_video(checkpoint):
    llm = foveal.LLM(checkpoint("smolvlm"), device="cpu", dtype="float32")
    stills = {"prompt": f"See {3 * '<image>'} this", "multi_modal_data": {"image": FRAMES[:3]}}
    video = {"prompt": "See <image> this", "multi_modal_data": {"video": (PIXELS[:3], {"fps": 1})}}
    assert same(generate(llm, video), generate(llm, stills))
    assert same(generate(llm, as_ids(llm, video)), generate(llm, as_ids(llm, stills)))
    parts = [{"type": "image_pil", "image_pil": FRAMES[i]} for i in (0, 2, 4, 7, 9, 11)]
    assert same(chat(llm, [{"type": "image_pil", "image_pil": animation()}]), chat(llm, parts))
