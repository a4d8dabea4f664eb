"""A model's settings as an object."""

from __future__ import annotations

import argparse
import dataclasses
from typing import Any, TypeVar

from foveal._keywords import EngineFields

Args = TypeVar("Args", bound="EngineArgs")


@dataclasses.dataclass
class EngineArgs(EngineFields):
    """A field for each keyword of LLM. None stands for the default."""

    @classmethod
    def add_cli_args(cls, parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
        """Adds a flag for each field. The values are checked when the model is loaded."""
        for field in dataclasses.fields(cls):
            kind = str(field.type).removesuffix(" | None")
            reading: dict[str, Any] = {
                "bool": {"action": argparse.BooleanOptionalAction},
                "int": {"type": int},
                "float": {"type": float},
                "str | Sequence[str]": {"nargs": "+"},
            }.get(kind, {})  # type: ignore[assignment]
            parser.add_argument("--" + field.name.replace("_", "-"), **reading)
        return parser

    @classmethod
    def from_cli_args(cls: type[Args], args: argparse.Namespace) -> Args:
        return cls(
            **{field.name: getattr(args, field.name, None) for field in dataclasses.fields(cls)}
        )


class AsyncEngineArgs(EngineArgs):
    pass
