"""Extract the lines of a PDF with PDFium, and assemble them into a text with the offset of each page."""

import base64
import ctypes
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

import pypdfium2
import pypdfium2.raw as pdfium

from kge_pyg.errors import InputError
from kge_pyg.files.text import get_expansion_limit
from kge_pyg.memory import require_memory
from relext.readers.documents import check_length
from relext.readers.page_layout import Line, Page, assemble_text
from relext.readers.typography import is_footnote_mark

_ENCRYPTION_ERRORS = (pdfium.FPDF_ERR_PASSWORD, pdfium.FPDF_ERR_SECURITY)
_STREAM_START = re.compile(rb">>\s{0,8}stream\r?\n")
_IMAGE_SUBTYPE = re.compile(rb"/Subtype\s*/Image")
_ASCII85_FILTER = re.compile(rb"/ASCII85Decode|/A85")
_MAX_UNCHECKED_STREAM_BYTES = 10 * 1000**2
_MEMORY_PER_STREAM_BYTE = 50  # for the objects of a page, and its characters
_MAX_DICTIONARY_BYTES = 2000
_BLOCK_SIZE = 1 << 12  # of compressed data, which deflate expands by at most 1,032 times
_MAX_FILTER_DEPTH = 3
_LINE_END_HYPHEN = "\x02"  # PDFium's code for a hyphen, after which it omits the line break
# Digits are separate runs, since they may be a superscript.
_RUN = re.compile(r"(\s*)(\d[\d,–]*|[^\s\d\x02]+\x02?|\x02)")
_UNMAPPED_CHARACTER = re.compile(r"[\x00-\x08\x0e-\x1f\ue000-\uf8ff\ufffd]")
_MAX_SCANNED_PAGE_LENGTH = 200  # characters of a stamp or a header
_MIN_SCAN_COVERAGE = 0.5
# In units of the font size:
_MAX_WORD_GAP = 2.0
_MAX_BASELINE_SHIFT = 0.6
_MIN_SUPERSCRIPT_RISE = 0.15


class PdfText(NamedTuple):
    """`unreadable_pages` are the 1-based numbers of scanned pages, and of those without a character map."""

    text: str
    page_starts: tuple[int, ...]
    unreadable_pages: list[int]


class _Run(NamedTuple):
    """Adjacent characters. `direction` is the angle of their baseline in degrees."""

    line: Line
    direction: int
    has_leading_space: bool
    character_index: int


def extract_pdf_text(content: bytes, source: str) -> PdfText:
    _check_expansion(content, source)
    pages, unreadable_pages, character_count = [], [], 0
    try:
        with closing(pypdfium2.PdfDocument(content)) as document:
            for index in range(len(document)):
                with closing(document[index]) as page, closing(page.get_textpage()) as text_page:
                    character_count += text_page.count_chars()
                    if error := check_length(character_count, source):
                        raise InputError(error)
                    pages.append(_read_page(page, text_page, index))
                    if _is_unreadable(page, pages[-1]):
                        pages[-1].lines.clear()
                        unreadable_pages.append(index + 1)
    except pypdfium2.PdfiumError as error:
        if error.err_code in _ENCRYPTION_ERRORS:
            raise InputError(f"{source} is an encrypted PDF. Save a copy without its password.") from None
        raise InputError(f"{source} is corrupt or is not a PDF. Download or export it again.") from error
    return PdfText(*assemble_text(pages), unreadable_pages)


def _check_expansion(content: bytes, source: str) -> None:
    """Inflate the streams in blocks first, since PDFium has no limit. It does not decode images for text."""
    limit = remaining = get_expansion_limit(len(content))
    position = 0
    while match := _STREAM_START.search(content, position):
        dictionary = content[max(position, match.start() - _MAX_DICTIONARY_BYTES) : match.start()]
        end = content.find(b"endstream", match.end())
        position = len(content) if end < 0 else end
        if _IMAGE_SUBTYPE.search(dictionary.rpartition(b" obj")[2]):
            continue
        stream = content[match.end() : position]
        if _ASCII85_FILTER.search(dictionary):
            with suppress(ValueError):
                stream = base64.a85decode(stream.rstrip(), adobe=True)
        for _ in range(_MAX_FILTER_DEPTH):
            blocks = []
            for block in _inflate_stream(stream):
                if (remaining := remaining - len(block)) < 0:
                    raise InputError(
                        f"{source} expands to over {limit // 1000**2:,} MB, the limit for a file of its size."
                    )
                blocks.append(block)
            stream = b"".join(blocks)
            if len(stream) > _MAX_UNCHECKED_STREAM_BYTES:
                require_memory(
                    _MEMORY_PER_STREAM_BYTE * len(stream),
                    f"Reading {source}",
                    "Export it again with simpler pages.",
                )


def _inflate_stream(stream: bytes) -> Iterator[bytes]:
    """Yield the decompressed blocks of `stream`, or none if it has another filter."""
    decompressor = zlib.decompressobj()
    with suppress(zlib.error):
        for start in range(0, len(stream), _BLOCK_SIZE):
            yield decompressor.decompress(stream[start : start + _BLOCK_SIZE])
            if decompressor.eof:
                return


