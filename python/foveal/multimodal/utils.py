"""Images and videos to and from URLs, for a script's own use. They need Pillow."""

from __future__ import annotations

import base64
import io
import os
import urllib.request
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from foveal.multimodal.image import convert_image_mode

if TYPE_CHECKING:
    from PIL.Image import Image

_FRAME_LIST = "data:video/jpeg;base64,"


def encode_image_base64(
    image: Image, *, image_mode: str | None = "RGB", format: str = "PNG"
) -> str:
    file = io.BytesIO()
    (convert_image_mode(image, image_mode) if image_mode else image).save(file, format)
    return base64.b64encode(file.getvalue()).decode()


def encode_image_url(image: Image, *, image_mode: str | None = "RGB", format: str = "PNG") -> str:
    encoded = encode_image_base64(image, image_mode=image_mode, format=format)
    return f"data:image/{format.lower()};base64,{encoded}"


def encode_video_base64(frames: Iterable[Any], *, format: str = "JPEG") -> str:
    """`frames` are arrays of 8-bit samples, with their channels last."""
    from PIL.Image import fromarray

    return ",".join(encode_image_base64(fromarray(frame), format=format) for frame in frames)


def encode_video_url(frames: Iterable[Any], *, format: str = "JPEG") -> str:
    return _FRAME_LIST + encode_video_base64(frames, format=format)


def _read(url: str, timeout_variable: str, usual_seconds: int) -> io.BytesIO:
    timeout = float(os.environ.get(timeout_variable) or usual_seconds)
    with urllib.request.urlopen(url, timeout=timeout) as response:
        return io.BytesIO(response.read())


def _only_setting(given: Mapping[str, Any] | None, name: str, default: Any) -> Any:
    for key in set(given or ()) - {name}:
        raise ValueError(f"{key!r} is not supported here; use {name}")
    return (given or {}).get(name, default)


def fetch_image(image_url: str, image_io_kwargs: Mapping[str, Any] | None = None) -> Image:
    """The upright RGB image at an http(s), data or file URL. Any address and file is allowed."""
    from PIL import Image, ImageOps

    background = _only_setting(image_io_kwargs, "rgba_background_color", (255, 255, 255))
    image = ImageOps.exif_transpose(Image.open(_read(image_url, "VLLM_IMAGE_FETCH_TIMEOUT", 5)))
    return convert_image_mode(image, "RGB", tuple(background))


def fetch_video(
    video_url: str, video_io_kwargs: Mapping[str, Any] | None = None
) -> tuple[Any, dict[str, Any]]:
    """`(frames, metadata)` for `multi_modal_data`: `num_frames` frames, evenly spaced; 32 by
    default, and all for -1. A file needs PyAV; `LLM.chat` takes its URL without."""
    import numpy as np

    wanted = _only_setting(video_io_kwargs, "num_frames", 32)

    def spread(total: int) -> list[int]:
        count = total if wanted < 0 else min(wanted, total)
        return [int(index) for index in np.linspace(0, total - 1, count)]

    if video_url.startswith(_FRAME_LIST):
        listed = video_url.removeprefix(_FRAME_LIST).split(",")
        total, fps, indices = len(listed), 1.0, spread(len(listed))
        frames = [np.asarray(fetch_image(f"data:image/jpeg;base64,{listed[i]}")) for i in indices]
    else:
        import av

        file = _read(video_url, "VLLM_VIDEO_FETCH_TIMEOUT", 30)
        with av.open(file, "r") as container:
            total = sum(packet.size > 0 for packet in container.demux(video=0))
            fps = float(container.streams.video[0].guessed_rate or 1)
        file.seek(0)
        chosen, indices, frames = set(spread(total)), [], []
        with av.open(file, "r") as container:
            for index, frame in enumerate(container.decode(video=0)):
                if index in chosen:
                    indices.append(index)
                    frames.append(np.rot90(frame.to_ndarray(format="rgb24"), frame.rotation // 90))
    metadata = {
        "total_num_frames": total,
        "fps": fps,
        "duration": total / fps,
        "frames_indices": indices,
        "do_sample_frames": False,
    }
    return np.stack(frames), metadata
