"""HEIC and AVIF files laid out as phones do it, and what libheif makes of them."""

import ctypes
import functools
import io
import struct

import av
import numpy as np
from PIL import Image

from tests.support import clips

LOSSLESS = {"hevc": "-x265-params lossless=1", "av1": "-crf 0 -aom-params lossless=1"}
ALPHA = b"urn:mpeg:mpegB:cicp:systems:auxiliary:alpha\0"
DEPTH = b"urn:mpeg:hevc:2015:auxid:2\0"


def box(kind, *parts):
    content = b"".join(parts)
    return struct.pack(">I4s", len(content) + 8, kind) + content


def full_box(kind, *parts, version=0):
    return box(kind, bytes([version, 0, 0, 0]), *parts)


def nclx(primaries=1, transfer=13, matrix=6, full_range=True):
    return box(b"colr", b"nclx", struct.pack(">3HB", primaries, transfer, matrix, full_range << 7))


def icc(profile):
    return box(b"colr", b"prof", profile)


def turn(quarters):
    return box(b"irot", bytes([quarters]))


def mirror(axis):
    return box(b"imir", bytes([axis]))


def crop(width, height, right, down):
    return box(b"clap", struct.pack(">8i", width, 1, height, 1, right, 1, down, 1))


def smooth(width, height, seed=0):
    """Colours that change slowly, so that ways of upsampling chroma hardly differ."""
    knots = np.random.default_rng(seed).integers(30, 226, (3, 4, 3), np.uint8)
    return np.asarray(Image.fromarray(knots).resize((width, height), Image.Resampling.BILINEAR))


@functools.cache
def _coded(raw, shape, codec, samples):
    tiles = np.frombuffer(raw, np.uint8).reshape(shape)
    options = f"-g 1 -pix_fmt {samples} -color_range pc {LOSSLESS[codec]}"
    with av.open(io.BytesIO(clips.encode(tiles, 1, codec, "mp4", options))) as file:
        packets = [bytes(packet) for packet in file.demux(video=0) if packet.size]
        return file.streams.video[0].codec_context.extradata, packets


class Writer:
    def __init__(self, codec="hevc"):
        self.codec = codec
        self.items = []  # (type, data, properties); an item's id is its index + 1.
        self.references = []

    def _add(self, kind, data, size, properties):
        self.items.append((kind, data, [full_box(b"ispe", struct.pack(">II", *size)), *properties]))
        return len(self.items)

    def refer(self, kind, source, *targets):
        ids = struct.pack(f">{len(targets) + 2}H", source, len(targets), *targets)
        self.references.append(box(kind, ids))

    def image(self, pixels, *properties, tile=None, samples="yuv420p", on_tiles=()):
        """Adds an image, as a grid of square tiles if their side is given. Returns its id."""
        height, width, _ = pixels.shape
        down, across = (tile, tile) if tile else (height, width)
        padded = np.pad(pixels, [(0, -height % down), (0, -width % across), (0, 0)], "edge")
        rows, columns = len(padded) // down, padded.shape[1] // across
        tiles = padded.reshape(rows, down, columns, across, 3).swapaxes(1, 2)
        config, packets = _coded(tiles.tobytes(), (-1, down, across, 3), self.codec, samples)
        kind, record = (b"hvc1", b"hvcC") if self.codec == "hevc" else (b"av01", b"av1C")
        own = [box(record, config), *(on_tiles if tile else properties)]
        ids = [self._add(kind, packet, (across, down), own) for packet in packets]
        if not tile:
            return ids[0]
        layout = struct.pack(">xxBBHH", rows - 1, columns - 1, width, height)
        grid = self._add(b"grid", layout, (width, height), properties)
        self.refer(b"dimg", grid, *ids)
        return grid

    def auxiliary(self, master, name, levels, *properties, **options):
        pixels = np.dstack(3 * [levels])
        own = full_box(b"auxC", name)
        self.refer(b"auxl", self.image(pixels, own, *properties, samples="gray", **options), master)

    def file(self, primary):
        brand = b"heic" if self.codec == "hevc" else b"avif"
        start = box(b"ftyp", brand, bytes(4), b"mif1", brand)
        start += box(b"mdat", *(data for _, data, _ in self.items))
        offset = len(start) - sum(len(data) for _, data, _ in self.items)
        properties = [*dict.fromkeys(each for *_, own in self.items for each in own)]
        types, places, links = [], [], []
        for id, (kind, data, own) in enumerate(self.items, 1):
            types.append(full_box(b"infe", struct.pack(">HH4sx", id, 0, kind), version=2))
            places.append(struct.pack(">HHHII", id, 0, 1, offset, len(data)))
            indices = bytes(properties.index(each) + 1 for each in own)
            links.append(struct.pack(">HB", id, len(own)) + indices)
            offset += len(data)
        count = struct.pack(">H", len(self.items))
        return start + full_box(
            b"meta",
            full_box(b"hdlr", bytes(4), b"pict", bytes(13)),
            full_box(b"pitm", struct.pack(">H", primary)),
            full_box(b"iinf", count, *types),
            full_box(b"iloc", b"\x44\0", count, *places),
            full_box(b"iref", *self.references),
            box(b"iprp", box(b"ipco", *properties), full_box(b"ipma", bytes(2), count, *links)),
        )


def photo(pixels, *properties, codec="hevc", **options):
    writer = Writer(codec)
    return writer.file(writer.image(pixels, *properties, **options))


class _Error(ctypes.Structure):
    _fields_ = [("code", ctypes.c_int), ("subcode", ctypes.c_int), ("message", ctypes.c_char_p)]


def libheif_decode(file):
    """The primary image as RGBA, upright, and with no regard to its colour profile."""
    library = ctypes.CDLL(str(clips.FFMPEG.parents[1] / "lib" / "libheif.so.1"))

    def call(name, *arguments, result=_Error):
        function = getattr(library, f"heif_{name}")
        function.restype = result
        value = function(*arguments)
        assert result is not _Error or value.code == 0, value.message
        return value

    rgb, rgba, interleaved = 1, 11, 10
    handle, image, stride = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_int()
    context = ctypes.c_void_p(call("context_alloc", result=ctypes.c_void_p))
    call("context_read_from_memory_without_copy", context, file, ctypes.c_size_t(len(file)), None)
    call("context_get_primary_image_handle", context, ctypes.byref(handle))
    call("decode_image", handle, ctypes.byref(image), rgb, rgba, None)
    size = [
        call(f"image_get_{side}", image, interleaved, result=ctypes.c_int)
        for side in ("width", "height")
    ]
    plane = call(
        "image_get_plane_readonly", image, interleaved, ctypes.byref(stride), result=ctypes.c_void_p
    )
    pixels = ctypes.string_at(plane, stride.value * size[1])
    for kind, owned in [("image", image), ("image_handle", handle)]:
        call(f"{kind}_release", owned, result=None)
    call("context_free", context, result=None)
    return Image.frombytes("RGBA", size, pixels, "raw", "RGBA", stride.value)
