"""A fault is reported even by a process that has no environment, and that nobody listens to."""

import os
import subprocess

import pytest

from tests.sanitizers import reports

FAULTS = {
    "address": [
        ("overrun", "heap-buffer-overflow"),
        ("overflow", "signed integer overflow"),
        ("leak", "detected memory leaks"),
        ("overrun confined", "heap-buffer-overflow"),
        ("overflow confined", "signed integer overflow"),
    ],
    "thread": [("race", "data race"), ("race confined", "data race")],
}.get(os.environ.get("FOVEAL_SANITIZER"), [])

pytestmark = pytest.mark.skipif(not FAULTS, reason="needs a sanitizer's build")


@pytest.fixture
def reports_of(bin_folder):
    def run(words):
        program = "confined_report_probe" if "confined" in words else "report_probe"
        earlier = reports.read(bin_folder.parent)
        subprocess.run([bin_folder / program, *words.split()], env={}, stderr=subprocess.DEVNULL)
        found = reports.read(bin_folder.parent)
        for path in found.keys() - earlier.keys():
            path.unlink()
        return [text for path, text in found.items() if path not in earlier]

    return run


@pytest.mark.parametrize(("fault", "message"), FAULTS)
def test_a_fault_leaves_a_report(reports_of, fault, message):
    (report,) = reports_of(fault)
    assert message in report


@pytest.mark.parametrize("words", ["none", "none confined"])
def test_a_sound_program_leaves_none(reports_of, words):
    assert reports_of(words) == []
