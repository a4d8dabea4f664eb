"""What a reply says, and when two replies to one request say the same.

With a tolerance of 0 they must be equal in text, tokens, endings, usage and every logprob.

A GPU chooses kernels by the size of a batch, so its rounding depends on company. There the logprobs
of the likeliest tokens must agree within the tolerance at each place, up to and including the first
at which the tokens part. A greedy choice may then part only at a near-tie. A sampled one may part
anywhere, but a shift of t in the logprobs changes a seeded draw with a chance of at most 2t, which
bounds how often. Choices that never part must be equal in all else.
"""

from __future__ import annotations

import heapq
import json
import math
from dataclasses import dataclass, field

from bench.soak.wire import Json

# How many of the likeliest tokens a request asks for at each place.
LIKELIEST = 3


@dataclass(frozen=True, slots=True)
class Place:
    token: str
    logprob: float
    likeliest: dict[str, float]


@dataclass
class Choice:
    text: str = ""
    places: list[Place] = field(default_factory=list)
    ending: tuple[str, object] | None = None

    def add(self, piece: Json) -> None:
        """A whole choice or a chunk's share of it, from chat or completions."""
        message = piece.get("message") or piece.get("delta") or {}
        self.text += message.get("content") or piece.get("text") or ""
        logprobs = piece.get("logprobs") or {}
        if "tokens" in logprobs:
            columns = (logprobs[key] for key in ("tokens", "token_logprobs", "top_logprobs"))
            self.places += map(Place, *columns)
        for entry in logprobs.get("content") or []:
            likeliest = {each["token"]: each["logprob"] for each in entry["top_logprobs"]}
            self.places.append(Place(entry["token"], entry["logprob"], likeliest))
        if piece["finish_reason"]:
            self.ending = piece["finish_reason"], piece["stop_reason"]


@dataclass
class Answer:
    choices: dict[int, Choice] = field(default_factory=dict)
    prompt_tokens: int = 0
    cached_tokens: int = field(default=0, compare=False)


def read_answer(body: bytes) -> Answer:
    """From a whole reply or a stream. Raises ValueError unless it is complete."""
    texts = [body]
    if body.startswith(b"data: "):
        *texts, done = (event.removeprefix(b"data: ") for event in body.rstrip().split(b"\n\n"))
        if done != b"[DONE]":
            raise ValueError("the stream has no end")
    answer, counted = Answer(), 0
    for chunk in map(json.loads, texts):
        if "error" in chunk:
            raise ValueError(f"the stream failed: {chunk['error']}")
        for piece in chunk["choices"]:
            answer.choices.setdefault(piece["index"], Choice()).add(piece)
        if usage := chunk.get("usage"):
            answer.prompt_tokens, counted = usage["prompt_tokens"], usage["completion_tokens"]
            answer.cached_tokens = usage["prompt_tokens_details"]["cached_tokens"]
    tokens = sum(len(choice.places) for choice in answer.choices.values())
    if not 0 < tokens == counted:
        raise ValueError(f"it has logprobs for {tokens} tokens, and its usage counts {counted}")
    if not all(choice.ending for choice in answer.choices.values()):
        raise ValueError("a choice has no finish_reason")
    return answer


def distance(one: Place, other: Place) -> float:
    """The least by which some logprob must differ. An unlisted token is below the likeliest."""

    def one_way(seen: Place, beside: Place) -> float:
        known = {**beside.likeliest, beside.token: beside.logprob}
        # Completions also list the chosen token, however unlikely it is.
        floor = min(heapq.nlargest(LIKELIEST, beside.likeliest.values()))
        return max(
            abs(logprob - known[token]) if token in known else logprob - floor
            for token, logprob in [*seen.likeliest.items(), (seen.token, seen.logprob)]
        )

    return max(0, one_way(one, other), one_way(other, one))


@dataclass
class Comparison:
    """Compares answers, and keeps count over all of them."""

    tolerance: float
    tokens: int = 0
    compared: int = 0  # The tokens up to where choices part.
    largest: float = 0
    draws: int = 0
    parted_draws: int = 0

    def fault(self, answer: Answer, solo: Answer, sampled: bool) -> str | None:
        if (answer.prompt_tokens, answer.choices.keys()) != (
            solo.prompt_tokens,
            solo.choices.keys(),
        ):
            return "the prompt's length or the number of choices differs"
        faults = (self._fault(answer.choices[i], solo.choices[i], sampled) for i in solo.choices)
        return next(filter(None, faults), None)

    def too_many_draws_parted(self) -> bool:
        return self.parted_draws > math.ceil(2 * self.tolerance * self.draws)

    def _fault(self, choice: Choice, solo: Choice, sampled: bool) -> str | None:
        self.tokens += len(choice.places)
        for number, (place, alone) in enumerate(zip(choice.places, solo.places, strict=False)):
            apart = 0 if place == alone else distance(place, alone)
            self.largest = max(self.largest, apart)
            self.compared += 1
            self.draws += sampled
            if apart > self.tolerance:
                return f"at token {number} a logprob is off by {apart:.3g}"
            if place.token == alone.token:
                continue
            took_the_likeliest = place.logprob >= max(place.likeliest.values())
            if not self.tolerance or not (sampled or took_the_likeliest):
                return f"token {number} is {place.token}, not {alone.token}"
            self.parted_draws += sampled
            return None
        ours, its = ((each.text, len(each.places), each.ending) for each in (choice, solo))
        return None if ours == its else f"the same tokens gave {ours}, not {its}"
