"""A document's pages equal pypdfium2's or Pillow's, byte for byte."""

import io
import struct
import subprocess

import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from PIL import Image, TiffImagePlugin

from tests.support.documents import Pdf, noise, pdf, pdf_pages, tiff, tiff_pages


class RefusedError(Exception):
    pass


@pytest.fixture
def draw(bin_folder, tmp_path):
    """draw(file, dpi): its pages, each with its text layer in info["text"]. HOME is tmp_path."""

    def run(file, dpi=200):
        (tmp_path / "file").write_bytes(file)
        command = [bin_folder / "document_probe", tmp_path / "file", str(dpi)]
        done = subprocess.run(command, capture_output=True, env={"HOME": str(tmp_path)})
        if done.returncode != 0:
            raise RefusedError(done.stderr.decode())
        output, pages = io.BytesIO(done.stdout), []
        while line := output.readline():
            width, height, text = map(int, line.split())
            pages.append(Image.frombytes("RGB", (width, height), output.read(3 * width * height)))
            pages[-1].info["text"] = output.read(text).decode()
        return pages

    return run


def pixels(pages):
    return [(page.size, page.convert("RGB").tobytes()) for page in pages]


def is_blank(page):
    return page.convert("L").getextrema() == (255, 255)


@pytest.mark.parametrize("dpi", [72, 133.3, 200])
def test_fonts_rotation_and_crop_boxes(draw, dpi):
    built = Pdf()
    for seed, entries in enumerate(["", "/Rotate 90", "/Rotate -180", "/CropBox [5 7 60.3 50]"]):
        built.seeded_page(seed, (72.5, 54), entries)
    assert pixels(draw(built.file(), dpi)) == pixels(pdf_pages(built.file(), dpi))


def test_annotations_and_the_values_of_forms_show(draw):
    built = Pdf()
    note = built.add("<< /Subtype /Square /Rect [5 5 30 30] /C [1 0 0] /IC [0 0 1] /F 4 >>")
    field = built.add(
        "<< /Subtype /Widget /FT /Tx /T (name) /V (Filled in) /Rect [2 20 70 40] /F 4 "
        "/DA (/Helv 12 Tf 0 g) >>"
    )
    built.page("", entries=f"/Annots [{note}]").page("", entries=f"/Annots [{field}]")
    built.catalog = f"/AcroForm << /Fields [{field}] /NeedAppearances true >>"
    pages = draw(built.file())
    assert not any(map(is_blank, pages))
    assert pixels(pages) == pixels(pdf_pages(built.file()))


def test_cjk_text_shows_in_a_font_of_the_machine(draw, tmp_path):
    pen = TTGlyphPen(None)
    pen.moveTo((0, 0)), pen.lineTo((500, 900)), pen.lineTo((900, 0)), pen.closePath()
    font = FontBuilder(1000, isTTF=True)
    font.setupGlyphOrder([".notdef", "sign"])
    font.setupCharacterMap({ord("中"): "sign"})
    font.setupGlyf({".notdef": TTGlyphPen(None).glyph(), "sign": pen.glyph()})
    font.setupHorizontalMetrics({".notdef": (1000, 0), "sign": (1000, 0)})
    font.setupHorizontalHeader(ascent=900, descent=-100)
    font.setupNameTable({"familyName": "Only Japanese", "styleName": "Regular"})
    font.setupOS2(ulCodePageRange1=1 << 17)
    font.setupPost()
    (tmp_path / ".fonts").mkdir()
    font.save(tmp_path / ".fonts" / "japanese.ttf")

    built = Pdf()
    for order, cmap in [("Japan1", "UniJIS-UCS2-H"), ("GB1", "UniGB-UCS2-H")]:
        system = f"/CIDSystemInfo << /Registry (Adobe) /Ordering ({order}) /Supplement 2 >>"
        described = f"/FontDescriptor << /FontName /{order} /Flags 6 >>"
        inner = f"<< /Type /Font /Subtype /CIDFontType0 /BaseFont /{order} {system} {described} >>"
        outer = f"/Subtype /Type0 /BaseFont /{order} /Encoding /{cmap} /DescendantFonts [{inner}]"
        text = "BT /F 30 Tf 9 9 Td <4E2D> Tj ET"
        built.page(text, resources=f"/Font << /F << /Type /Font {outer} >> >>")
    pages = draw(built.file())
    assert [(is_blank(page), page.info["text"]) for page in pages] == [(False, "中")] * 2


