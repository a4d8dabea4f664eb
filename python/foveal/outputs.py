"""What generation and pooling return."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Generic, TypeVar

from foveal.logprobs import PromptLogprobs, SampleLogprobs


@dataclass
class CompletionOutput:
    """One of a request's `n` choices."""

    index: int
    text: str
    token_ids: list[int]
    cumulative_logprob: float | None  # This and the next are None unless `logprobs` was set.
    logprobs: SampleLogprobs | None
    _: KW_ONLY
    finish_reason: str | None = None  # stop, length, repetition, abort or error.
    stop_reason: int | str | None = None  # The stop string or id; None for the model's own end.
    lora_request: None = None

    def finished(self) -> bool:
        return self.finish_reason is not None


@dataclass
class RequestStateStats:
    """In seconds: `arrival_time` as time.time() counts, and each `_ts` as time.monotonic() does."""

    num_generation_tokens: int
    arrival_time: float
    queued_ts: float
    scheduled_ts: float
    first_token_ts: float
    last_token_ts: float
    first_token_latency: float


@dataclass
class RequestOutput:
    request_id: str
    prompt: str | None  # Of a chat, the rendered template. Media is not expanded in it.
    prompt_token_ids: list[int] | None
    prompt_logprobs: PromptLogprobs | None
    outputs: list[CompletionOutput]
    finished: bool
    metrics: RequestStateStats | None = None  # Of a finished request with one choice.
    lora_request: None = None
    encoder_prompt: None = None
    encoder_prompt_token_ids: None = None
    num_cached_tokens: int | None = None  # This and the next are set once it has finished.
    num_cache_creation_tokens: int | None = None
    kv_transfer_params: None = None
    accepted_prediction_tokens: int | None = None  # These two, of one that had a `prediction`.
    rejected_prediction_tokens: int | None = None
    media: list[dict[str, Any]] | None = None  # With `return_media`: what the model saw.


@dataclass
class EmbeddingOutput:
    embedding: list[float]

    @property
    def hidden_size(self) -> int:
        return len(self.embedding)


@dataclass
class ClassificationOutput:
    probs: list[float]  # A reranker has one class.

    @property
    def num_classes(self) -> int:
        return len(self.probs)


@dataclass
class ScoringOutput:
    score: float


_Output = TypeVar("_Output")


@dataclass
class PoolingRequestOutput(Generic[_Output]):
    request_id: str
    outputs: _Output
    prompt_token_ids: list[int]
    num_cached_tokens: int
    finished: bool = True


class EmbeddingRequestOutput(PoolingRequestOutput[EmbeddingOutput]):
    pass


class ClassificationRequestOutput(PoolingRequestOutput[ClassificationOutput]):
    pass


class ScoringRequestOutput(PoolingRequestOutput[ScoringOutput]):
    pass
