import argparse
from pathlib import Path

from tools.families import Size, recipes

parser = argparse.ArgumentParser(
    prog="python -m tools.families",
    description="Writes a seeded checkpoint; one of full size gets no weights.",
)
parser.add_argument("name", choices=recipes())
parser.add_argument("folder", type=Path)
args = parser.parse_args()
recipe = recipes()[args.name]
(recipe.write_without_weights if recipe.size is Size.FULL else recipe.write)(args.folder)
