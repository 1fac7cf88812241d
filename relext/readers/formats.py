"""Read the documents of corpus files. `READERS` maps each suffix to the reader of its format."""

import codecs
import io
import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

from kge_pyg.errors import InputError, format_option
from kge_pyg.files import (
    DECOMPRESSION_ERRORS,
    convert_to_table,
    decode_text,
    get_format_suffix,
    open_input_file,
    read_bytes,
)
from kge_pyg.files.json_records import MAX_JSON_DEPTH, check_json_depth
from kge_pyg.files.text import MAX_EXPANSION, EncodingError, create_encoding_error, get_expansion_limit
from relext.parsing.document import Document
from relext.readers import documents
from relext.readers.annotations import is_pubtator, read_pubtator
from relext.readers.documents import ReadResult, RecordSchema, check_length, format_missing_text_error
from relext.readers.formatted import read_docx_file, read_html_file, read_pdf_file

type FileReader = Callable[[Path, RecordSchema, str | None], Iterator[ReadResult]]

_BLOCK_SIZE = 1 << 20
_UNDECODED_CHARACTER = re.compile("[\udc80-\udcff]")


def list_files(path: Path) -> list[Path]:
    """Return `path` if it is a file, or else the files below it that are not hidden, sorted."""
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return [path]
    files = (file for file in path.rglob("*") if not file.is_dir())
    return sorted(file for file in files if not any(part[0] == "." for part in file.relative_to(path).parts))


def read_path(path: Path, schema: RecordSchema, encoding: str | None) -> Iterator[ReadResult]:
    """Yield the documents of a file or directory. A file without a suffix is text if it is `path` itself."""
    for file in list_files(path):
        read_file = READERS.get(get_format_suffix(file) or (".txt" if file == path else ""))
        if read_file is None:
            yield f"{file} does not end in one of {', '.join(READERS)}."
            continue
        try:
            results = read_file(file, schema, encoding)
            yield next(results, f"{file} holds no text.")
            yield from results
        except EncodingError:
            raise  # Skipping would lose every document with an accent.
        except InputError as error:
            yield str(error)
        except (*DECOMPRESSION_ERRORS, UnicodeError, LookupError) as error:
            yield f"{file} cannot be read to its end ({error})."


def _read_text_file(file: Path, schema: RecordSchema, encoding: str | None) -> Iterator[ReadResult]:
    error = check_length(file.stat().st_size, str(file), "bytes")
    if error := error or check_length(len(content := read_bytes(file)), str(file), "bytes"):
        yield error
    elif is_pubtator(text := decode_text(content, str(file), encoding)):
        yield from read_pubtator(text, str(file))
    elif text.strip():
        yield Document(str(file), text)


def _read_pubtator_file(file: Path, schema: RecordSchema, encoding: str | None) -> Iterator[ReadResult]:
    return read_pubtator(decode_text(read_bytes(file), str(file), encoding), str(file))


def _read_table_file(file: Path, schema: RecordSchema, encoding: str | None) -> Iterator[ReadResult]:
    table = convert_to_table(
        file,
        header=True,
        header_words=schema.header_words,
        min_columns=1,
        allow_spaces=False,
        encoding=encoding,
    )
    if schema.find_text_key(table.rows.columns) is None:
        raise InputError(format_missing_text_error(str(file), table.rows.columns))
    for line, record in zip(table.lines, table.rows.iter_rows(named=True), strict=True):
        yield schema.read_record(record, f"{file}:{line}", f"{file}, line {line}")


def _read_json_lines(file: Path, schema: RecordSchema, encoding: str | None) -> Iterator[ReadResult]:
    """Stream the file, so that it can have any size and an invalid line does not affect the others."""
    _check_compression_ratio(file)
    first_locations: dict[tuple[str, ...], str] = {}
    with (
        open_input_file(file) as stream,
        io.TextIOWrapper(stream, _select_stream_codec(stream, encoding), errors="surrogateescape") as lines,
    ):
        for line_number, line in enumerate(_read_bounded_lines(lines), start=1):
            location = f"{file}, line {line_number}"
            if not line.strip():
                continue
            try:
                record = _parse_json_line(line, location, encoding)
            except EncodingError:
                raise
            except InputError as error:
                yield str(error)
                continue
            # Records with the same keys share one message, so a file of other records gives one warning.
            first_location = first_locations.setdefault(tuple(record), location)
            yield schema.read_record(
                record, f"{file}:{line_number}", f"{first_location}, like any with the same keys,"
            )


def _select_stream_codec(stream: Any, encoding: str | None) -> str:
    """Return the codec that splits lines. As in `decode_text`, `encoding` does not apply to UTF-8 text."""
    prefix = stream.peek(4)[:4]
    if prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    return encoding if encoding and b"\0" in prefix else "utf-8"


def _read_bounded_lines(file: TextIO) -> Iterator[str]:
    """Yield each line without its line end, truncated to one character over the limit of a document."""
    while line := file.readline(documents.MAX_DOCUMENT_LENGTH + 1):
        remainder = line
        while remainder and not remainder.endswith("\n"):
            remainder = file.readline(_BLOCK_SIZE)
        yield line.removesuffix("\n")


def _parse_json_line(line: str, location: str, encoding: str | None) -> dict[str, Any]:
    if error := check_length(len(line), location):
        raise InputError(error)
    if encoding and _UNDECODED_CHARACTER.search(line):
        line = line.encode(errors="surrogateescape").decode(encoding, errors="surrogateescape")
    if "\0" in line:
        raise InputError(
            f"{location} has a NUL byte. If the file is UTF-16 with no byte-order mark, pass "
            f"{format_option('encoding', 'utf-16-le')}."
        )
    if _UNDECODED_CHARACTER.search(line):
        raise create_encoding_error(location, encoding or "utf-8")
    if line.count("[") + line.count("{") > MAX_JSON_DEPTH:
        check_json_depth(line, location)
    line = line.removeprefix("\ufeff")
    with suppress(ValueError):
        if isinstance(record := json.loads(line, strict=False), dict):
            return record
    advice = " If the file is one list, end its name in .json." if line.startswith("[") else ""
    raise InputError(f"{location} is not one complete JSON object.{advice}")


def _check_compression_ratio(file: Path) -> None:
    """Decompress the file once before it is parsed, which is far slower, to reject a compression bomb."""
    if not file.is_file():  # a pipe can be read only once
        return
    size = file.stat().st_size
    remaining = max(get_expansion_limit(size), MAX_EXPANSION * size)
    # The reader reports corruption, after the documents that precede it.
    with suppress(*DECOMPRESSION_ERRORS), open_input_file(file) as stream:
        while block := stream.read(_BLOCK_SIZE):
            if (remaining := remaining - len(block)) < 0:
                raise InputError(
                    f"{file} expands over {MAX_EXPANSION} times, the limit for a compressed file. "
                    "If that is expected, decompress it first."
                )


READERS: dict[str, FileReader] = {
    **dict.fromkeys((".txt", ".text", ".md", ".markdown"), _read_text_file),
    **dict.fromkeys((".jsonl", ".ndjson"), _read_json_lines),
    **dict.fromkeys((".csv", ".tsv", ".parquet", ".xlsx", ".json"), _read_table_file),
    **dict.fromkeys((".html", ".htm", ".xhtml"), read_html_file),
    ".pdf": read_pdf_file,
    ".docx": read_docx_file,
    ".pubtator": _read_pubtator_file,
}
