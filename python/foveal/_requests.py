"""Prompts and conversations as the requests that src/python/call_reader.cc reads.

Only what JSON cannot carry is checked here. The server's own checks do the rest.
"""

from __future__ import annotations

import base64
import dataclasses
import itertools
import numbers
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from foveal._library import plain
from foveal._pixels import (
    Pixels,
    animation_pixels,
    dimensions,
    frame_pixels,
    image_pixels,
    is_animation,
    is_pil_image,
)
from foveal.sampling_params import SamplingParams

_PROMPT_KEYS = (
    "prompt",
    "prompt_token_ids",
    "multi_modal_data",
    "multi_modal_uuids",
    "mm_processor_kwargs",
    "cache_salt",
)
# What a video's part may say of its frames, in place of their metadata.
_CLIP_KEYS = (
    "sample_fps",
    "frames_indices",
    "total_num_frames",
    "duration",
    "min_frames",
    "max_frames",
    "max_duration",
)
_TOKENIZATION_KEYS = ("add_special_tokens", "truncate_prompt_tokens", "truncation_side")
_UNSUPPORTED_PARAMS = (
    "prompt_logprob_token_ids",
    "skip_reading_prefix_cache",
    "watermarking",
)
_PARAMS_OF_PYTHON_ALONE = ("output_kind", "flat_logprobs", "skip_clone")


@dataclasses.dataclass
class Request:
    params: SamplingParams
    body: dict[str, Any]
    text: str | None = None
    template: dict[str, Any] = dataclasses.field(default_factory=dict)
    media: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    attachments: list[bytes] = dataclasses.field(default_factory=list)
    needs_cached_media: bool = False

    def attach(self, frames: list[Pixels], **description: Any) -> None:
        shapes = [(each.width, each.height, each.channels, each.is_cmyk) for each in frames]
        self.media.append({"frames": shapes, **description})
        self.attachments += [data for frame in frames for data in (frame.samples, frame.icc)]

    def attach_image(self, image: Any, name: str, **description: Any) -> None:
        if not is_animation(image):
            return self.attach([image_pixels(image, name)], **description)
        frames, fps = animation_pixels(image, name)
        video = {"fps": fps, "do_sample_frames": True}
        return self.attach(frames, metadata={"video": video}, **description)


def _as_dict(value: Any, field: str) -> dict[str, Any]:
    if value is not None and not isinstance(value, Mapping):
        raise ValueError(f"{field}: must be a dict, not a {type(value).__name__}")
    return dict(value or {})


def _refuse_other_keys(given: Mapping[str, Any], known: Sequence[str], field: str) -> None:
    for key, value in given.items():
        if key not in known and value is not None:
            raise ValueError(f"{field}: {key!r} is not supported; use {', '.join(known)}")


def refuse_lora(lora_request: Any) -> None:
    if lora_request is not None:
        raise ValueError("lora_request: foveal does not support LoRA; merge the adapter instead")


def new_request(params: Any, lora_request: Any, priority: Any, tokenization_kwargs: Any) -> Request:
    """Everything but the prompt."""
    if not isinstance(params, SamplingParams):
        raise ValueError(f"sampling_params: must be SamplingParams, not a {type(params).__name__}")
    refuse_lora(lora_request)
    body = {field.name: getattr(params, field.name) for field in dataclasses.fields(params)}
    for name in _UNSUPPORTED_PARAMS:
        value = body.pop(name)
        if dimensions(value) is not None or value:
            raise ValueError(f"{name}: foveal does not support it; leave it out")
    for name in _PARAMS_OF_PYTHON_ALONE:
        del body[name]
    body["vllm_xargs"] = _as_dict(body.pop("extra_args"), "extra_args")
    _refuse_other_keys(body["vllm_xargs"], ("no_repeat_ngram_size", "debug"), "extra_args")
    if body["logprobs"] is None and params.logprob_token_ids:
        body["logprobs"] = 0
    body["logit_bias"] = {
        str(token): bias for token, bias in _as_dict(params.logit_bias, "logit_bias").items()
    }
    if params.structured_outputs is not None and dataclasses.is_dataclass(
        params.structured_outputs
    ):
        constraint = vars(params.structured_outputs).items()
        body["structured_outputs"] = {
            name: value for name, value in constraint if value is not None and value is not False
        }
    return Request(params, {**read_tokenization(tokenization_kwargs), **body, "priority": priority})


def read_tokenization(tokenization_kwargs: Any) -> dict[str, Any]:
    tokenization = _as_dict(tokenization_kwargs, "tokenization_kwargs")
    most = tokenization.pop("max_length", None) if "truncation" in tokenization else None
    if tokenization.pop("truncation", None):  # As transformers spells it.
        tokenization.setdefault("truncate_prompt_tokens", most or -1)
    _refuse_other_keys(tokenization, _TOKENIZATION_KEYS, "tokenization_kwargs")
    return tokenization


