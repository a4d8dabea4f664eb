"""Documents in the Python package."""

import io

import pytest
from PIL import Image

from tests.python.helpers import chat, same
from tests.support.documents import file_part, noise, pdf, pdf_pages, tiff


def test_a_pdf_as_a_url_bytes_or_a_path_equals_its_pages(llm, tmp_path):
    file = pdf(3)
    (tmp_path / "a.pdf").write_bytes(file)
    expected = chat(llm, [{"image_pil": page} for page in pdf_pages(file, 100)[1:]])
    for part in (
        file_part(file),
        {"type": "file", "file": {"file_data": file}},
        {"type": "input_file", "file_data": tmp_path / "a.pdf"},
    ):
        settings = {"pdf": {"dpi": 100, "pages": "2-"}}
        assert same(chat(llm, [part], media_io_kwargs=settings), expected)
    with pytest.raises(ValueError, match="needs a password"):
        chat(llm, [file_part(pdf(1, password="secret"))])


def test_a_pil_image_of_many_pages_is_not_cut_in_silence(llm):
    image = Image.open(io.BytesIO(tiff([noise(0), noise(1)])))
    with pytest.warns(UserWarning, match="one page of its TIFF"):
        chat(llm, [{"image_pil": image}])
