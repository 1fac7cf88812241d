"""Read a file, compressed or not, as bytes or as text."""

import codecs
import io
import lzma
import zlib
from collections.abc import Iterator
from compression.zstd import ZstdError
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from kge_pyg.errors import InputError, format_option
from kge_pyg.memory import require_memory

from .atomic import PathLike, expand_path

MAX_BYTES = 4 * 1000**3
MAX_EXPANSION = 300  # Published graphs have compression ratios of 5 to 60.
_MIN_EXPANSION_LIMIT = 64 * 1000**2
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
DECOMPRESSION_ERRORS = (EOFError, OSError, zlib.error, lzma.LZMAError, ZstdError)
_UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


class EncodingError(InputError):
    """Text that needs another value of the option `encoding`."""


def get_format_suffix(path: PathLike) -> str:
    """Return the lower-case suffix that names the format of a file, ignoring a compression suffix.

    >>> get_format_suffix("Facts.CSV.gz")
    '.csv'

    Args:
        path: The file's path.
    """
    return Path(Path(path).stem if has_compression_suffix(path) else path).suffix.lower()


def has_compression_suffix(path: PathLike) -> bool:
    """Return whether `path` ends in .gz, .bz2, .xz or .zst."""
    return Path(path).suffix.lower() in COMPRESSION_SUFFIXES


def get_expansion_limit(compressed_size: int) -> int:
    """Return the maximum decompressed size, in bytes, of a file of `compressed_size` bytes."""
    return min(MAX_BYTES, max(_MIN_EXPANSION_LIMIT, MAX_EXPANSION * compressed_size))


@contextmanager
def open_input_file(path: PathLike) -> Iterator[IO[bytes]]:
    """Open a file as a binary stream that decompresses gzip, bzip2, xz and Zstandard.

    Args:
        path: The file's path. Reading a corrupt file raises one of `DECOMPRESSION_ERRORS`.
    """
    from xopen import xopen

    # Given a descriptor, xopen detects by content, not by name: browsers decompress files without renaming.
    with expand_path(path).open("rb") as named_file, open(named_file.fileno(), "rb", closefd=False) as file:
        try:
            with xopen(file, "rb", threads=0) as stream:
                yield stream
        except Exception as error:
            if type(error).__module__ not in ("igzip_lib", "zlib_ng"):
                raise
            raise zlib.error(error) from error  # The optional gzip backends of xopen have their own types.


def read_prefix(path: PathLike, byte_count: int = 1 << 16) -> str:
    """Return the ASCII characters of the first `byte_count` decompressed bytes, to recognise a format by."""
    try:
        with open_input_file(path) as stream:
            return stream.read(byte_count).replace(b"\0", b"").decode("ascii", errors="ignore")
    except DECOMPRESSION_ERRORS:
        return ""


def read_bytes(path: PathLike) -> bytes:
    """Return the decompressed content of a file.

    Args:
        path: The file's path. Its size and its compression ratio are limited.
    """
    file = expand_path(path)
    if file.is_dir() or not file.exists():
        problem = "is a directory, but a file is required" if file.is_dir() else "does not exist"
        raise InputError(f"{path} {problem}. Check the path.")
    size = file.stat().st_size
    if size > MAX_BYTES:
        raise InputError(f"{path} is over the limit of {MAX_BYTES // 1000**3} GB. Convert it to Parquet.")
    limit = get_expansion_limit(size) if file.is_file() else MAX_BYTES
    _require_text_memory(size, path)
    try:
        with open_input_file(file) as stream:
            # The first read returns an uncompressed file whole, which `BytesIO` then holds without a copy.
            content = io.BytesIO(stream.read(size))
            content.seek(0, io.SEEK_END)
            while content.tell() <= limit and (block := stream.read(1 << 24)):
                content.write(block)
                _require_text_memory(content.tell(), path)
    except PermissionError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check its permissions.") from error
    except DECOMPRESSION_ERRORS as error:
        raise InputError(f"{path} is truncated or corrupt ({error}). Download or copy it again.") from error
    if content.tell() > limit:
        raise InputError(
            f"{path} expands to over {limit // 1000**2:,} MB, the limit for a compressed file of its size. "
            "If that is expected, decompress it first."
        )
    return content.getvalue()


def read_text(path: PathLike, encoding: str | None = None) -> str:
    """Return the text of a file, with its line endings unchanged.

    Args:
        path: The file's path.
        encoding: As for `decode_text`.
    """
    return decode_text(read_bytes(path), str(path), encoding)


def decode_text(content: bytes, source: str, encoding: str | None = None) -> str:
    """Decode `content`, or raise an `InputError` that names the first undecodable line.

    No encoding is guessed: a few accented names do not distinguish Windows-1252 from Windows-1250.

    Args:
        content: The bytes of a file.
        source: The file's name, for messages.
        encoding: The codec of text that is neither UTF-8 nor UTF-16 with a byte-order mark.
    """
    if content.startswith(_UTF16_MARKS) and not content.startswith(codecs.BOM_UTF32_LE):
        codec = "utf-16"
    else:  # One option covers all files of a command, and some of them may be UTF-8.
        codec = encoding if encoding and not _is_non_ascii_utf8(content) else "utf-8"
    try:
        text = content.decode(codec).removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}: expected one such as cp1252.") from None
    except UnicodeDecodeError as error:
        line_number = content[: error.start].decode(codec, errors="replace").count("\n") + 1
        if codec == "utf-16" or b"\0" in content:
            raise _create_binary_file_error(f"{source}, line {line_number} is not valid {codec}") from None
        raise create_encoding_error(f"{source}, line {line_number}", codec) from None
    if len(text) == len(content) and not text.isascii():  # A single-byte codec decodes UTF-8 too, wrongly.
        for line_number, line in enumerate(io.BytesIO(content), start=1):
            if _is_non_ascii_utf8(line):
                raise EncodingError(
                    f"{source}, line {line_number} is UTF-8, but other lines need "
                    f"{format_option('encoding', encoding)}. Save all lines in one encoding."
                )
    if "\0" in text:
        line_number = text.count("\n", 0, text.index("\0")) + 1
        raise _create_binary_file_error(f"{source}, line {line_number} has a NUL byte")
    return text


def create_encoding_error(location: str, codec: str) -> EncodingError:
    """Return the error for text at `location` that `codec` cannot decode."""
    return EncodingError(
        f"{location} is not valid {codec}. Pass the file's encoding, such as "
        f"{format_option('encoding', 'cp1252')} for a CSV file of Excel in Western Europe or the Americas; "
        "or save all of its lines as UTF-8."
    )


def normalize_line_endings(text: str) -> str:
    """Return `text` with a line feed at the end of every line, including the last."""
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text if text.endswith("\n") else text + "\n"


def _create_binary_file_error(problem: str) -> InputError:
    return InputError(
        f"{problem}, so the file is binary or corrupt. Export it as text; if it is UTF-16 with no "
        f"byte-order mark, pass {format_option('encoding', 'utf-16-le')}."
    )


def _is_non_ascii_utf8(content: bytes) -> bool:
    return not content.isascii() and content.decode(errors="ignore").encode() == content


def _require_text_memory(byte_count: int, path: PathLike) -> None:
    if byte_count > _MIN_EXPANSION_LIMIT:  # The text and its parsed cells are held at the same time.
        require_memory(3 * byte_count, f"Reading {path}", "Convert it to Parquet, or read a part of it.")
