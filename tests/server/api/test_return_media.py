"""`return_media` tells what the model saw, and `detail: low` lessens it."""

import base64
import io

import numpy as np
import pytest
from PIL import Image

from tests.server.api.helpers import CHAT, ask, chat, data_url, png, refusal, showing, stream
from tests.support import clips

PICTURES = {"pictures": True}


def opened(url):
    return Image.open(io.BytesIO(base64.b64decode(url.removeprefix("data:image/png;base64,"))))


def seen(server, *parts, detail=True):
    messages = [{"role": "user", "content": parts}]
    return ask(server, "/tokenize", messages=messages, return_media=detail)["media"]


def test_each_part_has_an_entry_whose_tokens_add_up_to_the_usage(server):
    image, video = data_url(png(1, (200, 100))), clips.clip(64, 64, 8, seed=1, fps=4).url
    parts = [{"image_url": image}, "and", {"video_url": video}, {"image_url": image}]
    reply = chat(server, [{"role": "user", "content": parts}], return_media=True)
    first, clip, again = reply["media"]
    assert first == {
        "part": "messages[0].content[0]",
        "type": "image",
        "tokens": 18,
        "sent": {"width": 200, "height": 100},
        "used": {"width": 192, "height": 96},
        "tiles": 1,
    }
    assert again == first | {"part": "messages[0].content[3]"}
    assert (clip["type"], clip["timestamps"]) == ("video", [0, 0.5, 1.25, 1.75])
    usage = reply["usage"]["prompt_tokens_details"]["multimodal_tokens"]
    assert usage == {"image": 2 * first["tokens"], "video": clip["tokens"]}
    assert "media" not in chat(server, showing(image))
    assert chat(server, return_media=PICTURES)["media"] == []


def test_a_document_is_one_entry_with_its_pages(server):
    file, (first, *rest) = io.BytesIO(), [Image.new("RGB", (64 * i, 96), "red") for i in (1, 2, 3)]
    first.save(file, "PDF", save_all=True, append_images=rest, resolution=200)
    part = {"image_url": data_url(file.getvalue()), "media_io_kwargs": {"pdf": {"pages": "2-3"}}}
    document, image = seen(server, part, {"image_url": data_url(png(1))}, detail=PICTURES)
    assert (document["type"], document["tokens"], document["page_count"]) == ("document", 30, 3)
    assert [
        (
            page["page"],
            page["tokens"],
            round(page["sent"]["width"] / 64),
            opened(*page["pictures"]).size,
        )
        for page in document["pages"]
    ] == [(2, 12, 2, (128, 96)), (3, 18, 3, (192, 96))]
    assert image["part"] == "messages[0].content[1]"


def test_every_protocol_gives_the_same_list(server):
    url = data_url(png(2))
    asked = {"return_media": PICTURES}
    responses = {
        "input": [{"role": "user", "content": [{"type": "input_image", "image_url": url}]}]
    }
    block = {"type": "image", "source": {"type": "url", "url": url}}
    messages = {"messages": [{"role": "user", "content": [block]}]}
    chunks = stream(server, CHAT, messages=showing(url), max_tokens=2, n=2, **asked)
    (streamed,) = (chunk for chunk in chunks if "media" in chunk)
    model = {"model": "tiny", "extra_body": asked}
    *_, last = server.client.responses.create(
        **responses, max_output_tokens=2, stream=True, **model
    )
    replies = [
        streamed,
        last.response.model_dump(),
        chat(server, showing(url), **asked),
        ask(server, "/tokenize", messages=showing(url), **asked),
        ask(server, "/v1/responses", **responses, max_output_tokens=1, **asked),
        ask(server, "/v1/responses/input_tokens", **responses, **asked),
        ask(server, "/v1/messages", **messages, max_tokens=1, **asked),
        ask(server, "/v1/messages/count_tokens", **messages, **asked),
    ]
    entries = [entry | {"part": ""} for reply in replies for entry in reply["media"]]
    assert entries == [entries[0]] * len(replies) and len(entries[0]["pictures"]) == 1
    events = server.post("/v1/messages", messages | asked | {"max_tokens": 1, "stream": True}).text
    assert entries[0]["pictures"][0] in events.partition("\n\n")[0]


