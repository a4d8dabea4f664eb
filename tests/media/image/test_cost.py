"""The memory that a header foretells covers what decoding and resizing really take."""

import struct
import subprocess
import zlib

import numpy as np
import pytest
from PIL import Image

from tests.media.image import files
from tests.media.image.files import picture, png_chunk, save

SIZE = (1600, 1200)
NOISE_BYTES = 1 << 20  # The kernel counts resident pages in batches.


def large(mode="RGB", size=SIZE):
    return picture(mode).resize(size, Image.Resampling.NEAREST)


def turned():
    exif = Image.Exif()
    exif[0x112] = 6
    return exif


def interlaced_png():
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", *SIZE, 8, 6, 0, 0, 1))
    blank = zlib.compress(bytes(4 * SIZE[0] * SIZE[1] + SIZE[1] * 15 // 8))
    return b"\x89PNG\r\n\x1a\n" + header + png_chunk(b"IDAT", blank) + png_chunk(b"IEND", b"")


def one_strip(mode, compression):
    return save(large(mode), "TIFF", compression=compression, strip_size=1 << 30)


FILES = {
    "JPEG": lambda: save(large(), "JPEG"),
    "turned JPEG": lambda: save(large(), "JPEG", exif=turned()),
    "progressive JPEG": lambda: save(large("CMYK"), "JPEG", progressive=True),
    "PNG": lambda: save(large("RGBA"), "PNG", compress_level=1),
    "interlaced PNG": interlaced_png,
    "lossy WebP": lambda: save(large(), "WEBP", method=0),
    "lossy WebP with alpha": lambda: save(large("RGBA"), "WEBP", method=0),
    "lossless WebP": lambda: save(large("RGBA"), "WEBP", lossless=True, method=0, quality=0),
    "GIF": lambda: save(large("P"), "GIF"),
    "BMP runs": lambda: files.bmp(8, size=SIZE, runs=bytes([200, 1] * 8 + [0, 0]) * SIZE[1]),
    "TIFF strip": lambda: one_strip("RGBA", "tiff_adobe_deflate"),
    "TIFF with a dictionary": lambda: one_strip("RGB", "zstd"),
    "TIFF that libtiff converts": lambda: one_strip("YCbCr", "tiff_lzw"),
    "fax": lambda: one_strip("1", "group4"),
    "deep TIFF": lambda: files.tiff(np.ones((600, 1600, 4), int), 16, 2, tile=(1600, 608)),
}


@pytest.fixture
def measure(bin_folder, tmp_path):
    """Gives (foretold, measured) bytes for decoding, and for resizing."""

    def run(file, target=(64, 64)):
        (tmp_path / "file").write_bytes(file)
        command = [bin_folder / "image_cost_probe", tmp_path / "file", *map(str, target)]
        lines = subprocess.check_output(command, text=True).splitlines()
        if not lines:
            pytest.skip("a sanitizer's own memory would be measured")
        return [tuple(map(int, line.split())) for line in lines]

    return run


@pytest.mark.parametrize("name", FILES)
def test_decoding_stays_within_what_the_header_foretells(measure, name):
    foretold, measured = measure(FILES[name]())[0]
    assert foretold / 3 < measured < foretold + NOISE_BYTES


@pytest.mark.parametrize(
    ("size", "target"),
    [(SIZE, (1568, 1184)), ((60, 5900), (896, 896)), ((300, 40_000), (896, 896))]
    + [((60_000, 2), (896, 896)), ((3, 3), (2048, 2048))],
    ids=str,
)
def test_resizing_stays_within_what_the_sizes_foretell(measure, size, target):
    foretold, measured = measure(save(Image.new("L", size), "PNG"), target)[1]
    assert 0 < measured < foretold + NOISE_BYTES
