"""How a pooling model is told from one that generates, in each form in which they are published."""

import json
import shutil

import pytest
import torch

from tests.support.edited import write_edited
from tests.support.pooling import (
    JUDGE,
    embed,
    largest_error,
    rewrite_tensors,
    score,
    write_modules,
)
from tools.checkpoints import write_json
from tools.server import StartError

EXACT = ["--dtype", "float32"]
TOLERANCE = 2e-5
VLLM_OVERRIDES = {
    "architectures": ["Qwen3ForSequenceClassification"],
    "classifier_from_token": ["no", "yes"],
    "is_original_qwen3_reranker": True,
}
SCORE_TEMPLATE = (
    "{% set said = messages | selectattr('role', 'eq', 'query') | list %}"
    "{% for turn in messages if turn.role == 'system' %}[{{ turn.content }}]{% endfor %}"
    "Q {{ said[0].content }} "
    "D {{ (messages | selectattr('role', 'eq', 'document') | first).content }} A"
)


@pytest.fixture
def unnamed(models, tmp_path):
    return lambda kind, family="qwen3": shutil.copytree(models(family, kind), tmp_path / "model")


@pytest.fixture
def check_reranks(serve, oracles):
    def check(folder, *flags, tolerance=TOLERANCE):
        with serve(folder, *EXACT, *flags) as server:
            results = score(server, "ba", ["du ko"])
        assert (
            largest_error(results, [oracles("qwen3", "reranker").score("ba", "du ko")]) < tolerance
        )

    return check


def test_a_reranker_is_known_by_flags_or_files(unnamed, check_reranks, oracles):
    folder = unnamed("reranker")
    check_reranks(folder, "--runner", "pooling", "--hf-overrides", json.dumps(VLLM_OVERRIDES))
    check_reranks(folder, "--convert", "classify")
    check_reranks(folder, "--task", "score")

    # The published template takes a query and a document, and no chat.
    (folder / "chat_template.jinja").write_text(JUDGE + SCORE_TEMPLATE)
    check_reranks(folder)
    (folder / "chat_template.jinja").unlink()
    ids = oracles("qwen3", "reranker").tokenizer.token_to_id
    write_modules(folder, LogitScore={"true_token_id": ids("yes"), "false_token_id": ids("no")})
    check_reranks(folder)


def test_a_reranker_converted_to_a_classifier(unnamed, check_reranks, oracles):
    folder, ids = unnamed("reranker"), oracles("qwen3", "reranker").tokenizer.token_to_id

    def convert(tensors):
        head = tensors.pop("lm_head.weight").float()
        return tensors | {"score.weight": (head[ids("yes")] - head[ids("no")])[None]}

    rewrite_tensors(folder, convert)
    config = json.loads((folder / "config.json").read_text())
    config |= {"architectures": ["Qwen3ForSequenceClassification"], "id2label": {"0": "LABEL_0"}}
    write_json(folder / "config.json", config)
    check_reranks(folder)


def test_a_reranker_with_another_prompt_gets_its_own(unnamed, serve, oracles):
    folder, oracle = unnamed("reranker"), oracles("qwen3", "reranker")
    expected = [
        oracle.judge(oracle.text_inputs(text)) for text in ["Q ba D du A", "[Do]Q ba D du A"]
    ]

    def check(*flags):
        with serve(folder, *EXACT, *flags) as server:
            results = score(server, "ba", ["du"]) + score(server, "ba", ["du"], instruction="Do")
        assert largest_error(results, expected) < TOLERANCE

    check("--convert", "classify", "--chat-template", SCORE_TEMPLATE)
    as_variable = "{% if instruction %}[{{ instruction }}]{% endif %}"
    check(
        "--task", "score", "--chat-template", as_variable + SCORE_TEMPLATE.replace("system", "no")
    )
    (folder / "chat_template.jinja").write_text(SCORE_TEMPLATE)
    check()


