"""Turns one request's events into outputs."""

from __future__ import annotations

import copy
import math
import time
from typing import Any

from foveal._library import exception_of
from foveal._requests import Request
from foveal.logprobs import Logprob, LogprobsOnePosition
from foveal.outputs import CompletionOutput, RequestOutput, RequestStateStats


def _logprobs(places: list[list[list[Any]]]) -> list[LogprobsOnePosition]:
    # JSON writes minus infinity as null.
    return [
        {
            token: Logprob(-math.inf if logprob is None else logprob, rank, text)
            for token, logprob, rank, text in entries
        }
        for entries in places
    ]


class Transcript:
    def __init__(self, request_id: str, request: Request) -> None:
        self.error: Exception | None = None
        self.pooled: list[float] = []  # Of a request to a pooling model.
        self._output = RequestOutput(request_id, request.text, None, None, [], False)
        self._is_chat = "messages" in request.body
        self._wants_logprobs = request.body.get("logprobs") is not None
        self._lists_tokens = bool(request.params.logprob_token_ids)
        self._wants_prompt_logprobs = request.params.prompt_logprobs is not None
        self._n = request.params.n
        self._tokens = 0
        self._arrival = time.time(), time.monotonic()

    @property
    def started(self) -> bool:
        """Whether the request has passed every check."""
        return self._output.prompt_token_ids is not None

    @property
    def finished(self) -> bool:
        return self._output.finished

    @property
    def is_ending(self) -> bool:
        """Whether every choice has ended, though the request has not yet."""
        choices = self._output.outputs
        return self.started and not self.finished and all(each.finished() for each in choices)

    def add(self, event: dict[str, Any]) -> None:
        output = self._output
        if "prompt_tokens" in event:
            output.prompt_token_ids = event["prompt_tokens"]
            output.prompt = event["prompt"] if self._is_chat else output.prompt
            output.media = event.get("media")
            output.prompt_logprobs = [None] if self._wants_prompt_logprobs else None
            self._open_choices()
        for delta in event["choices"]:
            self._add_delta(delta)
        if "finish" in event:
            self._finish(event["finish"])
        if "error" in event:
            self.error = exception_of(event["error"])

    def cut_short(self, reason: str) -> None:
        self._open_choices()
        for choice in self._output.outputs:
            choice.finish_reason = choice.finish_reason or reason
        self._output.finished = True

    def so_far(self) -> RequestOutput:
        if self.finished:
            return self._output
        output = copy.copy(self._output)
        output.outputs = [copy.copy(choice) for choice in output.outputs]
        for choice in output.outputs:
            choice.token_ids, choice.logprobs = list(choice.token_ids), copy.copy(choice.logprobs)
        return output

    def take_delta(self, reported: set[int]) -> RequestOutput:
        """What was added since the last call. `reported` collects the choices that have ended."""
        output = copy.copy(self._output)
        output.outputs = []
        for choice in self._output.outputs:
            if choice.index in reported or not (choice.token_ids or choice.finished()):
                continue
            output.outputs.append(copy.copy(choice))
            choice.text, choice.token_ids = "", []
            choice.logprobs = [] if self._wants_logprobs else None
            if choice.finished():
                reported.add(choice.index)
        if any(choice.index == 0 for choice in output.outputs):
            self._output.prompt_logprobs = None
        else:
            output.prompt_logprobs = None
        return output

    def _open_choices(self) -> None:
        scored = self._wants_logprobs
        self._output.outputs = self._output.outputs or [
            CompletionOutput(index, "", [], 0.0 if scored else None, [] if scored else None)
            for index in range(int(self._n))
        ]

    def _add_delta(self, delta: dict[str, Any]) -> None:
        choice = self._output.outputs[delta["index"]]
        self.pooled = delta.get("pooled", self.pooled)
        choice.text += delta["text"]
        choice.token_ids += delta["tokens"]
        choice.finish_reason = delta.get("finish_reason")
        choice.stop_reason = delta.get("stop_reason")
        self._tokens += len(delta["tokens"])
        if choice.logprobs is not None and choice.cumulative_logprob is not None:
            places = _logprobs(delta["logprobs"])
            choice.logprobs += places
            for token, place in zip(delta["tokens"], places, strict=True):
                choice.cumulative_logprob += place[token].logprob
                for other in place.keys() - {token} if self._lists_tokens else ():
                    place[other].rank = None  # Only the chosen token's is known.
        if self._output.prompt_logprobs is not None:
            self._output.prompt_logprobs += _logprobs(delta.get("prompt_logprobs", []))

    def _finish(self, finish: dict[str, Any]) -> None:
        output = self._output
        output.finished = True
        output.num_cached_tokens = finish["cached_tokens"]
        output.num_cache_creation_tokens = finish["created_cache_tokens"]
        if "prediction" in finish:
            accepted, rejected = finish["prediction"]
            output.accepted_prediction_tokens = accepted
            output.rejected_prediction_tokens = rejected
        if "times" in finish:
            queued, scheduled, first, last = finish["times"]
            output.metrics = RequestStateStats(
                num_generation_tokens=self._tokens,
                arrival_time=self._arrival[0],
                queued_ts=queued,
                scheduled_ts=scheduled,
                first_token_ts=first,
                last_token_ts=last,
                first_token_latency=first - self._arrival[1],
            )
