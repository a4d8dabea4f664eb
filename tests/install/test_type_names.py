"""No two sources define a type of the same name.

The linker merges the inline members of such types without a word, so one gets the other's
destructor. Whether that crashes depends on what the optimizer inlined.
"""

import re
from collections import defaultdict
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "src"
DEFINITION = re.compile(r"(?:class|struct|union|enum class) (\w+)(?: final)? ?(?::[^:]|\{)")


def linked_types(text):
    """The qualified names of the types that a source defines outside anonymous namespaces."""
    namespaces = []
    for line in text.splitlines():
        if opened := re.fullmatch(r"namespace ?([\w:]*) ?\{", line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace") and namespaces:
            namespaces.pop()
        elif (defined := DEFINITION.match(line)) and "" not in namespaces:
            yield "::".join([*namespaces, defined[1]])


def test_each_type_has_a_name_of_its_own():
    places = defaultdict(set)
    for path in SOURCES.rglob("*"):
        if path.suffix in (".h", ".cc", ".cu", ".cuh"):
            for name in linked_types(path.read_text()):
                places[name].add(str(path.relative_to(SOURCES)))
    assert "foveal::Decoder" in places
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}
