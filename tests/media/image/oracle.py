"""What Pillow makes of a file, by the steps that vLLM takes."""

import io

import numpy as np
from PIL import Image, ImageOps

WHITE = (255, 255, 255)


class Refused(Exception):
    """foveal gave a RequestError."""


def flatten(image, background=WHITE):
    if image.has_transparency_data:
        rgba = image.convert("RGBA")
        image = Image.new("RGB", rgba.size, background)
        image.paste(rgba, mask=rgba.getchannel("A"))
    return np.asarray(image.convert("RGB"))


def pillow_decode(data, background=WHITE):
    return flatten(ImageOps.exif_transpose(Image.open(io.BytesIO(data))), background)
