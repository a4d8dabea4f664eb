"""The embedding, score and rerank routes, as their clients use them."""

import base64
import io
import json
import random
import subprocess

import jsonschema
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.server.api.test_openapi import body_of, check_reply, fields_of, operations
from tests.support.pooling import as_sent, embed, largest_error, post, score, text_judge_prompt
from tools.checkpoints import random_words
from tools.pictures import picture

EMBEDDINGS = "/v1/embeddings"
LONG = random_words(random.Random(1), 400)
OPENING = "<|im_start|>system\nRepresent the user's input.<|im_end|>\n<|im_start|>user\n"
CLOSING = "<|im_end|>\n<|im_start|>assistant\n"


def text_of(server, ids):
    return server.post("/detokenize", {"tokens": ids}).json()["prompt"]


def test_openais_client_and_every_encoding(embedder):
    ((_, vector),) = embed(embedder, ["ba du"])
    reply = embedder.client.embeddings.create(model=embedder.model, input=["ba du", "ko"])
    np.testing.assert_allclose(reply.data[0].embedding, vector, atol=1e-6)
    assert [each.index for each in reply.data] == [0, 1]
    assert reply.usage.total_tokens == reply.usage.prompt_tokens > 0
    fields = {"encoding_format": "base64", "embed_dtype": "float16", "endianness": "big"}
    text = post(embedder, EMBEDDINGS, input="ba du", **fields)["data"][0]["embedding"]
    np.testing.assert_allclose(np.frombuffer(base64.b64decode(text), ">f2"), vector, atol=3e-4)


def test_every_form_of_an_input_gives_the_same_prompt(embedder):
    ((ids, _),) = embed(embedder, ["ba du"])
    assert text_of(embedder, ids) == f"{OPENING}ba du{CLOSING}<|endoftext|>"
    system = {"role": "system", "content": "Represent the user's input."}
    user = {"role": "user", "content": [{"type": "text", "text": "ba du"}]}
    as_for_vllm = {"continue_final_message": True, "add_special_tokens": True, "input": []}
    for body in [
        {"input": ids},
        {"input": [ids]},
        {"input": f"{OPENING}ba du{CLOSING}"},
        {"input": {"content": user["content"]}},
        {"input": [user]},
        {"messages": [user]},
        {"messages": [[system, user]]},
        {"messages": [system, user, {"role": "assistant", "content": ""}]},
        {"messages": [system, user, {"role": "assistant", "content": ""}], **as_for_vllm},
    ]:
        assert post(embedder, EMBEDDINGS, **body)["prompt_token_ids"] == [ids], body


def test_a_pair_that_is_already_in_the_template_is_not_wrapped_again(serve, models):
    query, document = text_judge_prompt("ba", LONG)
    with serve(models("qwen3", "reranker"), "--dtype", "float32") as server:
        for fields in [{}, {"truncate_prompt_tokens": 300}]:
            built, given = (
                score(server, "ba", [LONG], **fields),
                score(server, query, [document], **fields),
            )
            assert largest_error(built, given) < 1e-6


def test_a_text_embedders_messages_are_an_instruction_and_a_text(serve, models):
    system, user = {"role": "system", "content": "Find"}, {"role": "user", "content": "ba"}
    with serve(models("qwen3", "embedder")) as server:
        (ids,) = post(server, EMBEDDINGS, messages=[system, user])["prompt_token_ids"]
        assert text_of(server, ids) == "Instruct: Find\nQuery:ba<|endoftext|>"
        for body, reason in [
            ({"messages": [user, user]}, "one user message"),
            ({"messages": [user], "add_generation_prompt": True}, "no chat"),
            ({"messages": [system | as_sent([picture(64, 64, 1)]), user]}, "text only"),
        ]:
            assert reason in server.post(EMBEDDINGS, body).text
    with serve(
        models("qwen3", "embedder"), "--chat-template", "({{ messages[0].content }})"
    ) as server:
        (ids,) = post(server, EMBEDDINGS, messages=[user])["prompt_token_ids"]
        assert text_of(server, ids) == "(ba)"


def test_a_pdf_keeps_its_pages_when_text_is_cut_to_fit(reranker):
    file = io.BytesIO()
    pages = [picture(64, 64, seed) for seed in (1, 2)]
    pages[0].save(file, "PDF", save_all=True, append_images=pages[1:], resolution=200)
    pdf = {"type": "file", "file": {"file_data": base64.b64encode(file.getvalue()).decode()}}
    document = {"content": [pdf, {"type": "text", "text": LONG * 20}]}
    fields = {"truncate_prompt_tokens": -1, "mm_processor_kwargs": {"max_pixels": 96 * 96}}
    reply = post(reranker, "/rerank", query="ba", documents=[document], **fields)
    (ids,) = reply["prompt_token_ids"]
    prompt = text_of(reranker, ids)
    assert len(ids) == 4096 and prompt.count("<|vision_start|>") == 2 and prompt.endswith(CLOSING)