def test_pictures_are_the_pixels_that_the_model_got(server):
    file = png(3, (200, 100))
    expected = Image.open(io.BytesIO(file)).resize((192, 96), Image.BICUBIC).tobytes()
    chat(server, [{"role": "user", "content": [{"image_url": data_url(file), "uuid": "seen"}]}])
    for part in [{"image_url": data_url(file)}, {"image_url": None, "uuid": "seen"}]:
        (entry,) = seen(server, part, detail=PICTURES)
        assert entry["sent"] == {"width": 200, "height": 100}
        assert [opened(url).tobytes() for url in entry["pictures"]] == [expected]

    (video,) = seen(server, {"video_url": clips.clip(64, 64, 8, 1, fps=4).url}, detail=PICTURES)
    frames = clips.frames(64, 64, 8, 1)[[0, 2, 5, 7]]
    assert [opened(url).tobytes() for url in video["pictures"]] == [f.tobytes() for f in frames]


def test_a_long_video_has_all_its_pictures(serve, checkpoint):
    frames = np.stack([np.full((512, 512, 3), i, np.uint8) for i in range(36)])
    flags = ["--max-model-len", 8192, "--mm-processor-kwargs", '{"max_pixels": 20000000}']
    longer = {"VLLM_ALLOW_LONG_MAX_MODEL_LEN": "1"}
    with serve(checkpoint("qwen3_vl"), *flags, env=longer) as server:
        (entry,) = seen(server, {"video_url": clips.Clip(frames, 2).url}, detail=PICTURES)
    assert entry["timestamps"] == [i / 2 for i in range(36)]
    assert [opened(url).tobytes() for url in entry["pictures"]] == [f.tobytes() for f in frames]


def test_frames_shown_as_images_are_one_entry(serve, checkpoint):
    with serve(checkpoint("smolvlm"), "--max-model-len", 4096) as server:
        video = {"video_url": clips.clip(64, 48, 8, 1, fps=4).url, "num_frames": 2}
        (entry,) = seen(server, video, detail=PICTURES)
    assert (entry["type"], entry["timestamps"]) == ("video", [0, 1.75])
    assert entry["sent"] == {"width": 64, "height": 48}
    assert len(entry["pictures"]) == 2 * entry["tiles"]


def test_pictures_have_a_limit_and_may_outgrow_what_a_stream_leaves_unread(serve, checkpoint):
    limits = {"FOVEAL_MAX_REPLY_SIZE": "1M", "FOVEAL_HTTP_MAX_UNREAD_SIZE": "64K"}
    with serve(checkpoint("qwen3_vl"), "--max-model-len", 1024, env=limits) as server:
        url = data_url(png(4, (256, 256)))
        asked = {"max_tokens": 8, "return_media": PICTURES}
        assert stream(server, CHAT, messages=showing(url), **asked)[0]["media"]
        why = refusal(server, CHAT, "return_media.pictures", messages=showing(*[url] * 5), **asked)
        assert "FOVEAL_MAX_REPLY_SIZE" in why
        refusal(server, CHAT, "return_media.size", messages=showing(), return_media={"size": 1})


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("qwen3_vl", '{"max_pixels": 2000000}'),
        ("glm4v", '{"max_pixels": 4000000}'),
        ("gemma3", '{"do_pan_and_scan": true}'),
        ("smolvlm", "{}"),
    ],
)
def test_low_detail_holds_an_image_to_the_tokens_of_512_by_512(serve, checkpoint, name, settings):
    flags = ["--mm-processor-kwargs", settings, "--no-trust-request-mm-kwargs"]
    with serve(checkpoint(name), *flags, "--max-model-len", 4096) as server:

        def tokens(size, detail):
            file = io.BytesIO()
            Image.new("RGB", size).save(file, "PNG")
            image = {"url": data_url(file.getvalue()), "detail": detail}
            return seen(server, {"image_url": image})[0]["tokens"]

        most = tokens((512, 512), "auto")
        for size in [(1400, 700), (600, 1500), (7000, 40), (513, 513), (40, 40)]:
            assert tokens(size, "low") <= min(most, tokens(size, "high")), size
        assert tokens((1400, 700), "low") < tokens((1400, 700), "high")

        image = {"url": data_url(png(5, (700, 600))), "detail": "low"}
        messages = [{"role": "user", "content": [{"image_url": image}]}]
        (entry,) = chat(server, messages, max_tokens=1, return_media=PICTURES)["media"]
        assert entry["tokens"] <= most
        assert [opened(url).size for url in entry["pictures"]] == [tuple(entry["used"].values())]
