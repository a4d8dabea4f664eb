"""What a script may ask about a loaded model."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelConfig:
    model: str
    tokenizer: str
    served_model_name: str
    max_model_len: int
    max_logprobs: int
    seed: int
    vocab_size: int
    is_multimodal_model: bool
    runner_type: str = "generate"  # Or "pooling".
    convert_type: str = "none"  # Of a pooling model: "embed", or "classify" for a reranker.

    def get_vocab_size(self) -> int:
        return self.vocab_size
