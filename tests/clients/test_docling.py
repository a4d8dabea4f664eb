"""docling's VLM pipeline, with the trained granite-docling-258M behind its API engine."""

import io

from docling.backend.pypdfium2_backend import PyPdfiumDocumentBackend
from docling.datamodel.base_models import ConversionStatus, DocumentStream, InputFormat
from docling.datamodel.pipeline_options import VlmConvertOptions, VlmPipelineOptions
from docling.datamodel.vlm_engine_options import ApiVlmEngineOptions, VlmEngineType
from docling.document_converter import DocumentConverter, PdfFormatOption
from docling.pipeline.vlm_pipeline import VlmPipeline

from tests.support.documents import Pdf

MODEL = "ibm-granite/granite-docling-258M"
TITLE = "Harbour Report"
LINES = ["Eleven ships arrived in March,", "and seven of them carried timber."]


def report():
    fonts = " ".join(
        f"/{key} << /Type /Font /Subtype /Type1 /BaseFont /{name} >>"
        for key, name in [("B", "Helvetica-Bold"), ("R", "Helvetica")]
    )
    body = " T* ".join(f"({line}) Tj" for line in LINES)
    text = f"BT /B 20 Tf 30 160 Td ({TITLE}) Tj /R 12 Tf 15 TL 0 -40 Td {body} ET"
    return Pdf().page(text, (400, 200), resources=f"/Font << {fonts} >>").file()


def test_a_pdf_becomes_a_document(serve):
    with serve(MODEL) as server:
        engine = ApiVlmEngineOptions(
            engine_type=VlmEngineType.API,
            url=f"{server.url}/v1/chat/completions",
            params={"model": MODEL, "skip_special_tokens": False},
            timeout=600,
        )
        options = VlmPipelineOptions(
            vlm_options=VlmConvertOptions.from_preset("granite_docling", engine_options=engine),
            enable_remote_services=True,
        )
        pdf = PdfFormatOption(
            pipeline_cls=VlmPipeline, pipeline_options=options, backend=PyPdfiumDocumentBackend
        )
        result = DocumentConverter(format_options={InputFormat.PDF: pdf}).convert(
            DocumentStream(name="report.pdf", stream=io.BytesIO(report()))
        )
    assert result.status == ConversionStatus.SUCCESS
    title, body = result.document.texts
    assert (title.label, title.text) == ("section_header", TITLE)
    assert (body.label, body.text) == ("text", " ".join(LINES))
    assert abs(title.prov[0].bbox.l - 30) < 5
