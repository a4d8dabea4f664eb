"""PDFs and TIFFs for tests, and their pages as pypdfium2 and Pillow draw them."""

import base64
import hashlib
import io
import random
import sys
import zlib
from pathlib import Path

from PIL import Image, ImageSequence

PYPDFIUM2 = Path(__file__).resolve().parents[2] / ".env" / "pdfium"
# With which the standard security handler pads a password.
PADDING = bytes.fromhex("28bf4e5e4e758a4164004e56fffa01082e2e00b6d0683e802f0ca9fe6453697a")
FONTS = (
    "Helvetica",
    "Times-Italic",
    "ArialMT",
    f"NoSuchFont-Bold /FirstChar 32 /LastChar 126 /Widths [{'550 ' * 95}]",
)


def rc4(key, data):
    state, j = list(range(256)), 0
    for i in range(256):
        j = (j + state[i] + key[i % len(key)]) % 256
        state[i], state[j] = state[j], state[i]
    out, j = bytearray(), 0
    for count, byte in enumerate(data, 1):
        i = count % 256
        j = (j + state[i]) % 256
        state[i], state[j] = state[j], state[i]
        out.append(byte ^ state[(state[i] + state[j]) % 256])
    return bytes(out)


def md5(data):
    return hashlib.md5(data).digest()


class Pdf:
    """A PDF, built object by object. With a `password`, even an empty one, it is encrypted."""

    def __init__(self, password=None):
        self.objects, self.pages, self.catalog, self.trailer = [b"", b""], [], "", ""
        self.key = None
        if password is not None:
            user = (password.encode() + PADDING)[:32]
            owner = rc4(md5((b"owner" + PADDING)[:32])[:5], user)
            self.key = md5(user + owner + (-64).to_bytes(4, "little", signed=True) + b"id")[:5]
            keys = f"/O <{owner.hex()}> /U <{rc4(self.key, PADDING).hex()}>"
            handler = self.add(f"<< /Filter /Standard /V 1 /R 2 /P -64 {keys} >>")
            self.trailer = f"/Encrypt {handler} /ID [(id) (id)]"

    def add(self, value):
        """Returns the reference to it."""
        self.objects.append(value.encode() if isinstance(value, str) else value)
        return f"{len(self.objects)} 0 R"

    def stream(self, content, entries=""):
        data = zlib.compress(content.encode() if isinstance(content, str) else content)
        if self.key:
            number = (len(self.objects) + 1).to_bytes(5, "little")
            data = rc4(md5(self.key + number)[:10], data)
        head = f"<< /Filter /FlateDecode /Length {len(data)} {entries} >>\nstream\n"
        return self.add(head.encode() + data + b"\nendstream")

    def page(self, content, size=(72, 54), entries="", resources=""):
        box = f"/MediaBox [0 0 {size[0]} {size[1]}] /Resources << {resources} >>"
        page = f"<< /Type /Page /Parent 2 0 R {box} /Contents {self.stream(content)} {entries} >>"
        self.pages.append(self.add(page))
        return self

    def seeded_page(self, seed, size=(72, 54), entries=""):
        """Coloured boxes, and a line in a font that is not embedded."""
        rng = random.Random(seed)
        boxes = " ".join(
            "{:.2f} {:.2f} {:.2f} rg ".format(*(rng.random() for _ in range(3)))
            + "{:.3f} {:.3f} {:.3f} {:.3f} re f".format(*(rng.random() * s for s in size * 2))
            for _ in range(4)
        )
        font = f"/Font << /F << /Type /Font /Subtype /Type1 /BaseFont /{FONTS[seed % 4]} >> >>"
        text = f"0 g BT /F {size[0] / 6:.3f} Tf 2 {size[1] / 2} Td (Page {seed}) Tj ET"
        return self.page(f"{boxes} {text}", size, entries, font)

    def file(self):
        self.objects[0] = f"<< /Type /Catalog /Pages 2 0 R {self.catalog} >>".encode()
        kids = " ".join(self.pages)
        self.objects[1] = f"<< /Type /Pages /Kids [{kids}] /Count {len(self.pages)} >>".encode()
        out, table = bytearray(b"%PDF-1.7\n"), ["0000000000 65535 f \n"]
        for number, value in enumerate(self.objects, 1):
            table.append(f"{len(out):010} 00000 n \n")
            out += b"%d 0 obj\n%s\nendobj\n" % (number, value)
        trailer = f"trailer\n<< /Size {len(table)} /Root 1 0 R {self.trailer} >>"
        end = f"xref\n0 {len(table)}\n{''.join(table)}{trailer}\nstartxref\n{len(out)}\n%%EOF\n"
        return bytes(out) + end.encode()


def pdf(pages, seed=0, size=(72, 54), password=None):
    built = Pdf(password)
    for i in range(pages):
        built.seeded_page(seed + i, size)
    return built.file()


def endless_pdf():
    """Its second page draws a form that draws another ten times, and so on, nine deep."""
    built = Pdf().seeded_page(0)
    entries = "/Type /XObject /Subtype /Form /BBox [0 0 72 54]"
    form = built.stream("0 0 9 9 re f", entries)
    for _ in range(9):
        form = built.stream("/X Do " * 10, f"{entries} /Resources << /XObject << /X {form} >> >>")
    return built.page("/X Do", resources=f"/XObject << /X {form} >>").file()


def open_pdf(file):
    if str(PYPDFIUM2) not in sys.path:
        sys.path.append(str(PYPDFIUM2))
    import pypdfium2

    document = pypdfium2.PdfDocument(file)
    document.init_forms()
    return document


def pdf_pages(file, dpi=200, **options):
    return [page.render(scale=dpi / 72, **options).to_pil() for page in open_pdf(file)]


def noise(seed, size=(96, 64), mode="RGB"):
    pixels = random.Random(seed).randbytes(size[0] * size[1] * 3)
    return Image.frombytes("RGB", size, pixels).convert(mode)


def saved(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def tiff(images, **options):
    return saved(images[0], "TIFF", save_all=True, append_images=images[1:], **options)


def tiff_pages(file):
    return [page.convert("RGB") for page in ImageSequence.Iterator(Image.open(io.BytesIO(file)))]


def encoded(file):
    return base64.b64encode(file).decode()


def url(file, media_type="application/pdf"):
    return f"data:{media_type};base64,{encoded(file)}"


def file_part(file, **members):
    return {"type": "file", "file": {"filename": "a.pdf", "file_data": url(file)}, **members}


def image_parts(images):
    return [{"type": "image_url", "image_url": {"url": url(saved(i), "image/png")}} for i in images]
