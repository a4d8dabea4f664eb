import subprocess
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs" / "flags.md"


def test_the_reference_is_what_the_tables_say(bin_folder):
    probe = bin_folder / "flag_reference_probe"
    assert PAGE.read_text() == subprocess.check_output(probe, text=True), f"run {probe} > {PAGE}"