def test_rerank_orders_the_scores(reranker):
    documents = ["ba", "du ko", [picture(64, 64, 1)], "la la", "ba"]
    scores = [value.item() for _, value in score(reranker, "ko", documents)]
    sent = [*map(as_sent, documents)]
    for path in ["/rerank", "/v1/rerank", "/v2/rerank", "/invocations"]:
        results = post(reranker, path, query="ko", documents=sent)["results"]
        listed = [each["relevance_score"] for each in results]
        assert listed == sorted(listed, reverse=True)
        results.sort(key=lambda each: each["index"])
        assert [each["relevance_score"] for each in results] == pytest.approx(scores, abs=1e-5)
    assert results[1]["document"] == {"text": "du ko", "multi_modal": None}
    assert results[2]["document"] == {"text": None, "multi_modal": sent[2]["content"]}
    best = post(reranker, "/rerank", query="ko", documents=sent, top_n=1, return_documents=False)
    assert [[*each] for each in best["results"]] == [["index", "relevance_score"]]
    assert best["results"][0]["relevance_score"] == pytest.approx(max(scores), abs=1e-5)


@pytest.mark.parametrize("kind", ["embedder", "reranker"])
def test_pairs_are_scored_in_order(kind, request):
    server = request.getfixturevalue(kind)

    def scores(**body):
        return [each["score"] for each in post(server, "/score", **body)["data"]]

    apart = scores(text_1="ba", text_2="du") + scores(data_1="ko", data_2={"text": "la"})
    assert scores(queries=["ba", "ko"], items=["du", "la"]) == pytest.approx(apart, abs=1e-5)
    assert abs(apart[0] - apart[1]) > 1e-4


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("text", [LONG, "世界🙂" * 200], ids=["words", "split_characters"])
def test_truncation_cuts_only_the_documents_text(side, text, reranker):
    image = picture(64, 64, 1)
    ((short, _),) = score(reranker, "ba", [["", image]])
    limit = len(short) + 50
    fields = {"truncate_prompt_tokens": limit, "truncation_side": side}
    ((ids, _),) = score(reranker, "ba", [[text, image]], **fields)
    assert limit - 4 <= len(ids) <= limit
    before, after = text_of(reranker, short).split("<|vision_start|>")
    kept = text_of(reranker, ids).removeprefix(before).removesuffix(f"<|vision_start|>{after}")
    assert len(kept) > 8 and (text.startswith if side == "right" else text.endswith)(kept)


def test_truncation_keeps_the_token_that_is_pooled(embedder):
    for text in [LONG, f"{OPENING}{LONG}{CLOSING}"]:
        ((ids, _),) = embed(embedder, [text], truncate_prompt_tokens=100)
        prompt = text_of(embedder, ids)
        assert len(ids) == 100
        assert prompt.startswith(OPENING + LONG[:20]) and prompt.endswith(f"{CLOSING}<|endoftext|>")


def test_a_prompt_may_fill_the_context(serve, models):
    with serve(models("qwen3", "embedder"), "--max-model-len", 64) as server:
        assert "truncate_prompt_tokens" in server.post(EMBEDDINGS, {"input": LONG}).text
        ((ids, _),) = embed(server, [LONG * 500], truncate_prompt_tokens=-1)
        assert len(ids) == 64 and text_of(server, ids).endswith("<|endoftext|>")


def test_limits_on_the_query_and_on_each_document(reranker, oracles):
    tokenizer = oracles("qwen3_vl", "reranker").tokenizer
    query, document = (tokenizer.decode(tokenizer.encode(LONG).ids[:count]) for count in (3, 9))
    cut = score(reranker, LONG, [LONG], max_tokens_per_query=3, max_tokens_per_doc=9)
    assert largest_error(cut, score(reranker, query, [document])) < 1e-5


