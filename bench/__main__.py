"""Times foveal over HTTP at full model size, beside ceilings and peers measured in the same run."""

from __future__ import annotations

import argparse
import contextlib
import itertools
import multiprocessing
import signal
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, replace
from pathlib import Path

from bench import results
from bench.ceilings import Unavailable
from bench.models import Model
from bench.results import Result
from bench.rig import TINY_SIZES, Rig, Session, Sizes
from bench.table import TABLE, Row, matches, name_of

WORKERS = 6

Plan = list[tuple[Model, list[Row]]]


def parse(words: Sequence[str] | None) -> tuple[argparse.Namespace, Plan]:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    add = parser.add_argument
    add("--bin", type=Path, default=Path("build/bin"), help="the built programs")
    add("--only", nargs="+", default=[], metavar="WORD", help="rows, such as 8b-prefill or cpu")
    add("--skip", nargs="+", default=[], metavar="WORD", help="rows to leave out, likewise")
    add("--device", choices=["cuda", "cpu"], help="only this one's rows")
    add("--list", action="store_true", help="name the rows, and measure nothing")
    add("--json", type=Path, metavar="FILE", help="save the results as they come")
    add("--llama-bench", type=Path, nargs=2, metavar=("PROGRAM", "GGUF"), help="a peer on the CPU")
    add("--tiny", action="store_true", help="try every row on the CPU, with tiny models")
    args = parser.parse_args(words)
    for word in args.only + args.skip:
        if not any(matches(word, model, row) for model, rows in TABLE for row in rows):
            parser.error(f"no row matches {word!r}; --list names them")

    def wanted(model: Model, row: Row) -> bool:
        return (
            args.device in (None, model.device)
            and (not args.only or any(matches(word, model, row) for word in args.only))
            and not any(matches(word, model, row) for word in args.skip)
        )

    plan = [(model, [row for row in rows if wanted(model, row)]) for model, rows in TABLE]
    if not any(rows for _, rows in plan):
        parser.error("these flags leave no row; --list names them")
    return args, [(model, rows) for model, rows in plan if rows]


def measure(rig: Rig, model: Model, row: Row) -> Result:
    """A row that fails takes its server down, so that the next starts afresh."""
    work = f"{model.name}, {row.work}"
    blank = Result(name_of(model, row), work, row.engine, "", row.unit, row.lower_is_better)
    try:
        blank = replace(blank, device=rig.ceilings.device)
        figure = row.measure(rig)
    except Unavailable as reason:
        return replace(blank, skipped=str(reason))
    except Exception as error:
        failed = replace(blank, error=f"{type(error).__name__}: {error}{rig.last_words()}")
        rig.release()
        return failed
    return replace(blank, **{**asdict(figure), "target": figure.target or row.target})


def run_rows(session: Session, plan: Plan, tiny: bool) -> Iterator[Result]:
    """The plan's models are on one device. Their inputs are all begun at once."""
    with contextlib.ExitStack() as stack:
        rigs = []
        for model, rows in plan:
            loads = [row.load(session.sizes) for row in rows if row.load]
            rigs.append(Rig(session, model.tiny() if tiny else model, loads))
            stack.callback(rigs[-1].close)
        rigs[0].folder()
        try:
            session.ceilings(rigs[0].model.device)
        except Unavailable as reason:
            print(f"No row can run on {rigs[0].model.device}: {reason}", flush=True)
            return
        print(results.HEADER)
        for rig, (_, rows) in zip(rigs, plan, strict=True):
            for need in [Rig.folder, *(need for row in rows for need in row.needs)]:
                need(rig)
        for rig, (model, rows) in zip(rigs, plan, strict=True):
            yield from (measure(rig, model, row) for row in rows)
            rig.close()


def main(words: Sequence[str] | None = None) -> int:
    args, plan = parse(words)
    if args.list:
        for model, rows in plan:
            for row in rows:
                print(f"{name_of(model, row):<34}{row.engine:<14}{model.name}, {row.work}")
        return 0
    if args.json:
        results.save(args.json, [], [])
    start = time.monotonic()
    done: list[Result] = []
    with (
        tempfile.TemporaryDirectory() as scratch,
        ProcessPoolExecutor(WORKERS, multiprocessing.get_context("spawn")) as workers,
    ):
        sizes = TINY_SIZES if args.tiny else Sizes()
        session = Session(args.bin.resolve(), Path(scratch), workers, sizes)
        if args.llama_bench:
            session.llama_bench = (args.llama_bench[0].resolve(), args.llama_bench[1].resolve())
        for _, on_device in itertools.groupby(plan, lambda entry: entry[0].device):
            for result in run_rows(session, list(on_device), args.tiny):
                print(result, flush=True)
                done.append(result)
                if args.json:
                    results.save(args.json, [*map(asdict, session.measured.values())], done)
    print(f"{len(done)} rows in {time.monotonic() - start:.0f} s")
    return 1 if not done or any(result.error for result in done) else 0


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # So that servers end with it.
    sys.exit(main())
