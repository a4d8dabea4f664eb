"""Bad files get an error that says what is wrong, and never anything worse."""

import contextlib
import gzip
import io
import os
import random
import struct

import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tests.media.image import files
from tests.media.image.files import patched, picture, samples, save
from tests.media.image.oracle import Refused

ACCEPTED = "JPEG, PNG, WebP, GIF, BMP, TIFF, HEIC, AVIF, JPEG 2000 or PPM"
MUTATIONS = int(os.environ.get("FOVEAL_IMAGE_MUTATIONS", "30"))


def test_other_content_is_named(decode):
    for content, name in [
        (b"", "empty"),
        (b"\0\0\0\x18ftypheic\0\0\0\0mif1heic", "HEIC"),
        (b"\0\0\0\x1cftypavif\0\0\0\0avifmif1", "AVIF"),
        (b"\0\0\0\x20ftypisom\0\0\2\0", "video"),
        (b"\x1a\x45\xdf\xa3\x9f\x42\x86\x81", "video"),
        (b'\xef\xbb\xbf<?xml version="1.0"?>\n<svg width="1"/>', "SVG"),
        (b"\n<!DOCTYPE HTML><title>404</title><svg/>", "HTML"),
        (save(picture(), "PDF"), "PDF"),
        (save(picture(), "ICO"), "icon"),
        (gzip.compress(b"picture"), "gzip"),
        (b"/9j/4AAQSkZJRg", "base64"),
        (b'{"error": "denied"}\n\xff', "no known image format"),
    ]:
        with pytest.raises(Refused, match=f"{name}.*{ACCEPTED}"):
            decode(content)


@pytest.mark.parametrize("format", files.VARIANTS)
def test_a_cut_off_file_is_refused_unless_every_pixel_survived(decode, format):
    chance = random.Random(1)
    for name, file in files.VARIANTS[format]():
        whole = decode(file)
        with pytest.raises(Refused, match=f"{format}.*cut off.*{ACCEPTED}"):
            decode(file[:24])
        lengths = [*chance.choices(range(len(file)), k=MUTATIONS), *range(len(file))[-8:]]
        for length in lengths:
            with contextlib.suppress(Refused):
                assert_array_equal(decode(file[:length]), whole, f"{name} cut at {length}")


def test_a_progressive_jpeg_cut_between_scans_is_refused(decode):
    file = save(picture(), "JPEG", progressive=True)
    with pytest.raises(Refused, match="cut off"):
        decode(file[: file.rindex(b"\xff\xda")])


def test_a_jpeg_that_was_closed_early_is_refused(decode):
    with pytest.raises(Refused, match="premature end"):
        decode(save(picture(), "JPEG")[:-100] + b"\xff\xd9")


def test_a_jpeg_whose_second_half_is_zeros_is_refused(decode):
    file = save(picture(), "JPEG")
    assert_array_equal(decode(file + bytes(1000)), decode(file))
    middle = (file.index(b"\xff\xda") + len(file)) // 2
    with pytest.raises(Refused, match="cut off"):
        decode(file[:middle].ljust(4 * len(file), b"\0"))


@pytest.mark.parametrize(("mode", "compression"), [("RGB", "jpeg"), ("1", "group4")])
def test_a_tiff_whose_strip_ends_early_is_refused(decode, mode, compression):
    file = save(picture(mode), "TIFF", compression=compression)
    (length,) = Image.open(io.BytesIO(file)).tag_v2[279]
    entry = struct.pack("<HHI", 279, 4, 1)
    decode(patched(file, entry, 8, struct.pack("<I", length)))
    with pytest.raises(Refused, match="missing|cut off"):
        decode(patched(file, entry, 8, struct.pack("<I", length // 2)))


@pytest.mark.parametrize("format", files.VARIANTS)
def test_changed_bytes_give_a_picture_or_a_refusal(decode, format):
    chance = random.Random(2)
    outcomes = set()
    for _, file in files.VARIANTS[format]():
        for _ in range(MUTATIONS):
            changed = bytearray(file)
            for _ in range(chance.randint(1, 4)):
                # Headers are at one end or the other.
                near_an_end = chance.randrange(-150, 150) % len(file)
                at = chance.choice([near_an_end, near_an_end, chance.randrange(len(file))])
                changed[at] = chance.choice([0, 1, 0x80, 0xFF, chance.randrange(256)])
            try:
                decode(bytes(changed), max_pixels=1 << 18)
                outcomes.add("picture")
            except Refused as refusal:
                assert "send a" in str(refusal) or "scale it down" in str(refusal)
                outcomes.add("refusal")
    assert outcomes == {"picture", "refusal"}


@pytest.mark.parametrize("format", files.VARIANTS)
def test_the_pixel_limit_is_exact(decode, format):
    file = save(picture(size=(30, 20)), format)
    assert decode(file, max_pixels=600).shape == (20, 30, 3)
    with pytest.raises(
        Refused, match=f"{format} image is 30x20, over the limit of 599 pixels.*VLLM_MAX"
    ):
        decode(file, max_pixels=599)


def test_a_huge_size_is_refused_from_the_header(decode):
    small_png = save(picture(), "PNG")
    huge_header = files.png_chunk(b"IHDR", struct.pack(">II", 60001, 60001) + small_png[24:29])
    for file in [
        patched(save(picture(), "JPEG"), b"\xff\xc0", 5, struct.pack(">HH", 60001, 60001)),
        patched(small_png, b"IHDR", -4, huge_header),
        patched(files.animation("RGB", "WEBP"), b"VP8X", 12, struct.pack("<HxHx", 60000, 60000)),
        patched(save(picture(), "GIF"), b"GIF", 6, struct.pack("<HH", 60001, 60001)),
        patched(files.bmp(24), b"BM", 18, struct.pack("<ii", 60001, -60001)),
        files.tiff(samples(3), 8, 2, tags={256: [60001], 257: [60001], 278: [60001]}),
    ]:
        with pytest.raises(Refused, match="60001x60001, over the limit"):
            decode(file)
    with pytest.raises(Refused, match="1000000 pixels a side"):
        decode(patched(files.bmp(24), b"BM", 18, struct.pack("<ii", 1000001, 1)))


def test_small_files_that_ask_for_endless_work_are_refused(decode):
    jpeg = save(picture("L"), "JPEG", progressive=True)
    first_scan = jpeg.index(b"\xff\xda")
    scan = jpeg[first_scan : jpeg.index(b"\xff\xc4", first_scan)]
    with pytest.raises(Refused, match="too many scans"):
        decode(jpeg.replace(scan, scan * 200))

    with pytest.raises(Refused, match="tiles of 16384x16384"):
        decode(files.tiff(samples(3), 8, 2, tile=(48, 32), tags={322: [16384], 323: [16384]}))

    with pytest.raises(Refused, match="over 512 tags"):
        decode(files.tiff(samples(3), 8, 2, tags={52000 + i: [1] for i in range(512)}))
    with pytest.raises(Refused, match="over 512 tags"):
        many = {52000 + i: 1 for i in range(512)}
        decode(save(picture(), "TIFF", big_tiff=True, tiffinfo=many))

    tall = samples(3, size=(4, 800))
    with pytest.raises(Refused, match="overlap"):
        decode(files.tiff(tall, 8, 2, tags={273: [8] * 100, 279: [8000] * 100}))


def test_tiff_samples_with_no_fixed_range_are_refused(decode):
    for mode in ("F", "I"):
        with pytest.raises(Refused, match="8 or 16 unsigned bits"):
            decode(save(Image.new(mode, (4, 4)), "TIFF"))
