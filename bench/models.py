"""The measured models: each at its published shape, and as a tiny twin for trying the benchmark."""

from __future__ import annotations

import copy
import json
from dataclasses import dataclass, replace
from pathlib import Path

from bench import vocabulary
from tools.checkpoints import Config, decoder_shape, write_json
from tools.families import (
    gemma3,
    gemma4,
    glm4v,
    qwen2,
    qwen3,
    qwen3_5,
    qwen3_moe,
    qwen3_vl,
    recipes,
)
from tools.layouts import FP8_CONFIG

PUBLISHED_VIDEO_PIXELS = 25_165_824


@dataclass(frozen=True)
class Model:
    key: str
    name: str
    twin: str  # The tiny recipe of its family.
    config: Config
    device: str = "cuda"
    memory_share: float = 0.92  # --gpu-memory-utilization
    varied_vocabulary: bool = False

    def tiny(self) -> Model:
        return replace(self, config=recipes()[self.twin].config, device="cpu")

    def share(self, ranks: int) -> Model:
        """A model that does the work of one of so many ranks, without their exchanges."""
        config = copy.deepcopy(self.config)
        text = config["text_config"]
        for key in text:
            if key.endswith(("_heads", "intermediate_size", "vocab_size")):
                text[key] = max(text[key] // ranks, 1)
        name = f"{self.name}, 1 rank of {ranks}"
        return replace(self, key=f"{self.key}-share-{ranks}", name=name, config=config)

    def write(self, folder: Path) -> Path:
        """All of its files but the weights."""
        replace(recipes()[self.twin], config=self.config).write_without_weights(folder)
        if self.varied_vocabulary:
            vocabulary.vary(folder / "tokenizer.json")
        if self.twin.startswith("qwen3_vl"):
            path = folder / "video_preprocessor_config.json"
            video = json.loads(path.read_text())
            video["size"]["longest_edge"] = PUBLISHED_VIDEO_PIXELS
            write_json(path, video)
        return folder


def _qwen3_vl_30b() -> Config:
    text = decoder_shape(48, 2048, 6144, (32, 4, 128)) | qwen3_moe.experts_shape(128, 8, 768)
    text.update(vocab_size=qwen3.VOCABULARY, max_position_embeddings=262_144)
    return qwen3_moe.vision_model(text, qwen3_vl.vision_shape(1152, 4304, 16, 27, [8, 16, 24]))


def _qwen3_5(layers: int, channels: int, heads: int, width: int, value_heads: int) -> Config:
    experts = qwen3_moe.experts_shape(256, 8, width)
    text = qwen3_5.moe_text(layers, channels, (heads, 2, 256), experts)
    text.update(vocab_size=248_320, max_position_embeddings=262_144)
    tower = qwen3_vl.vision_shape(1152, 4304, 16, 27, [])
    config = qwen3_5.model_shape(text, tower, (16, value_heads, 128, 128))
    period = ["linear_attention"] * 3 + ["full_attention"]
    config["text_config"]["layer_types"] = period * (layers // len(period))
    return config


def _glm_9b() -> Config:
    text = decoder_shape(40, 4096, 13_696, (32, 2, 128))
    text.update(vocab_size=151_552, max_position_embeddings=65_536)
    return glm4v.model_shape(text, [8, 12, 12], (24, 1536, 12, 13_696))


def _gemma_4b() -> Config:
    text = decoder_shape(34, 2560, 10_240, (8, 4, 256))
    del text["hidden_act"]
    text.update(vocab_size=262_208, max_position_embeddings=131_072, sliding_window=1024)
    config = gemma3.model_shape(text, gemma3.siglip_shape(1152, 4304, 16, 896, 14), 256)
    kinds = ["full_attention" if layer % 6 == 5 else "sliding_attention" for layer in range(34)]
    config["text_config"].update(num_hidden_layers=34, sliding_window_pattern=6, layer_types=kinds)
    config["vision_config"]["num_hidden_layers"] = 27
    return config


def _gemma4(layers: int, channels: int, width: int, heads: int, more: Config) -> Config:
    text = gemma4.text_shape("sssssF" * (layers // 6), channels, width, (heads, heads // 2, 256))
    text |= gemma4.PUBLISHED | gemma4.keys_as_values(heads // 8) | more
    text.update(vocab_size=262_144, max_position_embeddings=262_144)
    return gemma4.model_shape(text, gemma4.LARGE_TOWER | {"num_hidden_layers": 27}, 280)


def _compressed(packing: str, weights: Config) -> Config:
    group = {"targets": ["Linear"], "weights": {"num_bits": 4, **weights}}
    scheme = {"quant_method": "compressed-tensors", "format": packing}
    return {"quantization_config": scheme | {"config_groups": {"group_0": group}}}


FP8 = {"quantization_config": FP8_CONFIG}
W4A16 = _compressed("pack-quantized", {"type": "int", "strategy": "group", "group_size": 128})
NVFP4 = _compressed(
    "nvfp4-pack-quantized", {"type": "float", "strategy": "tensor_group", "group_size": 16}
)

VL_8B = Model(
    "8b-bf16", "Qwen3-VL-8B", "qwen3_vl", recipes()["Qwen3-VL-8B"].config, varied_vocabulary=True
)
VL_8B_FP8 = Model("8b-fp8", "Qwen3-VL-8B-FP8", "qwen3_vl", VL_8B.config | FP8)
VL_8B_W4A16 = Model("8b-w4a16", "Qwen3-VL-8B-W4A16", "qwen3_vl", VL_8B.config | W4A16)
VL_8B_NVFP4 = Model("8b-nvfp4", "Qwen3-VL-8B-NVFP4", "qwen3_vl", VL_8B.config | NVFP4)
VL_30B = Model("30b-bf16", "Qwen3-VL-30B-A3B", "qwen3_vl_moe", _qwen3_vl_30b())
VL_30B_FP8 = Model("30b-fp8", "Qwen3-VL-30B-A3B-FP8", "qwen3_vl_moe_fp8", _qwen3_vl_30b() | FP8)
HYBRID_35B = Model("35b-bf16", "Qwen3.5-35B-A3B", "qwen3_5_moe", _qwen3_5(40, 2048, 16, 512, 32))
HYBRID_35B_FP8 = Model("35b-fp8", "Qwen3.5-35B-A3B-FP8", "qwen3_5_moe_fp8", HYBRID_35B.config | FP8)
HYBRID_122B = Model(
    "122b-fp8",
    "Qwen3.5-122B-A10B-FP8",
    "qwen3_5_moe_fp8",
    _qwen3_5(48, 3072, 32, 1024, 64) | FP8,
    memory_share=0.95,
)
QWEN2_5_VL_7B = Model(
    "2.5-7b-bf16", "Qwen2.5-VL-7B", "qwen2_5_vl", qwen2.shape_of_7b(28, [7, 15, 23, 31], 152_064)
)
GLM_9B = Model("glm", "GLM-4.1V-9B", "glm4v", _glm_9b())
GEMMA_4B = Model("gemma", "Gemma 3 4B", "gemma3", _gemma_4b())
GEMMA4_31B = Model("gemma4-31b", "Gemma 4 31B", "gemma4_unified", _gemma4(60, 5376, 21_504, 32, {}))
GEMMA4_26B = Model(
    "gemma4-26b",
    "Gemma 4 26B-A4B",
    "gemma4_moe",
    _gemma4(30, 2816, 2112, 16, gemma4.experts_shape(128, 8, 704)),
)
SMALL_TEXT = Model("0.6b", "Qwen3-0.6B", "qwen3", qwen3.SMALLEST_PUBLISHED, device="cpu")
SMALL_TEXT_W4A16 = replace(
    SMALL_TEXT, key="w4a16", name="Qwen3-0.6B-W4A16", config=SMALL_TEXT.config | W4A16
)
