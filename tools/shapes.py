"""The config.json of models that tests and benchmarks build: real shapes, and tiny ones."""

from __future__ import annotations

from typing import Any

Config = dict[str, Any]

QWEN_VOCABULARY = 151_936
TINY_VOCABULARY = 1_024


def _decoder(layers: int, channels: int, width: int, heads: tuple[int, int, int]) -> Config:
    return {
        "num_hidden_layers": layers,
        "hidden_size": channels,
        "intermediate_size": width,
        "num_attention_heads": heads[0],
        "num_key_value_heads": heads[1],
        "head_dim": heads[2],
        "hidden_act": "silu",
        "rms_norm_eps": 1e-6,
        "vocab_size": TINY_VOCABULARY,
        "max_position_embeddings": 4096,
    }


def _qwen3_vl(text: Config, vision: Config) -> Config:
    rope = {"rope_type": "default", "mrope_interleaved": True, "mrope_section": [24, 20, 20]}
    return {
        "architectures": ["Qwen3VLForConditionalGeneration"],
        "model_type": "qwen3_vl",
        "tie_word_embeddings": False,
        "text_config": {**text, "dtype": "bfloat16", "rope_theta": 5e6, "rope_scaling": rope},
        "vision_config": {
            **vision,
            "hidden_act": "gelu_pytorch_tanh",
            "num_position_embeddings": 2304,
            "out_hidden_size": text["hidden_size"],
            "patch_size": 16,
            "spatial_merge_size": 2,
            "temporal_patch_size": 2,
        },
    }


def _qwen3(decoder: Config) -> Config:
    return {
        **decoder,
        "architectures": ["Qwen3ForCausalLM"],
        "model_type": "qwen3",
        "torch_dtype": "bfloat16",
        "tie_word_embeddings": True,
        "rope_theta": 1e6,
    }


def _llama(decoder: Config) -> Config:
    return {
        **decoder,
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "torch_dtype": "bfloat16",
        "tie_word_embeddings": False,
        "rope_theta": 5e5,
    }


def qwen3_vl_8b(
    layers: int = 36, deepstack: tuple[int, ...] = (8, 16, 24), depth: int = 27
) -> Config:
    """Qwen3-VL-8B; with fewer layers, a model of its widths."""
    text = _decoder(layers, 4096, 12288, (32, 8, 128))
    text.update(vocab_size=QWEN_VOCABULARY, max_position_embeddings=262_144)
    vision = {"hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16}
    return _qwen3_vl(text, {**vision, "depth": depth, "deepstack_visual_indexes": list(deepstack)})


def qwen3_600m() -> Config:
    """Qwen3-0.6B."""
    decoder = _decoder(28, 1024, 3072, (16, 8, 128))
    return _qwen3({**decoder, "vocab_size": QWEN_VOCABULARY, "max_position_embeddings": 40_960})


def tiny(name: str) -> Config:
    """A model of a few hundred thousand parameters that has every feature of its family."""
    vision = {"hidden_size": 144, "intermediate_size": 200, "num_heads": 2}
    llama3 = {"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 1024}
    qwen3 = _qwen3(_decoder(3, 80, 144, (6, 2, 32)))
    llama = _llama(_decoder(3, 120, 176, (3, 1, 40)))
    configs = {
        "qwen3_vl": _qwen3_vl(
            _decoder(4, 96, 160, (4, 2, 128)),
            {**vision, "depth": 4, "deepstack_visual_indexes": [0, 1, 2]},
        ),
        "qwen3": qwen3,
        "qwen3_windows": {
            **qwen3,
            "use_sliding_window": True,
            "sliding_window": 21,
            "max_window_layers": 1,
            "rope_scaling": yarn,
        },
        "llama": {**llama, "rope_scaling": {**llama3, "original_max_position_embeddings": 128}},
        "llama_biases": {
            **llama,
            "attention_bias": True,
            "mlp_bias": True,
            "tie_word_embeddings": True,
            "rope_scaling": {"type": "linear", "factor": 2.0},
        },
    }
    return configs[name]
