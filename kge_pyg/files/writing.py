"""Write a table in the format that its suffix names."""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from kge_pyg.errors import InputError

from .atomic import PathLike, write_atomically
from .output_guard import check_output_file
from .text import get_format_suffix, has_compression_suffix

if TYPE_CHECKING:
    import polars as pl


def write_table(frame: pl.DataFrame, path: PathLike, *, header: bool = True, rdf_terms: bool = False) -> None:
    """Write a table atomically.

    CSV is for spreadsheets: a cell that they would evaluate as a formula gets a leading apostrophe.
    TSV, JSON Lines and Parquet are verbatim. N-Triples takes the columns head, relation and tail.

    Args:
        frame: The table.
        path: The output file. A further suffix such as .gz compresses it.
        header: Whether CSV and TSV start with the column names.
        rdf_terms: Whether the names come from RDF, and so include blank nodes and literals.
    """
    from .formulas import escape_formulas

    check_output_file(path)
    suffix = get_format_suffix(path)
    with open_output_file(path) as file:
        if suffix == ".csv":
            frame = escape_formulas(_flatten_columns(frame))
            # Without a byte-order mark, Excel reads UTF-8 as Windows-1252.
            has_non_ascii = _find_cell(frame, r"[^\x00-\x7f]") is not None
            has_tab = _find_cell(frame, "\t") is not None  # Unquoted, it would make the file look like TSV.
            frame.write_csv(
                file,
                include_header=header,
                include_bom=has_non_ascii,
                quote_style="non_numeric" if has_tab else "necessary",
            )
        elif suffix == ".tsv":
            frame = _flatten_columns(frame)
            _check_tsv_cells(frame, path)
            frame.write_csv(file, include_header=header, separator="\t", quote_style="never")
        elif suffix == ".jsonl":
            frame.write_ndjson(file)
        elif suffix == ".parquet":
            frame.write_parquet(file)
        else:
            from .ntriples import format_ntriples

            lines = format_ntriples(frame, rdf_terms).to_frame()
            lines.write_csv(file, include_header=False, quote_style="never")


@contextmanager
def open_output_file(path: PathLike) -> Iterator[IO[bytes]]:
    """Open a binary stream that replaces a file atomically.

    Args:
        path: The output file. It is compressed if its name ends in .gz, .bz2, .xz or .zst.
    """
    with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
        if not has_compression_suffix(path):
            yield file
            return
        from xopen import xopen

        # Polars writes to the descriptor of a stream, which would bypass the compressor.
        with tempfile.TemporaryFile(dir=temporary_path.parent) as uncompressed:
            yield uncompressed
            uncompressed.seek(0)
            with xopen(file, "wb", threads=0, format=Path(path).suffix[1:].lower()) as stream:
                shutil.copyfileobj(uncompressed, stream)


def _flatten_columns(frame: pl.DataFrame) -> pl.DataFrame:
    """Convert the column types that delimited text cannot represent to strings."""
    import polars as pl

    from .records import cast_to_strings

    return frame.with_columns(
        cast_to_strings(column)
        for column in frame
        if column.dtype.is_nested() or column.dtype in (pl.Categorical, pl.Enum, pl.Binary, pl.Duration)
    )


def _check_tsv_cells(frame: pl.DataFrame, path: PathLike) -> None:
    if (cell := _find_cell(frame, r"[\t\r\n]")) is not None:
        raise InputError(
            f"{path}: TSV cannot hold the tab or line break in {cell[:80]!r}. Write .jsonl, .csv or .parquet."
        )


def _find_cell(frame: pl.DataFrame, pattern: str) -> str | None:
    import polars as pl

    for column in frame.select(pl.col(pl.String)):
        if len(matches := column.filter(column.str.contains(pattern))):
            return matches[0]
    return None
