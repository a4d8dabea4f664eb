"""The frames of a file are those that PyAV gives, and a bad file or decoder is only an error."""

import io
import os
import random
import resource
import shutil
import struct
import sys

import av
import numpy as np
import pytest

from tests.media.video.probe import Refused, pyav_frames
from tests.net.mock_server import MockServer
from tests.support import clips

WIDTH, HEIGHT, COUNT = 96, 64, 24
PIXELS = clips.frames(WIDTH, HEIGHT, COUNT, seed=1)
INTERLACED = "-flags +ildct+ilme -x264-params tff=1"
HOARD = "import time; held = bytes([1]) * (400 << 20); time.sleep(60)"


@pytest.fixture(scope="module")
def lossless():
    return clips.encode(PIXELS, options="-g 6 -movflags +faststart")


@pytest.mark.parametrize(
    ("codec", "container", "options"),
    [
        ("h264", "mp4", "-x264-params bframes=3:b-adapt=0"),
        ("h264", "mkv", "-x264-params bframes=3:b-adapt=0:open-gop=1"),
        ("h264", "mov", "-colorspace bt709 -color_range pc"),
        ("h264", "mp4", "-movflags frag_keyframe+empty_moov"),
        ("hevc", "mp4", "-x265-params bframes=3:b-adapt=0:open-gop=1"),
        ("hevc", "mov", "-pix_fmt yuv420p10le -colorspace bt2020nc -color_trc arib-std-b67"),
        ("vp9", "webm", ""),
        ("vp9", "webm", "-live 1"),  # As browsers record: no duration and no index.
        ("vp8", "webm", "-live 1"),
        ("h264", "mkv", "-live 1"),
        ("h264", "mp4", "-pix_fmt yuv422p10le"),
        ("vp9", "webm", "-pix_fmt yuv420p10le"),
        ("h264", "mp4", INTERLACED),
        ("h264", "mp4", f"{INTERLACED} -pix_fmt yuv420p10le"),
        ("h264", "mp4", f"{INTERLACED} -s 98x68"),
        ("hevc", "mp4", "-pix_fmt yuv420p10le -color_trc smpte2084 -color_primaries bt2020"),
        ("h264", "mp4", "-pix_fmt yuv444p"),
        ("h264", "mp4", "-pix_fmt gray"),
        ("vp9", "webm", "-s 33x17"),
        ("mjpeg", "mov", "-s 33x17"),
        ("mjpeg", "mov", "-s 33x17 -vf setfield=tff"),
        ("av1", "mp4", ""),
        ("av1", "mkv", ""),
        ("vp8", "webm", ""),
        ("mpeg4", "mp4", "-bf 2"),
        ("mjpeg", "mov", ""),
        ("prores", "mov", ""),
    ],
)
def test_each_codec_and_container_gives_pyavs_pixels(codec, container, options, read):
    file = clips.encode(PIXELS, "30000/1001", codec, container, f"-g 8 {options}")
    expected = pyav_frames(file)
    video = read(file)
    assert (video.count, video.fps) == (COUNT, pytest.approx(30000 / 1001, rel=1e-6))
    assert np.array_equal(video.frames, expected)
    for wanted in ([2, 2, 15, 23], [22]):  # These skip pictures and whole groups.
        assert np.array_equal(read(file, wanted).frames, expected[wanted])


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_few_frames_of_odd_size(count, read):
    pixels = clips.frames(33, 17, count, seed=2)
    video = read(clips.encode(pixels, fps=5))
    assert video.fps == 5 and np.array_equal(video.frames, pixels)


