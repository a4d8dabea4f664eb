"""Stored responses: previous_response_id, retrieval, and background work."""

import json

import openai
import pytest

from tests.server.api.helpers import ask, data_url, error_of, png, refusal
from tests.server.api.test_other_routes import wait_until

RESPONSES = "/v1/responses"
OTHER = {"Authorization": "Bearer other"}
ENDLESS = {"max_output_tokens": 30000, "ignore_eos": True}


@pytest.fixture(scope="module")
def storing(serve, checkpoint):
    env = {"VLLM_ENABLE_RESPONSES_API_STORE": "1", "FOVEAL_MAX_STORED_RESPONSE_BYTES": "1M"}
    env["VLLM_ALLOW_LONG_MAX_MODEL_LEN"] = "1"
    flags = ["--api-key", "unused", "other", "--max-model-len", 32768]
    with serve(checkpoint("qwen3_vl"), *flags, env=env) as running:
        running.http.headers["Authorization"] = "Bearer unused"
        yield running


def respond(server, input="Hi", **body):
    return ask(server, RESPONSES, **{"input": input, "max_output_tokens": 4, "seed": 1, **body})


def status_of(server, response, **headers):
    return server.http.get(f"{RESPONSES}/{response['id']}", headers=headers).status_code


def test_a_chain_is_its_whole_conversation_without_past_instructions(storing):
    image = {"type": "input_image", "image_url": data_url(png(1))}
    history = [{"role": "user", "content": [image, {"type": "input_text", "text": "What?"}]}]
    last = respond(storing, history, instructions="Be brief.")
    for text in ["And then?", "Why?"]:
        history += [*last["output"], {"role": "user", "content": text}]
        logged = {"top_logprobs": 2, "instructions": "Go on."}
        whole = respond(storing, history, store=False, **logged)
        counted = ask(
            storing,
            f"{RESPONSES}/input_tokens",
            input=text,
            previous_response_id=last["id"],
            **logged,
        )
        previous, last = (
            last["id"],
            respond(storing, text, previous_response_id=last["id"], **logged),
        )
        assert last["previous_response_id"] == previous
        assert (
            last["usage"]["input_tokens"]
            == whole["usage"]["input_tokens"]
            == counted["input_tokens"]
        )
        assert last["usage"]["input_tokens_details"]["cached_tokens"] >= counted["input_tokens"] - 1
        assert (last["store"], whole["store"], status_of(storing, whole)) == (True, False, 404)
    assert storing.http.get(f"{RESPONSES}/{last['id']}").json() == last


def test_a_streamed_response_is_stored_and_can_be_deleted(storing):
    responses = storing.client.responses
    *_, done = responses.create(model=storing.model, input="Hi", max_output_tokens=3, stream=True)
    assert responses.retrieve(done.response.id) == done.response
    with pytest.raises(openai.BadRequestError, match="only a background"):
        responses.cancel(done.response.id)
    responses.delete(done.response.id)
    with pytest.raises(openai.NotFoundError):
        responses.retrieve(done.response.id)


def test_a_response_is_private_to_its_key_and_no_id_is_used_twice(storing):
    mine, again = (respond(storing, text, request_id="same") for text in ["One", "Two"])
    path = f"{RESPONSES}/{mine['id']}"
    for method, suffix in [("GET", ""), ("DELETE", ""), ("POST", "/cancel")]:
        error_of(storing.http.request(method, path + suffix, headers=OTHER), 404)
    body = {"input": "Hi", "max_output_tokens": 1}
    error_of(
        storing.http.post(
            RESPONSES, json=body | {"previous_response_id": mine["id"]}, headers=OTHER
        ),
        404,
    )
    theirs = storing.http.post(RESPONSES, json=body | {"request_id": "same"}, headers=OTHER).json()
    assert again["id"] != mine["id"] == theirs["id"]
    assert storing.http.get(path).json() == mine


def test_a_background_response_runs_on_and_can_be_cancelled(storing):
    begun = respond(storing, background=True)
    assert (begun["status"], begun["background"]) == ("in_progress", True)
    retrieve = storing.client.responses.retrieve
    wait_until(lambda: retrieve(begun["id"]).status != "in_progress")
    assert retrieve(begun["id"]).output_text == respond(storing)["output"][0]["content"][0]["text"]

    endless = respond(storing, background=True, **ENDLESS)["id"]
    refusal(storing, RESPONSES, "previous_response_id", input="Hi", previous_response_id=endless)
    assert [storing.client.responses.cancel(endless).status for _ in "12"] == ["cancelled"] * 2
    wait_until(lambda: storing.http.get("/load").json() == {"server_load": 0})
    refusal(storing, RESPONSES, "top_p", input="Hi", background=True, top_p=7)
    refusal(storing, RESPONSES, "background", input="Hi", background=True, store=False)


def test_a_background_stream_outlives_its_connection_and_resumes(storing):
    body = {"input": "Hi", "background": True, "stream": True, "ignore_eos": True}
    with storing.http.stream("POST", RESPONSES, json=body | {"max_output_tokens": 200}) as events:
        created = json.loads(next(x for x in events.iter_lines() if x.startswith("data: "))[6:])
    rest = list(
        storing.client.responses.retrieve(created["response"]["id"], stream=True, starting_after=0)
    )
    assert [event.sequence_number for event in rest] == list(range(1, len(rest) + 1))
    assert rest[-1].response.usage.output_tokens == 200


def test_a_full_store_drops_the_oldest_of_the_key_that_holds_most(storing):
    body = {"input": "Hi", "max_output_tokens": 1}
    theirs = storing.http.post(RESPONSES, json=body, headers=OTHER).json()
    made = [respond(storing, metadata={"ballast": "x" * 200_000}) for _ in range(8)]
    assert [status_of(storing, each) for each in made] == [404] * 3 + [200] * 5
    assert status_of(storing, theirs, **OTHER) == 200

    huge = [{"role": "user", "content": "Hi", "id": "x" * 600_000}]
    assert respond(storing, huge)["store"] is False
    assert "STORED_RESPONSE" in refusal(
        storing, RESPONSES, "background", input=huge, background=True
    )


def test_a_reference_stands_for_an_item_of_the_same_key(storing):
    first = respond(storing, request_id="with_underscores", max_output_tokens=20)
    (item,) = first["output"]

    def after(said):
        return [{"role": "user", "content": "Hi"}, said, {"role": "user", "content": "Why?"}]

    whole = respond(storing, after(item))
    for reference in [{"id": item["id"]}, {"type": "item_reference", "id": item["id"]}]:
        last = respond(storing, after(reference))
        assert last["usage"]["input_tokens"] == whole["usage"]["input_tokens"]
        assert last["output"][0]["content"] == whole["output"][0]["content"]
    error_of(storing.http.post(RESPONSES, json={"input": [reference]}, headers=OTHER), 404)
    for unknown in ["", "_", "msg", item["id"] + "1"]:
        refusal(storing, RESPONSES, "input[1]", 404, input=after({"id": unknown}))
    assert (
        "send fewer" in error_of(storing.post(RESPONSES, {"input": [reference] * 4000}))["message"]
    )

    storing.http.delete(f"{RESPONSES}/{first['id']}")
    refusal(storing, RESPONSES, "input[1]", 404, input=after(reference))
    respond(storing, previous_response_id=last["id"])  # Its history holds the item itself.
