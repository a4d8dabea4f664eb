"""Seeded random checkpoints of every family, in the layout in which each is published.

Each module here defines RECIPES, a list of Recipe.
"""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from tools.checkpoints import Config


class Size(Enum):
    TINY = "a few hundred thousand parameters, with every feature of the family"
    VARIANT = "as small, and tested only where it differs from a tiny one"
    WIDE = "a published model's widths, with a few layers"
    FULL = "a published model's shape"


@dataclass(frozen=True)
class Recipe:
    name: str
    size: Size
    config: Config
    write_metadata: Callable[[Path, Config], None]
    write_weights: Callable[[Path, str], None]  # Takes the torch device to draw them on.

    def write_without_weights(self, folder: Path) -> Path:
        """Enough for `--load-format dummy`."""
        folder.mkdir(parents=True, exist_ok=True)
        self.write_metadata(folder, self.config)
        return folder

    def write(self, folder: Path, device: str = "cpu") -> Path:
        self.write_weights(self.write_without_weights(folder), device)
        return folder


def recipes(size: Size | None = None) -> dict[str, Recipe]:
    names = (each.name for each in pkgutil.iter_modules(__path__) if each.name != "__main__")
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    found = (recipe for module in modules for recipe in module.RECIPES)
    return {recipe.name: recipe for recipe in found if size in (None, recipe.size)}
