"""/v1/chat/completions/batch."""

from tests.server.api.helpers import CHAT, HELLO, ask, chat, data_url, png, refusal, showing

BATCH = CHAT + "/batch"


def test_each_choice_is_the_answer_to_its_conversation(server):
    begun = [*HELLO, {"role": "assistant", "content": "Well"}]
    conversations = [HELLO, showing(data_url(png(1))), begun]
    fields = {"max_tokens": 5, "temperature": 0, "echo": True, "return_token_ids": True}
    batch = ask(server, BATCH, messages=conversations, return_media=True, **fields)
    alone = [chat(server, messages, **fields) for messages in conversations]
    assert batch["choices"] == [one["choices"][0] | {"index": i} for i, one in enumerate(alone)]
    assert batch["usage"]["total_tokens"] == sum(one["usage"]["total_tokens"] for one in alone)
    assert [entry["part"] for entry in batch["media"]] == ["messages[1][0].content[0]"]


def test_a_fault_names_its_conversation(server):
    refusal(server, BATCH, "messages[1][0].content[0]", messages=[HELLO, showing(data_url(b"x"))])
    refusal(server, BATCH, "messages[1]", messages=[HELLO, []])
    refusal(server, BATCH, "messages[0]", messages=HELLO)
    refusal(server, BATCH, "messages", messages=[])
    refusal(server, BATCH, "messages", messages=[HELLO] * 1025)
    refusal(server, BATCH, "stream", messages=[HELLO], stream=True)
    refusal(server, BATCH, "n", messages=[HELLO], n=2)


def test_a_batch_may_have_more_pixels_than_are_held_at_once(serve, checkpoint):
    env = {"FOVEAL_MAX_DECODED_MEDIA_BYTES": "1M"}
    with serve(checkpoint("qwen3_vl"), "--max-model-len", 1024, env=env) as server:
        conversations = [showing(data_url(png(i, (160, 160)))) for i in range(24)]
        assert len(ask(server, BATCH, messages=conversations, max_tokens=1)["choices"]) == 24
