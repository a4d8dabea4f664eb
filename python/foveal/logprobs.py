"""Log probabilities, as outputs carry them."""

from dataclasses import dataclass


@dataclass(slots=True)
class Logprob:
    logprob: float
    rank: int | None = None  # From 1, the likeliest.
    decoded_token: str | None = None


LogprobsOnePosition = dict[int, Logprob]  # By token id; the chosen token comes first.
SampleLogprobs = list[LogprobsOnePosition]
PromptLogprobs = list[LogprobsOnePosition | None]  # None for the first token.
