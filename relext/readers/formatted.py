"""Read web pages, Word documents and PDFs. Their libraries are the extra `documents`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kge_pyg.errors import InputError
from kge_pyg.files import read_bytes
from relext.parsing.document import Document, Metadata
from relext.readers.documents import ReadResult, RecordSchema, check_length

MAX_MARKUP_BYTES = 100 * 1000**2
_MAX_LISTED_PAGES = 10
_OCR_ADVICE = "Add a text layer with an OCR program, such as OCRmyPDF."


def read_html_file(file: Path, schema: RecordSchema, encoding: str | None) -> Iterator[ReadResult]:
    with _report_missing_extra(file):
        from relext.readers.web_page import decode_html, extract_html_text

    if file.stat().st_size > MAX_MARKUP_BYTES or len(content := read_bytes(file)) > MAX_MARKUP_BYTES:
        raise InputError(f"{file} is over the limit of {MAX_MARKUP_BYTES // 1000**2} MB for a web page.")
    yield from _make_documents(file, extract_html_text(decode_html(content, str(file), encoding), str(file)))


def read_docx_file(file: Path, schema: RecordSchema, encoding: str | None) -> Iterator[ReadResult]:
    with _report_missing_extra(file):
        from relext.readers.word_document import extract_docx_text

    yield from _make_documents(file, extract_docx_text(read_bytes(file), str(file)))


def read_pdf_file(file: Path, schema: RecordSchema, encoding: str | None) -> Iterator[ReadResult]:
    with _report_missing_extra(file):
        from relext.readers.pdf import extract_pdf_text

    text, page_starts, unreadable_pages = extract_pdf_text(read_bytes(file), str(file))
    yield from _make_documents(file, text, page_starts)
    if unreadable_pages and not text:
        yield f"{file} is a scanned PDF, or has no extractable text. {_OCR_ADVICE}"
    elif unreadable_pages:
        numbers = ", ".join(map(str, unreadable_pages[:_MAX_LISTED_PAGES]))
        yield (
            f"{len(unreadable_pages):,} of the {len(page_starts):,} pages of {file} ({numbers}"
            f"{', …' * (len(unreadable_pages) > _MAX_LISTED_PAGES)}): scanned, or without extractable text. "
            f"{_OCR_ADVICE}"
        )


def _make_documents(file: Path, text: str, page_starts: tuple[int, ...] = ()) -> Iterator[ReadResult]:
    if text:
        metadata = Metadata(page_starts=page_starts)
        yield check_length(len(text), str(file)) or Document(str(file), text, metadata=metadata)


@contextmanager
def _report_missing_extra(file: Path) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"Reading {file} requires the package {str(error.name).partition('.')[0]}. "
            "In a clone of kge-pyg, run: pip install '.[documents]'"
        ) from error