def list_prompts(prompts: Any) -> list[Any]:
    if isinstance(prompts, str | bytes | Mapping) or not hasattr(prompts, "__iter__"):
        return [prompts]
    listed = list(prompts)
    return [listed] if listed and isinstance(listed[0], numbers.Integral) else listed


def add_prompt(request: Request, prompt: Any, mm_processor_kwargs: Any = None) -> Request:
    if isinstance(prompt, str):
        prompt = {"prompt": prompt}
    elif isinstance(prompt, list | tuple) or dimensions(prompt) == 1:
        prompt = {"prompt_token_ids": prompt}
    elif not isinstance(prompt, Mapping):
        raise ValueError(
            f"a prompt must be a string, token ids or a dict, not a {type(prompt).__name__}"
        )
    _refuse_other_keys(prompt, _PROMPT_KEYS, "prompt")
    request.text, tokens = prompt.get("prompt"), prompt.get("prompt_token_ids")
    if tokens is None:
        if not isinstance(request.text, str):
            raise ValueError('a prompt needs "prompt", a string, or "prompt_token_ids"')
    else:
        tokens = plain(tokens) if not isinstance(tokens, str) else [tokens]
        if not isinstance(tokens, list) or not tokens or isinstance(tokens[0], str | list | tuple):
            raise ValueError("prompt_token_ids: must be a list of one or more integers")

    processing = {
        **_as_dict(mm_processor_kwargs, "mm_processor_kwargs"),
        **_as_dict(prompt.get("mm_processor_kwargs"), "mm_processor_kwargs"),
    }
    _add_media(request, prompt, processing)
    request.body.update(
        prompt=request.text if tokens is None else tokens,
        mm_processor_kwargs=processing,
        cache_salt=prompt.get("cache_salt"),
    )
    return request


def _is_image(value: Any) -> bool:
    return is_pil_image(value) or dimensions(value) in (2, 3)


def _has_metadata(video: Any) -> bool:
    if not isinstance(video, list | tuple) or len(video) != 2:
        return False
    second = video[1]
    is_metadata = isinstance(second, Mapping) or dataclasses.is_dataclass(second)
    return is_metadata or (second is None and isinstance(video, tuple))


def _items_of(kind: str, data: Any) -> list[Any]:
    """The images or videos that one value of `multi_modal_data` stands for."""
    if data is None:
        return []
    if dimensions(data) == (4 if kind == "image" else 5):
        return list(data)
    if not isinstance(data, list | tuple):
        return [data]
    if kind == "video" and (_has_metadata(data) or (data and _is_image(data[0]))):
        return [data]
    return list(data)


def _add_media(request: Request, prompt: Mapping[str, Any], processing: dict[str, Any]) -> None:
    data = _as_dict(prompt.get("multi_modal_data"), "multi_modal_data")
    uuids = _as_dict(prompt.get("multi_modal_uuids"), "multi_modal_uuids")
    _refuse_other_keys(data, ("image", "video"), "multi_modal_data")
    _refuse_other_keys(uuids, ("image", "video"), "multi_modal_uuids")
    for kind in ("image", "video"):
        items, names = _items_of(kind, data.get(kind)), uuids.get(kind)
        names = [names] if isinstance(names, str) else names or []
        if not isinstance(names, Sequence) or (items and names and len(names) != len(items)):
            raise ValueError(
                f"multi_modal_uuids.{kind}: must list a string or None for each of the "
                f"{len(items)} in multi_modal_data"
            )
        for i, (item, uuid) in enumerate(itertools.zip_longest(items, names)):
            field = f"multi_modal_data.{kind}[{i}]"
            description = {"kind": kind, "field": field, "uuid": uuid}
            if item is None and uuid:
                request.media.append(description)
                request.needs_cached_media = True
            elif kind == "image":
                request.attach_image(item, field, **description)
            else:
                _attach_video(request, item, _names_rate(processing), **description)


def _names_rate(settings: Any) -> bool:
    """Whether keyword arguments, or a part, give the rate at which frames were sampled."""
    return isinstance(settings, Mapping) and (
        settings.get("fps") is not None or _names_rate(settings.get("videos_kwargs"))
    )


def _attach_video(request: Request, video: Any, has_rate: bool, **description: Any) -> None:
    frames, metadata = video if _has_metadata(video) else (video, None)
    pixels = frame_pixels(frames, description["field"])
    request.attach(pixels, metadata={"video": _describe_video(metadata, has_rate)}, **description)


