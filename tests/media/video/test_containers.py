"""Containers beside MP4 and Matroska give PyAV's frames, and animations give Pillow's."""

import io

import numpy as np
import pytest
from PIL import Image, ImageSequence

from tests.media.image import profiles
from tests.media.image.files import save
from tests.media.image.oracle import flatten
from tests.media.image.test_color_profiles import converted
from tests.media.video.probe import Refused, pyav_frames
from tests.support import clips

COUNT = 24
PIXELS = clips.frames(96, 64, COUNT, seed=1)
B_FRAMES = "libx264 -pix_fmt yuv420p -preset veryfast -x264-params bframes=3:b-adapt=0"


def encode(encoder, container, pixels=PIXELS, options="-g 8"):
    _, height, width, _ = pixels.shape
    reading = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -framerate 25"
    return clips.ffmpeg(pixels.tobytes(), reading, f"-c:v {encoder} {options}", container)


@pytest.mark.parametrize(
    ("encoder", "container"),
    [
        *((B_FRAMES, container) for container in ("avi", "ts", "m2ts", "flv", "nut", "h264")),
        *(
            (name, "avi")
            for name in ("mpeg4 -bf 2", "mpeg4", "mjpeg", "msmpeg4", "ffv1", "huffyuv")
        ),
        ("rawvideo -pix_fmt bgr24", "avi"),
        ("libx265 -pix_fmt yuv420p -preset ultrafast", "ts"),
        ("mpeg2video -bf 2", "ts"),
        ("mpeg2video -bf 2", "vob"),
        ("mpeg2video", "mxf"),
        ("mpeg1video", "mpg"),
        ("flv", "flv"),
        ("wmv2", "wmv"),
        ("libvpx -pix_fmt yuv420p", "ogv"),
        ("libvpx -pix_fmt yuv420p", "ivf"),
        ("wrapped_avframe -pix_fmt yuv420p", "y4m"),
        ("mjpeg", "mjpeg"),
    ],
)
def test_each_container_gives_pyavs_frames(encoder, container, read):
    file = encode(encoder, container)
    expected = pyav_frames(file)
    video = read(file)
    assert (video.count, video.fps) == (COUNT, pytest.approx(25))
    assert np.array_equal(video.frames, expected)
    assert np.array_equal(read(file, [2, 2, 15, 23]).frames, expected[[2, 2, 15, 23]])


def test_an_avi_that_was_copied_from_mp4_beside_longer_sound(read):
    file = clips.ffmpeg(
        encode(B_FRAMES, "mp4"), "-f lavfi -i sine=d=3", "-c:v copy -c:a mp3", "avi"
    )
    assert np.array_equal(read(file).frames, pyav_frames(file))


def test_transport_streams_that_were_joined_or_start_midway(read):
    first, second = (encode(B_FRAMES, "ts", half, "-g 6") for half in (PIXELS[:12], PIXELS[12:]))
    expected = np.concatenate([pyav_frames(first), pyav_frames(second)])
    joined = read(first + second)
    assert joined.fps == pytest.approx(25) and np.array_equal(joined.frames, expected)
    late = read((first + second)[188 * 6 :]).frames
    assert np.array_equal(late, expected[6:])


@pytest.mark.parametrize(
    ("encoder", "container", "states_length"),
    [("mpeg4", "avi", True), (B_FRAMES, "flv", True), (B_FRAMES, "ts", False)],
)
def test_a_file_that_has_lost_much_is_refused(encoder, container, states_length, read):
    file = encode(encoder, container, clips.frames(64, 48, 250, seed=4), "-g 25")
    third = len(file) // 3
    assert read(file, [0, 249]).count == 250
    holed = file[:third] + bytes(third) + file[2 * third :]
    for broken in [holed, file[: 2 * third]][: 1 + states_length]:
        with pytest.raises(Refused, match="damaged.*send the whole file"):
            read(broken, range(0, 100, 4))


def sticker():
    """A disc that moves over nothing, so that each frame must be cleared before the next."""
    y, x = np.mgrid[:64, :96]
    discs = [((x - 20 - 9 * i) ** 2 + (y - 32) ** 2 < 300) * np.uint8(255) for i in range(6)]
    return [Image.fromarray(np.dstack([PIXELS[0], disc])) for disc in discs]


def animate(frames, format, **options):
    own = {"WEBP": {"lossless": True}, "GIF": {"disposal": 2}}.get(format, {})
    return save(frames[0], format, save_all=True, append_images=frames[1:], **own, **options)


def pillow_frames(file):
    return [frame.convert("RGBA") for frame in ImageSequence.Iterator(Image.open(io.BytesIO(file)))]


@pytest.mark.parametrize("format", ["GIF", "PNG", "WEBP"])
def test_an_animation_gives_pillows_frames_on_white(format, read):
    opaque = [Image.fromarray(frame) for frame in PIXELS[:6]]
    for frames in (opaque, sticker()):
        file = animate(frames, format, duration=100, loop=0)
        video = read(file)
        assert (video.count, video.fps) == (6, pytest.approx(10))
        assert np.array_equal(video.frames, [flatten(frame) for frame in pillow_frames(file)])
        assert np.array_equal(read(file, [5]).frames[0], video.frames[5])
    with pytest.raises(Refused, match="animation.*cut off"):
        read(file[: len(file) * 2 // 3])


@pytest.mark.parametrize("format", ["PNG", "WEBP"])
def test_an_animations_profile_and_uneven_delays_count(format, read):
    profile = profiles.rgb(profiles.DISPLAY_P3)
    frames = [Image.fromarray(frame) for frame in PIXELS[:4]]
    video = read(animate(frames, format, duration=[100, 500, 100, 100], icc_profile=profile))
    assert video.fps == pytest.approx(5)
    assert np.array_equal(video.frames, [converted(frames[i], profile) for i in (0, 1, 1, 2)])


def test_an_avif_sequence_with_transparency(read):
    frames = sticker()
    reading = "-f rawvideo -pix_fmt rgba -s 96x64 -framerate 10"
    alpha = "alphaextract,setparams=colorspace=unknown"
    tracks = f"-filter_complex split[a][b];[a]format=yuv444p[c];[b]{alpha}[d] -map [c] -map [d]"
    coding = "-c:v libaom-av1 -crf 0 -cpu-used 8"
    raw = b"".join(frame.tobytes() for frame in frames)
    video = read(clips.ffmpeg(raw, reading, f"{tracks} {coding}", "avif"))
    assert (video.count, video.fps) == (6, pytest.approx(10))
    assert np.abs(video.frames.astype(int) - [flatten(frame) for frame in frames]).max() <= 2
