"""Measures `foveal read` on real PDFs, such as those of Debian's r-doc-pdf.

    python -m bench.pages prepare FOLDER PDF...     copies them, with their text and some PNG pages
    python -m bench.pages speed FOLDER MODEL        pages a second, and words found
    python -m bench.pages memory PDF MODEL          resident memory over a long document

Only `prepare` needs pypdfium2. Other flags, such as --device, go to `foveal read`.
"""

from __future__ import annotations

import argparse
import contextlib
import dataclasses
import difflib
import itertools
import json
import re
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parent.parent
ROW = "{:<26} {:>6} {:>8} {:>13} {:>8} {:>12}"
ROWS = ("pdf", "png", "alone")


def page_name(file: str | Path, page: int) -> str:
    """A PNG page is named as its page of the PDF is."""
    path = Path(file)
    return path.stem if path.suffix == ".png" else f"{path.stem}-{page:05}"


def prepare(folder: Path, pdfs: Sequence[Path], pages: int, pngs: int) -> None:
    """Takes the same first pages of each file, as many as add up to `pages`. The PNG pages are
    spread evenly over them, and drawn at 144 dpi."""
    sys.path.append(str(ROOT / ".env" / "pdfium"))
    import pypdfium2

    opened = {path: pypdfium2.PdfDocument(path) for path in pdfs}
    lengths = [len(document) for document in opened.values()]
    pages = min(pages, sum(lengths))
    last = next(n for n in itertools.count(1) if sum(min(n, each) for each in lengths) >= pages)
    chosen = [(path, i) for path, pdf in opened.items() for i in range(min(last, len(pdf)))]
    for name in ("pdf", "png"):
        (folder / name).mkdir(parents=True)
    for path in pdfs:
        shutil.copy(path, folder / "pdf")
    texts = {page_name(p, i + 1): opened[p][i].get_textpage().get_text_range() for p, i in chosen}
    (folder / "pages.json").write_text(json.dumps({"last": last, "texts": texts}))
    for path, i in (chosen[(2 * n + 1) * len(chosen) // (2 * pngs)] for n in range(pngs)):
        image = opened[path][i].render(scale=2, grayscale=True).to_pil()
        image.save(folder / "png" / f"{page_name(path, i + 1)}.png")


@dataclasses.dataclass
class Run:
    lines: dict[str, dict[str, Any]]  # By page name.
    seconds: float  # From the model being ready.
    launch_seconds: float  # From the launch.


def read(command: Sequence[object]) -> Run:
    start = time.monotonic()
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    found = re.search(r"Read \d+ pages in ([\d.]+) s", done.stderr)
    if done.returncode != 0 or not found:
        raise RuntimeError(done.stderr)
    lines = [json.loads(line) for line in done.stdout.split("\n") if line]
    named = {page_name(line["file"], line["page"]): line for line in lines}
    return Run(named, float(found[1]), time.monotonic() - start)


def words(text: str) -> list[str]:
    """Without markup, and with PDFium's mark for a hyphen at the end of a line taken out."""
    return re.findall(r"\w+", re.sub(r"</?\w+>", " ", text.replace("\ufffe", "")))


def count_found(layer: str, reply: str) -> int:
    matcher = difflib.SequenceMatcher(None, words(layer), words(reply), autojunk=False)
    return sum(block.size for block in matcher.get_matching_blocks())


def words_found(run: Run, layers: Mapping[str, str]) -> str:
    """The share of the words of `layers` that the replies have, in the same order."""
    replies = [run.lines[name]["text"] for name in layers]
    with ProcessPoolExecutor() as pool:
        found = sum(pool.map(count_found, layers.values(), replies, chunksize=8))
    return f"{found / sum(len(words(layer)) for layer in layers.values()):.2%}"


def speed(folder: Path, command: Sequence[object], rows: Sequence[str]) -> None:
    prepared = json.loads((folder / "pages.json").read_text())
    texts = prepared["texts"]
    shared = {path.stem: texts[path.stem] for path in (folder / "png").iterdir()}

    def report(label: str, run: Run) -> None:
        count = len(run.lines)
        cut = sum(line["finish_reason"] == "length" for line in run.lines.values())
        rates = (f"{count / seconds:.2f}" for seconds in (run.seconds, run.launch_seconds))
        found = words_found(run, {name: texts[name] for name in run.lines})
        print(ROW.format(label, count, *rates, cut, found), flush=True)

    print(ROW.format("", "pages", "pages/s", "with the load", "cut off", "words found"))
    if "pdf" in rows:
        run = read([*command, folder / "pdf", "--pages", f"1-{prepared['last']}"])
        if run.lines.keys() != texts.keys():
            raise RuntimeError("the pages that were read are not those that were prepared")
        report("PDF, all at once", run)
        print(
            ROW.format(
                "  those also sent as PNG", len(shared), "", "", "", words_found(run, shared)
            )
        )
    if "png" in rows:
        report("PNG, all at once", read([*command, folder / "png"]))
    if "alone" in rows:
        first = min((folder / "pdf").iterdir())
        middle = sum(name.rpartition("-")[0] == first.stem for name in texts) // 2
        pages = f"{middle + 1}-{min(middle + 6, prepared['last'])}"
        report("PDF, one at a time", read([*command, first, "--pages", pages, "--max-inflight", 1]))


def resident_mib(process_id: int) -> float:
    """Of a process and its children."""
    total = 0.0
    with contextlib.suppress(OSError):  # It has ended.
        status = Path(f"/proc/{process_id}/status").read_text()
        total += sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", status))) / 1024
        for children in Path(f"/proc/{process_id}/task").glob("*/children"):
            total += sum(resident_mib(int(child)) for child in children.read_text().split())
    return total


def memory(pdf: Path, command: Sequence[object], pages: int) -> None:
    """Prints the most memory seen during each fifth of the pages."""
    peaks = [0.0] * 5
    with tempfile.NamedTemporaryFile() as output:
        whole = [*command, pdf, "--pages", f"1-{pages}", "--output", output.name]
        with subprocess.Popen(list(map(str, whole))) as process:
            done = 0
            while process.poll() is None:
                done += output.read().count(b"\n")
                fifth = min(done * len(peaks) // pages, len(peaks) - 1)
                peaks[fifth] = max(peaks[fifth], resident_mib(process.pid))
                time.sleep(0.1)
        if process.returncode != 0 or Path(output.name).read_bytes().count(b"\n") != pages:
            raise RuntimeError(f"{pages} pages were not read")
    for fifth, peak in enumerate(peaks, 1):
        print(f"up to page {pages * fifth // len(peaks):>5}: {peak:6.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description="Measures `foveal read` on real PDFs.")
    jobs = parser.add_subparsers(dest="job", required=True)
    preparing, timing, watching = (jobs.add_parser(name) for name in ("prepare", "speed", "memory"))
    preparing.add_argument("folder", type=Path)
    preparing.add_argument("pdfs", type=Path, nargs="+")
    preparing.add_argument("--pages", type=int, default=1000)
    preparing.add_argument("--pngs", type=int, default=100)
    for job, source in ((timing, "folder"), (watching, "pdf")):
        job.add_argument(source, type=Path)
        job.add_argument("model")
        job.add_argument("--bin", type=Path, default=ROOT / "build" / "bin")
        job.add_argument("--prompt", default="Convert this page to docling.")
        job.add_argument("--max-tokens", type=int, default=2048)
    timing.add_argument("--rows", nargs="+", choices=ROWS, default=ROWS)
    watching.add_argument("--pages", type=int, default=2000)
    args, others = parser.parse_known_args()
    if args.job == "prepare":
        return prepare(args.folder, args.pdfs, args.pages, args.pngs)
    asking = ["--prompt", args.prompt, "--max-tokens", args.max_tokens]
    command = [args.bin / "foveal", "read", args.model, *asking, *others]
    if args.job == "speed":
        return speed(args.folder, command, args.rows)
    return memory(args.pdf, command, args.pages)


if __name__ == "__main__":
    main()
