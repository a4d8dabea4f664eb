"""What runs under each sanitizer."""

from typing import NamedTuple


class Suite(NamedTuple):
    native: list | None  # Folders of C++ tests, with `_` for `/`. None: all.
    driven: list  # Python tests that start programs.
    programs: list  # The CMake targets that those need.
    in_process: tuple = ()  # Python tests that load libfoveal.so.


SERVER = ["foveal", "report_probe", "confined_report_probe"]
THREADED = ["base", "chat", "engine", "runner", "server_http"]

WHOLE = {
    "address": Suite(None, ["tests"], ["foveal", "foveal-python", "tests"], ("tests/python",)),
    "thread": Suite(
        [*THREADED, "layers", "text_grammar"],
        ["tests/sanitizers", "tests/engine", "tests/server", "tests/parity/test_ranks.py"],
        SERVER,
    ),
}

QUICK = {
    "address": Suite(["scheduler", "server_http"], ["tests/sanitizers"], SERVER),
    "thread": Suite(["engine", "server_http"], ["tests/sanitizers"], SERVER),
}
