"""Keeps a bundled library's symbols from mixing with those of another copy in the same process.

A private file name is not enough. Once torch has loaded its libstdc++ globally, the loader takes
symbols from both, and streams then read every number as 0.
"""

from __future__ import annotations

import struct
from collections.abc import Iterator
from typing import NamedTuple

# Every symbol of these has a version, and a newer copy cannot share state with an older one.
ISOLATED = ("libstdc++.so", "libgcc_s.so", "libssl.so", "libcrypto.so")

SHT_DYNSYM, SHT_GNU_VERDEF, SHT_GNU_VERNEED = 11, 0x6FFFFFFD, 0x6FFFFFFE
STB_GLOBAL, STB_GNU_UNIQUE = 1, 10
SYMBOL_BYTES = 24


class Section(NamedTuple):
    kind: int
    offset: int
    size: int
    link: int


def word(file: bytearray, offset: int) -> int:
    return int.from_bytes(file[offset : offset + 4], "little")


def read_sections(file: bytearray) -> list[Section]:
    if not file.startswith(b"\x7fELF\x02\x01"):
        raise ValueError("not a 64-bit little-endian ELF file")
    start, size, count = struct.unpack_from("<Q10xHH", file, 0x28)
    return [
        Section(*struct.unpack_from("<4xI16xQQI", file, start + i * size)) for i in range(count)
    ]


def chain(file: bytearray, entry: int, next_field: int) -> Iterator[int]:
    yield entry
    while step := word(file, entry + next_field):
        entry += step
        yield entry


def version_hashes(file: bytearray, sections: list[Section], name: str) -> Iterator[int]:
    """Where the file has the hash of a version that an ISOLATED library defines."""
    for section in sections:
        if section.kind == SHT_GNU_VERDEF and name.startswith(ISOLATED):
            yield from (entry + 8 for entry in chain(file, section.offset, 16))
        if section.kind == SHT_GNU_VERNEED:
            for entry in chain(file, section.offset, 12):
                start = sections[section.link].offset + word(file, entry + 4)
                if file[start : file.index(0, start)].decode().startswith(ISOLATED):
                    yield from chain(file, entry + word(file, entry + 8), 12)


def isolate(content: bytes, name: str) -> bytes:
    """Apply it to every file of a bundle. `name` is the one that others link it by."""
    file = bytearray(content)
    sections = read_sections(file)
    # The loader matches a version by its stored hash as well as its name.
    for offset in [*version_hashes(file, sections, name)]:
        file[offset + 3] ^= 0x08
    # It keeps one instance of a unique symbol for the whole process, whatever its version.
    for table in (each for each in sections if each.kind == SHT_DYNSYM):
        for info in range(table.offset + 4, table.offset + table.size, SYMBOL_BYTES):
            if file[info] >> 4 == STB_GNU_UNIQUE:
                file[info] = STB_GLOBAL << 4 | file[info] & 0xF
    return bytes(file)
