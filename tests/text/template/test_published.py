"""Published templates give transformers' text over many conversations, and fail where it does."""

import json
import random
from pathlib import Path

TEXTS = [
    "Hello",
    "",
    " \n padded \u3000\n",
    "é\u0301 😀 中文 \u200d\x00\x1f\x7f\u2028 \"quoted\" 'too' \\ </b>&",
    "{{ not }} {% a template %}\r\n",
    "<think>\nwhy\n</think>\n\nbecause",
    "<tool_response>done</tool_response>",
]
PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string", "enum": ["Zürich", "<x>"]}, "n": {"maximum": 1e21}},
    "required": [],
}
TOOL = {"type": "function", "function": {"name": "weather", "parameters": PARAMETERS}}
ARGUMENTS = [{}, {"city": "Zürich\n"}, {"n": 2.0, "on": True, "x": None, "deep": [{"a": 1}]}, "{}"]
OPTIONS = {
    "tools": [[TOOL], [TOOL, TOOL], []],
    "enable_thinking": [True, False],
    "add_vision_id": [True],
    "builtin_tools": [["weather", "code_interpreter"]],
    "tools_in_user_message": [False],
}
IMAGE_MARKERS = ["<|image_pad|>", "<|image|>", "<start_of_image>"]


def random_content(rng, with_parts):
    if not with_parts:
        return rng.choice(TEXTS)
    kinds = rng.choices(["text", "image", "video", "audio"], [9, 5, 1, 0.2], k=rng.randrange(4))
    return [
        {"type": kind} | ({"text": rng.choice(TEXTS)} if kind == "text" else {}) for kind in kinds
    ]


def random_turn(rng, role, with_parts):
    message = {"role": role, "content": random_content(rng, with_parts and rng.random() < 0.7)}
    if role == "assistant" and rng.random() < 0.3:
        message["reasoning_content"] = rng.choice(TEXTS)
    if role != "assistant" or rng.random() < 0.7:
        return [message]
    calls = [
        {"name": "weather", "arguments": rng.choice(ARGUMENTS)}
        for _ in range(rng.choice([1, 1, 2]))
    ]
    message["tool_calls"] = [{"type": "function", "function": call} for call in calls]
    message["content"] = rng.choice([message["content"], None])
    return [message, *({"role": "tool", "content": rng.choice(TEXTS)} for _ in calls)]


def random_request(rng):
    roles = ["system"] * rng.randrange(2) + (["user", "assistant"] * 3)[: rng.randrange(7)]
    if rng.random() < 0.1:
        rng.shuffle(roles)
    with_parts = rng.random() < 0.5
    continued = rng.random() < 0.25
    variables = {
        "messages": [message for role in roles for message in random_turn(rng, role, with_parts)],
        "add_generation_prompt": not continued and rng.random() < 0.8,
    }
    variables |= {
        name: rng.choice(values) for name, values in OPTIONS.items() if rng.random() < 0.3
    }
    return {"variables": variables, "continue": continued}


def read_json(path):
    return json.loads(path.read_text()) if path.exists() else {}


def template_of(folder):
    if (folder / "chat_template.jinja").exists():
        return (folder / "chat_template.jinja").read_text()
    config = read_json(folder / "chat_template.json") or read_json(folder / "tokenizer_config.json")
    return config.get("chat_template")


def check_folder(probe, oracle, folder):
    """Returns whether the template takes parts."""
    rng = random.Random(3)
    requests = [random_request(rng) for _ in range(400)]
    source = template_of(folder)
    config = read_json(folder / "tokenizer_config.json")
    tokens = {name: config[name] for name in ("bos_token", "eos_token") if config.get(name)}

    answer = probe.run(requests, folder=folder, markers=IMAGE_MARKERS)
    rendered = 0
    for request, ours in zip(requests, answer["renders"], strict=True):
        expected = oracle(source, tokens | request["variables"], request["continue"])
        assert ours.get("text") == expected, (folder.name, request, ours.get("error"))
        if expected is None:
            continue
        rendered += 1
        assert len(ours["sites"]) == sum(map(expected.count, IMAGE_MARKERS))
        for offset, marker in ours["sites"]:
            assert expected.encode().startswith(IMAGE_MARKERS[marker].encode(), offset)
    assert 100 < rendered < len(requests)
    return answer["parts"]


def test_published_templates_render_as_in_transformers(probe, oracle, published_models):
    folders = {
        template_of(path.parent): path.parent
        for path in sorted(published_models.glob("*/config.json"))
    }
    folders.pop(None, None)  # Those without a template.
    assert folders
    for folder in folders.values():
        sees_images = "vision_config" in read_json(folder / "config.json")
        assert check_folder(probe, oracle, folder) == sees_images, folder.name


def test_trained_model_template_renders_as_in_transformers(probe, oracle, trained_model_id):
    from huggingface_hub import hf_hub_download

    folder = Path(hf_hub_download(trained_model_id, "tokenizer_config.json")).parent
    assert not check_folder(probe, oracle, folder)
