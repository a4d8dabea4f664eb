"""HEIC and AVIF decode as in libheif; JPEG 2000 and Netpbm as in Pillow."""

import contextlib
import random
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from tests.media.image import heif
from tests.media.image.files import patched, picture, samples, save
from tests.media.image.oracle import Refused, flatten, pillow_decode

SCENE = heif.smooth(150, 100)
TEAL = (0, 120, 130)


def assert_near(ours, theirs, most, mean):
    assert ours.shape == theirs.shape
    difference = np.abs(ours.astype(int) - theirs)
    assert difference.max() <= most and difference.mean() <= mean


def assert_as_libheif(decode, file, **options):
    """Without chroma subsampling, only the rounding of YCbCr to RGB may differ."""
    assert_near(decode(file, **options), flatten(heif.libheif_decode(file), **options), 2, 0.6)


@pytest.mark.parametrize("codec", ["hevc", "av1"])
@pytest.mark.parametrize("tile", [None, 64])
@pytest.mark.parametrize("kind", ["yuv420p", "yuv422p10le", "yuv444p10le", "gray"])
def test_each_kind_of_sample_alone_and_in_tiles(decode, codec, tile, kind):
    file = heif.photo(
        SCENE, heif.nclx(), codec=codec, tile=tile, samples=kind, on_tiles=[heif.nclx()]
    )
    assert_near(decode(file), flatten(heif.libheif_decode(file)), 5, 1)


@pytest.mark.parametrize(("matrix", "full_range"), [(1, True), (6, False), (9, False)])
def test_the_files_matrix_and_range_win_over_the_codecs(decode, matrix, full_range):
    file = heif.photo(SCENE, heif.nclx(1, 13, matrix, full_range), samples="yuv444p")
    assert_as_libheif(decode, file)
    assert np.abs(decode(file).astype(int) - SCENE).max() > 6


def test_crops_turns_and_mirrors_in_any_order(decode):
    crop, turns = heif.crop(60, 40, 8, -6), [heif.turn(quarters) for quarters in (1, 2, 3)]
    orders = [[each] for each in (*turns, heif.mirror(0), heif.mirror(1))]
    orders += [[crop, turns[0], heif.mirror(0)], [crop, turns[2], heif.mirror(1)]]
    orders += [[heif.mirror(1), turns[0], crop], [turns[2], crop]]
    for order in orders:
        colors = [heif.nclx()]
        file = heif.photo(SCENE, *colors, *order, tile=64, samples="yuv444p", on_tiles=colors)
        assert_as_libheif(decode, file)


@pytest.mark.parametrize(("codec", "tile"), [("hevc", 64), ("av1", None)])
def test_an_alpha_plane_shows_the_background_and_a_depth_map_does_not(decode, codec, tile):
    levels = np.tile(np.linspace(0, 255, 150).astype(np.uint8), (100, 1))
    for name in (heif.ALPHA, heif.DEPTH):
        writer, colors = heif.Writer(codec), [heif.nclx()]
        image = writer.image(
            SCENE, *colors, heif.turn(1), tile=tile, samples="yuv444p", on_tiles=colors
        )
        writer.auxiliary(image, name, levels, heif.turn(1), tile=tile)
        file = writer.file(image)
        assert_as_libheif(decode, file, background=TEAL)
        assert (decode(file, background=TEAL)[-1] == TEAL).all() == (name == heif.ALPHA)


def test_only_the_primary_image_counts(decode):
    writer = heif.Writer()
    preview = writer.image(heif.smooth(64, 64, seed=1))
    primary = writer.image(SCENE, heif.nclx())
    writer.refer(b"thmb", preview, primary)
    assert_array_equal(decode(writer.file(primary)), decode(heif.photo(SCENE, heif.nclx())))


def test_a_heic_that_is_not_whole_or_too_large_is_refused(decode):
    file = heif.photo(SCENE, tile=64)
    with pytest.raises(Refused, match="HEIC image is 150x100, over the limit of 14999"):
        decode(file, max_pixels=14999)
    with pytest.raises(Refused, match="HEIC.*cut off"):
        decode(file[: len(file) // 2])
    with pytest.raises(Refused, match="6 tiles of 64x64 do not suit its size"):
        decode(file.replace(b"\0\0\1\2\0\x96\0\x64", b"\0\0\1\2\1\x96\0\x64"))
    with pytest.raises(Refused, match="neither HEVC nor AV1"):
        decode(file.replace(b"hvc1", b"vvc1"))
    with pytest.raises(Refused, match="pixel data is damaged"):
        decode(patched(file, b"mdat", 4, bytes(200)))


def test_a_damaged_heif_header_gives_a_picture_or_a_refusal(decode):
    file, chance = heif.photo(SCENE[:64, :64], heif.nclx(), heif.turn(1), tile=32), random.Random(1)
    for _ in range(30):
        changed = bytearray(file)
        changed[chance.randrange(file.rindex(b"meta"), len(file))] = chance.choice([0, 1, 255])
        with contextlib.suppress(Refused):
            decode(bytes(changed), max_pixels=1 << 18)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "CMYK"])
def test_lossless_jpeg_2000_is_pillows(decode, mode):
    variants = [{}, {"tile_size": (16, 16), "num_resolutions": 2}]
    for options in variants + [{"no_jp2": True}] * (mode != "CMYK"):
        file = save(picture(mode), "JPEG2000", **options)
        assert_array_equal(decode(file, background=TEAL), pillow_decode(file, TEAL))


def test_lossy_deep_and_cut_off_jpeg_2000(decode):
    file = save(Image.fromarray(SCENE), "JPEG2000", irreversible=True, quality_layers=[20], mct=1)
    assert_near(decode(file), pillow_decode(file), 1, 0.1)
    with pytest.raises(Refused, match="JPEG 2000.*cut off"):
        decode(file[:-100])
    levels = samples(1, 16).astype(np.uint16)
    deep = save(Image.fromarray(levels[..., 0]), "JPEG2000")
    assert_near(decode(deep), np.repeat(levels >> 8, 3, axis=2), 1, 0.5)


def test_netpbm_is_pillows(decode):
    files = [save(picture(mode), "PPM") for mode in ("1", "L", "RGB")]
    for kind, channels, top in [(1, 1, 1), (2, 1, 15), (3, 3, 1000), (5, 1, 99), (6, 3, 65535)]:
        values = samples(channels, 16) % (top + 1)
        header = f"P{kind} # one\n37\t21\n# two\n{f'{top} ' * (kind > 1)}".encode()
        text = ("" if kind == 1 else " ").join(map(str, values.flat)).encode()
        files.append(
            header + (text if kind < 4 else values.astype(f">u{1 + (top > 255)}").tobytes())
        )
    for file in files:
        assert_array_equal(decode(file), pillow_decode(file))
        with pytest.raises(Refused, match="P.M image.*cut off"):
            decode(file[:-20])


def test_without_the_decoder_program_the_error_names_it(bin_folder, tmp_path):
    file = heif.photo(SCENE, tile=64)
    request = f"{len(file)} 99999 0 0 0 0 0 bicubic\n".encode() + file
    probe = shutil.copy(bin_folder / "image_probe", tmp_path)
    assert b"foveal-video is not beside" in subprocess.check_output([probe], input=request)