def _is_unreadable(page: Any, content: Page) -> bool:
    text = "".join(line.text for line in content.lines)
    if len(text) > _MAX_SCANNED_PAGE_LENGTH:
        return 2 * len(_UNMAPPED_CHARACTER.findall(text)) > len(text)
    bounds = (image.get_bounds() for image in page.get_objects([pdfium.FPDF_PAGEOBJ_IMAGE]))
    area = sum((right - left) * (top - bottom) for left, bottom, right, top in bounds)
    has_sentence = any(line.ends_sentence for line in content.lines)  # as on a slide with a background
    return (
        area > 0 if not text else area > _MIN_SCAN_COVERAGE * math.prod(page.get_size()) and not has_sentence
    )


def _read_page(page: Any, text_page: Any, page_index: int) -> Page:
    """Return the lines in the page's main direction. Text in another is a watermark, a stamp or an axis."""
    runs = list(_iterate_runs(text_page, page_index))
    lengths = Counter[int]()
    for run in runs:
        lengths[run.direction] += len(run.line.text)
    direction = max(lengths, key=lengths.__getitem__, default=0)
    lines: list[Line] = []
    for line, run_direction, has_leading_space, character_index in runs:
        if abs(run_direction - direction) > 5:
            continue
        # Justification stretches a space without limit. A gap between columns or cells has no such character.
        is_spaced = has_leading_space and not pdfium.FPDFText_IsGenerated(text_page.raw, character_index - 1)
        if lines and _continues_line(lines, line, is_spaced):
            last = lines[-1]
            is_raised = last.baseline - line.baseline > _MIN_SUPERSCRIPT_RISE * last.size
            if is_raised and is_footnote_mark(line.text, last.text):
                lines[-1] = last._replace(right=line.right)
                continue
            # PDFium also inserts a line break where a subscript or a superscript starts or ends.
            has_space = has_leading_space and line.left - last.right > 0.1 * last.size
            # A line has the size of its largest word, which is neither a drop capital nor inline code.
            main = line if len(last.text) == 1 or (line.size > last.size and len(line.text) > 1) else last
            text = last.text + " " * has_space + line.text
            lines[-1] = main._replace(
                text=text, left=last.left, right=line.right, is_artifact=last.is_artifact
            )
        else:
            lines.append(line._replace(is_artifact=_is_artifact(text_page, character_index)))
    left, bottom, right, top = page.get_bbox()
    edges = [_rotate_point(x, y, direction)[1] for x, y in ((left, top), (right, bottom))]
    return Page(lines, min(edges), max(edges))


def _continues_line(lines: list[Line], run: Line, is_spaced: bool) -> bool:
    """Whether `run` belongs to the last of `lines`, and not to the next line, column or table cell."""
    line, above = lines[-1], lines[-2:][0]
    size, gap = max(line.size, run.size), run.left - line.right
    if abs(run.baseline - line.baseline) > _MAX_BASELINE_SHIFT * size or gap < -size:
        return False
    is_covered = (
        0 < line.baseline - above.baseline < 1.5 * size and above.left < line.right < run.left < above.right
    )
    return gap < _MAX_WORD_GAP * size or is_spaced or is_covered


def _iterate_runs(text_page: Any, page_index: int) -> Iterator[_Run]:
    handle = text_page.raw
    # The text of `get_text_range` omits some characters, so its offsets are not character indices.
    codes = (pdfium.FPDFText_GetUnicode(handle, index) for index in range(text_page.count_chars()))
    text = "".join(chr(code) if code < 0x110000 else "\ufffd" for code in codes).rstrip()
    matrix, box = pdfium.FS_MATRIX(), pdfium.FS_RECTF()
    x, y = ctypes.c_double(), ctypes.c_double()
    for match in _RUN.finditer(text):
        start, end = match.span(2)
        pdfium.FPDFText_GetMatrix(handle, start, matrix)
        pdfium.FPDFText_GetCharOrigin(handle, start, x, y)
        pdfium.FPDFText_GetLooseCharBox(handle, end - 1, box)
        size = abs(pdfium.FPDFText_GetFontSize(handle, start)) * math.hypot(matrix.a, matrix.b)
        direction = round(math.degrees(math.atan2(matrix.b, matrix.a))) % 360
        left, baseline = _rotate_point(x.value, y.value, direction)
        corners = ((box.left, box.top), (box.right, box.bottom))
        right = max(_rotate_point(*corner, direction)[0] for corner in corners)
        # A character beyond the basic plane arrives as two surrogates.
        word = (
            match[2]
            .replace(_LINE_END_HYPHEN, "-")
            .encode("utf-16", "surrogatepass")
            .decode("utf-16", "replace")
        )
        line = Line(word, page_index, left, right, baseline, size or 1)
        yield _Run(line, 0 if direction > 355 else direction, bool(match[1]), start)


def _rotate_point(x: float, y: float, direction: int) -> tuple[float, float]:
    """Return the coordinates along text of `direction`, and down its lines."""
    cosine, sine = math.cos(math.radians(direction)), math.sin(math.radians(direction))
    return x * cosine + y * sine, x * sine - y * cosine


def _is_artifact(text_page: Any, character_index: int) -> bool:
    """Whether a tagged PDF marks the character as no part of its content, as it does for a header."""
    text_object = pdfium.FPDFText_GetTextObject(text_page.raw, character_index)
    name, length = (ctypes.c_ushort * 16)(), ctypes.c_ulong()
    for index in range(pdfium.FPDFPageObj_CountMarks(text_object)):
        pdfium.FPDFPageObjMark_GetName(pdfium.FPDFPageObj_GetMark(text_object, index), name, 32, length)
        if bytes(name)[: length.value] == "Artifact\0".encode("utf-16-le"):
            return True
    return False
