"""Calls into libfoveal.so (src/python). ctypes releases the GIL for the length of each."""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import enum
import functools
import json
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence, Set
from pathlib import Path
from typing import Any

from foveal.exceptions import GenerationError, VLLMValidationError

NATIVE_FOLDER = Path(__file__).absolute().parent / "_native"


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(str(NATIVE_FOLDER / "libfoveal.so"))
    except OSError as error:
        raise ImportError(
            f"cannot load foveal's engine ({error}); install the package with pip"
        ) from None
    pointer = ctypes.c_void_p
    library.foveal_new.restype = library.foveal_call.restype = pointer
    library.foveal_delete.restype = library.foveal_free.restype = None
    library.foveal_delete.argtypes = library.foveal_free.argtypes = [pointer]
    library.foveal_call.argtypes = [pointer, ctypes.c_char_p, pointer, pointer, ctypes.c_size_t]
    return library


def plain(value: Any) -> Any:
    """What JSON holds for the other objects that callers put in settings and messages."""
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence | Set) and not isinstance(value, bytes | bytearray):
        return list(value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return dataclasses.asdict(value)
    if not isinstance(value, type):
        if hasattr(value, "tolist"):  # Arrays, tensors and their scalars.
            return value.tolist()
        if hasattr(value, "model_dump"):  # pydantic, and so the openai client's messages.
            return value.model_dump(exclude_none=True)
        if type(value).__name__ == "dtype":
            return str(value).removeprefix("torch.")
    raise ValueError(f"foveal takes plain data here, not a {type(value).__name__}")


def exception_of(error: Mapping[str, Any]) -> Exception:
    if not error["is_callers"]:
        return GenerationError(error["message"])
    return VLLMValidationError(error["message"], parameter=error.get("field") or None)


@contextlib.contextmanager
def as_validation_error(place: str = "") -> Iterator[None]:
    """Raises each ValueError as the class that vLLM's callers catch, under the name `place`."""
    try:
        yield
    except ValueError as error:
        message = f"{place}: {error}" if place else str(error)
        raise VLLMValidationError(message, parameter=getattr(error, "parameter", None)) from None


class Session:
    """The Session of src/python/session.h. Any thread of the process that made it may call it."""

    def __init__(self) -> None:
        self._library = _library()
        self._process = os.getpid()
        self._handle = self._library.foveal_new()
        if not self._handle:
            raise MemoryError
        deletion: Any = weakref.finalize(self, _delete, self._handle, self._process)
        deletion.atexit = False  # A thread may still be inside it.

    @property
    def is_inherited(self) -> bool:
        """Whether this is a forked copy, which has none of the engine's threads."""
        return os.getpid() != self._process

    def call(self, method: str, attachments: Sequence[bytes] = (), /, **arguments: Any) -> Any:
        if self.is_inherited:
            raise RuntimeError("a model cannot be used after a fork; load it in the new process")
        try:
            text = json.dumps(arguments, default=plain, allow_nan=False)
        except (TypeError, RecursionError) as error:
            raise ValueError(f"foveal takes plain data here: {error}") from None
        buffers = [text.encode(), *attachments]
        starts = (ctypes.c_char_p * len(buffers))(*buffers)
        sizes = (ctypes.c_size_t * len(buffers))(*map(len, buffers))
        address = self._library.foveal_call(
            self._handle, method.encode(), starts, sizes, len(buffers)
        )
        if not address:
            raise MemoryError
        try:
            answer = json.loads(ctypes.string_at(address))
        finally:
            self._library.foveal_free(address)
        if "error" in answer:
            raise exception_of(answer["error"])
        return answer["value"]


def _delete(handle: int, process: int) -> None:
    if os.getpid() == process:
        _library().foveal_delete(handle)
