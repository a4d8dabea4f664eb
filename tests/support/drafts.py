"""Flags and requests that make a model with random weights verify drafts."""

import json

from tests.support.traffic import read_metrics

OFF = ["--spec-method", "none"]


def at_depth(depth, method="ngram", **settings):
    """Flags under which every decode step takes `depth` drafts, whatever they cost."""
    config = {"method": method, "num_speculative_tokens_per_batch_size": [[1, 1000, depth]]}
    return ["--speculative-config", json.dumps(config | settings)]


def spoiled(tokens, *indices):
    """A prediction of `tokens` that is wrong at these indices."""
    content = [token ^ (index in indices) for index, token in enumerate(tokens)]
    return {"type": "content", "content": content}


def draft_counts(server):
    """How many drafts the server has accepted, and how many it has rejected."""
    values = read_metrics(server)
    accepted = values["spec_decode_num_accepted_tokens_total"]
    return accepted, values["spec_decode_num_draft_tokens_total"] - accepted
