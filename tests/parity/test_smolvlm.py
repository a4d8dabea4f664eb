"""SmolVLM: tiling on a tiny model, and a picture described by the trained one."""

import json

import pytest
from PIL import Image, ImageDraw

from tests.support.conversations import conversations_for
from tests.support.oracle import Oracle, ask, openai_messages
from tools.pictures import picture

TOLERANCE = 1e-3
TILE_TOKENS = 4
TRAINED_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
WHOLE = {"do_image_splitting": False}


@pytest.fixture(scope="module")
def server(serve_exactly):
    with serve_exactly("smolvlm", "--max-num-batched-tokens", 23) as running:
        yield running


def edge(length):
    return {"size": {"longest_edge": length}}


def test_conversations_cold_and_from_the_cache(server, oracle):
    for conversation in conversations_for(sees=True):
        cold, warm = ask(server, conversation, prompt_logprobs=2), ask(server, conversation)
        assert oracle("smolvlm").error(conversation, cold) < TOLERANCE
        assert oracle("smolvlm").error(conversation, warm) < TOLERANCE
    assert warm.cached_tokens > 0


@pytest.mark.parametrize(
    ("size", "options", "frames"),
    [
        ((200, 200), {}, 10),
        ((1, 1), {}, 10),
        ((123, 77), {}, 7),
        ((77, 123), {}, 7),
        ((300, 101), {}, 4),
        ((300, 103), {}, 7),  # Its short side is rounded up to an even length, past one tile.
        ((1000, 3), {}, 4),
        ((123, 77), WHOLE, 1),
        ((123, 77), {**WHOLE, **edge(50)}, 1),
        ((123, 77), edge(90), 7),
        ((123, 77), edge(51), 5),
        ((123, 77), edge(34), 1),
        ((77, 123), edge(9), 1),
    ],
    ids=str,
)
def test_tiles(size, options, frames, server, oracle):
    conversation = [("user", [picture(*size, seed=1), "\nDescribe it."])]
    ask(server, conversation)  # What the usual tiles left in the caches must not be reused.
    answer = ask(server, conversation, mm_processor_kwargs=options)
    assert oracle("smolvlm").error(conversation, answer, **options) < TOLERANCE
    placeholder = oracle("smolvlm").model.config.image_token_id
    assert answer.prompt.count(placeholder) == frames * TILE_TOKENS


def test_the_servers_options_which_a_request_may_change(serve_exactly, oracle):
    conversation = [("user", [picture(90, 80, seed=2)])]
    with serve_exactly("smolvlm", "--mm-processor-kwargs", json.dumps(WHOLE | edge(130))) as server:
        whole = ask(server, conversation)
        tiled = ask(server, conversation, mm_processor_kwargs={"do_image_splitting": True})
    assert oracle("smolvlm").error(conversation, whole, **WHOLE, **edge(130)) < TOLERANCE
    assert oracle("smolvlm").error(conversation, tiled, **edge(130)) < TOLERANCE


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"min_pixels": 100}, "has no min_pixels"),
        ({"max_pixels": 1_000_000}, "has no max_pixels"),
        ({"do_pan_and_scan": True}, "has no do_pan_and_scan"),
        (edge(130), "lower size.longest_edge"),
    ],
)
def test_an_option_that_cannot_be_met_is_named(options, expected, server):
    messages = openai_messages([("user", [picture(50, 50, seed=3)])])
    response = server.post(
        "/v1/chat/completions", {"messages": messages, "mm_processor_kwargs": options}
    )
    assert response.status_code == 400
    assert expected in response.text


def test_a_sabotaged_tower_fails_these_checks(oracle, serve_exactly):
    conversation = conversations_for(sees=True)[-1]
    overrides = '{"vision_config": {"num_attention_heads": 2}}'
    with serve_exactly("smolvlm", "--hf-overrides", overrides) as server:
        assert oracle("smolvlm").error(conversation, ask(server, conversation)) > TOLERANCE


def test_as_transformers_saves_it(oracle, serve, tmp_path):
    oracle("smolvlm").model.save_pretrained(tmp_path)
    oracle("smolvlm").processor.save_pretrained(tmp_path)
    conversation = conversations_for(sees=True)[-1]
    with serve(tmp_path, "--dtype", "float32") as server:
        assert oracle("smolvlm").error(conversation, ask(server, conversation)) < TOLERANCE


def test_the_trained_model_describes_a_picture_as_transformers_does(serve, record_property):
    drawing = Image.new("RGB", (200, 200), "white")
    ImageDraw.Draw(drawing).ellipse((40, 40, 160, 160), fill="red")
    questions = ["Describe this image briefly.", "What color is the shape?", "What shape is this?"]
    conversations = [[("user", [drawing, question])] for question in questions]
    with serve(TRAINED_MODEL, "--dtype", "float32", "--kv-cache-memory-bytes", "400M") as server:
        replies = [
            server.client.chat.completions.create(
                model=TRAINED_MODEL,
                messages=openai_messages(conversation),
                temperature=0,
                max_tokens=12,
                extra_body={"mm_processor_kwargs": WHOLE, "return_token_ids": True},
            )
            for conversation in conversations
        ]
    description, colour, shape = (reply.choices[0].message.content for reply in replies)
    record_property("measured", repr([description, colour, shape]))

    oracle = Oracle(TRAINED_MODEL)
    inputs = oracle.inputs(conversations[0], **WHOLE)
    assert replies[0].prompt_token_ids == inputs["input_ids"][0].tolist()
    expected = oracle.model.generate(**inputs, do_sample=False, max_new_tokens=12)[0].tolist()
    assert replies[0].prompt_token_ids + replies[0].choices[0].token_ids == expected
    assert "red" in colour.lower()
    assert "circle" in shape.lower()
