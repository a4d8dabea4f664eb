"""What transformers needs before it can judge the seeded Gemma 4 checkpoints."""

import functools
import importlib
from types import SimpleNamespace

import numpy as np
import torch
from PIL import Image

from tools.families.gemma4 import TINY_FRAME_TOKENS, TINY_IMAGE_TOKENS


def _resize(pixels, size, interpolation, antialias):
    """In place of torchvision's resizing, which is a level away and would need a wide tolerance."""
    frames = pixels.reshape(-1, *pixels.shape[-3:]).permute(0, 2, 3, 1).cpu().numpy()
    resized = np.stack([Image.fromarray(f).resize(size[::-1], int(interpolation)) for f in frames])
    return torch.from_numpy(resized).permute(0, 3, 1, 2).reshape(*pixels.shape[:-2], *size)


@functools.cache
def adapt_transformers():
    def module(family, kind):
        return importlib.import_module(f"transformers.models.{family}.{kind}_{family}")

    for family in ("gemma4", "gemma4_unified"):
        for kind in ("image_processing", "video_processing"):
            processing = module(family, kind)
            processing.tvF = SimpleNamespace(resize=_resize)
            # The tiny models' images must fit the short steps that the tests use.
            processing._SUPPORTED_SOFT_TOKENS += (TINY_FRAME_TOKENS, TINY_IMAGE_TOKENS)

    # The 12B has two masks there. Its `forward` lets an image attend both ways in every layer and
    # past the window. The other, for a static cache, is that of the other sizes, and of vLLM.
    unified = module("gemma4_unified", "modeling")
    usual = unified.create_masks_for_generate

    def masks(**arguments):
        has_images = "block_sequence_ids" in arguments
        return (unified.create_masks_for_vision_model if has_images else usual)(**arguments)

    unified.create_masks_for_generate = masks
