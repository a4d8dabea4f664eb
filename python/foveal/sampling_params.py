"""How to continue a prompt. The server's checks apply to the values once a request is made."""

from __future__ import annotations

import copy
import enum
from dataclasses import dataclass
from typing import Any


@dataclass
class StructuredOutputsParams:
    """Holds the output to one of `json`, `regex`, `choice`, `grammar`, `json_object` and
    `structural_tag`."""

    json: str | dict[str, Any] | None = None
    regex: str | None = None
    choice: list[str] | None = None
    grammar: str | None = None
    json_object: bool | None = None
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = False
    whitespace_pattern: str | None = None
    structural_tag: str | None = None

    def __post_init__(self) -> None:
        forms = [self.json, self.regex, self.choice, self.grammar, self.structural_tag]
        count = sum(form is not None for form in forms) + bool(self.json_object)
        if count != 1:
            raise ValueError(
                "give exactly one of json, regex, choice, grammar, json_object and "
                f"structural_tag, not {count}"
            )


@dataclass
class RepetitionDetectionParams:
    """Ends a choice whose last `min_count` patterns of tokens are the same."""

    max_pattern_size: int = 0
    min_pattern_size: int = 0
    min_count: int = 0


class RequestOutputKind(enum.Enum):
    """What each output of `AsyncLLM.generate` holds."""

    CUMULATIVE = 0
    DELTA = 1
    FINAL_ONLY = 2


@dataclass
class SamplingParams:
    n: int = 1
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    repetition_penalty: float = 1.0
    temperature: float = 1.0
    top_p: float = 1.0
    top_k: int = 0
    min_p: float = 0.0
    seed: int | None = None
    stop: str | list[str] | None = None
    stop_token_ids: list[int] | None = None
    ignore_eos: bool = False
    max_tokens: int | None = 16  # It shrinks to fit the context; None is all of that.
    min_tokens: int = 0
    logprobs: int | None = None  # How many likeliest tokens to report beside the chosen one.
    prompt_logprobs: int | None = None
    detokenize: bool = True
    skip_special_tokens: bool = True
    spaces_between_special_tokens: bool = True
    include_stop_str_in_output: bool = False
    output_kind: RequestOutputKind = RequestOutputKind.CUMULATIVE
    stream_interval: int | None = None
    structured_outputs: StructuredOutputsParams | None = None
    logit_bias: dict[int, float] | None = None
    allowed_token_ids: list[int] | None = None
    thinking_token_budget: int | None = None
    repetition_detection: RepetitionDetectionParams | None = None
    prediction: str | list[int] | dict[str, Any] | None = (
        None  # The expected output, to draft from.
    )

    # Without effect.
    flat_logprobs: bool = False
    skip_clone: bool = False

    # A request that sets one of these is refused.
    bad_words: list[str] | None = None
    logprob_token_ids: list[int] | None = None
    prompt_logprob_token_ids: Any = None
    skip_reading_prefix_cache: bool | None = None
    watermarking: bool | None = None
    extra_args: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        self.stop = [self.stop] if isinstance(self.stop, str) else self.stop or []
        if self.stop_token_ids is None:
            self.stop_token_ids = []
        if self.logprobs is True:
            self.logprobs = 1
        if self.prompt_logprobs is True:
            self.prompt_logprobs = 1

    @staticmethod
    def from_optional(**settings: Any) -> SamplingParams:
        """None stands for the default, except in `max_tokens`."""
        return SamplingParams(
            **{
                name: value
                for name, value in settings.items()
                if value is not None or name == "max_tokens"
            }
        )

    def clone(self) -> SamplingParams:
        return copy.deepcopy(self)
