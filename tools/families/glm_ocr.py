"""GLM-OCR, without its MTP layer, as transformers saves it."""

import json
from pathlib import Path

from tools import checkpoints
from tools.checkpoints import Config, write_json
from tools.families import Recipe, Size, glm4v


def model_shape(text: Config, sections: list[int], vision: tuple[int, int, int, int]) -> Config:
    """`vision` is the tower's depth, channels and heads, and the width of its MLPs."""
    rope = {"rope_type": "default", "mrope_section": sections, "rope_theta": 10_000}
    tower = glm4v.model_shape(text, sections, vision)["vision_config"]
    return {
        "architectures": ["GlmOcrForConditionalGeneration"],
        "model_type": "glm_ocr",
        "text_config": {
            **text,
            "dtype": "bfloat16",
            "rms_norm_eps": 1e-5,
            "num_nextn_predict_layers": 1,
            "rope_parameters": {**rope, "partial_rotary_factor": 1.0},
        },
        "vision_config": {**tower, "attention_bias": True},
    }


def write_metadata(folder: Path, config: Config) -> None:
    """It has GLM-4.6V's processor classes."""
    glm4v.write_metadata(folder, {**config, "vocab_size": config["text_config"]["vocab_size"]})
    written = json.loads((folder / "config.json").read_text())
    del written["vocab_size"]
    write_json(folder / "config.json", written)
    for path in folder.glob("*preprocessor_config.json"):
        path.write_text(path.read_text().replace("Glm4v", "Glm46V"))


TINY = model_shape(checkpoints.decoder_shape(2, 96, 176, (4, 2, 32)), [4, 6, 6], (2, 48, 2, 144))
WIDE = model_shape(
    {**checkpoints.decoder_shape(2, 1536, 4608, (16, 8, 128)), "vocab_size": 8192},
    [16, 24, 24],
    (2, 1024, 16, 4096),
)
RECIPES = [
    Recipe("glm_ocr", Size.TINY, TINY, write_metadata, glm4v.write_weights),
    Recipe("glm_ocr_widths", Size.WIDE, WIDE, write_metadata, glm4v.write_weights),
]
