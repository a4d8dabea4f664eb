"""The tiny recipes have awkward numbers of heads. These variants split across four ranks."""

import copy
import dataclasses


def divisible(recipe):
    """Key and value heads are fewer than four, and FP8 widths are five blocks."""
    config = copy.deepcopy(recipe.config)
    text = config.get("text_config", config)
    text["num_attention_heads"] = 4
    if "linear_num_key_heads" in text:
        text |= {"linear_num_key_heads": 4, "linear_num_value_heads": 8}
    if "quantization_config" in config:
        text |= {key: 640 for key in text if key.endswith("intermediate_size")}
    return dataclasses.replace(recipe, config=config)
