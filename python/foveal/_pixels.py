"""PIL images, arrays and tensors as 8-bit samples. Errors are ValueErrors that name the field."""

from __future__ import annotations

import bisect
import warnings
from typing import Any, NamedTuple

_CHANNELS_OF_MODE = {"L": 1, "LA": 2, "RGB": 3, "RGBA": 4}
_CHANNEL_COUNTS = (1, 3, 4)
_EXIF_ORIENTATION = 0x0112


class Pixels(NamedTuple):
    """One frame, as src/chat/media/decoded_media.h takes it."""

    width: int
    height: int
    channels: int
    samples: bytes
    icc: bytes = b""
    is_cmyk: bool = False


def is_pil_image(value: object) -> bool:
    return any(kind.__module__ == "PIL.Image" for kind in type(value).__mro__)


def dimensions(value: object) -> int | None:
    """The number of axes of an array or a tensor."""
    return getattr(value, "ndim", None)


def image_pixels(image: Any, field: str) -> Pixels:
    if is_pil_image(image):
        return _from_pil(image, field)
    if dimensions(image) == 2:
        return _from_array(image[None, :, :, None], field, channels_last=True)[0]
    if dimensions(image) == 3:
        return _from_array(image[None], field)[0]
    raise ValueError(
        f"{field}: must be a PIL image, or an array or tensor of 3 dimensions, not "
        f"{_describe(image)}; files and URLs go to PIL.Image.open() or to chat()"
    )


def is_animation(image: Any) -> bool:
    """Whether it is an animation as Pillow opened it. A frame that was sought or copied is none."""
    formats = ("GIF", "PNG", "WEBP", "AVIF")
    is_file = is_pil_image(image) and image.format in formats
    return is_file and getattr(image, "is_animated", False) and image.tell() == 0


def animation_pixels(image: Any, field: str) -> tuple[list[Pixels], float]:
    """Returns what is on screen at even times, and their rate, as the video decoder would."""
    frames, starts_ms = [], [0.0]
    try:
        for index in range(image.info.get("default_image", 0), image.n_frames):
            image.seek(index)
            frames.append(_from_pil(image, field))
            delay_ms = image.info.get("duration", 0)
            starts_ms.append(starts_ms[-1] + (delay_ms if delay_ms > 10 else 100))  # As browsers.
        image.seek(0)
    except (EOFError, OSError) as error:
        raise ValueError(f"{field}: cannot be decoded: {error}") from None
    step_ms = starts_ms[-1] / len(frames)
    shown = (bisect.bisect(starts_ms, i * step_ms + 1) - 1 for i in range(len(frames)))
    return [frames[index] for index in shown], 1000 / step_ms


def frame_pixels(frames: Any, field: str) -> list[Pixels]:
    if dimensions(frames) == 4:
        return _from_array(frames, field)
    if isinstance(frames, list | tuple):
        return [image_pixels(frame, f"{field}[{i}]") for i, frame in enumerate(frames)]
    raise ValueError(
        f"{field}: must be a list of frames, or an array or tensor of 4 dimensions, not "
        f"{_describe(frames)}; files and URLs go to chat() as a video_url"
    )


def _describe(value: Any) -> str:
    shape = "" if dimensions(value) is None else f" of shape {tuple(value.shape)}"
    return f"a {type(value).__name__}{shape}"


def _from_pil(image: Any, field: str) -> Pixels:
    from PIL import ImageOps

    if getattr(image, "format", None) == "TIFF" and image.is_animated and image.tell() == 0:
        warnings.warn(
            "a PIL image shows one page of its TIFF, here the first; for all pages, give chat() "
            'the part {"type": "file", "file": {"file_data": Path(...)}}',
            stacklevel=1,  # One place, so that it is shown once.
        )
    try:
        image.load()
    except Exception as error:  # Pillow's decoders raise many kinds.
        raise ValueError(f"{field}: cannot be decoded: {error}") from None
    try:
        if image.getexif().get(_EXIF_ORIENTATION, 1) != 1:
            image = ImageOps.exif_transpose(image)
    except Exception:  # As in a file, a damaged tag counts as none.
        pass
    if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these to 255.
        import numpy as np

        levels = np.asarray(image)
        is_16_bit = image.mode.startswith("I;16") or (image.mode == "I" and levels.max() > 255)
        return image_pixels(levels >> 8 if is_16_bit else levels, field)
    icc = image.info.get("icc_profile")
    icc = icc if isinstance(icc, bytes) else b""
    if image.mode == "CMYK":
        return Pixels(image.width, image.height, 4, image.tobytes(), icc, is_cmyk=True)
    if image.mode not in _CHANNELS_OF_MODE or "transparency" in image.info:
        is_opaque = image.mode in ("1", "YCbCr", "LAB", "HSV", "RGBX")
        image = image.convert("RGB" if is_opaque else "LA" if image.mode == "La" else "RGBA")
    return Pixels(image.width, image.height, _CHANNELS_OF_MODE[image.mode], image.tobytes(), icc)


def _from_array(frames: Any, field: str, channels_last: bool | None = None) -> list[Pixels]:
    import numpy as np

    is_tensor = hasattr(frames, "detach")
    if is_tensor:
        frames = frames.detach().cpu()
        frames = frames.float() if frames.is_floating_point() else frames
    frames = np.asarray(frames)
    if channels_last is None:
        first, last = frames.shape[1] in _CHANNEL_COUNTS, frames.shape[3] in _CHANNEL_COUNTS
        if not first and not last:
            raise ValueError(
                f"{field}: a picture of shape {frames.shape[1:]} has no axis of 1, 3 or 4 "
                "channels, first or last; embeddings are not supported"
            )
        # Where both fit, each library's own convention decides.
        channels_last = last and not (first and is_tensor)
    if not channels_last:
        frames = frames.transpose(0, 2, 3, 1)
    if frames.dtype != np.uint8:
        _check_levels(frames, field)
    _, height, width, channels = frames.shape
    rounded = (np.rint(frame) if frame.dtype.kind == "f" else frame for frame in frames)
    return [
        Pixels(width, height, channels, frame.astype(np.uint8, copy=False).tobytes())
        for frame in rounded
    ]


def _check_levels(frames: Any, field: str) -> None:
    if frames.dtype.kind not in "iuf":
        raise ValueError(f"{field}: must hold numbers from 0 to 255, not {frames.dtype}")
    if frames.size == 0:
        return
    least, most = frames.min(), frames.max()
    if not 0 <= least <= most <= 255:
        raise ValueError(
            f"{field}: must hold levels from 0 to 255, not {least} to {most}; pass it unnormalized"
        )
    if frames.dtype.kind == "f" and 0 < most <= 1:
        raise ValueError(
            f"{field}: its levels end at {most}, so the model would see black; multiply by 255"
        )
