"""Whole files decode to the pixels that Pillow gives."""

import struct
import zlib

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tests.media.image import files
from tests.media.image.files import picture, png, png_chunk, samples, save
from tests.media.image.oracle import flatten, pillow_decode

ORIENTED_FORMATS = ["JPEG", "PNG", "WEBP", "TIFF"]


def exif(orientation, order="<", kind=3):
    """EXIF data with another tag ahead of the orientation."""
    value = struct.pack(order + ("H" if kind == 3 else "I"), orientation)
    entries = struct.pack(f"{order}HHI4sHHI4s", 0x10F, 2, 2, b"a", 0x112, kind, 1, value)
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 2)
    return b"Exif\0\0" + head + entries + bytes(4)


def assert_turned_like_pillow(decode, file):
    pixels = decode(file)
    assert pixels.shape == (files.WIDTH, files.HEIGHT, 3)
    assert_array_equal(pixels, pillow_decode(file))


@pytest.mark.parametrize("format", files.VARIANTS)
@pytest.mark.parametrize("background", [(255, 255, 255), (7, 130, 201)])
def test_every_variant_equals_pillow(decode, format, background):
    for name, file in files.VARIANTS[format]():
        expected = pillow_decode(file, background)
        assert_array_equal(decode(file, background=background), expected, name)


@pytest.mark.parametrize("format", files.VARIANTS)
def test_tiny_and_thin_pictures_keep_their_shape(decode, format):
    for size in [(1, 1), (3, 1), (1, 3), (3, 3), (900, 2), (2, 900)]:
        file = save(picture(size=size), format)
        assert_array_equal(decode(file), pillow_decode(file))


@pytest.mark.parametrize(("mode", "format"), [("LA", "PNG"), ("CMYK", "TIFF")])
def test_every_pair_of_value_and_alpha_or_black_ink_rounds_as_in_pillow(decode, mode, format):
    ramp = Image.linear_gradient("L")
    bands = [ramp] * (len(mode) - 1) + [ramp.transpose(Image.Transpose.TRANSPOSE)]
    file = save(Image.merge(mode, bands), format)
    assert_array_equal(decode(file, background=(0, 99, 255)), pillow_decode(file, (0, 99, 255)))


@pytest.mark.parametrize("format", ORIENTED_FORMATS)
def test_all_eight_orientations_and_no_others_are_applied(decode, format):
    for orientation in range(10):
        file = save(picture(size=(131, 70)), format, exif=exif(orientation))
        assert_array_equal(decode(file), pillow_decode(file), f"orientation {orientation}")


