"""The probe that the video tests run."""

import subprocess

import numpy as np
import pytest

from tests.media.video.probe import NEVER_MS, Refused, Video


@pytest.fixture
def read(bin_folder, tmp_path):
    def run(file, wanted=("all",), max_pixels=1 << 24, timeout=NEVER_MS, cancel=NEVER_MS, **where):
        memory = where.pop("memory", 1 << 32)
        (tmp_path / "clip").write_bytes(file)
        probe = where.pop("folder", bin_folder) / "video_probe"
        command = [probe, tmp_path / "clip", max_pixels, timeout, cancel, memory, *wanted]
        done = subprocess.run([*map(str, command)], capture_output=True, **where)
        if done.returncode == 1:
            raise Refused(done.stderr.decode())
        assert done.returncode == 0, done.stderr
        header, _, pixels = done.stdout.partition(b"\n")
        width, height, count, fps = header.split()
        frames = np.frombuffer(pixels, np.uint8).reshape(-1, int(height), int(width), 3)
        return Video(int(count), float(fps), frames)

    return run
