"""Every published config serves at full size with random weights, or is refused at once."""

import json
import re

import pytest

from bench.client import call, play
from tests.support.oracle import ask
from tests.support.published import CHECKPOINTS, copy_published
from tools.families import recipes
from tools.pictures import picture
from tools.server import StartError

# The command with which vLLM answered nonsense.
QWEN3_5_FP8_FLAGS = (
    "--gpu-memory-utilization 0.95 --served-model-name qwen --mm-encoder-tp-mode data "
    "--allowed-local-media-path /tmp --attention-backend FLASH_ATTN"
)


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_full_size(name, published_models, serve, tmp_path, record_property):
    # The published tokenizers are not at hand, so a seeded one stands in, with its own ids.
    recipe = recipes()[CHECKPOINTS[name]]
    seeded = json.loads((recipe.write_without_weights(tmp_path) / "config.json").read_text())
    ids = {key: value for key, value in seeded.items() if re.search("_token_(id|index)$", key)}
    flags = ["--device", "cuda", "--load-format", "dummy", "--tokenizer", tmp_path]
    flags += ["--hf-overrides", json.dumps(ids)]
    flags += QWEN3_5_FP8_FLAGS.split() if name == "Qwen3.5-122B-A10B-FP8" else []
    content = [picture(640, 480, seed=0), "Hi"] if "vision_config" in seeded else "Hi"
    try:
        with serve(copy_published(published_models / name, tmp_path / "model"), *flags) as server:
            answer = ask(server, [("user", content)], max_tokens=32)
            (rate,) = play(server.url, [call({"prompt": [*range(100, 228)]}, 128)])
            ready = re.search(r"ready in [\d.]+ s", server.log())[0]
    except StartError as error:
        sizes = re.search(r"needs (.+?) \((\d+) bytes.* but (.+?) \((\d+) bytes", str(error))
        assert sizes and int(sizes[2]) > int(sizes[4]), error
        record_property("measured", f"refused: needs {sizes[1]} of {sizes[3]}")
        return
    assert len(answer.tokens) == 32
    assert len(set(answer.logprobs.values())) > 32  # Zeros would make every token equally likely.
    record_property("measured", f"{ready}; one stream {rate.later_tokens_per_second:.0f} tok/s")
