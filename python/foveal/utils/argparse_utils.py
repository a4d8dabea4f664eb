from __future__ import annotations

import argparse
import sys
from typing import Any


class FlexibleArgumentParser(argparse.ArgumentParser):
    """A parser for which `--max_model_len` is `--max-model-len`."""

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        def spelled(word: str) -> str:
            name, equals, value = word.partition("=")
            dashed = name.replace("_", "-")
            return dashed + equals + value if dashed in self._option_string_actions else word

        words = sys.argv[1:] if args is None else args
        return super().parse_known_args([spelled(word) for word in words], namespace)
