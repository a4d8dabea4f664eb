"""Caches find what they hold, tell apart what differs, and leave every bit of an answer alone."""

import functools
import itertools
import random
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

from tests.net.mock_server import LOOPBACK_MEDIA
from tests.server.api.helpers import chat, complete, png, showing, tokens_of
from tests.support.clips import FrameList, frames
from tests.support.traffic import read_metrics, wait_for
from tools.checkpoints import random_words
from tools.pictures import data_url, picture
from tools.server import least_cache_bytes

DEVELOPMENT = {"VLLM_SERVER_DEV_MODE": "1"}


def scored(server, messages, **fields):
    """The logprobs of a reply, and how many tokens of its prompt were cached."""
    reply = chat(server, messages, logprobs=True, top_logprobs=2, temperature=0, **fields)
    return reply["choices"][0]["logprobs"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def empty_caches(server):
    wait_for(lambda: server.post("/reset_prefix_cache", None).json()["success"])
    server.post("/reset_mm_cache", None).raise_for_status()


def cold(server, messages, **fields):
    empty_caches(server)
    return scored(server, messages, **fields)[0]


def watching(pixels):
    clip = {"type": "video_url", "video_url": {"url": FrameList(pixels).url}}
    return [{"role": "user", "content": [clip, "What happens?"]}]


@pytest.fixture(scope="module")
def server(serve, checkpoint):
    with serve(checkpoint("qwen3_vl"), env=DEVELOPMENT) as running:
        yield running


@pytest.mark.parametrize(
    ("name", "kind"), [("qwen3_vl", "image"), ("qwen3_vl", "video"), ("glm4v", "video")]
)
def test_a_hit_that_ends_inside_a_picture_or_clip(name, kind, serve, checkpoint):
    """Eviction takes a prompt's tail first, so another prompt leaves only part of the media."""
    messages = showing(data_url(picture(448, 448, 1)))
    if kind == "video":
        messages = watching(frames(224, 224, 8, seed=1))
    start = functools.partial(serve, checkpoint(name), "--max-model-len", 400, env=DEVELOPMENT)
    with start("--kv-cache-memory-bytes", least_cache_bytes(start)) as small:
        expected = cold(small, messages)
        for length in (250, 300, 340):
            complete(small, random.Random(length).choices(range(500), k=length), max_tokens=1)
            logprobs, cached = scored(small, messages)
            assert 32 < cached < 180  # The media reach from about token 10 to 200 or more.
            assert logprobs == expected


def test_media_that_hardly_differ_share_nothing(server):
    image = picture(96, 64, 1)
    one_bit = image.copy()
    one_bit.putpixel((95, 63), tuple(value ^ 1 for value in image.getpixel((95, 63))))
    same_bytes = Image.frombytes("RGB", (64, 96), image.tobytes())
    clip = frames(64, 64, 4, seed=2)
    other_end = clip.copy()
    other_end[-1] = clip[0]
    cases = [showing(data_url(each)) for each in (image, one_bit, same_bytes)]
    cases += [watching(each) for each in (clip, other_end, clip[::-1], clip[:1])]
    cases.append(showing(data_url(Image.fromarray(clip[0]), "JPEG")))

    expected = [cold(server, each) for each in cases]
    assert all(one != other for one, other in itertools.combinations(expected, 2))
    assert [scored(server, each)[0] for each in cases * 2] == expected * 2


def test_a_url_or_file_whose_content_changed_is_read_again(serve, checkpoint, tmp_path):
    path = tmp_path / "camera.png"
    handler = functools.partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with (
        ThreadingHTTPServer(("127.0.0.1", 0), handler) as host,
        serve(
            checkpoint("qwen3_vl"), "--allowed-local-media-path", tmp_path, *LOOPBACK_MEDIA
        ) as server,
    ):
        threading.Thread(target=host.serve_forever, args=(0.01,), daemon=True).start()
        urls = [path.as_uri(), f"http://127.0.0.1:{host.server_port}/camera.png"]
        for seed in (1, 2):
            path.write_bytes(png(seed))
            fetched = [scored(server, showing(url))[0] for url in urls]
            assert fetched == [scored(server, showing(data_url(Image.open(path))))[0]] * 2
        host.shutdown()


@pytest.mark.parametrize("placeholder", ["<|image_pad|>", "<|video_pad|>"])
@pytest.mark.parametrize("role", ["system", "assistant", "tool"])
def test_a_placeholder_in_any_role_is_only_a_token(server, role, placeholder):
    """A model can write one too, and find it in its history."""
    typed = [{"role": role, "content": f"<|vision_start|>{placeholder}<|vision_end|>"}]
    [token] = tokens_of(server, placeholder)

    def ask(seed):
        messages = typed + showing(data_url(picture(64, 64, seed)))
        messages += watching(frames(64, 64, 2, seed))
        return chat(server, messages, prompt_logprobs=0, return_token_ids=True)

    one, other = ask(1), ask(2)
    typed_at, bound_at, *_ = (i for i, each in enumerate(one["prompt_token_ids"]) if each == token)
    first_media = one["prompt_token_ids"].index(*tokens_of(server, "<|image_pad|>"), typed_at + 1)
    assert one["usage"]["prompt_tokens_details"]["multimodal_tokens"] == {"image": 4, "video": 4}
    assert one["prompt_logprobs"][: first_media + 1] == other["prompt_logprobs"][: first_media + 1]
    assert one["prompt_logprobs"][bound_at + 1] != other["prompt_logprobs"][bound_at + 1]


def test_recurrent_layers_hit_where_real_prompts_part(serve, checkpoint):
    """None of these prompts repeats an earlier one, or goes on from it."""
    rng = random.Random(1)
    system = {"role": "system", "content": random_words(rng, 80)}
    photo = data_url(picture(256, 256, 1))
    questions = [[system, {"role": "user", "content": f"{i} or more?"}] for i in range(3)]
    questions += [showing(photo, text=f"{i} or more?") for i in range(2)]
    with serve(checkpoint("qwen3_5"), env=DEVELOPMENT) as server:
        usages = [chat(server, each, ignore_eos=True)["usage"] for each in questions]
        computed = read_metrics(server)["iteration_tokens_total_sum"]
        again = [[system, {"role": "user", "content": "Why?"}], showing(photo, text="Why?")]
        warm = [scored(server, each)[0] for each in again]
        assert warm == [cold(server, each) for each in again]
    cached = [usage["prompt_tokens_details"]["cached_tokens"] for usage in usages]
    uncached = [usage["prompt_tokens"] - hit for usage, hit in zip(usages, cached, strict=True)]
    # A branch in text is known once it has been seen, and the end of a picture from the start.
    assert uncached[2] < 32 < cached[2] and uncached[4] < 32 < cached[4]
    # The counts are true: each other token was in a step, but for the last of each output.
    assert computed == sum(uncached) + sum(usage["completion_tokens"] - 1 for usage in usages)
