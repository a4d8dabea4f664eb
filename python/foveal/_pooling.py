"""LLM's methods for embedding models and rerankers."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from foveal._batch import Batch, Progress, UseTqdm, attach_outputs
from foveal._model import Model
from foveal._requests import (
    Request,
    add_prompt,
    list_prompts,
    read_tokenization,
    refuse_lora,
    take_pixels,
    template_settings,
)
from foveal._transcript import Transcript
from foveal.inputs import PromptType
from foveal.outputs import (
    ClassificationOutput,
    ClassificationRequestOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)
from foveal.pooling_params import PoolingParams
from foveal.sampling_params import SamplingParams

Settings = Mapping[str, Any] | None
Content = str | Mapping[str, Any]
"""A text, or {"content": parts} with the parts of a chat's message."""
T = TypeVar("T")


class _Input(NamedTuple):
    """One prompt to run. `value` is a pair if the task is "score"."""

    task: str
    place: str
    value: Any
    params: Any


def _inputs(task: str, name: str, values: list[Any], params: Any) -> list[_Input]:
    each = params if isinstance(params, list | tuple) else [params] * len(values)
    if len(each) != len(values):
        raise ValueError(
            f"pooling_params: has {len(each)} entries for {len(values)} in {name}; give one for "
            "all, or one for each"
        )
    return [
        _Input(task, f"{name}[{i}]" if len(values) > 1 else "", value, each[i])
        for i, value in enumerate(values)
    ]


def _make_request(item: _Input, body: dict[str, Any], template: dict[str, Any]) -> Request:
    params = PoolingParams() if item.params is None else item.params
    if not isinstance(params, PoolingParams):
        raise ValueError(f"pooling_params: must be PoolingParams, not a {type(params).__name__}")
    if params.dimensions is not None and item.task == "score":
        raise ValueError("dimensions: is for embeddings, but this model is a reranker")
    request = Request(SamplingParams(), {**body, **dataclasses.asdict(params)})
    request.template = {**template, "pooling_task": item.task}
    if item.task == "score":
        for index, name in enumerate(("query", "document")):
            if not isinstance(item.value[index], str | Mapping):
                raise ValueError(f'{name}: must be a string or {{"content": parts}}')
            request.body[name] = take_pixels(request, index, item.value[index], name)
    elif item.task == "embed" and isinstance(item.value, Mapping) and "content" in item.value:
        request.body["input"] = take_pixels(request, 0, item.value, "input")
    else:
        add_prompt(request, item.value, body["mm_processor_kwargs"])
        if request.media and body["media_io_kwargs"]:
            raise ValueError('media_io_kwargs: is for files, which go in {"content": parts}')
        request.body["input"] = request.body.pop("prompt")
        request.body["cache_salt"] = request.body["cache_salt"] or body["cache_salt"]
    return request


def _common_fields(given: Mapping[str, Any]) -> dict[str, Any]:
    """From the arguments of a method."""
    refuse_lora(given["lora_request"])
    shared = {
        name: given[name] for name in ("cache_salt", "media_io_kwargs", "mm_processor_kwargs")
    }
    return {**read_tokenization(given["tokenization_kwargs"]), **shared}


def _output_of(kind: Callable[..., T], outputs: object, transcript: Transcript) -> T:
    whole = transcript.so_far()
    return kind(whole.request_id, outputs, whole.prompt_token_ids, whole.num_cached_tokens)


def _as_embedding(done: Transcript) -> EmbeddingRequestOutput:
    return _output_of(EmbeddingRequestOutput, EmbeddingOutput(done.pooled), done)


def _as_classification(done: Transcript) -> ClassificationRequestOutput:
    return _output_of(ClassificationRequestOutput, ClassificationOutput(done.pooled), done)


def _as_score(done: Transcript) -> ScoringRequestOutput:
    return _output_of(ScoringRequestOutput, ScoringOutput(done.pooled[0]), done)


def _cosine_of(
    query: EmbeddingRequestOutput, document: EmbeddingRequestOutput
) -> ScoringRequestOutput:
    a, b = query.outputs.embedding, document.outputs.embedding
    product = math.fsum(x * y for x, y in zip(a, b, strict=True))
    return ScoringRequestOutput(
        f"{query.request_id}_{document.request_id}",
        ScoringOutput(product / max(math.hypot(*a) * math.hypot(*b), 1e-24)),
        query.prompt_token_ids + document.prompt_token_ids,
        query.num_cached_tokens + document.num_cached_tokens,
    )