def _describe_video(metadata: Any, has_rate: bool) -> dict[str, Any]:
    described = {} if metadata is None else plain(metadata)
    described.pop("width", None)  # transformers' VideoMetadata has these.
    described.pop("height", None)
    if isinstance(
        described.get("total_num_frames"), float
    ):  # Some loaders multiply a length by a rate.
        described["total_num_frames"] = -(-described["total_num_frames"] // 1)
    if described.get("fps") is None and described.get("duration") is None and not has_rate:
        warnings.warn(
            "a video came without its rate, so its frames count as one second apart; pass "
            '(frames, {"fps": ...}) to give the model true times',
            stacklevel=1,  # One place, so that it is shown once.
        )
    return described


def template_settings(chat_template: Any, content_format: str = "auto") -> dict[str, Any]:
    """`chat_template` is Jinja text, or a file of it."""
    if isinstance(chat_template, os.PathLike) or (
        isinstance(chat_template, str) and "{" not in chat_template
    ):
        try:
            chat_template = Path(chat_template).read_text(encoding="utf-8-sig")
        except OSError as error:
            raise ValueError(
                f"chat_template: is neither Jinja text nor a readable file: {error}"
            ) from None
    return {"chat_template": chat_template, "chat_template_content_format": content_format}


def add_conversation(
    request: Request, messages: Any, template: dict[str, Any], **settings: Any
) -> Request:
    if not isinstance(messages, list | tuple):
        raise ValueError(f"messages: must be a list, not a {type(messages).__name__}")
    request.template = template
    body = request.body
    body.update(settings, tool_choice="none")
    body["messages"] = [
        take_pixels(request, i, message, f"messages[{i}]") for i, message in enumerate(messages)
    ]
    count = body.pop("logprobs")
    if count is not None:
        body.update(logprobs=True, top_logprobs=count)
    return request


def _encode_file(holder: Mapping[str, Any], field: str) -> Mapping[str, Any]:
    """`holder`, with its `file_data` in base64 if it was given as bytes or as a Path."""
    data = holder.get("file_data")
    if isinstance(data, os.PathLike):
        holder = {"filename": ascii(Path(data).name).strip("'"), **holder}
        try:
            data = Path(data).read_bytes()
        except OSError as error:
            raise ValueError(f"{field}.file_data: cannot be read: {error}") from None
    if not isinstance(data, bytes | bytearray | memoryview):
        return holder
    return {**holder, "file_data": base64.b64encode(data).decode()}


def take_pixels(request: Request, index: int, message: Any, name: str) -> Any:
    """The message as JSON can carry it: with an empty URL in the place of images and frames that
    are objects, and files in base64."""
    if not isinstance(message, Mapping) or not isinstance(message.get("content"), list | tuple):
        return message
    parts = list(message["content"])
    for i, part in enumerate(parts):
        if not isinstance(part, Mapping):
            continue
        place, file = f"{name}.content[{i}]", part.get("file")
        if isinstance(file, Mapping):
            parts[i] = {**part, "file": _encode_file(file, f"{place}.file")}
        else:
            parts[i] = _encode_file(part, place)
        key = _key_of_pixels(part)
        pixels: Any = part.get(key)
        if key:
            kind = "video_url" if key == "video" else "image_url"
            parts[i] = {**part, key: None, "type": kind, kind: ""}
        field = f"{place}.{key}"
        if key == "video":
            frames, metadata = pixels if _has_metadata(pixels) else (pixels, None)
            written = {key.removeprefix("sample_"): part[key] for key in _CLIP_KEYS if key in part}
            pixels = frames, {**plain(metadata or {}), **written}
            has_rate = _names_rate(part) or _names_rate(request.body.get("mm_processor_kwargs"))
            _attach_video(request, pixels, has_rate, field=field, message=index, part=i)
        elif key and (pixels is not None or not part.get("uuid")):
            request.attach_image(pixels, field, message=index, part=i)
        elif part.get("uuid"):
            media = part.get("image_url") or part.get("video_url")
            url = media.get("url") if isinstance(media, Mapping) else media
            holder = file if isinstance(file, Mapping) else part
            request.needs_cached_media |= not (
                url or holder.get("file_data") or holder.get("file_url")
            )
    return {**message, "content": parts}


def _key_of_pixels(part: Mapping[str, Any]) -> str | None:
    """vLLM's `image_pil`, or transformers' `image` or `video` unless that is a URL."""
    if part.get("type", "image_pil" if "image_pil" in part else None) == "image_pil":
        return "image_pil"
    for key in ("image", "video"):
        if part.get("type", key) == key and not isinstance(part.get(key), str | Mapping | None):
            return key
    return None
