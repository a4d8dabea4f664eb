from pathlib import Path

from tools import checkpoints
from tools.families import Recipe, Size

VOCABULARY = 151_936
COMMON = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "torch_dtype": "bfloat16",
    "tie_word_embeddings": True,
    "rope_theta": 1e6,
}
TINY = {**checkpoints.decoder_shape(3, 80, 144, (6, 2, 32)), **COMMON}
TINY_WITH_WINDOWS = {
    **TINY,
    "use_sliding_window": True,
    "sliding_window": 21,
    "max_window_layers": 1,
    "rope_scaling": {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024},
}
SMALLEST_PUBLISHED = {
    **checkpoints.decoder_shape(28, 1024, 3072, (16, 8, 128)),
    **COMMON,
    "vocab_size": VOCABULARY,
    "max_position_embeddings": 40_960,
}


def write_weights(folder: Path, device: str) -> None:
    tensors = checkpoints.random_tensors(folder, device)
    # The published model is tied, yet stores both.
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].clone()
    checkpoints.save_tensors(folder, tensors)


RECIPES = [
    Recipe(name, size, config, checkpoints.write_text_model, write_weights)
    for name, size, config in [
        ("qwen3", Size.TINY, TINY),
        ("qwen3_windows", Size.TINY, TINY_WITH_WINDOWS),
        ("Qwen3-0.6B", Size.FULL, SMALLEST_PUBLISHED),
    ]
]
