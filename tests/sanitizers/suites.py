"""What runs under each sanitizer."""

from typing import NamedTuple


class Suite(NamedTuple):
    native: list | None  # Folders of C++ tests, with `_` for `/`. None: all.
    driven: list  # Python tests that start programs.
    programs: list  # The CMake targets that those need.
    in_process: tuple = ()  # Python tests that load libfoveal.so.


def api(*subjects):
    return [f"tests/server/api/test_{subject}.py" for subject in subjects]


SERVER = ["foveal", "report_probe", "confined_report_probe"]
HOSTED = ("tests/python", "tests/faults/test_lost_device.py::test_the_python_package_raises")
THREADED = ["base", "chat", "engine", "runner", "server_http"]

WHOLE = {
    "address": Suite(None, ["tests"], ["foveal", "foveal-python", "tests"], HOSTED),
    "thread": Suite(
        [*THREADED, "layers", "text_grammar"],
        ["tests/sanitizers", "tests/engine", "tests/server", "tests/parity/test_ranks.py"],
        SERVER,
    ),
}

QUICK = {
    "address": Suite(
        ["chat", "server_http"],
        ["tests/sanitizers", *api("every_protocol", "refusals", "spellings", "tools")],
        SERVER,
    ),
    "thread": Suite(
        ["engine", "server_http"],
        ["tests/sanitizers", *api("replies", "isolation", "queue")],
        SERVER,
    ),
}