BROKEN = {"content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}]}
TURNS = [{"role": "system", "content": "a"}, {"role": "user", "content": "b"}]


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "input"),
        ({"input": []}, "input"),
        ({"input": [[]]}, "input[0]"),
        ({"input": [[1], [99999]]}, "input[1]"),
        ({"input": ["a"] * 1025}, "input"),
        ({"input": ["a", BROKEN]}, "input[1].content[0]"),
        ({"input": {"text": "a", "image": "b"}}, "input.image"),
        ({"input": "a", "messages": TURNS}, "input"),
        ({"input": "a", "dimensions": 97}, "dimensions"),
        ({"input": "a", "encoding_format": "bytes"}, "encoding_format"),
        ({"input": "a", "stream": True}, "stream"),
        ({"input": "a", "priority": 1}, "priority"),
        ({"input": LONG, "truncate_prompt_tokens": 5}, "truncate_prompt_tokens"),
        ({"input": [1], "instruction": "a"}, "instruction"),
        ({"messages": TURNS, "instruction": "a"}, "instruction"),
        ({"queries": ["a", "b"], "documents": ["a", "b", "c"]}, "queries"),
        ({"queries": "a", "text_1": "a", "documents": "b"}, "text_1"),
        ({"queries": "a", "documents": [{"content": []}]}, "documents[0].content"),
        ({"queries": "a", "documents": ["a", LONG * 20]}, "documents[1]"),
        (
            {"queries": LONG, "documents": "a", "truncate_prompt_tokens": 300},
            "truncate_prompt_tokens",
        ),
    ],
)
def test_a_refusal_names_its_field(body, field, embedder, reranker):
    server, path = (reranker, "/score") if "queries" in body else (embedder, EMBEDDINGS)
    response = server.post(path, body)
    assert response.status_code == 400, response.text
    assert response.json()["error"]["param"].startswith(field)


def test_the_other_kinds_of_route_say_what_to_use(embedder, reranker):
    for path in ["/v1/chat/completions", "/v1/completions", "/v1/responses", "/v1/messages"]:
        assert "use /v1/embeddings" in embedder.post(path, {"prompt": "a"}).text
    for path in ["/v1/chat/completions/batch", EMBEDDINGS]:
        response = reranker.post(path, {"input": "a"})
        assert response.status_code == 404 and "use /v1/rerank" in response.text
    assert "is a reranker" in reranker.post("/invocations", {"input": "a"}).text


def test_metrics_count_prompts_and_no_output(embedder):
    def read():
        families = text_string_to_metric_families(embedder.http.get("/metrics").text)
        samples = [each for family in families for each in family.samples]
        return {
            name: sum(
                each.value
                for each in samples
                if each.name == f"vllm:{name}"
                and each.labels.get("finished_reason", "stop") == "stop"
            )
            for name in expected
        }

    expected = {"prompt_tokens_total": 5, "generation_tokens_total": 0, "request_success_total": 2}
    expected |= {"request_prefill_time_seconds_count": 2}
    before = read()
    post(embedder, EMBEDDINGS, input=[[1, 2, 3], [4, 5]])
    assert {name: value - before[name] for name, value in read().items()} == expected


def test_openapi_describes_these_routes_and_no_generating_one(embedder):
    api = embedder.http.get("/openapi.json").json()
    assert "/v1/chat/completions" not in api["paths"]
    own = [
        each
        for each in operations(api)
        if each[1] in (EMBEDDINGS, "/rerank", "/score", "/invocations")
    ]
    assert len(own) == 4
    for _, path, operation in own:
        schema = body_of(api, operation)
        (example,) = schema["examples"]
        response = embedder.post(path, example | {"return_token_ids": True, "return_media": True})
        assert response.status_code == 200, response.text
        check_reply(api, operation, response)
        for name, field in fields_of(api, schema).items():
            assert not jsonschema.Draft202012Validator(api | field).is_valid(0.5)
            response = embedder.post(path, example | {name: 0.5})
            assert response.status_code == 400 and name in response.text, (path, name)


def test_run_batch_and_doctor(bin_folder, models, embedder, tmp_path):
    bodies = {
        EMBEDDINGS: {"input": "ba"},
        "/score": {"queries": "ba", "documents": "ba"},
        "/v1/rerank": {"query": "ba", "documents": ["du", "ba"]},
    }
    lines = [
        {"custom_id": url, "method": "POST", "url": url, "body": b} for url, b in bodies.items()
    ]
    (tmp_path / "in").write_text("\n".join(map(json.dumps, lines)))
    flags = [models("qwen3_vl", "embedder"), "--device", "cpu", "--dtype", "float32"]
    files = ["-i", tmp_path / "in", "-o", tmp_path / "out"]
    subprocess.run([bin_folder / "foveal", "run-batch", *files, "--model", *flags], check=True)
    results = map(json.loads, (tmp_path / "out").read_text().splitlines())
    replies = {each["custom_id"]: each["response"]["body"] for each in results}
    vector = replies[EMBEDDINGS]["data"][0]["embedding"]
    np.testing.assert_allclose(vector, embed(embedder, ["ba"])[0][1], atol=1e-5)
    assert replies["/score"]["data"][0]["score"] == pytest.approx(1)
    assert replies["/v1/rerank"]["results"][0]["index"] == 1

    doctor = subprocess.run(
        [bin_folder / "foveal", "doctor", *flags], capture_output=True, text=True
    )
    assert doctor.returncode == 0 and "A red picture scored" in doctor.stdout, doctor.stdout
