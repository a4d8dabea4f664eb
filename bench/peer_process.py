"""Measures transformers as it comes, in process and without HTTP. Each line of input is a JSON list
of a job's name and arguments, and gets a line of JSON in answer."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from transformers import AutoConfig, AutoTokenizer, PreTrainedModel

from bench.client import SAMPLING, rate_of


class Clock:
    """A streamer that notes when each token reaches the host."""

    def __init__(self) -> None:
        self.times: list[float] = []  # The first is the prompt's.

    def put(self, _: object) -> None:
        self.times.append(time.perf_counter())

    def end(self) -> None:
        pass


def repeat(run: Callable[[], float], most: int = 5, seconds: float = 1) -> list[float]:
    """At least one sample, and more while there is time."""
    deadline = time.perf_counter() + seconds
    samples = [run()]
    while len(samples) < most and time.perf_counter() < deadline:
        samples.append(run())
    return samples


class Jobs:
    model: PreTrainedModel  # Importing it does most of the loading of code ahead of any job.

    def load(self, folder: str, device: str, random_weights: bool) -> str:
        self.folder = folder
        config = AutoConfig.from_pretrained(folder)
        kind = getattr(transformers, config.architectures[0])
        if random_weights:
            with torch.device(device):
                self.model = kind._from_config(config, dtype=torch.bfloat16).eval()
        else:
            self.model = kind.from_pretrained(folder, dtype=torch.bfloat16).to(device)
        return f"transformers {transformers.__version__}"

    def convert(self, dtype: str) -> None:
        self.model.to(getattr(torch, dtype))

    def first_token(self, text: str) -> None:
        tokenizer: Any = AutoTokenizer.from_pretrained(self.folder)
        self._generate(tokenizer(text, return_tensors="pt").input_ids, 1)

    def decode(self, prompt_tokens: int, tokens: int) -> list[float]:
        """Tokens a second."""
        self._generate(self._prompt(prompt_tokens), 4)
        return repeat(lambda: rate_of(self._generate(self._prompt(prompt_tokens), tokens)))

    def prefill(self, prompt_tokens: int) -> list[float]:
        """Seconds to the first token."""

        def run() -> float:
            prompt, start = self._prompt(prompt_tokens), time.perf_counter()
            return self._generate(prompt, 1)[0] - start

        run()
        return repeat(run)

    def tower(self, side: int) -> list[float]:
        """Seconds for one square picture."""
        vision, device = self.model.config.vision_config, self.model.device
        across = side // vision.patch_size
        values = 3 * vision.temporal_patch_size * vision.patch_size**2
        patches = torch.randn(across**2, values, device=device, dtype=self.model.dtype)
        grid = torch.tensor([[1, across, across]], device=device)

        def run() -> float:
            start = time.perf_counter()
            self.model.model.visual(patches, grid_thw=grid)
            if device.type == "cuda":
                torch.cuda.synchronize()
            return time.perf_counter() - start

        run()
        return repeat(run)

    def _prompt(self, tokens: int) -> Any:
        return torch.randint(self.model.config.get_text_config().vocab_size // 2, (1, tokens))

    def _generate(self, prompt: Any, tokens: int) -> list[float]:
        clock, prompt = Clock(), prompt.to(self.model.device)
        self.model.generate(
            input_ids=prompt,
            attention_mask=torch.ones_like(prompt),
            min_new_tokens=tokens,
            max_new_tokens=tokens,
            do_sample=True,
            streamer=clock,
            **SAMPLING,
        )
        return clock.times[1:]


def main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    jobs = Jobs()
    for line in sys.stdin:
        name, *arguments = json.loads(line)
        with torch.no_grad():
            print(json.dumps(getattr(jobs, name)(*arguments)), file=answers, flush=True)


if __name__ == "__main__":
    main()
