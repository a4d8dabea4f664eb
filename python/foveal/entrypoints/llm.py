"""Offline generation."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from foveal._batch import Batch, Progress, UseTqdm, attach_outputs
from foveal._keywords import Keywords
from foveal._model import Model, refusal
from foveal._pooling import PoolingMethods
from foveal._requests import (
    Request,
    add_conversation,
    add_prompt,
    list_prompts,
    new_request,
    template_settings,
)
from foveal.config import ModelConfig
from foveal.engine.arg_utils import EngineArgs
from foveal.inputs import PromptType
from foveal.outputs import RequestOutput
from foveal.sampling_params import SamplingParams
from foveal.tokenizers import Tokenizer
from foveal.v1.metrics.reader import Metric, parse_metrics

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

Conversation = Sequence[Mapping[str, Any]]
Params = SamplingParams | Sequence[SamplingParams] | None
Priority = int | Sequence[int] | None
Settings = Mapping[str, Any] | None
ContentFormat = Literal["auto", "string", "openai"]


class _Work(NamedTuple):
    """One call's prompts or conversations."""

    name: str
    items: list[Any]
    add_item: Callable[[Request, Any], Request]
    sampling_params: Params
    lora_request: None
    priority: Priority
    tokenization_kwargs: Settings


def _one_for_each(value: Any, work: _Work, name: str) -> Sequence[Any]:
    if not isinstance(value, list | tuple):
        return [value] * len(work.items)
    if len(value) != len(work.items):
        raise ValueError(
            f"{name}: has {len(value)} entries for {len(work.items)} in {work.name}; give one for "
            "all, or one for each"
        )
    return value


def _list_conversations(messages: Any) -> list[Any]:
    is_many = isinstance(messages, list | tuple) and all(
        isinstance(each, list | tuple) for each in messages
    )
    return list(messages) if is_many else [messages]


class EngineView(NamedTuple):
    """What scripts read from vLLM's `llm.llm_engine`."""

    model_config: ModelConfig

    def get_model_config(self) -> ModelConfig:
        return self.model_config


