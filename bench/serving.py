"""Times foveal over HTTP at full model size, beside ceilings measured in the same run."""

from __future__ import annotations

import argparse
import json
import random
import statistics
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import costs
from bench.client import Timing, time_reply
from tools import pictures
from tools.checkpoints import Config
from tools.families import recipes
from tools.server import Server, serve

PROMPT_TOKENS = 128
IMAGE_SIDE = 1024


@dataclass(frozen=True)
class Row:
    work: str
    samples: list[float]
    unit: str
    ceiling: float

    def __str__(self) -> str:
        median = statistics.median(self.samples)
        share = self.ceiling / median if self.unit == "ms" else median / self.ceiling
        spread = f"{min(self.samples):.1f}-{max(self.samples):.1f}"
        return (
            f"  {self.work:<40}{median:>8.1f} {self.unit:<6}{spread:>14}"
            f"{self.ceiling:>10.1f}{share:>8.0%}"
        )


HEADER = f"  {'Work':<40}{'Median':>8} {'':<6}{'Range':>14}{'Ceiling':>10}{'Share':>8}"


def repeat(runs: int, warm_ups: int, run: Callable[[int], Timing]) -> list[Timing]:
    """Each run gets a seed of its own."""
    return [run(seed) for seed in range(warm_ups + runs)][warm_ups:]


def time_text(server: Server, seed: int, prompt_tokens: int, tokens: int) -> Timing:
    prompt = random.Random(seed).choices(range(100_000), k=prompt_tokens)
    return time_reply(server, "/v1/completions", {"prompt": prompt}, tokens)


def time_image(server: Server, seed: int) -> Timing:
    url = pictures.data_url(pictures.picture(IMAGE_SIDE, IMAGE_SIDE, seed), "JPEG")
    content = [
        {"type": "image_url", "image_url": {"url": url}},
        {"type": "text", "text": "Describe this picture."},
    ]
    messages = [{"role": "user", "content": content}]
    return time_reply(server, "/v1/chat/completions", {"messages": messages}, 1)


def decode_row(server: Server, shape: Config, tokens: int, ceilings: dict[str, Any]) -> Row:
    timings = repeat(5, 1, lambda seed: time_text(server, seed, PROMPT_TOKENS, tokens))
    bytes_per_token = costs.decode_bytes(shape, PROMPT_TOKENS + tokens // 2)
    return Row(
        f"One stream, {PROMPT_TOKENS} in and {tokens} out",
        [timing.later_tokens_per_second for timing in timings],
        "tok/s",
        ceilings["read_gb_per_s"] * 1e9 / bytes_per_token,
    )


def gpu_rows(server: Server, shape: Config, ceilings: dict[str, Any]) -> Iterator[Row]:
    def latency_row(work: str, run: Callable[[int], Timing], flops: int) -> Row:
        samples = [1000 * timing.first_token_seconds for timing in repeat(11, 2, run)]
        return Row(work, samples, "ms", flops / ceilings["bf16_tflops"] / 1e9)

    yield decode_row(server, shape, 256, ceilings)
    yield latency_row(
        "2,048 tokens to first token",
        lambda seed: time_text(server, seed, 2048, 1),
        costs.prefill_flops(shape, 2048),
    )
    patches = (IMAGE_SIDE // 16) ** 2
    yield latency_row(
        f"{IMAGE_SIDE}x{IMAGE_SIDE} JPEG to first token",
        lambda seed: time_image(server, seed),
        costs.vision_flops(shape, patches) + costs.prefill_flops(shape, patches // 4),
    )


def cpu_rows(server: Server, shape: Config, ceilings: dict[str, Any]) -> Iterator[Row]:
    yield decode_row(server, shape, 64, ceilings)


SUITES = {
    "cuda": ("Qwen3-VL-8B", gpu_rows),
    "cpu": ("Qwen3-0.6B", cpu_rows),
}


def run_suite(device: str, programs: Path) -> None:
    name, rows = SUITES[device]
    recipe = recipes()[name]
    probe = subprocess.run(
        [programs / f"{device}_ceilings"], capture_output=True, text=True, check=False
    )
    if probe.returncode != 0:
        print(f"{name} on {device}: skipped: {(probe.stdout + probe.stderr).strip()}")
        return
    ceilings = json.loads(probe.stdout)
    print(f"{name}, random bfloat16 weights: {', '.join(f'{k} {v}' for k, v in ceilings.items())}")
    with tempfile.TemporaryDirectory() as folder:
        recipe.write_without_weights(Path(folder))
        flags = ["--device", device, "--load-format", "dummy"]
        with serve(programs / "foveal", folder, *flags) as server:
            print(HEADER)
            for row in rows(server, recipe.config, ceilings):
                print(row, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("build/bin"), help="the built programs")
    parser.add_argument("--device", choices=SUITES, help="measure only this one")
    args = parser.parse_args()
    for device in [args.device] if args.device else SUITES:
        run_suite(device, args.bin)


if __name__ == "__main__":
    main()
