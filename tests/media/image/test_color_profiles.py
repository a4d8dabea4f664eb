"""Embedded profiles convert pixels as Pillow's ImageCms does. Others leave them as they are."""

import io
import struct

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image, ImageCms

from tests.media.image import files, heif, profiles
from tests.media.image.files import patched, picture, png_chunk, save
from tests.media.image.oracle import flatten, pillow_decode

TEAL = (0, 120, 130)
P3 = profiles.rgb(profiles.DISPLAY_P3)
PROFILES = {"RGB": profiles.rgb(profiles.ADOBE_RGB, 2.2), "L": profiles.grey(1.8)}
PROFILES |= {"RGBA": P3, "P": P3, "LA": PROFILES["L"], "CMYK": profiles.cmyk()}
BUILT_IN_SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB"))


def converted(image, profile):
    colors = image.convert({"RGBA": "RGB", "P": "RGB", "LA": "L"}.get(image.mode, image.mode))
    result = ImageCms.profileToProfile(colors, io.BytesIO(profile), BUILT_IN_SRGB, outputMode="RGB")
    if image.has_transparency_data:
        result.putalpha(image.convert("RGBA").getchannel("A"))
    return flatten(result, TEAL)


def with_profile(image, format, profile):
    """Pillow writes a profile into the other formats itself."""
    if format not in ("GIF", "BMP", "JPEG2000"):
        return save(image, format, icc_profile=profile)
    file = save(image, format)
    if format == "GIF":
        blocks = (profile[at : at + 255] for at in range(0, len(profile), 255))
        extension = b"!\xff\x0bICCRGBG1012" + b"".join(bytes([len(b)]) + b for b in blocks) + b"\0"
        start = 13 + (6 << (file[10] & 7))
        return file[:start] + extension + file[start:]
    if format == "BMP":
        file = patched(files.bmp(24, header=124), b"BM", 14 + 56, b"DEBM")
        return (
            patched(file, b"BM", 14 + 112, struct.pack("<II", len(file) - 14, len(profile)))
            + profile
        )
    header, colr = file.index(b"jp2h") - 4, file.index(b"colr") - 4
    end = header + int.from_bytes(file[header : header + 4])
    own = heif.box(b"colr", b"\2\0\0", profile)
    content = file[header + 8 : colr] + own + file[colr + 15 : end]
    return file[:header] + heif.box(b"jp2h", content) + file[end:]


CASES = [
    (format, mode)
    for format, modes in {
        "JPEG": "RGB L CMYK",
        "PNG": "RGB RGBA L LA P",
        "WEBP": "RGB RGBA",
        "TIFF": "RGB RGBA L CMYK P",
        "GIF": "P",
        "BMP": "RGB",
        "JPEG2000": "RGB L CMYK",
    }.items()
    for mode in modes.split()
]


def stored(file, format, mode):
    """Pillow takes the four components of a JP2 file with a profile for RGBA."""
    return picture(mode) if format == "JPEG2000" else Image.open(io.BytesIO(file))


@pytest.mark.parametrize(("format", "mode"), CASES)
def test_a_profile_converts_the_pixels_before_the_background_shows(decode, format, mode):
    file = with_profile(picture(mode), format, PROFILES[mode])
    image = stored(file, format, mode)
    assert_array_equal(decode(file, background=TEAL), converted(image, PROFILES[mode]))
    assert not np.array_equal(decode(file, background=TEAL), flatten(image, TEAL))


@pytest.mark.parametrize(("format", "mode"), CASES)
def test_srgb_and_profiles_that_are_broken_or_do_not_fit_change_nothing(decode, format, mode):
    unchanging = [BUILT_IN_SRGB.tobytes(), profiles.rgb(profiles.SRGB), profiles.grey()]
    broken = [PROFILES[mode][:150], b"no profile", profiles.rgb(3 * [(0, 0, 0)])]
    misfit = PROFILES["L" if mode in ("RGB", "RGBA", "P", "CMYK") else "CMYK"]
    if (format, mode) == ("JPEG2000", "CMYK"):  # Only its profile says that it has inks.
        unchanging, broken, misfit = [], broken[:1], broken[0]
    for profile in [*unchanging, *broken, misfit]:
        file = with_profile(picture(mode), format, profile)
        assert_array_equal(decode(file), flatten(stored(file, format, mode)))


def test_a_jpeg_profile_in_several_segments(decode):
    file = save(picture(), "JPEG", icc_profile=profiles.rgb(profiles.DISPLAY_P3, padding=150_000))
    assert_array_equal(decode(file), converted(Image.open(io.BytesIO(file)), P3))


@pytest.mark.parametrize("codec", ["hevc", "av1"])
def test_a_phones_display_p3_by_profile_or_by_code(decode, codec):
    def photo(*properties, on_tiles=()):
        scene = heif.smooth(150, 100)
        return decode(heif.photo(scene, *properties, codec=codec, tile=64, on_tiles=on_tiles))

    plain = photo(heif.nclx())
    expected = converted(Image.fromarray(plain), P3)
    assert np.abs(expected.astype(int) - plain).max() > 20
    assert_array_equal(photo(heif.nclx(), heif.icc(P3)), expected)
    assert_array_equal(photo(heif.nclx(), on_tiles=[heif.icc(P3)]), expected)
    assert np.abs(photo(heif.nclx(12)).astype(int) - expected).max() <= 1
    assert_array_equal(photo(heif.nclx(5, 6)), plain)
    assert_array_equal(photo(heif.nclx(), heif.icc(b"broken")), plain)


def test_pngs_code_points_win_over_its_profile(decode):
    def coded(primaries, transfer, image):
        file = save(image, "PNG", icc_profile=PROFILES["RGB"])
        return file[:33] + png_chunk(b"cICP", bytes([primaries, transfer, 0, 1])) + file[33:]

    assert_array_equal(decode(coded(1, 13, picture())), pillow_decode(coded(1, 13, picture())))
    muted = Image.fromarray(heif.smooth(37, 21))
    assert np.abs(decode(coded(12, 13, muted)).astype(int) - converted(muted, P3)).max() <= 1
    # By ITU-R BT.2408, an 18% grey card is at 38% in both PQ and HLG. In sRGB it is near 46%.
    greys = Image.fromarray(np.uint8([[[0] * 3, [97] * 3, [255] * 3]]))
    for transfer in (16, 18):
        black, card, peak = decode(coded(9, transfer, greys))[0, :, 1]
        assert black == 0 and 96 <= card <= 124 and peak == 255
