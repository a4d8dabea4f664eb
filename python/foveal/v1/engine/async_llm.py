"""Streaming generation for asyncio programs."""

from __future__ import annotations

import asyncio
import contextlib
from collections.abc import AsyncGenerator, Iterable, Mapping
from typing import Any

from foveal._library import as_validation_error
from foveal._model import Event, Model, refusal
from foveal._requests import add_prompt, new_request
from foveal._transcript import Transcript
from foveal.engine.arg_utils import EngineArgs
from foveal.inputs import PromptType
from foveal.outputs import RequestOutput
from foveal.sampling_params import RequestOutputKind, SamplingParams
from foveal.tokenizers import Tokenizer


class AsyncLLM:
    """A loaded model whose requests are asynchronous generators. Loading blocks."""

    def __init__(self, engine_args: EngineArgs) -> None:
        self._model = Model(vars(engine_args))
        self.model_config = self._model.config
        self._open: dict[int, str] = {}  # Request ids, until they end or are aborted.

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs) -> AsyncLLM:
        return cls(engine_args)

    async def generate(
        self,
        prompt: PromptType,
        sampling_params: SamplingParams,
        request_id: str,
        *,
        lora_request: None = None,
        tokenization_kwargs: Mapping[str, Any] | None = None,
        priority: int = 0,
        data_parallel_rank: int | None = None,
    ) -> AsyncGenerator[RequestOutput, None]:
        """Yields what `sampling_params.output_kind` asks for. Closing the generator, or cancelling
        its task, cancels the request. A bad prompt raises ValueError."""
        loop = asyncio.get_running_loop()
        events: asyncio.Queue[Event] = asyncio.Queue()

        def listen(event: Event) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(events.put_nowait, event)

        with as_validation_error():
            request = new_request(sampling_params, lora_request, priority, tokenization_kwargs)
        request.body["data_parallel_rank"] = data_parallel_rank
        kind = sampling_params.output_kind
        number = self._model.next_number()
        self._open[number] = request_id
        try:
            with as_validation_error():
                if isinstance(prompt, Mapping) and prompt.get("multi_modal_data"):
                    await asyncio.to_thread(add_prompt, request, prompt)
                else:
                    add_prompt(request, prompt)
            transcript = Transcript(request_id, request)
            streams = kind != RequestOutputKind.FINAL_ONLY
            self._model.submit(number, str(request_id), request, streams, listen)
            del request  # It holds a copy of the images.
            if number not in self._open:
                self._model.cancel(number)

            ended: set[int] = set()
            while not transcript.finished:
                if not await self._catch_up(number, transcript, events):
                    continue
                is_delta = kind == RequestOutputKind.DELTA
                yield transcript.take_delta(ended) if is_delta else transcript.so_far()
        finally:
            self._open.pop(number, None)
            self._model.forget(number)

    async def _catch_up(
        self, number: int, transcript: Transcript, events: asyncio.Queue[Event]
    ) -> bool:
        """Reads every event that has come, and says whether there is anything to yield."""
        has_news = False
        while True:
            event = await events.get()
            transcript.add(event)
            has_news |= bool(event["choices"])
            # The last choice's end is held back until the request's own, which follows at once.
            if events.empty() and (not transcript.is_ending or transcript.error):
                break
        if transcript.error:
            if number in self._open:
                raise transcript.error
            transcript.cut_short("abort")
        return has_news or transcript.finished

    async def abort(self, request_id: str | Iterable[str]) -> None:
        """The generator's last output has the finish reason "abort"."""
        wanted = {request_id} if isinstance(request_id, str) else set(request_id)
        for number, name in list(self._open.items()):
            if name in wanted:
                del self._open[number]
                self._model.cancel(number)

    @property
    def tokenizer(self) -> Tokenizer:
        return self._model.tokenizer

    def get_tokenizer(self) -> Tokenizer:
        return self._model.tokenizer

    def get_num_unfinished_requests(self) -> int:
        return self._model.count_unfinished()

    async def reset_prefix_cache(self) -> bool:
        return bool(await asyncio.to_thread(self._model.call, "reset_prefix_cache"))

    async def reset_mm_cache(self) -> None:
        self._model.call("reset_mm_cache")

    async def check_health(self) -> None:
        if failure := self._model.failure():
            raise RuntimeError(failure)

    @property
    def errored(self) -> bool:
        return self._model.failure() is not None

    @property
    def is_running(self) -> bool:
        return not self.errored

    @property
    def is_stopped(self) -> bool:
        return self.errored

    def shutdown(self) -> None:
        """Frees the model. Open requests raise RuntimeError."""
        self._model.close()

    add_lora = refusal("add_lora")
    collective_rpc = refusal("collective_rpc")
    encode = refusal("encode")
    pause_generation = refusal("pause_generation")
    sleep = refusal("sleep")
    start_profile = refusal("start_profile")
    wake_up = refusal("wake_up")