@pytest.mark.parametrize("mirror", ["", "-display_hflip"])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_a_turned_clip_is_upright(degrees, mirror, lossless, read):
    file = clips.ffmpeg(lossless, f"-display_rotation {degrees} {mirror}", "-c copy", "mov")
    size = (HEIGHT, WIDTH) if degrees % 180 else (WIDTH, HEIGHT)
    frames = read(file).frames
    assert np.array_equal(frames, clips.decode(file, *size))
    assert mirror or np.array_equal(frames, np.rot90(PIXELS, degrees // 90, axes=(1, 2)))


@pytest.mark.parametrize("container", ["mp4", "mkv"])
def test_a_variable_rate_is_read_by_presentation_time(container, read):
    """Six pictures a tenth of a second apart, of which the third stays for 0.7 s."""
    options = r"-vf setpts=N+6*gt(N\,2) -fps_mode passthrough"
    video = read(clips.encode(PIXELS[:6], 10, container=container, options=options))
    assert (video.count, video.fps) == (6, pytest.approx(5))
    assert np.array_equal(video.frames, PIXELS[[0, 2, 2, 2, 2, 4]])


def test_frames_that_grow_midway_are_scaled_to_the_first(read):
    small, large = np.full((3, 32, 48, 3), 40, np.uint8), np.full((3, 64, 96, 3), 200, np.uint8)
    stream = b"".join(clips.encode(part, container="h264") for part in (small, large))
    frames = read(clips.ffmpeg(stream, "-f h264", "-c copy", "mp4")).frames
    assert np.array_equal(frames, np.concatenate([small, large[:, :32, :48]]))


def test_frames_that_an_edit_list_hides_are_not_shown(lossless, read):
    trimmed = clips.ffmpeg(lossless, "-ss 0.3", "-c copy", "mp4")
    assert np.array_equal(read(trimmed).frames, PIXELS[9:])


def test_a_late_start_beside_a_sound_track(lossless, read):
    file = clips.ffmpeg(lossless, "-f lavfi -i sine=d=3 -itsoffset 1", "-c:v copy -c:a flac", "mkv")
    assert np.array_equal(read(file).frames, PIXELS)


@pytest.mark.parametrize(
    ("codec", "container", "options"),
    [
        ("h264", "mp4", "-movflags +faststart"),
        ("h264", "mp4", "-movflags frag_keyframe+empty_moov"),
        ("h264", "mp4", "-movflags frag_keyframe"),
        ("h264", "mkv", ""),
        ("hevc", "mov", "-movflags +faststart"),
        ("vp9", "mp4", "-movflags +faststart"),
        ("vp9", "webm", ""),
        ("vp8", "webm", "-live 1 -cluster_time_limit 30000 -cluster_size_limit 100000"),
        ("av1", "mp4", "-movflags +faststart"),
        ("mpeg4", "mp4", "-movflags +faststart"),
        ("mjpeg", "mov", "-movflags +faststart"),
    ],
)
def test_a_clip_is_refused_if_much_is_missing_but_not_for_its_last_frame(
    codec, container, options, read
):
    """A minute, of which every fourth frame is wanted."""
    file = clips.encode(clips.frames(64, 48, 120, seed=4), 2, codec, container, f"-g 50 {options}")
    wanted = [*range(0, 119, 4), 118]
    whole = read(file, wanted).frames
    third = len(file) // 3
    for broken in [
        file[: len(file) // 2],
        file[: len(file) // 2].ljust(len(file), b"\0"),
        file[:third] + bytes(third) + file[2 * third :],
    ]:
        with pytest.raises(Refused, match="damaged.*send the whole file|holds no frames"):
            read(broken, wanted)

    with av.open(io.BytesIO(file)) as opened:
        *_, last = (bytes(packet) for packet in opened.demux(video=0) if packet.size)
    start = file.rindex(last)
    end = start + len(last)
    for scratched in [file[: end - 2], file[:start] + bytes(len(last)) + file[end:]]:
        video = read(scratched, [*wanted[:-1], 119])
        assert video.count >= 119 and np.array_equal(video.frames[:-1], whole[:-1])


def test_sound_that_outlasts_the_pictures_is_no_loss(lossless, read):
    file = clips.ffmpeg(lossless, "-f lavfi -i sine=d=9", "-c:v copy -c:a flac", "mkv")
    assert np.array_equal(read(file[:-2000]).frames, PIXELS)


def test_a_frame_that_does_not_decode_is_replaced_by_its_neighbour(read):
    file = clips.encode(PIXELS, options="-g 1")
    with av.open(io.BytesIO(file)) as opened:
        packet = [bytes(packet) for packet in opened.demux(video=0)][10]
    frames = read(file.replace(packet, bytes(len(packet)))).frames
    assert np.array_equal(frames, PIXELS[[*range(10), 9, *range(11, COUNT)]])


def test_random_damage_gives_frames_or_an_error(read):
    rng = random.Random(3)
    decoded = 0
    for codec, container in [("h264", "mp4"), ("vp9", "webm")]:
        intact = clips.encode(PIXELS, 30, codec, container)
        for _ in range(6):
            file = bytearray(intact)
            for _ in range(8):
                file[rng.randrange(len(file))] = rng.randrange(256)
            try:
                decoded += len(read(file, [0, 9, 23]).frames) == 3
            except Refused as error:
                assert "cannot decode the video" in str(error)
    assert decoded > 0


def test_files_that_hold_no_usable_video(lossless, read):
    start = lossless.index(b"mdat") + 4
    for file, message in [
        (b"not a video at all", "not an MP4, MOV, WebM, MKV"),
        (clips.encode(PIXELS)[:5000], "index is damaged or cut off"),
        (clips.ffmpeg(lossless, "-f lavfi -i sine=d=1", "-vn -c:a flac", "mkv"), "no video track"),
        (clips.ffmpeg(lossless, "", "-c:v snow", "mkv"), "its codec is snow"),
        (clips.encode(PIXELS[:1], 30, "av1", "avif"), "HEIC or AVIF picture"),
        (lossless[:start] + bytes(len(lossless) - start), "none of its frames"),
    ]:
        with pytest.raises(Refused, match=message):
            read(file)


def with_reference(file, entry):
    """The MOV file, with `entry` saying where its data is instead of "in this file"."""
    file = bytearray(file)
    start = file.rindex(b"dref") + 12
    file[start : start + 12] = struct.pack(">I", len(entry) + 4) + entry
    for box in (b"dref", b"dinf", b"minf", b"mdia", b"trak", b"moov"):
        at = file.rindex(box, 0, start) - 4
        struct.pack_into(">I", file, at, struct.unpack_from(">I", file, at)[0] + len(entry) - 8)
    return file


def test_a_clip_cannot_name_another_file_or_a_url(lossless, read, tmp_path):
    movie = clips.ffmpeg(lossless, "", "-c copy", "mov")
    assert read(with_reference(movie, b"url \0\0\0\1more")).count == COUNT
    other = tmp_path / "other.mov"
    other.write_bytes(movie)
    with MockServer(lambda request: request.reply(body=movie)) as host:
        for name in ("other.mov", str(other), f"{host.url}/other.mov"):
            dash = f"<BaseURL>{name}</BaseURL>"
            for playlist in [
                f"ffconcat version 1.0\nfile {name}\n",
                f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{name}\n#EXT-X-ENDLIST\n",
                f'<MPD profiles="urn:mpeg:dash:profile:isoff-on-demand:2011">{dash}</MPD>',
            ]:
                with pytest.raises(Refused, match="not an MP4"):
                    read(playlist.encode(), cwd=tmp_path)
            # An alias record: a file one level down from the clip's own folder, and its full path.
            path = name.encode() + bytes(len(name) % 2)
            alias = (
                bytes(130) + struct.pack(">HH16xHH", 1, 1, 2, len(path)) + path + b"\xff\xff\0\0"
            )
            with pytest.raises(Refused, match="holds no frames"):
                read(with_reference(movie, b"alis\0\0\0\0" + alias), cwd=tmp_path)
        assert not host.requests


def test_a_clip_needs_no_disk_and_a_limit_on_files_is_only_an_error(lossless, read, tmp_path):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert read(lossless, env=os.environ | {"TMPDIR": str(tmp_path / "absent")}).count == COUNT
    with pytest.raises(Refused, match="cannot run the video decoder"):
        read(lossless, preexec_fn=limit)


def test_a_clip_is_not_decoded_without_the_memory_for_it(lossless, read):
    with pytest.raises(Refused, match=r"needs \d+ bytes"):
        read(lossless, memory=100_000)


def test_the_pixel_limit(lossless, read):
    assert read(lossless, [0], max_pixels=WIDTH * HEIGHT).count == COUNT
    with pytest.raises(Refused, match="96x64, over the limit of 6143 pixels"):
        read(lossless, max_pixels=WIDTH * HEIGHT - 1)


@pytest.mark.parametrize(
    ("script", "limits", "message"),
    [
        (None, {}, "foveal-video is not beside"),
        ("kill -SEGV $$", {}, r"crashed \(signal 11\)"),
        ("printf %040d 0", {}, "impossible size"),
        ("exec sleep 900", {"timeout": 200}, r"not decoded within 0\.2 s"),
        ("exec sleep 900", {"cancel": 200}, "cancelled"),
        (f"exec {sys.executable} -c '{HOARD}'", {"memory": 1 << 20}, "takes over 385"),
    ],
)
def test_a_faulty_decoder_is_an_error_and_is_not_left_running(
    script, limits, message, lossless, read, bin_folder, tmp_path
):
    shutil.copy(bin_folder / "video_probe", tmp_path)
    if script:
        (tmp_path / "foveal-video").write_text(f"#!/bin/sh\nulimit -c 0\n{script}\n")
        os.chmod(tmp_path / "foveal-video", 0o755)
    with pytest.raises(Refused, match=message):
        read(lossless, folder=tmp_path, **limits)
