"""A video that is decoded and encoded in pieces reads as transformers reads it whole."""

import io
from concurrent.futures import ThreadPoolExecutor

import av
import pytest

from tests.server.api.helpers import CHAT, error_of
from tests.support.clip_oracle import ClipOracle, ask
from tests.support.clips import Clip, FrameList, encode, file_url, frames
from tests.support.traffic import read_metrics

TOLERANCE = 1e-3
EVERY_FRAME = {"do_sample_frames": False}
# Their pixels are over the 24 MiB that make a long video, and their last block has one frame.
QWEN_FRAMES = frames(32, 32, 33, seed=1).repeat(16, axis=1).repeat(16, axis=2)
GLM_FRAMES = QWEN_FRAMES[:, :504, :504].repeat(2, axis=0)[:35]
LONG = Clip(QWEN_FRAMES, fps=2)


def about(video, before="Look:"):
    return [("user", [before, video, "What happens?"])]


def watch(server, conversation, **fields):
    return ask(server, conversation, mm_processor_kwargs=EVERY_FRAME, **fields)


@pytest.fixture(scope="module")
def serve_long(serve, checkpoint):
    flags, env = (
        ("--dtype", "float32", "--max-model-len", 8192),
        {"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"},
    )
    return lambda name: serve(checkpoint(name), *flags, env=env)


@pytest.fixture(scope="module")
def server(serve_long):
    with serve_long("qwen3_vl") as running:
        yield running


def test_a_long_file_is_read_once_and_then_from_each_cache(server, checkpoint):
    first = watch(server, about(LONG))
    assert ClipOracle(checkpoint("qwen3_vl")).error(about(LONG), first, **EVERY_FRAME) < TOLERANCE
    hits = read_metrics(server)["mm_cache_hits_total"]
    again = watch(server, about(LONG))
    assert again.cached_tokens == len(first.prompt) - 1
    assert again.logprobs == pytest.approx(first.logprobs, abs=TOLERANCE)
    assert read_metrics(server)["mm_cache_hits_total"] == hits + 1


def test_a_long_list_of_frames_in_another_family(serve_long, checkpoint):
    conversation = about(FrameList(GLM_FRAMES, fps=1))
    with serve_long("glm4v") as glm:
        answer = watch(glm, conversation)
    assert ClipOracle(checkpoint("glm4v")).error(conversation, answer, **EVERY_FRAME) < TOLERANCE


def test_damage_in_a_late_piece_fails_its_request_alone(server):
    file = encode(QWEN_FRAMES, 2, options="-g 1")
    with av.open(io.BytesIO(file)) as opened:
        packets = [packet for packet in opened.demux(video=0) if packet.size]
        start, end = packets[20].pos, packets[-1].pos + packets[-1].size
    url = file_url(file[:start] + bytes(end - start) + file[end:])
    content = [{"type": "text", "text": "See"}, {"type": "video_url", "video_url": {"url": url}}]
    body = {"messages": [{"role": "user", "content": content}], "mm_processor_kwargs": EVERY_FRAME}
    question = [("user", "Hello")]
    alone = ask(server, question)
    with ThreadPoolExecutor() as threads:
        failing = threads.submit(server.post, CHAT, body)
        while not failing.done():
            assert ask(server, question).tokens == alone.tokens
    error = error_of(failing.result())
    assert error["param"] == "messages[0].content[1]" and "damaged" in error["message"]
    assert read_metrics(server)["num_requests_running"] == 0
