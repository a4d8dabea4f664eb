"""Pictures and clips that the caller has decoded. The same content as a file is the oracle, which
tests/parity holds to transformers."""

import base64
import io

import numpy as np
import pytest
import torch
from PIL import Image
from transformers.video_utils import VideoMetadata

from tests.python.helpers import (
    GREEDY,
    IMAGE,
    VIDEO,
    chat,
    foveal,
    generate,
    playing,
    same,
    showing,
    total,
)
from tests.support.clip_oracle import ClipOracle
from tests.support.clips import Clip, frames
from tests.support.oracle import Answer
from tools.pictures import data_url, picture

PICTURE = picture(96, 64, 1)
LEVELS = np.array(PICTURE)
FRAMES = frames(64, 32, 12, seed=2)


def test_glm4v_with_an_array_of_32_frames(checkpoint):
    """The call that killed vLLM's engine, beside a text prompt."""
    llm = foveal.LLM(checkpoint("glm4v"), device="cpu", dtype="float32")
    oracle = ClipOracle(checkpoint("glm4v"))
    pixels = frames(112, 56, 32, seed=1)
    content = [{"type": "video"}, {"type": "text", "text": "What happens?"}]
    text = llm.get_tokenizer().apply_chat_template(
        [{"role": "user", "content": content}], tokenize=False, add_generation_prompt=True
    )
    videos = {1: pixels, 2: (pixels, {"fps": 2, "total_num_frames": 32, "duration": 16})}
    prompts = [{"prompt": text, "multi_modal_data": {"video": each}} for each in videos.values()]
    with pytest.warns(UserWarning, match="one second apart"):
        *outputs, bystander = llm.generate([*prompts, "Hello"], GREEDY, use_tqdm=False)

    assert same(bystander, generate(llm, "Hello"))
    for fps, output in zip(videos, outputs, strict=True):
        prompt, (choice,) = output.prompt_token_ids, output.outputs
        assert prompt.count(oracle.model.config.image_token_id) == 16 * 8
        places = enumerate(choice.logprobs, len(prompt))
        logprobs = {(i, id): each.logprob for i, place in places for id, each in place.items()}
        answer = Answer(prompt, choice.token_ids, logprobs, 0)
        conversation = [("user", [Clip(pixels, fps), "What happens?"])]
        assert oracle.error(conversation, answer, do_sample_frames=False) < 1e-3


def test_every_form_of_a_picture(llm):
    expected = generate(llm, showing(PICTURE))
    planes = torch.from_numpy(LEVELS).permute(2, 0, 1)
    backwards = LEVELS[:, :, ::-1].copy()[:, :, ::-1]
    for image in [
        LEVELS,
        [LEVELS],
        LEVELS[None],
        backwards,
        planes,
        planes.bfloat16(),
        LEVELS * 1.0,
    ]:
        assert same(generate(llm, showing(image)), expected)
    assert not same(generate(llm, showing(LEVELS[::-1])), expected)
    assert same(
        generate(llm, {"prompt": "a", "multi_modal_data": {"image": []}}), generate(llm, "a")
    )


def saved(image, **options):
    file = io.BytesIO()
    image.save(file, "TIFF" if image.mode == "CMYK" else "PNG", **options)
    return file.getvalue()


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(PICTURE, exif=exif)


@pytest.mark.parametrize(
    "file",
    [
        *(saved(PICTURE.convert(mode)) for mode in ("RGB", "L", "1", "P", "CMYK")),
        saved(Image.fromarray(np.dstack([LEVELS, LEVELS[::-1, :, 0]]))),
        saved(Image.fromarray(LEVELS[:, :, :2].copy())),
        saved(PICTURE.quantize(4), transparency=1),
        saved(Image.fromarray(LEVELS[:, :, 0].astype(np.uint16) * 257)),
        turned(),
    ],
    ids=["RGB", "L", "1", "P", "CMYK", "RGBA", "LA", "keyed", "16-bit", "turned"],
)
def test_a_pil_image_reads_as_its_file_does(file, llm):
    url = "data:image/png;base64," + base64.b64encode(file).decode()
    expected = chat(llm, [{"image_url": url}, "What?"])
    assert same(chat(llm, [{"image_pil": Image.open(io.BytesIO(file))}, "What?"]), expected)


def test_a_prompt_as_text_or_as_ids_reads_as_its_chat_does(llm):
    other, clip = picture(64, 128, 3), Clip(FRAMES, fps=4)
    parts = [{"image_url": data_url(PICTURE)}, "a", {"video_url": clip.url}, {"image_pil": other}]
    expected = chat(llm, parts)
    video = FRAMES, {"fps": 4, "frames_indices": np.arange(12), "do_sample_frames": True}
    media = {"multi_modal_data": {"video": video, "image": [PICTURE, other]}}
    ids = llm.get_tokenizer().encode(expected.prompt)
    assert same(generate(llm, {"prompt": expected.prompt, **media}), expected)
    assert same(generate(llm, {"prompt_token_ids": ids, **media}), expected)


