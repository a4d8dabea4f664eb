"""Writes python/foveal/_keywords.py from the flag table of a build: `make keywords`."""

from __future__ import annotations

import sys
import textwrap
from pathlib import Path

TARGET = Path(__file__).resolve().parent.parent / "python" / "foveal" / "_keywords.py"

HEAD = '''"""The engine's flags as Python types. `make keywords` writes this from the flag table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from os import PathLike
from typing import Any, TypedDict
'''
NOTES = {"accept": "No effect.", "refuse": "Only its default."}


def declaration(keyword: dict[str, str], ending: str) -> str:
    kind = {"str": "str | PathLike[str]"}.get(keyword["type"], keyword["type"])
    return f"    {keyword['name']}: {kind if kind == 'Any' else kind + ' | None'}{ending}"


def described(keyword: dict[str, str]) -> list[str]:
    if keyword["treatment"] in NOTES:
        return [declaration(keyword, f"  # {NOTES[keyword['treatment']]}")]
    default = f" Default: {keyword['default']}." if keyword["default"] else ""
    comment = textwrap.wrap(keyword["help"] + default, 92)
    return [*(f"    #: {line}" for line in comment), declaration(keyword, "")]


def render(keywords: list[dict[str, str]]) -> str:
    named = [each for each in keywords if each["name"].isidentifier() and each["name"] != "model"]
    lines = [
        HEAD,
        "",
        "class Keywords(TypedDict, total=False):",
        *(line for keyword in named for line in described(keyword)),
        "",
        "",
        "@dataclass",
        "class EngineFields:",
        "    model: str | PathLike[str] | None = None",
        "    _: KW_ONLY",
        *(declaration(keyword, " = None") for keyword in named),
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    sys.path.insert(0, str(Path(sys.argv[1], "python")))
    from foveal._library import Session

    TARGET.write_text(render(Session().call("keywords")))
