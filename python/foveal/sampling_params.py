"""How to continue a prompt. Values are checked when they are made; those that depend on the model,
such as token ids, once a request is."""

from __future__ import annotations

import copy
import enum
import math
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from foveal.exceptions import VLLMValidationError

# For each number: whether it must be whole, its test, and that test in words.
_RANGES: dict[str, tuple[bool, Callable[[Any], bool], str]] = {
    "n": (True, lambda x: x >= 1, "of at least 1"),
    "presence_penalty": (False, lambda x: -2 <= x <= 2, "from -2 to 2"),
    "frequency_penalty": (False, lambda x: -2 <= x <= 2, "from -2 to 2"),
    "repetition_penalty": (False, lambda x: 0 < x < math.inf, "above 0"),
    "temperature": (False, lambda x: 0 <= x <= 2, "from 0 to 2"),
    "top_p": (False, lambda x: 0 < x <= 1, "above 0 and at most 1"),
    "top_k": (True, lambda x: x >= -1, "of at least -1"),
    "min_p": (False, lambda x: 0 <= x <= 1, "from 0 to 1"),
    "seed": (True, lambda x: -(2**63) <= x < 2**63, "that fits in 64 bits"),
    "max_tokens": (True, lambda x: x >= 0, "of at least 1"),
    "min_tokens": (True, lambda x: x >= 0, "of at least 0"),
    "logprobs": (True, lambda x: x >= -1, "of at least -1"),
    "prompt_logprobs": (True, lambda x: x >= -1, "of at least -1"),
    "stream_interval": (True, lambda x: x >= 1, "of at least 1"),
    "thinking_token_budget": (True, lambda x: x >= -1, "of at least -1"),
}


def _is_number(value: Any, whole: bool) -> bool:
    number = value.item() if getattr(value, "ndim", None) == 0 else value  # Arrays' scalars.
    return isinstance(number, numbers.Real) and (not whole or number % 1 == 0)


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
            raise VLLMValidationError(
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
    bad_words: list[str] | None = None
    logprob_token_ids: list[int] | None = None  # To report in place of the likeliest tokens.
    extra_args: dict[str, Any] | None = None  # Only `no_repeat_ngram_size`.
    return_media: bool | dict[str, bool] = False  # Fills `RequestOutput.media`.

    # Without effect.
    flat_logprobs: bool = False
    skip_clone: bool = False

    # A request that sets one of these is refused.
    prompt_logprob_token_ids: Any = None
    skip_reading_prefix_cache: bool | None = None
    watermarking: bool | None = None

    def __post_init__(self) -> None:
        self.stop = [self.stop] if isinstance(self.stop, str) else self.stop or []
        if self.stop_token_ids is None:
            self.stop_token_ids = []
        if self.logprobs is True:
            self.logprobs = 1
        if self.prompt_logprobs is True:
            self.prompt_logprobs = 1
        self._check()

    def _check(self) -> None:
        def require(holds: bool, name: str, rule: str) -> None:
            if not holds:
                value = getattr(self, name)
                message = f"{name}: must {rule}, not {value!r:.120}"
                raise VLLMValidationError(message, parameter=name, value=value)

        for name, (whole, test, words) in _RANGES.items():
            value = getattr(self, name)
            holds = value is None or (_is_number(value, whole) and test(value))
            require(holds, name, f"be a {'whole ' * whole}number {words}")
        scores_prompt = self.prompt_logprobs is not None
        require(self.max_tokens != 0 or scores_prompt, "max_tokens", "be at least 1")
        fits = self.max_tokens is None or (self.min_tokens or 0) <= self.max_tokens
        require(fits, "min_tokens", f"be at most max_tokens ({self.max_tokens})")
        require(self.temperature != 0 or self.n in (1, None), "n", "be 1 when temperature is 0")
        for name in ("stop", "bad_words"):
            texts = getattr(self, name) or []
            holds = isinstance(texts, Iterable) and all(isinstance(x, str) and x for x in texts)
            require(holds, name, "list strings that are not empty")
        require(
            self.detokenize is not False or not self.stop, "stop", "be empty without detokenize"
        )
        for name in ("stop_token_ids", "allowed_token_ids"):
            ids = getattr(self, name)
            holds = ids is None or (
                isinstance(ids, Iterable) and all(_is_number(token, True) for token in ids)
            )
            require(holds, name, "list token ids")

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
