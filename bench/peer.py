"""A transformers process (bench/peer_process.py), asked to measure one thing at a time."""

from __future__ import annotations

import json
import os
import select
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench.ceilings import ROOT, thread_variables

PATIENCE_SECONDS = 180


class Peer:
    def __init__(self, threads: int) -> None:
        self.loaded = False
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self._process = subprocess.Popen(
            [sys.executable, "-m", "bench.peer_process"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
            cwd=ROOT,
            env={**os.environ, **thread_variables(threads), "HF_HUB_OFFLINE": "1"},
        )

    def load(self, folder: Path, device: str, random_weights: bool) -> None:
        self.loaded = True
        self.version = self.ask("load", str(folder), device, random_weights)

    def ask(self, job: str, *arguments: object) -> Any:
        """Raises RuntimeError with the end of the process's log if it gives no answer."""
        assert self._process.stdin and self._process.stdout
        if self._process.poll() is None:
            print(json.dumps([job, *arguments]), file=self._process.stdin, flush=True)
        answered = select.select([self._process.stdout], [], [], PATIENCE_SECONDS)[0]
        if line := answered and self._process.stdout.readline():
            return json.loads(line)
        self._log.seek(0)
        raise RuntimeError(f"transformers gave no answer: {self._log.read()[-1000:]}")

    def close(self) -> None:
        self._process.kill()
        self._process.communicate()
        self._log.close()