@pytest.mark.parametrize(
    ("mode", "format", "options"),
    [
        ("CMYK", "JPEG", {"progressive": True}),
        ("L", "JPEG", {}),
        ("RGB", "MPO", {"save_all": True, "append_images": [picture("L")]}),
        ("P", "PNG", {"transparency": 40}),
        ("RGBA", "PNG", {"save_all": True, "append_images": [picture("LA")]}),
        ("RGBA", "WEBP", {"save_all": True, "append_images": [picture("L")]}),
        ("1", "TIFF", {"compression": "group4", "save_all": True, "append_images": [picture("1")]}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_orientation_applies_to_every_kind_of_picture(decode, mode, format, options):
    for orientation in range(1, 9):
        file = save(picture(mode), format, exif=exif(orientation), **options)
        pixels = decode(file)
        assert pixels.shape[0] == (files.WIDTH if orientation > 4 else files.HEIGHT)
        assert_array_equal(pixels, pillow_decode(file), f"orientation {orientation}")


def test_a_tiff_that_libtiff_converts_is_turned_once(decode):
    for orientation in range(1, 9):
        tags = {274: [orientation], 530: [1, 1]}
        stored = decode(files.tiff(samples(3), 8, 6, tags={530: [1, 1]}))
        expected = pillow_decode(save(Image.fromarray(stored), "PNG", exif=exif(orientation)))
        assert_array_equal(decode(files.tiff(samples(3), 8, 6, tags=tags)), expected)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("kind", [3, 4])
def test_orientation_is_read_in_either_byte_order_and_width(decode, order, kind):
    assert_turned_like_pillow(decode, save(picture(), "JPEG", exif=exif(6, order, kind)))


def test_png_orientation_is_found_wherever_tools_put_it(decode):
    hexadecimal = exif(8).hex().encode()
    profile = b"\nexif\n  44\n" + hexadecimal[:72] + b"\n" + hexadecimal[72:] + b"\n"
    xmp = b"<tiff:Orientation>5</tiff:Orientation>"
    for chunk in [
        png_chunk(b"eXIf", exif(6)[6:]),
        png_chunk(b"tEXt", b"Raw profile type exif\0" + profile),
        png_chunk(b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(profile)),
        png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + xmp),
        png_chunk(b"iTXt", b"XML:com.adobe.xmp\0\1\0\0\0" + zlib.compress(xmp)),
    ]:
        assert_turned_like_pillow(decode, png(samples(3), 8, 2, before=chunk))
        assert_turned_like_pillow(decode, png(samples(3), 8, 2, after=chunk))


@pytest.mark.parametrize("format", ["JPEG", "WEBP", "TIFF"])
def test_xmp_orientation_counts_only_where_exif_has_none(decode, format):
    xmp = b'<rdf:Description tiff:Orientation="6"/>'
    both = {"tiffinfo": {700: xmp, 274: 1}} if format == "TIFF" else {"exif": exif(1)}
    assert_turned_like_pillow(decode, save(picture(), format, xmp=xmp, tiffinfo={700: xmp}))
    assert decode(save(picture(), format, xmp=xmp, **both)).shape == (files.HEIGHT, files.WIDTH, 3)


def test_damaged_exif_leaves_the_picture_as_stored(decode):
    stored = decode(save(picture(), "JPEG"))
    damaged = [exif(6)[:length] for length in range(6, 40)]
    for data in [*damaged, files.patched(exif(6), b"II", 4, b"\xff" * 4)]:
        assert_array_equal(decode(save(picture(), "JPEG", exif=data)), stored)


def test_deep_grey_is_scaled_where_pillow_would_clip_it(decode):
    deep = samples(1, 16)
    expected = np.repeat(deep >> 8, 3, axis=2)
    assert_array_equal(decode(png(deep, 16, 0)), expected)
    assert_array_equal(decode(files.tiff(deep, 16, 1, order=">")), expected)
    assert_array_equal(decode(files.tiff(deep, 16, 0)), 255 - expected)
    assert_array_equal(decode(files.tiff(deep >> 4, 12, 1)), expected)


@pytest.mark.parametrize(("bits", "color_type"), [(2, 0), (4, 0), (16, 0), (16, 2)])
def test_a_png_colour_key_is_matched_at_the_depth_of_the_file(decode, bits, color_type):
    values = samples(color_type + 1, bits)
    key = next(pixel for pixel in values[0] if 0 < pixel[0] < (1 << bits) - 1)
    chunk = png_chunk(b"tRNS", key.astype(">u2").tobytes())
    opaque = decode(png(values, bits, color_type))
    expected = np.where((values == key).all(axis=2, keepdims=True), (1, 2, 3), opaque)
    keyed = png(values, bits, color_type, before=chunk)
    assert_array_equal(decode(keyed, background=(1, 2, 3)), expected)


def test_bmp_runs_may_have_odd_lengths_and_end_early(decode):
    file = files.bmp(4, size=(4, 2), runs=bytes([0, 3, 0x12, 0x30, 1, 0x40, 0, 1]))
    colors = np.frombuffer(files.palette_bytes(16, 4), np.uint8).reshape(16, 4)[:, 2::-1]
    assert_array_equal(decode(file), colors[[[0, 0, 0, 0], [1, 2, 3, 4]]])


def test_bmp_fields_may_have_any_width(decode):
    pixels = samples(1, 16)[::-1]
    rgba = ((pixels >> [8, 4, 0, 12]) & 15) * 17
    file = files.bmp(16, 108, masks=(0xF00, 0xF0, 0xF, 0xF000))
    assert_array_equal(decode(file), flatten(Image.fromarray(rgba.astype(np.uint8))))
    file = files.bmp(32, masks=(0x3FF00000, 0xFFC00, 0x3FF))
    assert_array_equal(decode(file), (samples(1, 32)[::-1] >> [22, 12, 2]) & 255)


def test_flaws_that_leave_the_pixels_whole_are_passed_over(decode):
    jpeg = save(picture(), "JPEG")
    for flawed in [
        jpeg[:-2],
        jpeg.replace(b"\xff\xdb", b"junk\xff\xdb", 1),
        files.patched(jpeg, b"JFIF", 5, b"\7"),
    ]:
        assert_array_equal(decode(flawed), decode(jpeg))

    clean = png(samples(3), 8, 2)
    for flawed in [
        clean[:-12],
        png(samples(3), 8, 2, before=png_chunk(b"iCCP", b"broken\0\0profile")),
        png(samples(3), 8, 2, before=png_chunk(b"tEXt", b"a\0b")[:-4] + b"!crc"),
        files.tiff(samples(3), 8, 2, tags={65000: [1]}),
    ]:
        assert_array_equal(decode(flawed), decode(clean))

    for format in files.VARIANTS:
        file = save(picture(), format)
        assert_array_equal(decode(file + b"\r\ntrailing bytes"), decode(file), format)