def test_every_form_of_a_video(llm):
    some = FRAMES[:4]
    described = {"fps": 10.0, "frames_indices": [0, 10, 20, 30], "total_num_frames": 31}
    expected = generate(llm, playing((some, {**described, "video_backend": "opencv"})))
    assert "<2.5 seconds>" in llm.get_tokenizer().decode(expected.prompt_token_ids)
    pictures = [Image.fromarray(frame) for frame in some]
    for video in [
        (pictures, described),
        [(list(some), {"fps": 1})],
        (torch.from_numpy(some).permute(0, 3, 1, 2).float(), {"duration": 4}),
        (some, VideoMetadata(total_num_frames=31, fps=10, width=64, height=32)),
    ]:
        assert same(generate(llm, playing(video)), expected)
    for video in [some, pictures, [some], some[None]]:
        with pytest.warns(UserWarning, match="one second apart"):
            assert same(generate(llm, playing(video)), expected)
    faster = generate(llm, playing(some, mm_processor_kwargs={"fps": [2.0]}))
    assert same(faster, generate(llm, playing((some, {"fps": 2}))))
    assert not same(faster, expected)


def test_processor_settings_of_a_prompt_beat_those_of_the_call(llm):
    def length(prompt, **options):
        return len(generate(llm, prompt, **options).prompt_token_ids)

    small, large = ({"min_pixels": pixels, "max_pixels": pixels} for pixels in (4096, 65536))
    own = showing(PICTURE, mm_processor_kwargs=small)
    assert length(own, mm_processor_kwargs=large) == length(own)
    assert length(showing(PICTURE), mm_processor_kwargs=large) > length(own)


def test_a_uuid_stands_for_its_picture_until_the_cache_is_reset(llm):
    name = {"multi_modal_uuids": {"image": "mine"}}
    first, second = llm.generate(
        [showing(PICTURE, **name), showing(None, **name)], GREEDY, use_tqdm=False
    )
    assert same(first, second)
    hits = total(llm, "mm_cache_hits")
    assert same(generate(llm, showing([None], **name)), first)
    assert total(llm, "mm_cache_hits") == hits + 1
    llm.reset_mm_cache()
    with pytest.raises(ValueError, match="nothing is cached"):
        generate(llm, showing(None, **name))


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        (showing([PICTURE] * 2), "1 image placeholder.* for 2"),
        (showing(PICTURE, prompt=IMAGE + VIDEO), "1 video placeholder.* for 0"),
        (showing("cat.png"), r"image\[0\]: must be a PIL image"),
        (showing([None]), "not a NoneType"),
        (showing(LEVELS / 255), "multiply by 255"),
        (showing(LEVELS - 9.0), "from 0 to 255"),
        (showing(LEVELS * np.nan), "from 0 to 255"),
        (showing(LEVELS[:0]), "no pixels"),
        (showing(torch.zeros(2, 16, 64)), "embeddings"),
        (showing(Image.open(io.BytesIO(saved(PICTURE)[:2000]))), "cannot be decoded"),
        (showing(PICTURE, multi_modal_uuids={"image": ["a", "b"]}), "multi_modal_uuids.image"),
        (showing(PICTURE, mm_processor_kwargs={"do_magic": True}), "do_magic"),
        ({"prompt": "a", "multi_modal_data": {"audio": [1]}}, "audio"),
        (playing((FRAMES[:0], {"fps": 1})), "no frames"),
        (playing(([FRAMES[0], LEVELS], {"fps": 1})), "frame 1 .* one size"),
        (playing((FRAMES, {"fps": 0})), "video.fps"),
        (playing((FRAMES, {"fps": 1, "frames_indices": [0, 1]})), "2 entries for 12"),
        (playing((FRAMES, {"fps": 1, "total_num_frames": 5})), "total_num_frames"),
    ],
    ids=lambda value: value if isinstance(value, str) else "prompt",
)
def test_bad_media_is_a_value_error(prompt, message, llm):
    with pytest.raises(ValueError, match=message):
        generate(llm, prompt)
    assert generate(llm, showing(PICTURE)).finished


def test_return_media_tells_what_the_model_saw(llm):
    prompt = {"prompt": IMAGE, "multi_modal_data": {"image": PICTURE}}
    (plain,) = llm.generate(prompt, foveal.SamplingParams(max_tokens=1), use_tqdm=False)
    params = foveal.SamplingParams(max_tokens=1, return_media={"pictures": True})
    ((entry,),) = (output.media for output in llm.generate(prompt, params, use_tqdm=False))
    assert (plain.media, entry["part"], entry["tokens"]) == (None, "multi_modal_data.image[0]", 6)
    file = base64.b64decode(entry["pictures"][0].partition(",")[2])
    assert Image.open(io.BytesIO(file)).tobytes() == PICTURE.tobytes()
