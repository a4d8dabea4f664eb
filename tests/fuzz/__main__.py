"""Runs the libFuzzer programs, each for a number of CPU seconds, and prints a table.

What they learn is kept in the build folder, so the next run goes on from there.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.fuzz import seeds

SYMBOLIZER = {"ASAN_SYMBOLIZER_PATH": str(seeds.ROOT / ".env/sanitize/bin/llvm-symbolizer-22")}
ROW = "{:<12} {:>8} {:>11} {:>7} {:>7}  {}"


def cpu_seconds(process):
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def run_for(seconds, command, environment, log):
    """Returns the exit status and the CPU seconds used. libFuzzer's own limit is by the clock."""
    stop = log.with_name("stop")
    stop.unlink(missing_ok=True)
    command = [*command, f"-stop_file={stop}"]
    with log.open("w") as output:
        process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
    used = 0
    try:
        while process.poll() is None:
            used = cpu_seconds(process)
            if used >= seconds:
                stop.write_text("now")
            time.sleep(0.25)
    finally:
        process.kill()
    return process.wait(), used


def fuzz(name, build, seconds):
    folder = build / "fuzz" / name
    target = seeds.TARGETS[name]
    target.write(folder)
    (folder / "corpus").mkdir(exist_ok=True)
    program = folder / f"{name}_fuzzer"
    fixtures = {"FOVEAL_FUZZ_FIXTURES": str(folder / "fixtures")}
    command = [
        program,
        f"-dict={folder / 'dictionary'}",
        f"-artifact_prefix={folder}/",
        f"-max_len={target.max_bytes}",
        "-timeout=60",
        "-malloc_limit_mb=1024",
        "-print_final_stats=1",
        "-print_funcs=0",
        "-detect_leaks=0",  # After each input; they are still looked for at the end.
        folder / "corpus",
        folder / "seeds",
    ]
    log = folder / "log"
    status, used = run_for(seconds, command, os.environ | SYMBOLIZER | fixtures, log)

    text = log.read_text(errors="replace")
    runs = re.findall(r"number_of_executed_units: (\d+)", text) or ["0"]
    edges, inputs = (re.findall(r"cov: (\d+) .* corp: (\d+)", text) or [("0", "0")])[-1]
    print(ROW.format(name, f"{used:.0f}", runs[-1], edges, inputs, "FAILED" if status else "ok"))
    if status:
        print(re.split(r"^#\d+\t.*\n", text, flags=re.MULTILINE)[-1][:8000])
        for finding in re.findall(r"Test unit written to (.*)", text):
            settings = [f"{key}={shlex.quote(value)}" for key, value in fixtures.items()]
            print("To repeat it:", *settings, shlex.join([str(program), finding]))
    return status == 0


def main():
    parser = argparse.ArgumentParser(prog="make fuzz ARGS=", description=__doc__)
    parser.add_argument("targets", nargs="*", help=f"by default {', '.join(seeds.TARGETS)}")
    parser.add_argument("--build", type=Path, required=True, help="the address sanitizer's build")
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time, for each target")
    parser.add_argument("--jobs", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    if unknown := set(args.targets) - set(seeds.TARGETS):
        parser.error(f"no target {min(unknown)}: there are {', '.join(seeds.TARGETS)}")

    sys.stdout.reconfigure(line_buffering=True)
    print(ROW.format("target", "seconds", "executions", "edges", "inputs", "result"))
    with ThreadPoolExecutor(args.jobs) as pool:
        names = args.targets or seeds.TARGETS
        results = list(pool.map(lambda name: fuzz(name, args.build.resolve(), args.seconds), names))
    sys.exit(0 if all(results) else 1)


main()
