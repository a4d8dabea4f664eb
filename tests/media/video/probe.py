"""What the video probe gives, and what PyAV does."""

import io
from dataclasses import dataclass

import av
import numpy as np

NEVER_MS = 600_000


class Refused(Exception):
    pass


@dataclass
class Video:
    count: int
    fps: float
    frames: np.ndarray


def pyav_frames(file):
    with av.open(io.BytesIO(file)) as container:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)])
