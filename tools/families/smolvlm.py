import json
from pathlib import Path

from tools import checkpoints
from tools.checkpoints import Config, write_json
from tools.families import Recipe, Size
from tools.families.gemma3 import siglip_shape

SPECIALS = [
    "<global-img>",
    *(f"<row_{row}_col_{col}>" for row in range(1, 7) for col in range(1, 7)),
    "<fake_token_around_image>",
    "<image>",
    "<end_of_utterance>",
]
TILES_PER_EDGE = 3
TEMPLATE = """\
{%- for turn in messages %}
  {{- '<|im_start|>' ~ turn.role ~ ':' }}
  {%- if turn.content is string %}{{ turn.content }}
  {%- else %}
    {%- for part in turn.content %}
      {{- '<image>' if part.type == 'image' else part.text }}
    {%- endfor %}
  {%- endif %}
  {{- '<|im_end|>\\n' }}
{%- endfor %}
{%- if add_generation_prompt %}<|im_start|>assistant:{% endif %}"""


def write_processor_files(folder: Path, config: Config) -> None:
    side, patch = (config["vision_config"][key] for key in ("image_size", "patch_size"))
    tokens = (side // patch // config["scale_factor"]) ** 2
    common = {"processor_class": "Idefics3Processor"}
    write_json(folder / "processor_config.json", {**common, "image_seq_len": tokens})
    write_json(
        folder / "preprocessor_config.json",
        {
            **common,
            "image_processor_type": "Idefics3ImageProcessor",
            "do_image_splitting": True,
            "size": {"longest_edge": TILES_PER_EDGE * side},
            "max_image_size": {"longest_edge": side},
            "resample": 1,
            "image_mean": [0.5, 0.45, 0.4],
            "image_std": [0.5, 0.55, 0.6],
        },
    )


def write_metadata(folder: Path, config: Config) -> None:
    vocabulary = config["text_config"]["vocab_size"]
    tokenizer = checkpoints.write_chat_tokenizer(folder, vocabulary, SPECIALS)
    ids = {"image_token_id": "<image>", "pad_token_id": "<|endoftext|>"}
    write_json(
        folder / "config.json",
        {**config, **{key: tokenizer.token_to_id(name) for key, name in ids.items()}},
    )
    write_json(folder / "chat_template.json", {"chat_template": TEMPLATE})
    write_processor_files(folder, config)


def write_metadata_with_video(folder: Path, config: Config) -> None:
    """SmolVLM2's. As published, its template has no place for a video."""
    write_metadata(folder, config)
    for name in ("processor_config.json", "preprocessor_config.json"):
        settings = json.loads((folder / name).read_text().replace("Idefics3", "SmolVLM"))
        if "size" in settings:
            size = settings["max_image_size"]
            settings["video_sampling"] = {"fps": 1, "max_frames": 6, "video_size": size}
        write_json(folder / name, settings)


def write_weights(folder: Path, device: str) -> None:
    tensors = checkpoints.random_tensors(folder, device)
    # transformers would take a generated placeholder for media, so it is never the likeliest.
    config = json.loads((folder / "config.json").read_text())
    tensors["lm_head.weight"][config["image_token_id"]] = 0
    checkpoints.save_tensors(folder, tensors)


def model_shape(text: Config, vision: Config) -> Config:
    return {
        "architectures": ["Idefics3ForConditionalGeneration"],
        "model_type": "idefics3",
        "torch_dtype": "bfloat16",
        "tie_word_embeddings": False,
        "scale_factor": 4,
        "text_config": {**text, "model_type": "llama", "rope_theta": 100_000},
        "vision_config": vision,
    }


# Its patches leave a margin of each tile unread, as those of the 2B SmolVLM do.
TINY = model_shape(
    checkpoints.decoder_shape(2, 96, 160, (3, 1, 32)), siglip_shape(48, 80, 3, 34, 4)
)
WIDE = model_shape(
    {**checkpoints.decoder_shape(4, 576, 1536, (9, 3, 64)), "vocab_size": 8192},
    siglip_shape(768, 3072, 12, 512, 16),
)
SECOND = TINY | {"architectures": ["SmolVLMForConditionalGeneration"], "model_type": "smolvlm"}
RECIPES = [
    Recipe("smolvlm2", Size.VARIANT, SECOND, write_metadata_with_video, write_weights),
    Recipe("smolvlm", Size.TINY, TINY, write_metadata, write_weights),
    Recipe("smolvlm_256m_widths", Size.WIDE, WIDE, write_metadata, write_weights),
]
