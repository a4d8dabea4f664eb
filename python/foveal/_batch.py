"""The requests of one call of LLM, and their progress bar."""

from __future__ import annotations

import contextlib
import queue
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any

from foveal._library import as_validation_error
from foveal._model import Event, Model, take
from foveal._requests import Request
from foveal._transcript import Transcript
from foveal.outputs import RequestOutput

UseTqdm = bool | Callable[..., Any]

# Until it is accepted, a request holds a full-size copy of its images.
_MOST_UNCHECKED = 16


class Progress(contextlib.AbstractContextManager["Progress"]):
    def __init__(self, total: int, use_tqdm: UseTqdm) -> None:
        if use_tqdm is True:
            from tqdm.auto import tqdm

            use_tqdm = tqdm
        self._bar = None
        if callable(use_tqdm):
            self._bar = use_tqdm(total=total, desc="Processed prompts", dynamic_ncols=True)
        self._start = time.monotonic()
        self._read = self._written = 0

    def count(self, output: RequestOutput) -> None:
        if self._bar is None:
            return
        self._read += len(output.prompt_token_ids or ())
        self._written += sum(len(choice.token_ids) for choice in output.outputs)
        seconds = time.monotonic() - self._start
        self._bar.postfix = (
            f"est. speed input: {self._read / seconds:.2f} toks/s, "
            f"output: {self._written / seconds:.2f} toks/s"
        )
        self._bar.update(1)

    def __exit__(self, *_details: object) -> None:
        if self._bar is not None:
            self._bar.close()


def attach_outputs(error: BaseException, outputs: list[Any]) -> None:
    """Gives `error` the attribute `outputs`, so that a call that raises loses no finished work."""
    vars(error)["outputs"] = outputs
    finished = sum(output is not None for output in outputs)
    if finished and sys.version_info >= (3, 11):
        error.add_note(
            f"{finished} of {len(outputs)} prompts had finished; this exception's `outputs` has "
            "them, with None for the others"
        )


class Batch(contextlib.AbstractContextManager["Batch"]):
    """A prompt that is refused raises. That, or Ctrl-C, cancels them all on leaving the context."""

    def __init__(self, model: Model, *, any_failure_raises: bool = False) -> None:
        self._model = model
        self._any_failure_raises = any_failure_raises
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        self._transcripts: dict[int, Transcript] = {}
        self._unchecked: dict[int, str] = {}  # The name that errors give each prompt.
        self._uncounted: list[RequestOutput] = []
        self._unfinished = 0

    @property
    def request_ids(self) -> list[str]:
        return [str(number) for number in self._transcripts]

    @property
    def transcripts(self) -> list[Transcript]:
        return list(self._transcripts.values())

    def add(self, place: str, make_request: Callable[[], Request]) -> None:
        with as_validation_error(place):
            request = make_request()
        # Media is known by its uuid once the request that brought it has been accepted.
        self.wait_until_checked(0 if request.needs_cached_media else _MOST_UNCHECKED)
        number = self._model.next_number()
        self._transcripts[number] = Transcript(str(number), request)
        self._unchecked[number] = place
        self._unfinished += 1
        with as_validation_error(place):
            self._model.submit(number, str(number), request, False, self._events.put)

    def wait_until_checked(self, but: int = 0) -> None:
        while len(self._unchecked) > but:
            self._read_event()

    def report(self, progress: Progress) -> None:
        for output in self._uncounted:
            progress.count(output)
        self._uncounted.clear()

    def wait(self, progress: Progress) -> list[RequestOutput]:
        self.report(progress)
        while self._unfinished:
            self._read_event()
            self.report(progress)
        return [transcript.so_far() for transcript in self._transcripts.values()]

    def cancel(self) -> None:
        for number in reversed(self._transcripts):  # Last first, so that no waiting one starts.
            self._model.forget(number)

    def finished_outputs(self) -> list[RequestOutput | None]:
        """After `cancel`: each prompt's output, or None if it had not finished."""
        while not self._events.empty():
            event = self._events.get()
            transcript = self._transcripts[event["id"]]
            # Ctrl-C may have struck while the event that starts it was being read.
            if transcript.started or "prompt_tokens" in event:
                transcript.add(event)
        return [each.so_far() if each.finished else None for each in self._transcripts.values()]

    def __exit__(self, kind: object, *_details: object) -> None:
        if kind is not None:
            self.cancel()

    def _read_event(self) -> None:
        event = take(self._events)
        number = event["id"]
        transcript = self._transcripts[number]
        transcript.add(event)
        place = self._unchecked.pop(number, "")
        if transcript.error and (
            self._any_failure_raises or not transcript.started or self._model.failure()
        ):
            with as_validation_error(place):
                raise transcript.error
        if transcript.error:
            warnings.warn(f"request {number} failed: {transcript.error}", RuntimeWarning, 1)
            transcript.cut_short("error")
        if transcript.finished:
            self._unfinished -= 1
            self._uncounted.append(transcript.so_far())
