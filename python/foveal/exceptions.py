"""What foveal raises, under vLLM's names. Each is also a ValueError or a RuntimeError."""

from __future__ import annotations

from typing import Any


class VLLMError(Exception):
    pass


class VLLMClientError(VLLMError, ValueError):
    """The caller's fault."""


class VLLMServerError(VLLMError, RuntimeError):
    """The engine has stopped, or cannot take or finish the request."""


class VLLMValidationError(VLLMClientError):
    """A bad keyword, prompt or sampling value. `parameter` names it, where that is known."""

    def __init__(self, message: str, *, parameter: str | None = None, value: Any = None) -> None:
        super().__init__(message)
        self.parameter = parameter
        self.value = value


class GenerationError(VLLMServerError):
    """A request that the engine could not finish."""


# foveal raises none of these. They are here so that `except` clauses written for vLLM still run.
class VLLMNotFoundError(VLLMClientError):
    pass


class VLLMUnprocessableEntityError(VLLMClientError):
    pass


class ChatTemplateResolutionError(VLLMClientError):
    pass


class LoRAAdapterNotFoundError(VLLMNotFoundError):
    pass
