"""Measures a server's time and memory on a usual job, and on one ten times as large.

The models are tiny and run on one CPU thread, so that what grows is the machinery around them.
Attention over a whole prompt is quadratic by nature. So only the row that says so has any: the
other rows use recurrent layers or a sliding window, and must grow in step with the job. A long
video's memory must stay level.
A second table, from bench/grammar_costs.py, sets bounded strings against free ones.
"""

from __future__ import annotations

import argparse
import functools
import random
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bench import grammar_costs, vocabulary
from bench.job_cost import Cost, Job, cost_of, parse_flags
from bench.soak import media, streams, vitals
from bench.soak.wire import CHAT, COMPLETIONS, Json
from tools.checkpoints import random_words
from tools.families import recipes
from tools.server import Server, serve

# Ten times the job may cost this many times as much. Figures under the floors count as the floors.
MOST_GROWTH = 20
# Of memory, in a row that must stay level. The file and the encoder's output still grow.
MOST_LEVEL_GROWTH = 2
FLOOR_SECONDS = 0.005
FLOOR_MIB = 2

FLAGS = ("--device", "cpu", "--cpu-threads", "1", "--load-format", "dummy", "--spec-method", "none")
# A small pool, since a page that was used once stays resident as prefix cache.
ROOMY = ("--max-model-len", "1100000", "--kv-cache-memory-bytes", "32M")
UNSHRUNK_FRAMES = ("--mm-processor-kwargs", '{"videos_kwargs": {"max_pixels": 150000000}}')
XML_CALLS = ("--tool-call-parser", "qwen3_coder")
# The recipe and the one layer of each model.
MODELS = {
    "recurrent": ("qwen3_5_moe", "linear_attention"),
    "window": ("gemma3_text", "sliding_attention"),
    "attention": ("gemma3_text", "full_attention"),
}


def asking(path: str, **body: Any) -> Job:
    def job(server: Server) -> None:
        response = server.post(path, {"max_tokens": 1, "ignore_eos": True, **body})
        if response.status_code != 200:
            raise RuntimeError(f"the server answered {response.status_code}: {response.text}")

    return job


def showing(parts: list[Json], **fields: Any) -> Job:
    return asking(CHAT, messages=[{"role": "user", "content": parts}], **fields)


def prompt(tokens: int) -> Job:
    return asking(COMPLETIONS, prompt=random.Random(tokens).choices(range(300, 800), k=tokens))


def turns(count: int) -> Job:
    rng = random.Random(count)
    roles = ("user", "assistant")
    messages = [{"role": roles[i % 2], "content": random_words(rng, 30)} for i in range(count)]
    return asking(CHAT, messages=messages)


def output(tokens: int) -> Job:
    return asking(COMPLETIONS, prompt="Go", max_tokens=tokens, stream=True, stop="never said")


def images(count: int) -> Job:
    rng = random.Random(count)
    files = (media.picture_file(rng, (640, 480)) for _ in range(count))
    return showing([media.part("image", media.data_url(file)) for file in files])


def frames(count: int) -> Job:
    url = media.frame_list(random.Random(count), [(192, 128)] * count)
    return showing([media.part("video", url)], media_io_kwargs={"video": {"num_frames": -1}})


def clip(seconds: int, size: str = "192x128", fps: int = 30) -> Job:
    options = f"-v error -f lavfi -i testsrc2={size}:{fps}:{seconds} -preset ultrafast clip.mp4"
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([media.FFMPEG, "-nostdin", *options.split()], cwd=folder, check=True)
        return showing([media.part("video", media.data_url(Path(folder, "clip.mp4").read_bytes()))])


