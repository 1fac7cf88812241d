"""Extract the paragraphs of a DOCX file, without its headers, footers, comments and tracked deletions."""

import io
import zipfile

import mammoth

from kge_pyg.errors import InputError
from kge_pyg.files.text import get_expansion_limit
from kge_pyg.memory import require_memory
from relext.readers.web_page import extract_html_text

_COMPOUND_FILE_SIGNATURE = b"\xd0\xcf\x11\xe0"
_MEMORY_PER_XML_BYTE = 40  # mammoth builds a DOM, and then two trees of its own.
_STYLE_MAP = "\n".join(f"p[style-name^='{name}'] => !" for name in ("toc ", "Contents "))


def extract_docx_text(content: bytes, source: str) -> str:
    """Return the text with a blank line between paragraphs. Footnotes follow the body."""
    if content.startswith(_COMPOUND_FILE_SIGNATURE):
        raise InputError(
            f"{source} is encrypted, or is in the older .doc format. Save it as .docx without a password."
        )
    try:
        _check_size(content, source)
        result = mammoth.convert_to_html(
            io.BytesIO(content),
            style_map=_STYLE_MAP,
            convert_image=lambda image: [],
            include_embedded_style_map=False,
        )
    except InputError, MemoryError:
        raise
    except Exception as error:  # mammoth has no exception type of its own
        raise InputError(
            f"{source} is corrupt or is not a Word document ({type(error).__name__}). Save it again as .docx."
        ) from error
    return extract_html_text(result.value, source)


def _check_size(content: bytes, source: str) -> None:
    """`zipfile` stops at the declared size of a member, so that size is a bound."""
    members = zipfile.ZipFile(io.BytesIO(content)).infolist()
    if sum(member.file_size for member in members) > (limit := get_expansion_limit(len(content))):
        raise InputError(
            f"{source} expands to over {limit // 1000**2:,} MB, the limit for a file of its size."
        )
    xml_size = sum(member.file_size for member in members if member.filename.endswith((".xml", ".rels")))
    require_memory(_MEMORY_PER_XML_BYTE * xml_size, f"Reading {source}", "Split it into several documents.")
