"""Judges what a soak saw. Each check is one row of its table."""

from __future__ import annotations

import re
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass

from bench.soak.answers import Answer, Comparison
from bench.soak.calls import Abandoned, Bad, Call, Good, Outcome
from bench.soak.vitals import Handles

# Memory may grow by this much over the second half of a run. Caches and heaps take some thousands
# of requests to fill, so a shorter run cannot tell a leak from them.
MOST_GROWTH_MIB = 8
FEWEST_REQUESTS_TO_LEVEL = 3000
# What Kubernetes allows a probe unless it is told otherwise.
MOST_HEALTH_SECONDS = 1
FAULTS_SHOWN = 5


@dataclass(frozen=True)
class Check:
    name: str
    figures: str
    faults: Sequence[str] | None  # None if the run was too short to judge.

    def __str__(self) -> str:
        verdict = "-" if self.faults is None else "FAILED" if self.faults else "ok"
        faults = list(self.faults or [])
        if len(faults) > FAULTS_SHOWN:
            faults[FAULTS_SHOWN:] = [f"and {len(faults) - FAULTS_SHOWN:,} more"]
        return "\n      ".join([f"  {self.name:<20}{verdict:<8}{self.figures}", *faults])


@dataclass(frozen=True)
class Rest:
    """A server after a round of requests, with no client left."""

    requests: int  # Since its start.
    work_left: Mapping[str, float]
    handles: Handles
    resident_mib: float
    card_mib: float | None


def about(call: Call, fault: object) -> str:
    return f"request {call.number} ({call.kind}): {fault}"


def difference(comparison: Comparison, call: Good, one: Outcome, solo: Outcome) -> str | None:
    if not isinstance(one, Answer):
        return one
    if not isinstance(solo, Answer):
        return f"alone, {solo}"
    return comparison.fault(one, solo, sampled=call.body["temperature"] > 0)


def answers(
    outcomes: Mapping[Call, Outcome], solos: Mapping[Good, Outcome], tolerance: float
) -> Check:
    seen = Comparison(tolerance)
    found = {call: difference(seen, call, outcomes[call], solos[call]) for call in solos}
    faults = [about(call, fault) for call, fault in found.items() if fault]
    figures = f"{len(solos) - len(faults):,} of {len(solos):,} "
    if not tolerance:
        return Check(
            "answers", figures + f"equal their solo answers: {seen.tokens:,} tokens", faults
        )
    if seen.too_many_draws_parted():
        faults.append(f"{seen.parted_draws} of {seen.draws} seeded draws differ")
    figures += (
        f"agree with their solo answers: logprobs at most {seen.largest:.4f} apart (limit "
        f"{tolerance}), {seen.compared:,} of {seen.tokens:,} tokens before any near-tie"
    )
    return Check("answers", figures, faults)


def controls(
    outcomes: Mapping[Call, Outcome], altered: Mapping[Good, Outcome], tolerance: float
) -> Check:
    """The rule of `answers` must tell a request from its twin, which has one other picture."""
    faults, distances = [], []
    for call, twin in altered.items():
        seen = Comparison(tolerance)
        if not isinstance(twin, Answer):
            faults.append(about(call, twin))
        elif not difference(seen, call, outcomes[call], twin):
            faults.append(about(call, f"other pixels moved a logprob by only {seen.largest:.3g}"))
        distances.append(seen.largest)
    figures = f"{len(altered) - len(faults)} of {len(altered)} fail that rule with other pixels"
    return Check("controls", figures, faults if altered else ["no request had a picture"])


