"""Draws each row's share of its ceiling, with its target and its best peer, as SVG."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from html import escape
from pathlib import Path

from bench import results
from bench.results import Result, digits

LABEL_WIDTH = 290
SCALE_WIDTH = 400
VALUE_WIDTH = 110
ROW_HEIGHT = 22
TOP = 52
STYLE = (
    "text{font:12px sans-serif;fill:#222}.end{text-anchor:end}.middle{text-anchor:middle}"
    ".grid{stroke:#ddd}.bar{fill:#8fb8de}.target{stroke:#222;stroke-width:2}"
    ".peer{fill:#c8501e;stroke:#fff}"
)


def _x(share: float) -> float:
    return round(LABEL_WIDTH + SCALE_WIDTH * min(share, 1), 1)


def _text(x: float, y: float, words: str, kind: str = "start") -> str:
    return f'<text x="{x}" y="{y + 4}" class="{kind}">{escape(words)}</text>'


def _bar(start: float, end: float, y: float) -> str:
    return f'<rect class="bar" x="{start}" y="{y - 7}" width="{end - start:.1f}" height="14"/>'


def _target(x: float, y: float) -> str:
    return f'<path class="target" d="M{x} {y - 9}v18"/>'


def _peer(x: float, y: float) -> str:
    return f'<circle class="peer" cx="{x}" cy="{y}" r="4.5"/>'


def _frame(height: int) -> Iterator[str]:
    yield _text(LABEL_WIDTH - 8, 14, "Share of the ceiling measured in the same run", "end")
    yield _bar(_x(0), _x(0.05), 14) + _text(_x(0.07), 14, "foveal")
    yield _target(_x(0.25), 14) + _text(_x(0.27), 14, "target on an H100")
    yield _peer(_x(0.6), 14) + _text(_x(0.63), 14, "best peer in that run")
    for share in (0, 0.25, 0.5, 0.75, 1):
        yield f'<path class="grid" d="M{_x(share)} {TOP - 6}V{height - 6}"/>'
        yield _text(_x(share), TOP - 16, f"{share:.0%}", "middle")


def draw(measured: Sequence[Result]) -> str:
    """Of two results for one row and engine, the later counts."""
    latest = {(each.row, each.engine): each for each in measured if each.samples and each.ceiling}
    rows = [each for each in latest.values() if each.engine == "foveal"]
    if not rows:
        raise ValueError("no result of foveal's has a ceiling")
    width, height = LABEL_WIDTH + SCALE_WIDTH + VALUE_WIDTH, TOP + ROW_HEIGHT * len(rows) + 8
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}">',
        f'<style>{STYLE}</style><rect width="100%" height="100%" fill="#fff"/>',
        *_frame(height),
    ]
    for index, row in enumerate(rows):
        y = TOP + ROW_HEIGHT * (index + 0.5)
        label = f"CPU: {row.work}" if row.row.startswith("cpu") else row.work
        marks = _text(LABEL_WIDTH - 8, y, label, "end") + _bar(_x(0), _x(row.share), y)
        if row.target:
            marks += _target(_x(row.share_of(row.target)), y)
        peers = [each for each in latest.values() if each.row == row.row and each is not row]
        if peers:
            marks += _peer(_x(max(each.share for each in peers)), y)
        lines.append(marks + _text(_x(1) + 8, y, f"{digits(row.median)} {row.unit}"))
    return "\n".join([*lines, "</svg>\n"])


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.chart", description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="files of `make bench`'s --json")
    parser.add_argument("--output", "-o", type=Path, required=True, metavar="SVG")
    args = parser.parse_args(words)
    try:
        args.output.write_text(draw([each for path in args.results for each in results.load(path)]))
    except (OSError, ValueError) as error:
        parser.error(str(error))


if __name__ == "__main__":
    main()
