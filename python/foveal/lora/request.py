"""vLLM's description of an adapter, so that scripts which import it run when they use none."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass
class LoRARequest:
    """foveal has no LoRA: a call that is given one raises ValueError."""

    lora_name: str
    lora_int_id: int
    lora_path: str = ""
    base_model_name: str | None = None
    load_inplace: bool = False
