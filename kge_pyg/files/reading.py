"""The entry point for tabular input: `convert_to_table`."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any

import polars as pl

from kge_pyg.errors import InputError, format_option

from .atomic import PathLike, expand_path, is_path
from .delimited import parse_delimited
from .header import infer_header
from .json_records import JSON_START, JSON_SUFFIXES, parse_json_records
from .layout import extract_table
from .matrix_market import MATRIX_MARKET_SIGNATURE, parse_matrix_market
from .records import convert_frame, convert_rows, is_data_frame, read_parquet
from .summary_rows import drop_annotation_rows
from .table import Table
from .text import decode_text, get_format_suffix, read_bytes

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

type TableSource = PathLike | Table | pl.DataFrame | pl.LazyFrame | Iterable[Any]


def convert_to_table(
    source: TableSource,
    *,
    name: str | None = None,
    header: bool | None = None,
    header_words: Collection[str] = (),
    header_hints: Collection[str] | None = None,
    known_values: Collection[str] | pl.Series | None = None,
    excluded_sheet_words: Collection[str] = (),
    min_columns: int = 2,
    max_columns: int | None = None,
    allow_spaces: bool = True,
    allow_ragged: bool = False,
    encoding: str | None = None,
    sheet: str | int | None = None,
    decimal: str | None = None,
) -> Table:
    """Convert a file, a data frame or rows to a table of strings.

    Empty rows, titles, units and totals are dropped, and a row with too many fields is refused. A short row
    of a file is padded with nulls: call `Table.require_values` with the columns that are required.

    Args:
        source: The path of delimited text, JSON, Parquet, a workbook or a Matrix Market file, compressed or
            not; a Polars or pandas data frame; sequences or mappings; or a `Table`.
        name: The name of a data frame or of rows in messages.
        header: Whether the first row names the columns. By default it does if it has two of `header_words`.
        header_words: The usual column names, in any case.
        header_hints: If given, `infer_header` also examines the first row of a file, with these hints.
        known_values: Values that mark the first row as data, for `infer_header`.
        excluded_sheet_words: The column names of another kind of table, whose sheets are skipped.
        min_columns: The minimum expected number of columns, used to select the separator and the sheet.
        max_columns: With `allow_ragged`, the number of leading fields of delimited text to keep.
        allow_spaces: Whether spaces may be the separator. Disable this for a list of names.
        allow_ragged: Whether a table without a header may have rows that are longer than most.
        encoding: The encoding of text. See `decode_text` for the default.
        sheet: The sheet of a workbook, by name or one-based number.
        decimal: The decimal separator for `parse_numbers`. By default each column determines its own.

    Returns:
        The table, with null for every empty or missing cell.
    """
    if isinstance(source, Table):
        table = source
    elif is_data_frame(source):
        table = convert_frame(source, name or "The data frame")
    elif is_path(source):
        content = _read_content(source, encoding, sheet)
        if isinstance(content, Table):
            return replace(content, decimal=decimal)
        if isinstance(content, str):
            cells = parse_delimited(
                content,
                str(source),
                min_columns=min_columns,
                max_columns=max_columns,
                allow_spaces=allow_spaces,
                allow_ragged=allow_ragged,
            )
        else:
            from .workbook import select_sheet

            cells = select_sheet(content, str(source), header_words, excluded_sheet_words, min_columns)
        del content
        table = extract_table(cells, header=header, header_words=header_words, allow_ragged=allow_ragged)
        if header is None and header_hints is not None:
            table = infer_header(table, header_words, header_hints, known_values, min_columns)
        table = drop_annotation_rows(table)
    elif isinstance(source, Iterable) and not isinstance(source, Mapping | bytes):
        table = convert_rows(
            source, name or "The list of rows", min_columns=min_columns, allow_ragged=allow_ragged
        )
        if header and not table.has_header and table.rows.height:
            table = table.promote_header()
    else:
        raise InputError(f"Expected a path, a data frame or rows, got {type(source).__name__}.")
    return replace(table, decimal=decimal) if decimal else table


def read_nonempty_sheets(path: PathLike) -> list[Table]:
    """Return the cells, titles included, of each sheet with at least two columns.

    Args:
        path: Any file. The result is empty unless it is a workbook.
    """
    if get_format_suffix(path) not in WORKBOOK_SUFFIXES:
        return []
    from .workbook import read_sheets

    return [cells for cells in read_sheets(read_bytes(path), str(path)).values() if cells.rows.width > 1]


def _read_content(
    path: PathLike, encoding: str | None, sheet: str | int | None
) -> Table | dict[str, Table] | str:
    """Return the table of a format that defines its columns, the sheets of a workbook, or delimited text."""
    source, file = str(path), expand_path(path)
    if file.suffix.lower() == ".parquet" and file.is_file() and sheet is None:
        return convert_frame(read_parquet(file, source), source)  # `read_bytes` would limit its size.
    content = read_bytes(path)
    if content.startswith(_WORKBOOK_SIGNATURES):
        from .workbook import read_sheets

        return read_sheets(content, source, sheet)
    if sheet is not None:
        raise InputError(
            f"{source} is not a workbook, so it has no sheet {sheet!r}. Omit {format_option('sheet')}."
        )
    if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
        return convert_frame(read_parquet(content, source), source)
    text = decode_text(content, source, encoding)
    del content
    if text[: len(MATRIX_MARKET_SIGNATURE)].lower() == MATRIX_MARKET_SIGNATURE:
        return parse_matrix_market(text, source)
    if get_format_suffix(path) in JSON_SUFFIXES or JSON_START.match(text):
        return parse_json_records(text, source)
    return text
