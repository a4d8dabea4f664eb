import json
import shutil

from tools.families import gemma4

# The subfolders of `published_models`, each with the seeded recipe of its family.
CHECKPOINTS = {
    "Llama-3.1-8B-Instruct": "llama",
    "Qwen2.5-VL-7B-Instruct": "qwen2_5_vl",
    "Qwen3-0.6B": "qwen3",
    "Qwen3-8B": "qwen3",
    "Qwen3-30B-A3B": "qwen3_moe",
    "Qwen3-VL-2B-Instruct": "qwen3_vl",
    "Qwen3-VL-8B-Instruct": "qwen3_vl",
    "Qwen3-VL-30B-A3B-Instruct": "qwen3_vl_moe",
    "Qwen3-VL-30B-A3B-Instruct-FP8": "qwen3_vl_moe_fp8",
    "Qwen3.5-0.8B": "qwen3_5",
    "Qwen3.5-27B": "qwen3_5",
    "Qwen3.5-35B-A3B": "qwen3_5_moe",
    "Qwen3.5-122B-A10B": "qwen3_5_moe",
    "Qwen3.5-122B-A10B-FP8": "qwen3_5_moe_fp8",
    "GLM-4.1V-9B-Thinking": "glm4v",
    "gemma-3-4b-it": "gemma3",
    "gemma-4-31B-it": "gemma4_moe",
    "gemma-4-26B-A4B": "gemma4_moe",
    "gemma-4-12B": "gemma4_unified",
    "gemma-4-E2B-it": "gemma4_small",
}


def copy_published(source, folder):
    """Where a Gemma 4's processor file is not at hand, a seeded recipe's stands in."""
    folder.mkdir(exist_ok=True)
    for path in source.iterdir():
        shutil.copyfile(path, folder / path.name)
    config = json.loads((folder / "config.json").read_text())
    if (
        config["model_type"].startswith("gemma4")
        and not (folder / "processor_config.json").exists()
    ):
        gemma4.write_processor_file(folder, config)
    return folder


def template_in(folder):
    if (folder / "chat_template.jinja").exists():
        return (folder / "chat_template.jinja").read_text()
    listed = folder / "chat_template.json"
    config = listed if listed.exists() else folder / "tokenizer_config.json"
    return json.loads(config.read_text())["chat_template"]
