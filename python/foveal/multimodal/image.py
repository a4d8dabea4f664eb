"""Helpers for PIL images."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from PIL.Image import Image


def convert_image_mode(
    image: Image, to_mode: str, background_color: tuple[int, int, int] = (255, 255, 255)
) -> Image:
    """`image.convert`, but on the way to RGB any transparency is laid on the background."""
    import PIL.Image

    if to_mode != "RGB" or not image.has_transparency_data:
        return image if image.mode == to_mode else image.convert(to_mode)
    layer = image.convert("RGBA")
    flat = PIL.Image.new("RGB", image.size, background_color)
    flat.paste(layer, mask=layer)
    return flat


def rescale_image_size(image: Image, size_factor: float) -> Image:
    return image.resize((int(image.width * size_factor), int(image.height * size_factor)))
