"""The forms of a prompt."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict


class _PromptOptions(TypedDict, total=False):
    multi_modal_data: Mapping[str, Any] | None
    """Under "image" and "video", one item or a list. The prompt has one placeholder for each."""
    multi_modal_uuids: Mapping[str, Sequence[str | None] | str] | None
    """Names for those items. Once an item is cached, its name may stand beside None."""
    mm_processor_kwargs: Mapping[str, Any] | None
    cache_salt: str


class TextPrompt(_PromptOptions):
    prompt: str


class TokensPrompt(_PromptOptions):
    prompt_token_ids: list[int]


PromptType = str | list[int] | TextPrompt | TokensPrompt
