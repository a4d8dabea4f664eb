"""Each option of `mm_processor_kwargs` gives transformers' result, or is refused by name."""

import re

import pytest

from tests.server.api.helpers import CHAT, error_of, text_of
from tests.support import clip_oracle, clips
from tests.support.oracle import ask, openai_messages
from tools.pictures import picture

NEUTRAL = {"use_fast": False, "do_rescale": True, "do_convert_rgb": True, "device": "cpu"}
# A size that the family takes as it is, and settings that repeat its own.
FAMILIES = {
    "qwen3_vl": ((32, 64), {"patch_size": 16, "image_mean": [0.5, 0.45, 0.4]}),
    "glm4v": ((56, 28), {"merge_size": 2}),
    "gemma3": (None, {"image_std": [0.5, 0.55, 0.6]}),
    "smolvlm": ((75, 41), {"rescale_factor": 1 / 255}),
}


@pytest.mark.parametrize("name", FAMILIES)
def test_options_of_images(name, serve_exactly, oracle):
    size, own = FAMILIES[name]
    size = size or (oracle(name).model.config.vision_config.image_size,) * 2
    kept, odd = ([("user", [picture(*each, 1), "What?"])] for each in (size, (150, 90)))
    with serve_exactly(name) as server:
        answer = ask(server, kept, mm_processor_kwargs={"do_resize": False})
        assert oracle(name).error(kept, answer, do_resize=False) < 1e-3

        usual = ask(server, odd, cache_salt="a")
        assert ask(server, odd, mm_processor_kwargs=NEUTRAL | own, cache_salt="b") == usual
        if name != "qwen3_vl":  # Its oracle does not resize with Pillow.
            filter_number = 3 if name == "gemma3" else 2
            answer = ask(server, odd, mm_processor_kwargs={"resample": filter_number})
            assert answer.logprobs != usual.logprobs
            assert oracle(name).error(odd, answer, resample=filter_number) < 1e-3

        wrong = [{"image_mean": 0.1}, {"do_normalize": False}, {"merge_size": 3}, {"resample": 0}]
        for settings in wrong + [{"do_resize": False}] * (name != "smolvlm"):
            body = {"messages": openai_messages(odd), "mm_processor_kwargs": settings}
            assert next(iter(settings)) in error_of(server.post(CHAT, body))["message"]


def test_an_option_of_videos_may_be_a_list(serve_exactly):
    four = clips.FrameList(clips.frames(32, 32, 4, seed=1))
    file = clips.clip(32, 32, 16, seed=2, fps=2)

    def times(videos, **settings):
        answer = clip_oracle.ask(server, [("user", [*videos, "?"])], mm_processor_kwargs=settings)
        return re.findall(r"<([\d.]+) seconds>", text_of(server, answer.prompt))

    with serve_exactly("qwen3_vl") as server:
        assert times([four], fps=[2.0], do_sample_frames=False, do_resize=False) == ["0.2", "1.2"]
        assert times([four, four], fps=[2, 0.5]) == ["0.2", "1.2", "1.0", "5.0"]
        assert len(times([file, file], videos_kwargs={"num_frames": [2, 6]})) == 1 + 3
        assert len(times([file], max_frames=4)) == 2
        assert times([picture(32, 32, 1)], fps=[]) == []
        with pytest.raises(AssertionError, match="fps: has 3 entries for 2 videos"):
            times([four, four], fps=[1, 2, 3])
