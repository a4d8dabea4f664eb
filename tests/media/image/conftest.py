"""The probe that the image tests talk to."""

import subprocess

import numpy as np
import pytest

from tests.media.image.oracle import WHITE, Refused


class Probe:
    def __init__(self, process):
        self.process = process

    def __call__(self, data, max_pixels=1 << 24, background=WHITE, size=(0, 0), filter="bicubic"):
        """The pixels as [height][width][3]. Raises Refused."""
        fields = [len(data), max_pixels, *background, *size, filter]
        self.process.stdin.write(" ".join(map(str, fields)).encode() + b"\n" + data)
        self.process.stdin.flush()
        status, _, rest = self.process.stdout.readline().decode().partition(" ")
        if status == "error":
            raise Refused(rest.strip())
        assert status == "ok", f"the probe ended with {self.process.wait()} on {data[:2000]!r}"
        width, height = map(int, rest.split())
        pixels = self.process.stdout.read(width * height * 3)
        return np.frombuffer(pixels, np.uint8).reshape(height, width, 3)


@pytest.fixture
def decode(request, bin_folder, tmp_path):
    """Decodes with foveal, and fails the test if a library prints anything meanwhile."""
    command = [bin_folder / "image_probe", getattr(request, "param", "best")]
    printed = tmp_path / "stderr"
    with printed.open("wb") as stderr:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": stderr}
        with subprocess.Popen(command, **pipes) as process:
            yield Probe(process)
    assert (process.returncode, printed.read_text()) == (0, "")
