"""Seeded clips, as frames and as files. The ffmpeg of env/clips.in writes and reads the files."""

import base64
import functools
import io
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from tools.pictures import picture

FFMPEG = Path(__file__).resolve().parents[2] / ".env" / "clips" / "bin" / "ffmpeg"
ENCODERS = {
    "lossless": "libx264rgb -qp 0 -preset ultrafast",  # H.264 that gives back the very frames.
    "h264": "libx264 -pix_fmt yuv420p -preset veryfast",
    "hevc": "libx265 -pix_fmt yuv420p -preset ultrafast",
    "vp9": "libvpx-vp9 -pix_fmt yuv420p -deadline realtime -cpu-used 8",
    "av1": "libaom-av1 -pix_fmt yuv420p -usage realtime -cpu-used 8",
    "vp8": "libvpx -pix_fmt yuv420p -deadline realtime",
    "mpeg4": "mpeg4 -pix_fmt yuv420p",
    "mjpeg": "mjpeg -pix_fmt yuvj420p",
    "prores": "prores",
}


def frames(width, height, count, seed):
    """[count, height, width, 3]: a pan across one picture, so that no two frames are alike."""
    scene = np.asarray(picture(width + 3 * count, height, seed))
    return np.stack([scene[:, 3 * i : 3 * i + width] for i in range(count)])


def ffmpeg(data, reading, writing, suffix):
    """The file that ffmpeg makes of `data`, given its options for the input and for the output."""
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "source"), Path(folder, f"target.{suffix}")
        source.write_bytes(data)
        command = [FFMPEG, "-v", "error", *reading.split(), "-i", source, *writing.split(), target]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return target.read_bytes()


def encode(pixels, fps=30, codec="lossless", container="mp4", options=""):
    _, height, width, _ = pixels.shape
    reading = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -framerate {fps}"
    return ffmpeg(pixels.tobytes(), reading, f"-c:v {ENCODERS[codec]} {options}", container)


def decode(file, width, height):
    """Every picture of a file, once each, upright. The size is the upright one."""
    raw = ffmpeg(file, "", "-fps_mode passthrough -pix_fmt rgb24 -f rawvideo", "rgb")
    return np.frombuffer(raw, np.uint8).reshape(-1, height, width, 3)


def file_url(file):
    return f"data:video/mp4;base64,{base64.b64encode(file).decode()}"


@dataclass(eq=False)
class Clip:
    """A part of a conversation: a file that holds exactly these frames."""

    frames: np.ndarray
    fps: float = 30

    @functools.cached_property
    def url(self):
        return file_url(encode(self.frames, self.fps))


class FrameList:
    """A part of a conversation: JPEG frames, sampled at `indices` from a clip of rate `fps`."""

    def __init__(self, pixels, fps=1, indices=None):
        files = [io.BytesIO() for _ in pixels]
        for frame, file in zip(pixels, files, strict=True):
            Image.fromarray(frame).save(file, "JPEG")
        self.frames = np.stack([np.asarray(Image.open(file)) for file in files])
        self.fps = fps
        self.indices = indices or [*range(len(files))]
        texts = (base64.b64encode(file.getvalue()).decode() for file in files)
        self.url = "data:video/jpeg;base64," + ",".join(texts)


def clip(width, height, count, seed, fps=30):
    return Clip(frames(width, height, count, seed), fps)
