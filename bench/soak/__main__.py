"""Serves a mix of good, bad and abandoned requests on loopback, and checks that nothing suffers."""

from __future__ import annotations

import argparse
import shlex
import signal
import sys
import tempfile
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

from bench.soak.checks import Check
from bench.soak.media import FFMPEG
from bench.soak.run import AT_A_TIME, Subject, crowd, soak
from tools.families import Size, recipes

# Between them: recurrent, full and windowed layers, experts, video, and pictures that attend both
# ways.
MODELS = ["qwen3_5_moe", "gemma3"]
FEWEST_REQUESTS = 200


def parse(words: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__)
    add = parser.add_argument
    add("--bin", type=Path, default=Path("build/bin"), help="the built programs")
    add("--device", choices=["cpu", "cuda"], default="cpu")
    add("--models", nargs="+", default=MODELS, help="tiny ones of tools/families, or their folders")
    add("--requests", type=int, default=20_000, help="for the first model; others get a quarter")
    add("--streams", type=int, default=5_000, help="to hold open beside /health; 0 for none")
    add("--seed", type=int, default=0, help="of the traffic")
    add("--ranks", type=int, default=1, help="the tensor-parallel size of every server")
    add("--flags", type=shlex.split, default=[], help="for the loaded server: --flags='-dp 2'")
    args = parser.parse_args(words)
    if args.requests < FEWEST_REQUESTS or args.streams < 0:
        parser.error(f"--requests must be at least {FEWEST_REQUESTS}, and --streams at least 0")
    seeing = [name for name, each in recipes(Size.TINY).items() if "vision_config" in each.config]
    for model in args.models:
        if model not in seeing and not Path(model, "config.json").is_file():
            parser.error(f"{model!r} is neither a checkpoint's folder nor one of {seeing}")
    return args


def main(words: Sequence[str] | None = None) -> int:
    args = parse(words)
    start = time.monotonic()
    failures = 0

    def show(checks: Iterable[Check]) -> None:
        nonlocal failures
        for check in checks:
            print(check, flush=True)
            failures += bool(check.faults)

    clip_files = FFMPEG.exists() and (args.bin / "foveal-video").exists()
    if not clip_files:
        print("Clips are lists of frames, for want of foveal-video or of .env/clips")
    with tempfile.TemporaryDirectory() as scratch:
        for number, name in enumerate(args.models):
            model = recipes()[name].write(Path(scratch, name)) if name in recipes() else Path(name)
            subject = Subject(args.bin / "foveal", model, args.device, args.flags, args.ranks)
            requests = max(FEWEST_REQUESTS, args.requests // 4) if number else args.requests
            print(
                f"{model.name} on {args.device}: {requests:,} requests, {AT_A_TIME} at a time",
                flush=True,
            )
            show(soak(subject, requests, args.seed, clip_files))
        if args.streams:
            show(crowd(subject, args.streams))
    verdict = f"{failures} checks failed" if failures else "All checks passed"
    print(f"{verdict}, in {time.monotonic() - start:.0f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that servers end with it.
    sys.exit(main())