def long_video(frame_count: int) -> Job:
    """Every frame is sampled, at its full size."""
    return clip(frame_count // 2, "640x352", fps=2)


def connections(count: int) -> Job:
    def job(server: Server) -> None:
        with streams.open_streams(server, count):
            pass
        if left := vitals.work_left(server):
            raise RuntimeError(f"the server still holds {left}")

    return job


def unbroken(path: str, letters: str, size_bytes: int) -> Job:
    count = size_bytes // len(letters[0].encode())
    text = "".join(random.Random(size_bytes).choices(letters, k=count))
    return asking(path, messages=[{"role": "user", "content": text}])


def held_to(schema: Json) -> Job:
    """A few tokens, so that masks past the opening brace count too."""
    return asking(COMPLETIONS, prompt="Go", max_tokens=8, structured_outputs={"json": schema})


def optional_properties(count: int) -> Job:
    return held_to({"properties": {f"field_{i}": {"type": "string"} for i in range(count)}})


def enum_values(count: int) -> Job:
    rng = random.Random(count)
    return held_to({"enum": [random_words(rng, 3) for _ in range(count)]})


def array_items(count: int) -> Job:
    return held_to({"items": {"type": "integer"}, "minItems": count, "maxItems": 2 * count})


def pattern_repeats(count: int) -> Job:
    return held_to({"pattern": rf"^\w{{1,{count}}}@[a-z.]{{1,{count}}}$"})


def forced_tools(count: int) -> Job:
    parameters = {"properties": {"text": {"maxLength": 2000}, "size": {"minimum": 0}}}
    functions = ({"name": f"tool_{i}", "parameters": parameters} for i in range(count))
    tools = [{"type": "function", "function": function} for function in functions]
    messages = [{"role": "user", "content": "Go"}]
    return asking(CHAT, messages=messages, tools=tools, tool_choice="required")


@dataclass(frozen=True)
class Row:
    name: str
    model: str
    unit: str
    usual: int
    job: Callable[[int], Job]
    flags: Sequence[str] = ROOMY
    is_linear: bool = True
    is_level: bool = False


def spaceless(name: str, model: str, path: str, letters: str) -> Row:
    return Row(name, model, "bytes", 100_000, functools.partial(unbroken, path, letters))


LETTERS = "bdghklmnprstwaeiouaeiou"
CHINESE = "".join(map(chr, range(0x4E00, 0x5200)))
ROWS = [
    Row("prompt", "recurrent", "tokens", 8_000, prompt),
    Row("prompt-window", "window", "tokens", 8_000, prompt),
    Row("prompt-attention", "attention", "tokens", 2_000, prompt, streams.FLAGS, is_linear=False),
    Row("conversation", "window", "turns", 100, turns),
    Row("output", "window", "tokens", 1_000, output),
    Row("images", "recurrent", "of 640x480", 8, images),
    Row("clip", "recurrent", "s of H.264", 30, clip),
    Row(
        "long-video",
        "recurrent",
        "frames",
        60,
        long_video,
        (*ROOMY, *UNSHRUNK_FRAMES),
        is_level=True,
    ),
    Row("frame-list", "recurrent", "frames", 32, frames),
    # One stream runs and the rest wait, so that generating does not drown the cost of holding them.
    Row("connections", "window", "streams", 500, connections, (*ROOMY, "--max-num-seqs", "1")),
    Row("schema-properties", "window", "optional", 200, optional_properties),
    Row("schema-enum", "window", "values", 2_000, enum_values),
    Row("schema-items", "window", "items", 10_000, array_items),
    Row("schema-pattern", "window", "repeats", 200, pattern_repeats),
    Row("tools", "recurrent", "forced", 30, forced_tools, (*ROOMY, *XML_CALLS)),
    spaceless("no-space", "window", CHAT, LETTERS),
    # These only tokenize. The recurrent model's BPE works on bytes, and the other's on characters.
    spaceless("no-space-bytes", "recurrent", "/tokenize", LETTERS),
    spaceless("no-space-chinese", "recurrent", "/tokenize", CHINESE),
    spaceless("no-space-characters", "window", "/tokenize", LETTERS),
    spaceless("no-space-newlines", "window", "/tokenize", "\n"),
]


def growth(usual: Cost, tenfold: Cost) -> tuple[float, float]:
    """Of CPU time and of memory."""
    return (
        max(tenfold.cpu_seconds, FLOOR_SECONDS) / max(usual.cpu_seconds, FLOOR_SECONDS),
        max(tenfold.peak_mib, FLOOR_MIB) / max(usual.peak_mib, FLOOR_MIB),
    )


def write_model(name: str, folder: Path, **sizes: int) -> Path:
    recipe_name, layer = MODELS[name]
    recipe = recipes()[recipe_name]
    one_layer = {"num_hidden_layers": 1, "layer_types": [layer], **sizes}
    if text := recipe.config.get("text_config"):
        one_layer = {"text_config": text | one_layer}
    return replace(recipe, config=recipe.config | one_layer).write_without_weights(folder)


def measure(program: Path, model: Path, row: Row, size: int, repeats: int) -> Cost:
    """The run of least CPU time, each on a new server."""
    job, costs = row.job(size), []
    for _ in range(repeats):
        with serve(program, model, *FLAGS, *row.flags, env=streams.ENVIRONMENT) as server:
            prompt(600)(server)  # The workspace is resident from here on.
            costs.append(cost_of(job, server))
    return min(costs, key=lambda cost: cost.cpu_seconds)


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.growth", description=__doc__)
    names = [*(row.name for row in ROWS), "bounded-strings"]
    args = parse_flags(parser, words, names, "runs of each job; the cheapest counts")

    columns = "  CPU s  wall s    MiB"
    print(f"{'':<40}{'usual':^22}  {'ten times':^22}  {'growth':^13}")
    print(f"{'row':<20}{'usual job':<20}{columns}  {columns}     CPU    MiB")
    failed = False
    with tempfile.TemporaryDirectory() as scratch:
        model = functools.cache(lambda name: write_model(name, Path(scratch, name)))
        for row in (row for row in ROWS if row.name in args.only):
            usual, tenfold = (
                measure(args.bin / "foveal", model(row.model), row, size, args.repeats)
                for size in (row.usual, 10 * row.usual)
            )
            cpu, memory = growth(usual, tenfold)
            most_memory = MOST_LEVEL_GROWTH if row.is_level else MOST_GROWTH
            too_fast = memory > most_memory or (row.is_linear and cpu > MOST_GROWTH)
            failed |= too_fast
            note = "FASTER THAN THE JOB" if too_fast else "" if row.is_linear else "quadratic"
            if row.is_level:
                note = "NOT LEVEL" if too_fast else "level"
                note += f"; afterwards {usual.kept_mib:.0f} and {tenfold.kept_mib:.0f} MiB"
            job = f"{row.usual:,} {row.unit}"
            line = f"{row.name:<20}{job:<20}{usual}  {tenfold}  {cpu:6.1f} {memory:6.1f}  {note}"
            print(line.rstrip(), flush=True)
        if "bounded-strings" in args.only:
            print()
            folder = Path(scratch, "large-vocabulary")
            write_model("recurrent", folder, vocab_size=grammar_costs.VOCABULARY)
            vocabulary.vary(folder / "tokenizer.json")
            failed |= not grammar_costs.report(args.bin / "foveal", folder, FLAGS)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
