"""SmolVLM2's video. Its processor needs num2words, which comes with the later transformers."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from tests.support.clip_oracle import ClipOracle, ask
from tests.support.clips import Clip, FrameList, clip, frames
from tests.support.variants import TOLERANCE, about, refusal_of, saved_again
from tools.families.smolvlm import TEMPLATE
from tools.pictures import picture

pytestmark = [pytest.mark.later_transformers, pytest.mark.usefixtures("exact_resizing")]

TRAINED_MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"


class SmolOracle(ClipOracle):
    def _sample(self, clip, do_sample_frames, **options):
        """This processor takes a lone frame."""
        pixels, metadata = super()._sample(clip, do_sample_frames, **options)
        count = len(set(metadata.frames_indices))
        metadata.frames_indices = metadata.frames_indices[:count]
        return pixels[:count], metadata


@pytest.fixture(scope="module")
def reference(checkpoint):
    """For a video, transformers swaps in the published template with a branch for it."""
    oracle = SmolOracle(checkpoint("smolvlm2"))
    swapped = TEMPLATE.replace(
        "else part.text", "else '<video>' if part.type == 'video' else part.text"
    )
    render = oracle.processor.apply_chat_template
    oracle.processor.apply_chat_template = lambda *a, **k: render(*a, chat_template=swapped, **k)
    return oracle


@pytest.fixture(scope="module")
def server(serve_exactly):
    with serve_exactly("smolvlm2", "--max-model-len", 4096) as running:
        yield running


@pytest.mark.parametrize(
    ("count", "rate", "options"),
    [
        (3, 30, {}),
        (25, 7, {}),
        (60, 4, {}),  # So long that it loses a second at each end.
        (40, 0.01, {}),
        (25, 7, {"fps": 1.5}),
        (25, 7, {"num_frames": 2}),
        (21, 7, {"do_sample_frames": False}),
    ],
    ids=str,
)
def test_frames_and_words_are_its_processors(count, rate, options, server, reference):
    conversation = about(clip(50, 30, count, seed=count, fps=rate))
    answer = ask(server, conversation, mm_processor_kwargs=options)
    assert reference.error(conversation, answer, **options) < TOLERANCE


@pytest.mark.parametrize(("count", "rate"), [(12, 1), (40, 1), (100, 0.001), (113, 0.0011)])
def test_counts_and_days_are_spelled_out(count, rate, server, reference):
    listed = FrameList(frames(8, 8, count, seed=1), fps=rate)
    prompt = ask(server, about(listed), media_io_kwargs={"video": {"fps": listed.fps}}).prompt
    assert prompt == reference.inputs(about(listed))["input_ids"][0].tolist()


def test_a_typed_marker_is_text_and_images_go_beside_a_video(server):
    conversation = [("user", ["<video>", picture(30, 30, seed=1), clip(50, 30, 9, seed=2, fps=3)])]
    text = server.post("/detokenize", {"tokens": ask(server, conversation).prompt}).json()["prompt"]
    assert text.index("<video>") < text.index("<row_1_col_1>") < text.index("of three frames")


def test_an_option_that_cannot_be_met_is_named(server):
    conversation = about(clip(50, 30, 9, seed=2))
    assert "has no min_pixels" in refusal_of(
        server, conversation, mm_processor_kwargs={"min_pixels": 9}
    )


def test_as_transformers_saves_it(serve, checkpoint, reference, tmp_path):
    conversation = about(clip(50, 30, 60, seed=3, fps=4))
    with serve(
        saved_again(SmolOracle(checkpoint("smolvlm2")), tmp_path), "--dtype", "float32"
    ) as server:
        assert reference.error(conversation, ask(server, conversation)) < TOLERANCE


def ball(colour):
    drawing = Image.new("RGB", (128, 128), "white")
    ImageDraw.Draw(drawing).ellipse((24, 24, 104, 104), fill=colour)
    return np.asarray(drawing)


def test_the_trained_model_tells_the_order_of_events_as_transformers_does(serve, record_property):
    question = "What color is the ball at the start of the video?"
    orders = [("red", "blue"), ("blue", "red")]
    conversations = [
        [("user", [Clip(np.stack([ball(colour) for colour in order]), fps=1), question])]
        for order in orders
    ]
    with serve(TRAINED_MODEL, "--dtype", "float32", "--kv-cache-memory-bytes", "400M") as server:
        answers = [ask(server, each, ignore_eos=False) for each in conversations]
    oracle = SmolOracle(TRAINED_MODEL)
    texts = [oracle.processor.decode(each.tokens, skip_special_tokens=True) for each in answers]
    record_property("measured", repr(texts))
    for (first, last), conversation, answer, text in zip(
        orders, conversations, answers, texts, strict=True
    ):
        assert oracle.error(conversation, answer) < TOLERANCE
        assert first in text.lower() and last not in text.lower()