class LLM(PoolingMethods):
    """A loaded model. Every flag of `foveal serve` that is not about HTTP is a keyword.

    A bad setting or prompt raises ValueError. That and Ctrl-C cancel the requests of the one call,
    and leave the model usable. The exception's `outputs` has those that had finished. Any thread
    may call it.
    """

    def __init__(self, model: str | os.PathLike[str], **keywords: Unpack[Keywords]) -> None:
        if keywords.get("disable_log_stats") is None:
            keywords["disable_log_stats"] = True
        self._model = Model({"model": model, **keywords})
        self.model_config = self._model.config
        self.llm_engine = EngineView(self.model_config)
        self._enqueued: list[Batch] = []

    @classmethod
    def from_engine_args(cls, engine_args: EngineArgs) -> Self:
        return cls(**vars(engine_args))

    def generate(
        self,
        prompts: PromptType | Sequence[PromptType],
        sampling_params: Params = None,
        *,
        use_tqdm: UseTqdm = True,
        lora_request: None = None,
        priority: Priority = None,
        tokenization_kwargs: Settings = None,
        mm_processor_kwargs: Settings = None,
    ) -> list[RequestOutput]:
        """Continues one prompt or many, and returns a list in their order."""
        add = functools.partial(add_prompt, mm_processor_kwargs=mm_processor_kwargs)
        shared = sampling_params, lora_request, priority, tokenization_kwargs
        return self._run(_Work("prompts", list_prompts(prompts), add, *shared), use_tqdm)

    def enqueue(
        self,
        prompts: PromptType | Sequence[PromptType],
        sampling_params: Params = None,
        lora_request: None = None,
        priority: Priority = None,
        use_tqdm: UseTqdm = True,
        tokenization_kwargs: Settings = None,
        mm_processor_kwargs: Settings = None,
    ) -> list[str]:
        """`generate`, but it returns the requests' ids as soon as all are accepted."""
        add = functools.partial(add_prompt, mm_processor_kwargs=mm_processor_kwargs)
        shared = sampling_params, lora_request, priority, tokenization_kwargs
        return self._enqueue(_Work("prompts", list_prompts(prompts), add, *shared))

    def chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: Params = None,
        use_tqdm: UseTqdm = True,
        lora_request: None = None,
        priority: Priority = None,
        chat_template: str | None = None,
        chat_template_content_format: ContentFormat = "auto",
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Settings = None,
        tokenization_kwargs: Settings = None,
        mm_processor_kwargs: Settings = None,
        media_io_kwargs: Settings = None,
    ) -> list[RequestOutput]:
        """Answers one conversation or many, in OpenAI's format. The text is as the model wrote it,
        reasoning and tool calls included."""
        return self._run(_chat_work(**locals()), use_tqdm)

    def enqueue_chat(
        self,
        messages: Conversation | Sequence[Conversation],
        sampling_params: Params = None,
        use_tqdm: UseTqdm = True,
        lora_request: None = None,
        priority: Priority = None,
        chat_template: str | None = None,
        chat_template_content_format: ContentFormat = "auto",
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        tools: Sequence[Mapping[str, Any]] | None = None,
        chat_template_kwargs: Settings = None,
        tokenization_kwargs: Settings = None,
        mm_processor_kwargs: Settings = None,
        media_io_kwargs: Settings = None,
    ) -> list[str]:
        """`chat`, but it returns the requests' ids as soon as all are accepted."""
        return self._enqueue(_chat_work(**locals()))

    def wait_for_completion(
        self, output_type: type[RequestOutput] | None = None, *, use_tqdm: UseTqdm = True
    ) -> list[RequestOutput]:
        """The outputs of all that was enqueued, in that order."""
        batches, self._enqueued = self._enqueued, []
        try:
            with Progress(sum(len(batch.request_ids) for batch in batches), use_tqdm) as progress:
                return [output for batch in batches for output in batch.wait(progress)]
        except BaseException as error:
            for batch in reversed(batches):
                batch.cancel()
            attach_outputs(error, [each for batch in batches for each in batch.finished_outputs()])
            raise

    def get_tokenizer(self) -> Tokenizer:
        return self._model.tokenizer

    def get_default_sampling_params(self) -> SamplingParams:
        """The model's own, which apply when a call is given none."""
        return self._model.default_sampling_params()

    def get_metrics(self) -> list[Metric]:
        return parse_metrics(self._model.call("metrics"))

    def reset_prefix_cache(self) -> bool:
        """Forgets the work done for earlier prompts, and says whether it could."""
        return bool(self._model.call("reset_prefix_cache"))

    def reset_mm_cache(self) -> None:
        """Forgets prepared images and videos, and their uuids."""
        self._model.call("reset_mm_cache")

    def shutdown(self) -> None:
        """Frees the model now, rather than when the last reference to it goes."""
        self._model.close()

    apply_model = refusal("apply_model")
    beam_search = refusal("beam_search")
    collective_rpc = refusal("collective_rpc")
    encode = refusal("encode")
    reward = refusal("reward")
    sleep = refusal("sleep")
    start_profile = refusal("start_profile")
    stop_profile = refusal("stop_profile")
    wake_up = refusal("wake_up")

    def _run(self, work: _Work, use_tqdm: UseTqdm) -> list[RequestOutput]:
        batch = Batch(self._model)
        try:
            with batch, Progress(len(work.items), use_tqdm) as progress:
                self._submit(work, batch, lambda: batch.report(progress))
                return batch.wait(progress)
        except BaseException as error:
            outputs = batch.finished_outputs()
            attach_outputs(error, outputs + [None] * (len(work.items) - len(outputs)))
            raise

    def _enqueue(self, work: _Work) -> list[str]:
        with Batch(self._model) as batch:
            self._submit(work, batch, lambda: None)
            batch.wait_until_checked()
        self._enqueued.append(batch)
        return batch.request_ids

    def _submit(self, work: _Work, batch: Batch, after_each: Callable[[], None]) -> None:
        given = work.sampling_params
        params = self.get_default_sampling_params() if given is None else given
        all_params = _one_for_each(params, work, "sampling_params")
        loras = _one_for_each(work.lora_request, work, "lora_request")
        priorities = _one_for_each(work.priority, work, "priority")

        def make_request(i: int) -> Request:
            request = new_request(all_params[i], loras[i], priorities[i], work.tokenization_kwargs)
            return work.add_item(request, work.items[i])

        for i in range(len(work.items)):
            place = f"{work.name}[{i}]" if len(work.items) > 1 else ""
            batch.add(place, functools.partial(make_request, i))
            after_each()


def _chat_work(**given: Any) -> _Work:
    """From the arguments of `chat`."""
    add = functools.partial(
        add_conversation,
        template=template_settings(given["chat_template"], given["chat_template_content_format"]),
        tools=given["tools"] or None,
        add_generation_prompt=given["add_generation_prompt"],
        continue_final_message=given["continue_final_message"],
        chat_template_kwargs=given["chat_template_kwargs"],
        mm_processor_kwargs=given["mm_processor_kwargs"],
        media_io_kwargs=given["media_io_kwargs"],
    )
    shared = {name: given[name] for name in _Work._fields[3:]}
    return _Work("conversations", _list_conversations(given["messages"]), add, **shared)
