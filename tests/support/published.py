import json

# The subfolders of `published_models`, each with the seeded recipe of its family.
CHECKPOINTS = {
    "Llama-3.1-8B-Instruct": "llama",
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
}


def template_in(folder):
    if (folder / "chat_template.jinja").exists():
        return (folder / "chat_template.jinja").read_text()
    listed = folder / "chat_template.json"
    config = listed if listed.exists() else folder / "tokenizer_config.json"
    return json.loads(config.read_text())["chat_template"]
