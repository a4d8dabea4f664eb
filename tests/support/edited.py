"""Checkpoints whose settings are edited, and transformers' answer under those settings."""

import json

import numpy as np
import torch
import transformers
from PIL import Image
from transformers.video_utils import VideoMetadata

from tests.support import gemma4
from tests.support.clips import Clip
from tests.support.oracle import Oracle

FILES = {
    "image": "preprocessor_config.json",
    "video": "video_preprocessor_config.json",
    "processor": "processor_config.json",
    "tokenizer": "tokenizer_config.json",
    "generation": "generation_config.json",
}


class Files(dict):
    """A checkpoint's settings by file name, each read when it is first needed."""

    def __init__(self, folder):
        self.folder = folder

    def __missing__(self, name):
        path = self.folder / name
        return self.setdefault(name, json.loads(path.read_text()) if path.exists() else {})

    def part(self, name):
        """The object of a part: one of FILES, or a level of config.json."""
        if name in FILES:
            return self[FILES[name]]
        top = self["config.json"]
        text = top.get("text_config", top)
        if name == "rope":
            return text.get("rope_parameters") or text.setdefault("rope_scaling", {})
        return {"top": top, "text": text, "vision": top.get("vision_config")}[name]


def write_edited(source, folder, edits):
    """`edits` holds values by "part.key"; None removes its key."""
    files = Files(source)
    for name, value in edits.items():
        part, key = name.split(".")
        files.part(part).pop(key, None)
        if value is not None:
            files.part(part)[key] = value
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    for path in source.iterdir():
        if path.name not in files:
            (folder / path.name).symlink_to(path)
    return folder


def resize_with_pillow(_, image, size, resample=None, **__):
    """In place of torchvision's resizing, which is a level away and would need a wide tolerance."""
    frames = image.reshape(-1, *image.shape[-3:]).permute(0, 2, 3, 1).numpy()
    target = (size.width, size.height)
    resized = np.stack([Image.fromarray(each).resize(target, int(resample)) for each in frames])
    channels_first = torch.from_numpy(resized).permute(0, 3, 1, 2).contiguous()
    return channels_first.reshape(*image.shape[:-2], size.height, size.width)


class EditedOracle(Oracle):
    """Its processor samples a clip itself; the conversation must then be that clip and a question.

    `like` is the oracle of the unedited checkpoint, whose unaffected parts are not loaded again.
    """

    def __init__(self, folder, like=None):
        gemma4.adapt_transformers()
        changed = {path.name for path in folder.iterdir() if not path.is_symlink()}
        if like and "config.json" not in changed:
            self.model = like.model
        else:
            name = Files(folder)["config.json"]["architectures"][0]
            self.model = getattr(transformers, name).from_pretrained(folder, dtype=torch.float32)
        self.sees = hasattr(self.model.config, "vision_config")
        if like and changed <= {"config.json"}:
            self.processor = like.processor
        else:
            reader = transformers.AutoProcessor if self.sees else transformers.AutoTokenizer
            self.processor = reader.from_pretrained(folder)

    def inputs(self, conversation, **options):
        clips = [item for _, parts in conversation for item in parts if isinstance(item, Clip)]
        if not clips:
            return super().inputs(conversation, **options)
        ((_, (_, question)),) = conversation
        content = [{"type": "video"}, {"type": "text", "text": question}]
        text = self.processor.apply_chat_template(
            [{"role": "user", "content": content}], add_generation_prompt=True
        )
        frames, rate = clips[0].frames, clips[0].fps
        count = len(frames)
        metadata = VideoMetadata(
            count, fps=rate, duration=count / rate, frames_indices=[*range(count)]
        )
        if options.get("num_frames", self.processor.video_processor.num_frames):
            options.setdefault("fps", None)  # transformers refuses a count beside its default rate.
        return self.processor(
            text=[text], videos=[frames], video_metadata=[metadata], return_tensors="pt", **options
        )
