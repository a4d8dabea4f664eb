"""Small ICC profiles, written by hand."""

import itertools
import struct

import numpy as np

D50 = (0.9642, 1.0, 0.8249)
# Red, green and blue in XYZ, adapted to D50.
SRGB = [(0.4361, 0.2225, 0.0139), (0.3851, 0.7169, 0.0971), (0.1431, 0.0606, 0.7141)]
DISPLAY_P3 = [(0.5151, 0.2412, -0.0011), (0.2920, 0.6922, 0.0419), (0.1571, 0.0666, 0.7841)]
ADOBE_RGB = [(0.6097, 0.3111, 0.0195), (0.2053, 0.6257, 0.0609), (0.1492, 0.0632, 0.7446)]


def fixed(*numbers):
    return b"".join(struct.pack(">i", round(number * 65536)) for number in numbers)


def xyz(values):
    return b"XYZ \0\0\0\0" + fixed(*values)


def curve(gamma=None):
    """A power, or else sRGB's own curve as a table."""
    if gamma:
        return b"curv\0\0\0\0" + struct.pack(">IHxx", 1, round(gamma * 256))
    x = np.linspace(0, 1, 256)
    light = np.where(x <= 0.04045, x / 12.92, ((x + 0.055) / 1.055) ** 2.4)
    return b"curv\0\0\0\0" + struct.pack(">I", 256) + np.rint(light * 65535).astype(">u2").tobytes()


def profile(kind, tags, padding=0):
    """`kind` is the header's class, colour space and connection space."""
    tags = {b"wtpt": xyz(D50), **tags, b"none": b"data" + bytes(4 + padding)}
    offset = 132 + 12 * len(tags)
    table = b""
    for name, data in tags.items():
        table += name + struct.pack(">II", offset, len(data))
        offset += len(data)
    header = struct.pack(">I4xI12s12x4s28x", offset, 0x02100000, kind, b"acsp") + fixed(*D50)
    return header.ljust(128, b"\0") + struct.pack(">I", len(tags)) + table + b"".join(tags.values())


def rgb(colorants, gamma=None, padding=0):
    tags = {f"{c}XYZ".encode(): xyz(values) for c, values in zip("rgb", colorants, strict=True)}
    tags |= {f"{c}TRC".encode(): curve(gamma) for c in "rgb"}
    return profile(b"mntrRGB XYZ ", tags, padding)


def grey(gamma=None):
    return profile(b"mntrGRAYXYZ ", {b"kTRC": curve(gamma)})


def cmyk():
    """Inks that are duller than ideal ones, as a table of Lab with two points for each."""
    effects = np.array([(-40, -35, -45), (-45, 70, -5), (-10, -5, 85), (-85, 0, 0)])
    corners = np.array([*itertools.product((0, 1), repeat=4)]) @ effects + (100, 0, 0)
    table = np.clip(corners * (2.55, 1, 1) + (0, 128, 128), 0, 255).astype(np.uint8).tobytes()
    ramp = bytes(range(256))
    lut = b"mft1\0\0\0\0\4\3\2\0" + fixed(*np.eye(3).flat) + 4 * ramp + table + 3 * ramp
    return profile(b"prtrCMYKLab ", {b"A2B0": lut})
