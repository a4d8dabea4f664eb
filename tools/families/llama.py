from pathlib import Path

from tools import checkpoints
from tools.checkpoints import Config
from tools.families import Recipe, Size

TINY = {
    **checkpoints.decoder_shape(3, 120, 176, (3, 1, 40)),
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "torch_dtype": "bfloat16",
    "tie_word_embeddings": False,
    "rope_theta": 5e5,
    "rope_scaling": {
        "rope_type": "llama3",
        "factor": 8,
        "low_freq_factor": 1,
        "high_freq_factor": 4,
        "original_max_position_embeddings": 128,
    },
}
TINY_WITH_BIASES = {
    **TINY,
    "attention_bias": True,
    "mlp_bias": True,
    "tie_word_embeddings": True,
    "rope_scaling": {"type": "linear", "factor": 2.0},
}


def write_metadata(folder: Path, config: Config) -> None:
    checkpoints.write_text_model(folder, config, bos="<|begin_of_text|>")


def write_weights(folder: Path, device: str) -> None:
    checkpoints.save_tensors(folder, checkpoints.random_tensors(folder, device))


RECIPES = [
    Recipe("llama", Size.TINY, TINY, write_metadata, write_weights),
    Recipe("llama_biases", Size.TINY, TINY_WITH_BIASES, write_metadata, write_weights),
]
