"""Times a trained model with drafts and without, one request at a time, and compares its tokens.

It copies a text with one word changed; or, with --pdf, reads pages that have a text layer.
"""

from __future__ import annotations

import argparse
import base64
import time
from pathlib import Path
from typing import Any

from tools.server import serve

STORY = """\
Maria opened the small shop on Harbour Street at seven every morning. She swept the floor, filled \
the shelves with fresh bread, and wrote the prices on a board beside the door. The first customers \
were the fishermen, who wanted coffee before the boats went out. Later came the children on their \
way to school, counting coins for a bun. In the afternoon the shop was quiet, and Maria used the \
time to order flour and to answer letters from her brother, who lived far away in the mountains. \
When the church clock struck six, she gave the last loaves to her neighbours, locked the door, and \
walked home along the water, thinking about what she would bake the next day."""


def copying(name: str) -> dict[str, Any]:
    task = f"{STORY}\n\nRewrite the text above word for word, but change Maria to {name}."
    return {"messages": [{"role": "user", "content": task}], "max_tokens": 140}


def reading(pdf: Path, page: int) -> dict[str, Any]:
    url = "data:application/pdf;base64," + base64.b64encode(pdf.read_bytes()).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, "Convert this page to docling."]
    return {
        "messages": [{"role": "user", "content": parts}],
        "media_io_kwargs": {"pdf": {"pages": str(page)}},
        "max_tokens": 2000,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.drafts", description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--bin", type=Path, default=Path("build/bin"))
    parser.add_argument("--pdf", type=Path)
    parser.add_argument("--pages", type=int, nargs="+", default=[1])
    args, flags = parser.parse_known_args()
    requests = [copying(name) for name in ("Anna", "Elena", "Sofia")]
    if args.pdf:
        requests = [reading(args.pdf, page) for page in args.pages]

    outputs: dict[str, list[list[int]]] = {}
    for method in ("none", "ngram"):
        with serve(args.bin / "foveal", args.model, "--spec-method", method, *flags) as server:
            start = time.perf_counter()
            for request in requests:
                fields = request | {"temperature": 0, "return_token_ids": True}
                reply = server.post("/v1/chat/completions", fields).raise_for_status().json()
                outputs.setdefault(method, []).append(reply["choices"][0]["token_ids"])
            seconds = time.perf_counter() - start
        tokens = sum(map(len, outputs[method]))
        print(f"{method}: {tokens / seconds:.1f} tok/s, {len(requests) / seconds:.2f} requests/s")
    same = sum(one == other for one, other in zip(*outputs.values(), strict=True))
    print(f"{same} of {len(requests)} replies have the same tokens")


if __name__ == "__main__":
    main()
