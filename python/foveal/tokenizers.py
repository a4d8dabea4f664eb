"""The model's tokenizer, under the names that transformers uses."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, overload

from foveal._library import Session
from foveal._pixels import dimensions, is_pil_image
from foveal._requests import template_settings


class Encoding(dict[str, Any]):
    @property
    def input_ids(self) -> Any:
        return self["input_ids"]

    @property
    def attention_mask(self) -> Any:
        return self["attention_mask"]


def _without_media(value: Any) -> Any:
    """Messages as transformers takes them hold their images, which no template reads."""
    if isinstance(value, Mapping):
        return {key: _without_media(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [_without_media(item) for item in value]
    return "" if is_pil_image(value) or (dimensions(value) or 0) > 1 else value


class Tokenizer:
    """It needs no model, so it also works in a forked worker, or pickled. For anything more, give
    `name_or_path` to transformers' AutoTokenizer."""

    def __init__(self, folder: str, chat_template: str | None = None) -> None:
        self.name_or_path = folder
        self._chat_template = chat_template
        self._session: Session | None = None
        described = self._call("describe")
        self._spellings: list[str] = described["spellings"]
        self._named: dict[str, str] = described["named_tokens"]
        self.all_special_ids: list[int] = described["special_ids"]
        self.all_special_tokens = [self._spellings[token] for token in self.all_special_ids]
        self.bos_token, self.bos_token_id = self._named_token("bos_token")
        self.eos_token, self.eos_token_id = self._named_token("eos_token")
        self.pad_token, self.pad_token_id = self._named_token("pad_token")
        self.unk_token, self.unk_token_id = self._named_token("unk_token")

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_session": None}

    def _call(self, method: str, **arguments: Any) -> Any:
        if self._session is None or self._session.is_inherited:
            session = Session()
            session.call(
                "open_tokenizer", folder=self.name_or_path, chat_template=self._chat_template
            )
            self._session = session
        return self._session.call(method, **arguments)

    def _named_token(self, name: str) -> tuple[str | None, int | None]:
        spelling = self._named.get(name)
        return spelling, self._ids.get(spelling or "")

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {spelling: token for token, spelling in enumerate(self._spellings) if spelling}

    def __len__(self) -> int:
        return len(self._spellings)

    @property
    def vocab_size(self) -> int:
        """Added tokens included."""
        return len(self)

    def get_vocab(self) -> dict[str, int]:
        return dict(self._ids)

    def encode(self, text: str, add_special_tokens: bool = True) -> list[int]:
        return list(self._call("encode", text=text, add_special_tokens=add_special_tokens))

    def __call__(self, text: str | Sequence[str], add_special_tokens: bool = True) -> Encoding:
        if isinstance(text, str):
            ids = self.encode(text, add_special_tokens)
            return Encoding(input_ids=ids, attention_mask=[1] * len(ids))
        rows = [self.encode(each, add_special_tokens) for each in text]
        return Encoding(input_ids=rows, attention_mask=[[1] * len(row) for row in rows])

    def tokenize(self, text: str) -> list[str]:
        return [self._spellings[token] for token in self.encode(text, False)]

    def decode(self, token_ids: int | Sequence[int], skip_special_tokens: bool = False) -> str:
        ids = [token_ids] if isinstance(token_ids, int) or dimensions(token_ids) == 0 else token_ids
        return str(self._call("decode", token_ids=ids, skip_special_tokens=skip_special_tokens))

    def batch_decode(
        self, sequences: Iterable[int | Sequence[int]], skip_special_tokens: bool = False
    ) -> list[str]:
        return [self.decode(ids, skip_special_tokens) for ids in sequences]

    @overload
    def convert_tokens_to_ids(self, tokens: str) -> int | None: ...
    @overload
    def convert_tokens_to_ids(self, tokens: list[str]) -> list[int | None]: ...
    def convert_tokens_to_ids(self, tokens: str | list[str]) -> int | None | list[int | None]:
        if isinstance(tokens, str):
            return self._ids.get(tokens, self.unk_token_id)
        return [self.convert_tokens_to_ids(token) for token in tokens]

    @overload
    def convert_ids_to_tokens(self, ids: int) -> str | None: ...
    @overload
    def convert_ids_to_tokens(self, ids: Iterable[int]) -> list[str | None]: ...
    def convert_ids_to_tokens(self, ids: int | Iterable[int]) -> str | None | list[str | None]:
        if isinstance(ids, Iterable):
            return [self.convert_ids_to_tokens(int(token)) for token in ids]
        return (self._spellings[ids] or None) if 0 <= ids < len(self) else None

    def apply_chat_template(
        self,
        conversation: Sequence[Any],
        *,
        tokenize: bool = True,
        chat_template: str | None = None,
        add_generation_prompt: bool = False,
        continue_final_message: bool = False,
        return_dict: bool = False,
        **variables: Any,
    ) -> Any:
        """Text or token ids, for one conversation or a list of them. Other keywords, such as
        `tools`, are variables of the template."""
        for name in ("return_tensors", "padding", "truncation", "return_assistant_tokens_mask"):
            if variables.pop(name, None):
                raise ValueError(f"{name}: foveal's tokenizer does not support it")
        if add_generation_prompt and continue_final_message:
            raise ValueError("continue_final_message cannot go with add_generation_prompt")
        template = template_settings(chat_template)
        variables = {
            "tools": None,
            "documents": None,
            **variables,
            "add_generation_prompt": add_generation_prompt,
            "continue_final_message": continue_final_message,
        }

        def render(messages: Sequence[Any]) -> Any:
            given = {**variables, "messages": _without_media(messages)}
            return self._call("render", variables=given, **template)

        is_batch = bool(conversation) and isinstance(conversation[0], list | tuple)
        text = [render(each) for each in conversation] if is_batch else render(conversation)
        if not tokenize:
            return text
        encoding = self(text, add_special_tokens=False)
        return encoding if return_dict else encoding.input_ids
