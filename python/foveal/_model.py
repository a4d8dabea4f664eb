"""A loaded model: what LLM and AsyncLLM share."""

from __future__ import annotations

import functools
import itertools
import os
import queue
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NoReturn, TypeVar

from foveal._library import Session
from foveal._requests import Request
from foveal.config import ModelConfig
from foveal.sampling_params import SamplingParams
from foveal.tokenizers import Tokenizer

Event = dict[str, Any]  # See src/python/events.cc.
Listener = Callable[[Event], None]
T = TypeVar("T")

# A signal that lands on another thread does not wake a waiting one.
_WAKE_SECONDS = 0.1
# Loads take turns: one that is running, or being freed, holds memory that the next would measure.
_one_load_at_a_time = threading.Lock()


def _forget_parents_load() -> None:
    """A forked child lacks the thread that may hold the lock."""
    global _one_load_at_a_time
    _one_load_at_a_time = threading.Lock()


os.register_at_fork(after_in_child=_forget_parents_load)


def _as_flags_take_them(keywords: Mapping[str, Any]) -> dict[str, Any]:
    given = dict(keywords)
    # The caller owns all requests, so `priority` is honoured. Without any, the order is the same.
    if given.get("scheduling_policy") is None:
        given["scheduling_policy"] = "priority"
    if isinstance(given.get("logits_processors"), list | tuple):
        given["logits_processors"] = [
            f"{each.__module__.partition('.')[0]}:{each.__name__}"
            if isinstance(each, type)
            else each
            for each in given["logits_processors"]
        ]
    return given


def take(source: queue.SimpleQueue[T]) -> T:
    """`get`, which Ctrl-C always interrupts."""
    while True:
        try:
            return source.get(timeout=_WAKE_SECONDS)
        except queue.Empty:
            continue


def refusal(name: str) -> Callable[..., NoReturn]:
    """A method that vLLM has and foveal does not."""

    def refuse(*_arguments: Any, **_keywords: Any) -> NoReturn:
        raise NotImplementedError(f"foveal does not support {name}()")

    return refuse


class _Runner:
    """The thread that loads the model and then hands out its events. It holds no reference to the
    Model, so that dropping the last one frees the device."""

    def __init__(self, keywords: Mapping[str, Any]) -> None:
        self.session = Session()
        self.listeners: dict[int, Listener] = {}
        self.loaded: queue.SimpleQueue[dict[str, Any] | Exception] = queue.SimpleQueue()
        self._keywords = keywords
        self._closed = False
        self.thread = threading.Thread(target=self._run, name="foveal", daemon=True)

    def close(self) -> None:
        self._closed = True
        if not self.session.is_inherited:
            self.session.call("close")

    def _run(self) -> None:
        with _one_load_at_a_time:
            if self._closed:
                return
            try:
                self.loaded.put(self.session.call("load", keywords=self._keywords))
            except Exception as error:
                self.loaded.put(error)
                return
            if self._closed:
                self.close()
        try:
            while (events := self.session.call("poll")) is not None:
                while events:
                    self._hand_out(events.pop(0))
        finally:
            self.close()
            ending = {"message": "the model has been shut down", "is_callers": False}
            for number in list(self.listeners):
                self._hand_out({"id": number, "choices": [], "error": ending})

    def _hand_out(self, event: Event) -> None:
        is_last = "finish" in event or "error" in event
        if listener := (self.listeners.pop if is_last else self.listeners.get)(event["id"], None):
            listener(event)


class Model:
    def __init__(self, keywords: Mapping[str, Any]) -> None:
        self._runner = runner = _Runner(_as_flags_take_them(keywords))
        self.call = runner.session.call
        self.close = weakref.finalize(self, runner.close)
        self._numbers = itertools.count()
        try:
            runner.thread.start()
            loaded = take(runner.loaded)
        except BaseException:
            self.call("abandon_load")
            self.close()
            raise
        if isinstance(loaded, Exception):
            raise loaded
        self.config = ModelConfig(**loaded["config"])
        self._default_sampling = loaded["default_sampling"]
        self._tokenizer_files = loaded["tokenizer_folder"], loaded["chat_template"]

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer(*self._tokenizer_files)

    def default_sampling_params(self) -> SamplingParams:
        return SamplingParams.from_optional(
            **{name: value for name, value in self._default_sampling.items() if value is not None}
        )

    def next_number(self) -> int:
        return next(self._numbers)

    def submit(
        self, number: int, request_id: str, request: Request, stream: bool, listener: Listener
    ) -> None:
        """`listener` is called on another thread, and must not block. Unless this raises, its last
        event has "finish" or "error"."""
        self._runner.listeners[number] = listener
        try:
            self.call(
                "generate",
                request.attachments,
                id=number,
                request_id=request_id,
                stream=stream,
                body=request.body,
                media=request.media,
                **request.template,
            )
        except BaseException:
            self.forget(number)
            raise

    def cancel(self, number: int) -> None:
        """The request ends soon, and its listener hears of that."""
        self.call("cancel", id=number)

    def forget(self, number: int) -> None:
        """Cancels a request whose end nobody waits for."""
        if self._runner.listeners.pop(number, None) and not self._runner.session.is_inherited:
            self.cancel(number)

    def count_unfinished(self) -> int:
        return len(self._runner.listeners)

    def failure(self) -> str | None:
        """Why the model takes no more requests, if so."""
        try:
            return self.call("failure")  # type: ignore[no-any-return]
        except RuntimeError as error:
            return str(error)