def test_the_text_layer_is_plain_lines(draw):
    font = "/Font << /F << /Type /Font /Subtype /Type1 /BaseFont /Helvetica >> >>"
    lines = "BT /F 6 Tf 8 TL 2 45 Td (One line) Tj (a long hyphen-) ' (ated word) ' ET"
    (page,) = draw(Pdf().page(lines, resources=font).file())
    assert page.info["text"] == "One line\na long hyphenated word"


@pytest.mark.parametrize(
    "file",
    [
        pytest.param(pdf(2, password=""), id="only an owner's password"),
        pytest.param(b"\xef\xbb\xbf\r\n" + pdf(2), id="a byte order mark"),
        pytest.param(b"X-Header: junk\r\n" * 300 + pdf(2), id="long junk before"),
        pytest.param(pdf(2) + b"<html>\0" * 2000, id="junk after"),
        pytest.param(pdf(2).replace(b"startxref\n", b"startxref\n9"), id="a wrong table"),
    ],
)
def test_what_viewers_open_is_opened(draw, file):
    assert pixels(draw(file)) == pixels(pdf_pages(pdf(2)))


def test_huge_and_tiny_pages_get_usable_sizes(draw):
    built = Pdf().seeded_page(0, (8.5, 11), "/UserUnit 72").seeded_page(1, (2_000_000, 1))
    assert [page.size for page in draw(built.file(), 10)] == [(85, 110), (65536, 1)]


def xfa_form():
    built = Pdf().seeded_page(0)
    built.catalog = f"/NeedsRendering true /AcroForm << /Fields [] /XFA {built.stream('<x/>')} >>"
    return built.file()


@pytest.mark.parametrize(
    ("file", "cause"),
    [
        (pdf(1, password="secret"), "needs a password"),
        (pdf(3)[:-400], "is cut off"),
        (pdf(1) + b"9 0 obj\n<< /Type /Pa", "is cut off"),
        (b"%PDF-1.7\nnothing\n%%EOF\n", "is damaged"),
        (pdf(2).replace(b"/Count 2", b"/Count 3"), "damaged or missing"),
        (Pdf().file(), "has no pages"),
        (xfa_form(), "XFA"),
        (tiff([noise(0), noise(1)])[:18_600], "cut off"),
        (b"Files start with %PDF-1.7, as a rule.", "no document"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_shown_whole_is_refused(draw, file, cause):
    with pytest.raises(RefusedError, match=cause):
        draw(file)


@pytest.mark.parametrize("options", [{}, {"compression": "tiff_lzw"}, {"big_tiff": True}])
def test_tiff_pages_of_every_size_and_mode(draw, options):
    modes = ["RGB", "1", "L", "P", "CMYK"]
    file = tiff([noise(i, (40 + i, 30), mode) for i, mode in enumerate(modes)], **options)
    assert pixels(draw(file)) == pixels(tiff_pages(file))


def tagged_tiff(*pages):
    file = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(file) as writer:
        for image, tags in pages:
            image.save(writer, "TIFF", tiffinfo=tags)
            writer.newFrame()
    return file.getvalue()


def test_thumbnails_are_no_pages_and_each_page_stands_upright(draw):
    thumbnail, turned = (noise(0, (8, 8)), {254: 1}), (noise(2), {274: 6})
    pages = draw(tagged_tiff(thumbnail, (noise(1), {254: 2}), thumbnail, turned))
    assert pixels(pages) == pixels([noise(1), noise(2).rotate(-90, expand=True)])
    assert pixels(draw(tagged_tiff(thumbnail, (noise(1), {})))) == pixels([noise(1)])


@pytest.mark.parametrize(
    ("dpi", "size"), [((204, 98), (96, 133)), ((204, 391), (184, 64)), ((204, 196), (96, 64))]
)
def test_a_fax_gets_square_pixels(draw, dpi, size):
    pages = [noise(seed, mode="1") for seed in range(2)]
    expected = [page.convert("RGB").resize(size, Image.BICUBIC) for page in pages]
    assert pixels(draw(tiff(pages, compression="group4", dpi=dpi))) == pixels(expected)


def test_a_chain_of_pages_that_loops_ends(draw):
    file = bytearray(tiff([noise(0), noise(1)]))
    first = link = struct.unpack_from("<I", file, 4)[0]
    for _ in range(2):
        end = link + 2 + 12 * struct.unpack_from("<H", file, link)[0]
        (link,) = struct.unpack_from("<I", file, end)
    struct.pack_into("<I", file, end, first)
    assert pixels(draw(bytes(file))) == pixels([noise(0), noise(1)])
