"""Image files made from a seed: by Pillow, or by hand for the variants that it cannot write."""

import io
import struct
import zlib

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 37, 21


def samples(channels=1, bits=8, size=(WIDTH, HEIGHT)):
    """Noise as [height][width][channels], with both extremes in every channel."""
    shape = (size[1], size[0], channels)
    top = (1 << bits) - 1
    noise = np.random.default_rng([*shape, bits]).integers(-top // 8, top + top // 8 + 1, shape)
    return noise.clip(0, top)


def picture(mode="RGB", size=(WIDTH, HEIGHT)):
    if mode in ("1", "P", "PA"):
        return picture("LA" if mode == "PA" else "RGB", size).convert(mode)
    pixels = samples(Image.getmodebands(mode), size=size).astype(np.uint8)
    return Image.frombytes(mode, size, pixels.tobytes())


def save(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def animation(mode, format, **options):
    first = picture(mode)
    return save(first, format, save_all=True, append_images=[first.rotate(180)], **options)


def packed_rows(values, bits, order=">"):
    """Each row of an array as bytes, high bits first."""
    rows = values.reshape(len(values), -1)
    if bits in (16, 32):
        return [row.astype(f"{order}u{bits // 8}").tobytes() for row in rows]
    digits = (rows[..., None] >> np.arange(bits)[::-1]) & 1
    return [np.packbits(row.ravel()).tobytes() for row in digits]


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(values, bits, color_type, interlaced=False, before=b"", after=b""):
    """`before` and `after` are chunks on either side of the pixels."""
    height, width, _ = values.shape
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    passes = [*adam7, (1, 0, 2, 1)] if interlaced else [(0, 0, 1, 1)]
    parts = [values[y::down, x::across] for y, x, down, across in passes]
    rows = b"".join(b"\0" + row for part in parts if part.size for row in packed_rows(part, bits))
    header = struct.pack(">IIBBBBB", width, height, bits, color_type, 0, 0, interlaced)
    chunks = [png_chunk(b"IHDR", header), before, png_chunk(b"IDAT", zlib.compress(rows)), after]
    return b"\x89PNG\r\n\x1a\n" + b"".join(chunks) + png_chunk(b"IEND", b"")


def palette_bytes(entries, channels=3):
    return samples(channels, size=(entries, 1)).astype(np.uint8).tobytes()


def bmp(bits, header=40, masks=(), top_down=False, colors=0, runs=None, size=(WIDTH, HEIGHT)):
    """Noise, or else the run-length data `runs`."""
    rows = packed_rows(samples(1, bits, size), bits, "<")
    data = runs or b"".join(row + bytes(-len(row) % 4) for row in rows)
    if header == 12:
        info = struct.pack("<IHHHH", header, *size, 1, bits)
    else:
        compression = 3 if masks else 8 // bits if runs else 0
        height = -size[1] if top_down else size[1]
        info = struct.pack("<IiiHHI12xI4x", header, size[0], height, 1, bits, compression, colors)
        info = (info + struct.pack(f"<{len(masks)}I", *masks)).ljust(header, b"\0")
    if bits <= 8:
        info += palette_bytes(colors or 1 << bits, 3 if header == 12 else 4)
    offset = 14 + len(info)
    return b"BM" + struct.pack("<I4xI", offset + len(data), offset) + info + data


def tiff(values, bits, photometric, tile=None, planar=False, order="<", tags=()):
    """Deflated strips of 8 rows, or tiles. `tags` adds to or replaces the usual ones."""
    height, width, channels = values.shape
    across, down = tile or (width, 8)
    if tile:
        values = np.pad(values, [(0, -height % down), (0, -width % across), (0, 0)])
    blocks = [
        zlib.compress(b"".join(packed_rows(plane[y : y + down, x : x + across], bits, order)))
        for plane in (np.split(values, channels, axis=2) if planar else [values])
        for y in range(0, height, down)
        for x in range(0, width, across)
    ]
    counts = [len(block) for block in blocks]
    offsets = list(np.cumsum([8, *counts[:-1]]))
    fields = {256: [width], 257: [height], 258: [bits] * channels, 259: [8], 262: [photometric]}
    fields |= {277: [channels], 284: [2 if planar else 1]}
    if tile:
        fields |= {322: [across], 323: [down], 324: offsets, 325: counts}
    else:
        fields |= {278: [down], 273: offsets, 279: counts}
    fields |= dict(tags)

    body, entries = b"".join(blocks), b""
    for tag, numbers in sorted(fields.items()):
        kind, code = (3, "H") if max(numbers) < 1 << 16 else (4, "I")
        value = struct.pack(f"{order}{len(numbers)}{code}", *numbers)
        if len(value) > 4:
            body, value = body + value, struct.pack(f"{order}I", 8 + len(body))
        entries += struct.pack(f"{order}HHI4s", tag, kind, len(numbers), value)
    head = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return head + body + struct.pack(f"{order}H", len(fields)) + entries + bytes(4)


def patched(data, marker, offset, new):
    """`data` with `new` written at `offset` bytes from the first `marker`."""
    at = data.index(marker) + offset
    return data[:at] + new + data[at + len(new) :]


def jpeg_files():
    for mode in ("RGB", "L", "CMYK"):
        yield mode, save(picture(mode), "JPEG")
        yield f"{mode} progressive", save(picture(mode), "JPEG", progressive=True)
    for subsampling in ("4:4:4", "4:2:2"):
        yield subsampling, save(picture(), "JPEG", subsampling=subsampling)
    yield "YCCK", patched(save(picture("CMYK"), "JPEG"), b"Adobe", 11, b"\2")
    yield "untransformed", save(picture(), "JPEG", keep_rgb=True)
    yield "restarts", save(picture(), "JPEG", restart_marker_blocks=1)
    yield "two pictures", animation("RGB", "MPO")


def png_files():
    kinds = {0: (1, [1, 2, 4, 8]), 2: (3, [8, 16]), 3: (1, [1, 2, 4, 8]), 4: (2, [8, 16])}
    for color_type, (channels, depths) in (kinds | {6: (4, [8, 16])}).items():
        for bits in depths:
            palette = png_chunk(b"PLTE", palette_bytes(1 << bits)) if color_type == 3 else b""
            for interlaced in (False, True):
                file = png(samples(channels, bits), bits, color_type, interlaced, palette)
                yield f"type {color_type}, {bits} bits, interlaced {interlaced}", file
    for mode, key in [("P", 40), ("P", palette_bytes(100, 1)), ("L", 255), ("1", 0)]:
        yield f"{mode} with tRNS {type(key).__name__}", save(picture(mode), "PNG", transparency=key)
    yield "RGB with tRNS", save(picture(), "PNG", transparency=picture().getpixel((3, 3)))
    yield "gamma", png(samples(3), 8, 2, before=png_chunk(b"gAMA", struct.pack(">I", 100000)))
    yield "short palette", png(samples(), 8, 3, before=png_chunk(b"PLTE", palette_bytes(9)))
    yield "animated", animation("RGBA", "PNG")
    yield "animated with a still", animation("RGBA", "PNG", default_image=True)


def webp_files():
    for mode in ("RGB", "RGBA"):
        for lossless in (False, True):
            yield f"{mode}, lossless {lossless}", save(picture(mode), "WEBP", lossless=lossless)
            yield f"{mode}, lossless {lossless}, moving", animation(mode, "WEBP", lossless=lossless)
        wider = patched(animation(mode, "WEBP"), b"VP8X", 12, bytes([60, 0, 0, 40, 0, 0]))
        yield f"{mode}, partial frame", patched(wider, b"ANMF", 8, bytes([3, 0, 0, 2, 0, 0]))


def gif_files():
    descriptor = b"," + struct.pack("<4H", 0, 0, WIDTH, HEIGHT)
    for name, options in [("opaque", {}), ("transparent", {"transparency": 40})]:
        plain = save(picture("P"), "GIF", interlace=False, **options)
        moved = patched(plain, descriptor, 1, struct.pack("<HH", 5, 3))
        yield name, plain
        yield f"{name} overhanging", moved
        yield f"{name} inset", patched(moved, b"GIF", 6, struct.pack("<HH", 50, 30))
    yield "interlaced", save(picture("P"), "GIF", interlace=True, comment="a" * 600)
    yield "grey", save(picture("L"), "GIF")
    yield "bilevel", save(picture("1"), "GIF")
    yield "own palette", save(picture("P"), "GIF", include_color_table=True)
    yield "stray byte", save(picture("P"), "GIF").replace(descriptor, b"\0" + descriptor)
    yield "animated", animation("RGB", "GIF", loop=0, duration=50)


def bmp_files():
    for bits in (1, 4, 8, 16, 24, 32):
        yield f"{bits} bits", bmp(bits)
        yield f"{bits} bits top-down", bmp(bits, top_down=True)
    for header in (12, 52, 56, 64, 108, 124):
        for bits in (4, 24):
            yield f"{bits} bits, header of {header}", bmp(bits, header)
    yield "short palette", bmp(8, colors=9)
    yield "565", bmp(16, masks=(0xF800, 0x7E0, 0x1F))
    yield "555", bmp(16, 108, masks=(0x7C00, 0x3E0, 0x1F))
    yield "XBGR", bmp(32, masks=(0xFF000000, 0xFF0000, 0xFF00))
    yield "BGRA", bmp(32, 124, masks=(0xFF0000, 0xFF00, 0xFF, 0xFF000000))
    yield "RGBA", bmp(32, 56, masks=(0xFF, 0xFF00, 0xFF0000, 0xFF000000))
    yield "empty masks", bmp(32, 108, masks=(0, 0, 0, 0))
    # A run and a literal; a short line; a move; a run past the end of its line.
    rest = [0, 0, 2, 0x9A, 0, 0, 0, 2, 3, 1, 200, 0x5C, 0, 0, 0, 1]
    yield "RLE8", bmp(8, size=(7, 4), runs=bytes([4, 7, 0, 3, 1, 2, 3, 0, *rest]))
    yield "RLE4", bmp(4, size=(7, 4), runs=bytes([3, 0x12, 0, 4, 0x34, 0x56, *rest]))


def tiff_files():
    for mode in ("1", "L", "LA", "P", "PA", "RGB", "RGBA", "CMYK"):
        for compression in ("raw", "tiff_lzw"):
            yield f"{mode} {compression}", save(picture(mode), "TIFF", compression=compression)
    for compression in ("packbits", "tiff_adobe_deflate", "zstd", "lzma", "jpeg"):
        yield compression, save(picture(), "TIFF", compression=compression, strip_size=1000)
    for compression in ("group3", "group4", "tiff_ccitt"):
        yield compression, save(picture("1"), "TIFF", compression=compression)
    for compression in ("jpeg", "tiff_lzw"):
        file = save(picture("YCbCr"), "TIFF", compression=compression, strip_size=1000)
        yield f"YCbCr {compression}", file
    yield "predictor", save(picture(), "TIFF", compression="tiff_lzw", tiffinfo={317: 2})
    yield "low bit first", save(picture("1"), "TIFF", compression="group4", tiffinfo={266: 2})
    yield "big", save(picture("RGBA"), "TIFF", big_tiff=True)
    yield "two pages", animation("RGB", "TIFF")
    for bits in (1, 2, 4, 8):
        colormap = {320: samples(1, 16, (3 << bits, 1)).ravel()}
        yield f"{bits}-bit palette", tiff(samples(1, bits), bits, 3, tags=colormap)
        yield f"{bits}-bit grey tiles", tiff(samples(1, bits), bits, 1, tile=(16, 16))
        yield f"{bits}-bit white is zero", tiff(samples(1, bits), bits, 0)
    for bits in (8, 16):
        yield f"{bits}-bit tiles", tiff(samples(3, bits), bits, 2, tile=(32, 16), order=">")
        yield f"{bits}-bit planes", tiff(samples(3, bits), bits, 2, planar=True)
        yield f"{bits}-bit CMYK", tiff(samples(4, bits), bits, 5)
        yield f"{bits}-bit untagged alpha", tiff(samples(4, bits), bits, 2)
        for kind, name in enumerate(["padding", "premultiplied", "alpha"]):
            yield f"{bits}-bit {name}", tiff(samples(4, bits), bits, 2, tags={338: [kind]})
    yield "tiled planes", tiff(samples(4), 8, 2, tile=(16, 16), planar=True, tags={338: [2]})


VARIANTS = {
    "JPEG": jpeg_files,
    "PNG": png_files,
    "WebP": webp_files,
    "GIF": gif_files,
    "BMP": bmp_files,
    "TIFF": tiff_files,
}
