"""The op suite on the CUDA back end, plainly and under compute-sanitizer."""

import json
import shutil
import subprocess

import pytest


def run_suite(command, back_end, report):
    """Returns how many tests ran. None may fail or be skipped."""
    flags = [f"--gtest_filter=*{back_end}*", "--gtest_brief=1", f"--gtest_output=json:{report}"]
    result = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=900)
    assert result.returncode == 0, (result.stdout + result.stderr)[-6000:]
    suites = json.loads(report.read_text())["testsuites"]
    results = [test["result"] for suite in suites for test in suite["testsuite"]]
    assert set(results) == {"COMPLETED"}
    return len(results)


@pytest.mark.parametrize("back_end", ["cuda_bfloat16", "cuda_float16", "cuda_general"])
def test_op_suite(back_end, bin_folder, tmp_path, record_property):
    count = run_suite([bin_folder / "backends_test"], back_end, tmp_path / "report.json")
    record_property("measured", f"{count} tests agree with the reference")


@pytest.mark.parametrize("back_end", ["cuda_bfloat16", "cuda_general"])
def test_compute_sanitizer(back_end, bin_folder, tmp_path, record_property):
    sanitizer = shutil.which("compute-sanitizer") or shutil.which(
        "compute-sanitizer", path="/usr/local/cuda/bin"
    )
    if sanitizer is None:
        pytest.skip("compute-sanitizer, which comes with the CUDA toolkit, is not on the PATH")
    command = [sanitizer, "--tool=memcheck", "--error-exitcode=9", bin_folder / "backends_test"]
    count = run_suite(command, back_end, tmp_path / "report.json")
    record_property("measured", f"memcheck finds nothing in {count} tests")


def test_the_kernel_check_finds_faults_and_nothing_else(bin_folder, tmp_path, record_property):
    count = run_suite([bin_folder / "kernel_check_test"], "cuda", tmp_path / "report.json")
    record_property("measured", f"{count} tests pass")
