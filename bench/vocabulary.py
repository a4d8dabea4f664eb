"""Gives a seeded tokenizer as varied a vocabulary as a trained one has.

A grammar's mask costs more the fewer prefixes tokens share, and the more of them hold quotes and
brackets. The fillers of tools/checkpoints.py, a letter and a number, would make it nearly free.
"""

from __future__ import annotations

import json
import random
import re
import string
from pathlib import Path

FILLER = re.compile(r"\u0120x\d+")


def _byte_level_alphabet() -> dict[int, int]:
    printable = {*range(33, 127), *range(161, 173), *range(174, 256)}
    others = [byte for byte in range(256) if byte not in printable]
    return {byte: 256 + index for index, byte in enumerate(others)}


def _random_token(rng: random.Random) -> str:
    """Mostly words, then other scripts, then code: about seven bytes on average."""

    def run(characters: str, most: int) -> str:
        return "".join(rng.choices(characters, k=rng.randint(1, most)))

    kind = rng.random()
    if kind < 0.55:
        word = run(string.ascii_lowercase, 10)
        return rng.choice(["", " ", " "]) + rng.choice([word, word, word.title()])
    if kind < 0.85:
        return "".join(chr(rng.randrange(0x4E00, 0x5E00)) for _ in range(rng.randint(1, 3)))
    if kind < 0.95:
        return run(string.punctuation, 1) + run(string.ascii_lowercase, 8)
    return rng.choice(["", " "]) + run(string.punctuation, 4) + rng.choice(["", "", "\n"])


def vary(tokenizer_file: Path) -> None:
    spec = json.loads(tokenizer_file.read_text())
    ids = spec["model"]["vocab"]
    rng, alphabet = random.Random(0), _byte_level_alphabet()
    for filler in [token for token in ids if FILLER.fullmatch(token)]:
        token = filler
        while token in ids:
            token = _random_token(rng).encode().decode("latin-1").translate(alphabet)
        ids[token] = ids.pop(filler)
    tokenizer_file.write_text(json.dumps(spec))
