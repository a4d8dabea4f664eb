"""What to ask of a pooling model."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(kw_only=True)
class PoolingParams:
    """None stands for the model's own choice."""

    use_activation: bool | None = None
    """False leaves a vector unscaled, and a score without its sigmoid."""
    dimensions: int | None = None
    """Keeps this many values of an embedding, which are then scaled to length 1."""
    instruction: str | None = None
    """Says what the model is to retrieve or judge."""
