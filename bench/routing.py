"""Measures the share of an MoE model's experts that a load touches in one step.

The load is played to `routing_server`, which is foveal with a back end that records its routing.
The server that is timed records nothing.
"""

from __future__ import annotations

import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from bench import costs
from bench.client import play
from bench.loads import Load
from bench.rig import Rig
from tools.checkpoints import Config

LEAST_PART_OF_EVEN = 0.8


@dataclass(frozen=True)
class Routing:
    tokens: int  # In one step: a prefill chunk, or one for each stream.
    touched: float  # The share of a layer's experts, as a mean over such steps and all layers.


def read_routing(config: Config, load: Load, lines: Iterable[str]) -> Routing:
    """Of the size of step that did most of the load's decoding, or else of its prefill.

    Each line is one run of a layer: its tokens, and the experts that they touched.
    """
    touched: dict[int, list[int]] = defaultdict(list)
    for line in lines:
        tokens, experts = map(int, line.split())
        if tokens <= load.streams or load.reply_tokens == 1:
            touched[tokens].append(experts)
    if not touched:
        raise RuntimeError("routing_server recorded no MoE layer")
    tokens = max(touched, key=lambda each: each * len(touched[each]))
    experts = costs.text_config(config)["num_experts"]
    return Routing(tokens, statistics.fmean(touched[tokens]) / experts)


def require_spread(config: Config, routing: Routing) -> None:
    even = costs.even_share(config, routing.tokens)
    if routing.touched < LEAST_PART_OF_EVEN * even:
        raise RuntimeError(
            f"routing has collapsed: {routing.tokens} tokens touch {routing.touched:.0%} of the "
            f"experts, where even routing would touch {even:.0%}, so a timing would flatter the "
            "engine; see how src/layers/loader.cc makes dummy weights"
        )


def _record(rig: Rig) -> dict[Load, Routing]:
    """All of the rig's loads, so that the timed server need start only once."""
    config, path = rig.model.config, rig.session.scratch / f"{rig.model.key}-routing"
    url = rig.server(program="routing_server", env={"ROUTING_LOG": str(path)}).url
    found = {}
    with path.open() as log:
        log.read()  # The kernel check at start.
        for load in dict.fromkeys(rig.loads):
            play(url, load.calls(config))
            found[load] = read_routing(config, load, log.readlines())
    rig.release()
    return found


def experts_touched(rig: Rig, load: Load) -> float | None:
    """None for a dense model. Raises RuntimeError if routing has collapsed.

    `load` is one of `rig.loads`. Ask before taking the rig's server, which this may end.
    """
    if not costs.is_moe(rig.model.config):
        return None
    routing = rig.once(_record)[load]
    require_spread(rig.model.config, routing)
    return routing.touched
