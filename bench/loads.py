"""The text loads that rows put on a server."""

from __future__ import annotations

import random
from dataclasses import dataclass
from typing import Any

from bench import costs
from bench.client import Call, call
from tools.checkpoints import Config

_rng = random.Random(0)


def random_prompt(config: Config, tokens: int) -> dict[str, Any]:
    ordinary = costs.text_config(config)["vocab_size"] * 3 // 4
    return {"prompt": _rng.choices(range(ordinary // 8, ordinary), k=tokens)}


@dataclass(frozen=True)
class Load:
    """Requests that are sent at once, each with a random prompt of its own."""

    streams: int
    prompt_tokens: int
    reply_tokens: int

    @property
    def mean_context(self) -> int:
        return self.prompt_tokens + self.reply_tokens // 2

    def calls(self, config: Config, rounds: int = 1) -> list[Call]:
        prompts = (random_prompt(config, self.prompt_tokens) for _ in range(rounds * self.streams))
        return [call(prompt, self.reply_tokens) for prompt in prompts]