class PoolingMethods:
    _model: Model

    def embed(
        self,
        prompts: PromptType | Content | Sequence[PromptType | Content],
        *,
        use_tqdm: UseTqdm = True,
        pooling_params: PoolingParams | Sequence[PoolingParams] | None = None,
        lora_request: None = None,
        tokenization_kwargs: Settings = None,
        cache_salt: str | None = None,
        media_io_kwargs: Settings = None,
        mm_processor_kwargs: Settings = None,
    ) -> list[EmbeddingRequestOutput]:
        """Embeds one input or many, in the model's own prompt. Token ids, and text that is already
        in that prompt, are taken as they are."""
        fields = _common_fields(locals())
        inputs = _inputs("embed", "prompts", list_prompts(prompts), pooling_params)
        return self._pool(inputs, fields, {}, use_tqdm, _as_embedding)

    def classify(
        self,
        prompts: PromptType | Sequence[PromptType],
        *,
        use_tqdm: UseTqdm = True,
        pooling_params: PoolingParams | Sequence[PoolingParams] | None = None,
        lora_request: None = None,
        tokenization_kwargs: Settings = None,
        cache_salt: str | None = None,
        media_io_kwargs: Settings = None,
        mm_processor_kwargs: Settings = None,
    ) -> list[ClassificationRequestOutput]:
        """A reranker's score for each of its whole prompts. `score` builds those for you."""
        fields = _common_fields(locals())
        inputs = _inputs("classify", "prompts", list_prompts(prompts), pooling_params)
        return self._pool(inputs, fields, {}, use_tqdm, _as_classification)

    def score(
        self,
        data_1: Content | Sequence[Content],
        data_2: Content | Sequence[Content],
        /,
        *,
        use_tqdm: UseTqdm = True,
        pooling_params: PoolingParams | None = None,
        lora_request: None = None,
        tokenization_kwargs: Settings = None,
        chat_template: str | None = None,
        chat_template_content_format: str = "auto",
        cache_salt: str | None = None,
        media_io_kwargs: Settings = None,
        mm_processor_kwargs: Settings = None,
    ) -> list[ScoringRequestOutput]:
        """Scores each document of `data_2` against one query, or against its own of `data_1`. An
        embedding model gives the cosine."""
        fields = _common_fields(locals())
        queries, documents = list_prompts(data_1), list_prompts(data_2)
        if len(queries) not in (1, len(documents)):
            raise ValueError(
                f"data_1: has {len(queries)} queries for {len(documents)} documents; give one, or "
                "one for each"
            )
        template = template_settings(chat_template, chat_template_content_format)
        if self._model.config.convert_type != "embed":
            pairs = [(queries[i % len(queries)], each) for i, each in enumerate(documents)]
            inputs = _inputs("score", "data_2", pairs, pooling_params)
            return self._pool(inputs, fields, template, use_tqdm, _as_score)

        if chat_template is not None:
            raise ValueError("chat_template: is for a reranker, but this is an embedding model")
        inputs = _inputs("embed", "data_1", queries, pooling_params)
        if isinstance(pooling_params, PoolingParams):  # The instruction is the query's alone.
            pooling_params = dataclasses.replace(pooling_params, instruction=None)
        inputs += _inputs("embed", "data_2", documents, pooling_params)
        vectors = self._pool(inputs, fields, {}, use_tqdm, _as_embedding)
        count = len(queries)
        return [_cosine_of(vectors[i % count], each) for i, each in enumerate(vectors[count:])]

    def _pool(
        self,
        inputs: list[_Input],
        fields: dict[str, Any],
        template: dict[str, Any],
        use_tqdm: UseTqdm,
        as_output: Callable[[Transcript], T],
    ) -> list[T]:
        batch = Batch(self._model, any_failure_raises=True)
        try:
            with batch, Progress(len(inputs), use_tqdm) as progress:
                for item in inputs:
                    batch.add(item.place, functools.partial(_make_request, item, fields, template))
                    batch.report(progress)
                batch.wait(progress)
        except BaseException as error:
            batch.finished_outputs()
            done = [as_output(each) if each.finished else None for each in batch.transcripts]
            attach_outputs(error, done + [None] * (len(inputs) - len(done)))
            raise
        return [as_output(each) for each in batch.transcripts]
