"""Builds and runs tests under a sanitizer. A report from any process fails the run."""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.sanitizers import reports, suites

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".env/build/bin"


def python_as_host(build):
    """The variables with which Python can load an instrumented libfoveal.so."""
    runtime = next((ROOT / ".env/sanitize/lib").rglob(f"libclang_rt.asan*{os.uname().machine}.so"))
    symbolizer = ROOT / ".env/sanitize/bin/llvm-symbolizer-22"
    return {
        # The runtime looks the C++ library's functions up as it starts.
        "LD_PRELOAD": f"{runtime} {ROOT / '.env/build/lib/libstdc++.so.6'}",
        # Python does not free everything at exit.
        "ASAN_OPTIONS": f"detect_leaks=0:log_path='{reports.folder(build)}/report':log_exe_name=1:"
        f"external_symbolizer_path='{symbolizer}'",
    }


def commands(suite, build, pytest_arguments):
    """Yields each command, with what it adds to the environment."""
    pytest = [sys.executable, "-m", "pytest", "-q", *pytest_arguments]
    ctest = [TOOLS / "ctest", "--output-on-failure", "--no-tests=error"]
    yield [*ctest, "--test-dir", build, "-R", f"^({'|'.join(suite.native or ['.*'])})$"], {}
    apart = [f"--deselect={t}" if "::" in t else f"--ignore={t}" for t in suite.in_process]
    yield [*pytest, *suite.driven, *apart], {}
    if suite.in_process:
        yield [*pytest, *suite.in_process], python_as_host(build)


def main():
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other arguments go to pytest.")
    parser.add_argument("sanitizer", choices=suites.WHOLE)
    parser.add_argument("build", type=Path)
    parser.add_argument("--quick", action="store_true", help="only the part that CI runs")
    args, pytest_arguments = parser.parse_known_args()
    build = args.build.resolve()
    suite = (suites.QUICK if args.quick else suites.WHOLE)[args.sanitizer]

    targets = ["--target", *suite.programs, *(f"{name}_test" for name in suite.native or [])]
    if status := subprocess.run([TOOLS / "cmake", "--build", build, *targets]).returncode:
        sys.exit(status)
    shutil.rmtree(reports.folder(build), ignore_errors=True)
    reports.folder(build).mkdir()
    environment = os.environ | {
        "FOVEAL_BIN": str(build / "bin"),
        "FOVEAL_SANITIZER": args.sanitizer,
    }
    passing = (0, 5) if pytest_arguments else (0,)  # With 5, pytest selected no test.
    failures = sum(
        subprocess.run(command, cwd=ROOT, env=environment | added).returncode not in passing
        for command, added in commands(suite, build, pytest_arguments)
    )

    found = reports.read(build)
    for path, text in found.items():
        print(f"\n{path}:\n{text}")
    print(
        f"{args.sanitizer} sanitizer: {failures} commands failed, {len(found)} processes reported"
    )
    sys.exit(1 if failures or found else 0)


main()