def test_an_embedder_without_a_head_or_a_prefix(unnamed, serve, oracles, tmp_path):
    folder = unnamed("embedder")
    (folder / "modules.json").unlink()
    rewrite_tensors(
        folder,
        lambda all: {k.removeprefix("model."): v for k, v in all.items() if "lm_head" not in k},
    )
    untied = {"top.tie_word_embeddings": False}
    for each in [
        write_edited(folder, tmp_path / "Qwen3-Embedding-AWQ", untied),
        write_edited(folder, tmp_path / "other", {"top.architectures": ["Qwen3Model"]}),
    ]:
        with serve(each, *EXACT) as server:
            results = embed(server, ["ba du"])
        assert largest_error(results, [oracles("qwen3", "embedder").embed("ba du")]) < TOLERANCE


def test_defaults_come_from_the_checkpoint_and_the_flag(unnamed, serve, oracles):
    folder, oracle = unnamed("embedder"), oracles("qwen3", "embedder")
    write_modules(folder, Pooling={"pooling_mode": "lasttoken"})
    prompts = {"default_prompt_name": "query", "prompts": {"query": "ask: "}}
    write_json(folder / "config_sentence_transformers.json", prompts)
    with serve(
        folder, *EXACT, "--pooler-config", '{"pooling_type": "LAST", "dimensions": 8}'
    ) as server:
        ((ids, vector),) = embed(server, ["ba"])
    expected_ids, state = oracle.last_state(oracle.text_inputs("ask: ba"))
    assert ids == expected_ids
    torch.testing.assert_close(vector, state[:8], atol=1e-4, rtol=0)


def test_a_non_finite_vector_fails_its_request_alone(unnamed, serve, oracles):
    folder = unnamed("embedder")

    def spoil(tensors):
        tensors["model.embed_tokens.weight"][7] = torch.nan
        return tensors

    rewrite_tensors(folder, spoil)
    with serve(folder, *EXACT) as server:
        response = server.post("/v1/embeddings", {"input": [5, 7, 5]})
        assert response.status_code == 500 and "non-finite" in response.text
        results = embed(server, ["ba du"])
    assert largest_error(results, [oracles("qwen3", "embedder").embed("ba du")]) < TOLERANCE


def test_runner_generate_overrules_the_name(models, serve):
    with serve(models("qwen3", "reranker"), "--runner", "generate") as server:
        assert server.post("/v1/completions", {"prompt": "ba", "max_tokens": 1}).status_code == 200
        for path in ["/v1/embeddings", "/v1/rerank", "/score"]:
            response = server.post(path, {"input": "ba"})
            assert response.status_code == 404 and "--runner pooling" in response.text


@pytest.mark.parametrize(
    ("modules", "flags", "message"),
    [
        ({"Pooling": {"pooling_mode_mean_tokens": True}}, [], "pooling_mode_mean_tokens"),
        ({"Pooling": {"pooling_mode": "cls"}}, [], "only by the last token"),
        ({"Dense": None}, [], "sentence_transformers.models.Dense"),
        ({"LogitScore": {"true_token_id": 5}}, [], "false_token_id"),
        ({"LogitScore": {"true_token_id": 5, "false_token_id": 9999}}, [], "token id 9999"),
        ({}, ["--convert", "classify"], '"yes", which this tokenizer lacks'),
        ({}, ["--convert", "classify", "--chat-template", "{{ messages }}"], "query and document"),
        ({}, ["--convert", "embed", "--runner", "generate"], "contradicts"),
        ({}, ["--convert", "embed", "--pooler-config", '{"pooling_type": "MEAN"}'], "pooling_type"),
        ({}, ["--convert", "embed", "--pooler-config", '{"logit_mean": 1}'], "logit_mean"),
        ({}, ["--convert", "embed", "--pooler-config", '{"dimensions": 81}'], "from 1 to 80"),
        ({}, ["--pooler-config", '{"dimensions": 8}'], "--runner pooling"),
        (
            {},
            ["--task", "embed", "--hf-overrides", '{"auto_map": {"AutoModel": "a.B"}}'],
            "no code",
        ),
    ],
)
def test_what_is_not_built_is_refused(modules, flags, message, unnamed, serve):
    folder = write_modules(unnamed("embedder"), **modules)
    with pytest.raises(StartError, match=message), serve(folder, *flags):
        pass
