"""The choices of a request share its prompt."""

import os
import resource
from pathlib import Path

import pytest

from tests.server.api.helpers import COMPLETIONS, complete, refusal, sent
from tests.support.traffic import read_metrics, wait_for


@pytest.mark.skipif("FOVEAL_SANITIZER" in os.environ, reason="a sanitizer needs its address space")
def test_a_long_prompt_with_many_choices_fits_a_memory_cap_that_its_copies_would_not(
    serve, checkpoint
):
    body = {"prompt": [5] * 32_000, "n": 8192, "max_tokens": 8}  # The copies would take 1 GB.
    flags = ["--max-model-len", 32_768, "--hf-overrides", '{"max_position_embeddings": 32768}']
    with serve(checkpoint("llama"), *flags, "--max-num-batched-tokens", 256) as server:
        complete(server)
        pages = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[0])
        cap = pages * resource.getpagesize() + (500 << 20)
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (cap, cap))

        with sent(server, COMPLETIONS, body):
            wait_for(lambda: read_metrics(server)["num_requests_running"] > 0)
            assert read_metrics(server)["num_requests_waiting"] > 8000
        complete(server)

        for repeats in ({"echo": True}, {"return_token_ids": True}, {"prompt_logprobs": 0}):
            assert "FOVEAL_MAX_REPLY_SIZE" in server.post(COMPLETIONS, body | repeats).text
        refusal(server, COMPLETIONS, "n", **body, allowed_token_ids=[5] * 4096)