def others(outcomes: Mapping[Call, Outcome], counts: Counter[str]) -> list[Check]:
    def of_kind(kind: type) -> tuple[int, int, list[str]]:
        calls = [call for call in outcomes if isinstance(call, kind)]
        faults = [about(call, outcomes[call]) for call in calls if outcomes[call]]
        return len(calls), len({call.kind for call in calls}), faults

    bad, kinds, unrefused = of_kind(Bad)
    left, stages, faults = of_kind(Abandoned)
    aborted = counts["finished abort"]
    if not aborted:
        faults.append("the engine gave up no request")
    refused = f"{bad - len(unrefused):,} of {bad:,}, of {kinds} kinds, got the right 4xx"
    return [
        Check("bad requests", refused, unrefused),
        Check(
            "abandoned",
            f"{left:,} at {stages} stages; {aborted:,.0f} cut short in the engine",
            faults,
        ),
    ]


def server_errors(log: str, counts: Counter[str]) -> Check:
    """From the server's own records, which also cover the clients that had left."""
    statuses = re.findall(r'" (\d{3}) [\d.]+ ms', log)
    faults = re.findall(r'^.*(?:" 5\d\d [\d.]+ ms|\d (?:error|critical): ).*$', log, re.MULTILINE)
    if failed := counts["finished error"]:
        faults.append(f"{failed:.0f} outputs ended with an error")
    if not statuses:
        faults.append("the log has no requests")
    errors = sum(status >= "500" for status in statuses)
    return Check("5xx", f"{errors} in {len(statuses):,} logged replies", faults)


def pressure(counts: Counter[str]) -> Check:
    """Equal answers show little unless requests were preempted and caches were hit."""
    names = ("num_preemptions_total", "prefix_cache_hits_total", "mm_cache_hits_total")
    preemptions, tokens, items = (counts[name] for name in names)
    figures = f"{preemptions:,.0f} preemptions; {tokens:,.0f} tokens and {items:,.0f} media cached"
    figures += f"; {counts['spec_decode_num_accepted_tokens_total']:,.0f} drafts accepted"
    return Check("pressure", figures, [f"{name} is 0" for name in names if not counts[name]])


def pages(rests: Sequence[Rest]) -> Check:
    faults = [f"after {rest.requests:,}: {rest.work_left}" for rest in rests if rest.work_left]
    figures = f"no page or request is held after {len(rests) - len(faults)} of {len(rests)} rounds"
    return Check("pages", figures, faults)


def levelled(name: str, requests: int, mib: Sequence[float]) -> Check:
    growth = mib[-1] - mib[len(mib) // 2 - 1]
    figures = " ".join(f"{each:.0f}" for each in mib) + f" MiB; {growth:+.1f} in the second half"
    if requests < FEWEST_REQUESTS_TO_LEVEL:
        return Check(name, figures, None)
    faults = [f"it may grow by {MOST_GROWTH_MIB} MiB"] if growth > MOST_GROWTH_MIB else []
    return Check(name, figures, faults)


def memory(rests: Sequence[Rest]) -> list[Check]:
    requests = rests[-1].requests
    checks = [levelled("resident memory", requests, [rest.resident_mib for rest in rests])]
    if card := [rest.card_mib for rest in rests if rest.card_mib is not None]:
        checks.append(levelled("GPU memory", requests, card))
    return checks


def handles(half_way: Handles, last: Handles) -> Check:
    before, after = asdict(half_way), asdict(last)
    figures = ", ".join(f"{name} {before[name]} and {after[name]}" for name in after)
    faults = [f"{name} grew" for name in after if after[name] > before[name]]
    if last.children:
        faults.append("a child outlived its request")
    return Check("handles", f"half way and at the end: {figures}", faults)


def health(streams: int, still_open: int, seconds: Sequence[float]) -> Check:
    median, slowest = statistics.median(seconds), max(seconds)
    figures = (
        f"beside {still_open:,} open streams: median {1000 * median:.1f} ms, "
        f"slowest of {len(seconds)} {1000 * slowest:.1f} ms"
    )
    faults = [f"it may take {MOST_HEALTH_SECONDS} s"] if slowest > MOST_HEALTH_SECONDS else []
    if still_open < streams:
        faults.append(f"only {still_open:,} of {streams:,} streams stayed open")
    return Check("/health", figures, faults)
