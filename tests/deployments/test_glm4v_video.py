"""GLM-4.1V as it failed in vLLM: a clip of 32 frames gave half as many embeddings as placeholders,
and the engine died with all its requests."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from tests.support.clip_oracle import ClipOracle, ask
from tests.support.clips import Clip, FrameList, clip, frames
from tests.support.conversations import text_conversations
from tests.support.oracle import Oracle
from tools.pictures import picture

TOLERANCE = 1e-3
RESIZED_TOLERANCE = 0.05  # transformers resizes clips with torchvision, a level away from Pillow.
SIZE = (112, 56)  # Whole tokens, and enough pixels for one pair of frames not to be enlarged.
TOKENS_PER_PAIR = 8
THIRTY_TWO = frames(*SIZE, 32, seed=1)
THINNED = [i * 299 // 31 for i in range(32)]  # As vLLM thins ten seconds at 30 frames a second.


def about(video):
    return [("user", [video, "What happens?"])]


class MixedOracle(ClipOracle):
    """transformers' model cannot take images and clips together, since they share a placeholder.
    It treats a pair of frames as it does an image, so here each pair is given as one."""

    def inputs(self, conversation, **options):
        inputs = super().inputs(conversation, **options)
        kinds = inputs["mm_token_type_ids"]
        pairs = [[1, h, w] for t, h, w in inputs.pop("video_grid_thw").tolist() for _ in range(t)]

        def pieces(pixels, grids):
            return zip(pixels.split([h * w for _, h, w in grids]), grids, strict=True)

        sources = {
            1: pieces(inputs["pixel_values"], inputs["image_grid_thw"].tolist()),
            2: pieces(inputs.pop("pixel_values_videos"), pairs),
        }
        ordered = [next(sources[kind]) for kind, _ in itertools.groupby(kinds[0].tolist()) if kind]
        inputs["pixel_values"] = torch.cat([pixels for pixels, _ in ordered])
        inputs["image_grid_thw"] = torch.tensor([grid for _, grid in ordered])
        inputs["mm_token_type_ids"] = kinds.clamp(max=1)
        return inputs


@pytest.fixture(scope="module")
def reference(checkpoint):
    return ClipOracle(checkpoint("glm4v"))


@pytest.fixture(scope="module")
def server(serve, checkpoint):
    with serve(checkpoint("glm4v"), "--dtype", "float32") as running:
        yield running


def placeholders(reference, answer):
    return answer.prompt.count(reference.model.config.image_token_id)


@pytest.mark.parametrize(
    ("video", "source", "pairs"),
    [
        pytest.param(Clip(THIRTY_TWO, fps=2), {}, 16, id="file"),
        pytest.param(Clip(THIRTY_TWO, fps=30), {}, 1, id="file of a second"),
        pytest.param(FrameList(THIRTY_TWO), {}, 16, id="frame list"),
        pytest.param(
            FrameList(THIRTY_TWO, fps=30, indices=THINNED),
            {"fps": 30, "frames_indices": THINNED, "total_num_frames": 300, "duration": 10},
            16,
            id="frame list of a longer clip",
        ),
    ],
)
def test_32_frames_beside_a_text_request(video, source, pairs, server, reference, checkpoint):
    text = text_conversations()[-1]
    with ThreadPoolExecutor() as pool:
        bystander = pool.submit(ask, server, text, max_tokens=300)
        answer = ask(server, about(video), media_io_kwargs={"video": source})
    assert placeholders(reference, answer) == pairs * TOKENS_PER_PAIR
    assert reference.error(about(video), answer) < TOLERANCE
    assert Oracle(checkpoint("glm4v")).error(text, bystander.result()) < TOLERANCE


@pytest.mark.parametrize("count", [1, 2, 3, 31])
def test_a_clip_of_any_length(count, server, reference):
    pixels = frames(*SIZE, count, seed=count)
    for video in (Clip(pixels, fps=2), FrameList(pixels)):
        answer = ask(server, about(video))
        assert placeholders(reference, answer) == (count + 1) // 2 * TOKENS_PER_PAIR
        assert reference.error(about(video), answer) < TOLERANCE


def test_images_and_clips_in_one_prompt_chunked_and_cached(serve, checkpoint):
    reference = MixedOracle(checkpoint("glm4v"))
    conversation = [
        ("user", [picture(90, 130, 2), clip(*SIZE, 3, seed=3, fps=2), "7", picture(84, 84, 4)]),
        ("assistant", "I see."),
        ("user", [Clip(THIRTY_TWO, fps=8), "1 change?"]),
    ]
    flags = ["--dtype", "float32", "--max-num-batched-tokens", 5]
    options = ["--mm-processor-kwargs", json.dumps({"fps": 3})]
    with serve(checkpoint("glm4v"), *flags, *options) as server:
        cold, cached = ask(server, conversation), ask(server, conversation)
    assert cached.cached_tokens > len(cached.prompt) // 2
    for answer in (cold, cached):
        assert reference.error(conversation, answer, fps=3) < TOLERANCE


@pytest.mark.parametrize(
    ("count", "rate", "options"),
    [
        (50, 12.5, {}),
        (50, 12.5, {"fps": 0.1}),
        (50, 12.5, {"fps": 3.3}),
        (9, 3, {"fps": 7}),
        (9, 30, {"do_sample_frames": False}),
        (75, 0.25, {"fps": 0.05}),  # Exactly 300 seconds.
        (80, 0.25, {"fps": 0.05}),
        (80, 0.25, {}),
    ],
    ids=str,
)
def test_frames_are_sampled_as_its_processor_does(count, rate, options, server, reference):
    conversation = about(clip(*SIZE, count, seed=5, fps=rate))
    answer = ask(server, conversation, mm_processor_kwargs=options)
    assert reference.error(conversation, answer, **options) < TOLERANCE


def test_a_count_of_frames_is_spread_over_the_clip(server, reference):
    pixels = frames(*SIZE, 9, seed=5)
    answer = ask(server, about(Clip(pixels, fps=1)), mm_processor_kwargs={"num_frames": 3})
    every_fourth = about(Clip(pixels[::4], fps=0.25))
    assert reference.error(every_fourth, answer, do_sample_frames=False) < TOLERANCE


def test_a_huge_rate_takes_each_frame_once(server, reference):
    conversation = about(clip(*SIZE, 6, seed=6, fps=3))
    answer = ask(server, conversation, mm_processor_kwargs={"fps": 1e300})
    assert reference.error(conversation, answer, do_sample_frames=False) < TOLERANCE


@pytest.mark.parametrize(
    ("size", "count", "most"),
    [((123, 77), 5, 1 << 24), ((20, 9), 3, 1 << 24), ((320, 200), 7, 90_000)],
)
def test_a_resized_clip(size, count, most, server, reference):
    conversation = about(clip(*size, count, seed=7, fps=2))
    budget = {"shortest_edge": 12_544, "longest_edge": most}
    answer = ask(server, conversation, mm_processor_kwargs={"size": budget})
    assert reference.error(conversation, answer, size=budget) < RESIZED_TOLERANCE


def test_frames_in_the_wrong_order_would_be_noticed(server, reference):
    answer = ask(server, about(Clip(THIRTY_TWO, fps=2)))
    assert reference.error(about(Clip(THIRTY_TWO[::-1], fps=2)), answer) > 10 * TOLERANCE
