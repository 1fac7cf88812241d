"""Convert typed records to tables of strings: data frames, rows and Parquet."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import polars as pl

from kge_pyg.errors import InputError

from .table import Table, find_nonempty_rows, make_column_names, make_row_numbers, require_table_memory


def is_data_frame(value: object) -> bool:
    """Return whether `value` is a Polars, pandas or Arrow data frame."""
    return isinstance(value, pl.LazyFrame) or hasattr(value, "columns")


def convert_frame(frame: Any, source: str = "The data frame") -> Table:
    """Convert a data frame to a table of strings, without its empty rows."""
    if isinstance(frame, pl.LazyFrame):
        frame = frame.collect()
    elif hasattr(frame, "iloc"):
        names = make_column_names(map(str, frame.columns))
        frame = pl.DataFrame(
            {name: _convert_pandas(frame.iloc[:, index]) for index, name in enumerate(names)}
        )
    rows = pl.DataFrame([cast_to_strings(column) for column in pl.DataFrame(frame)])
    table = Table(rows, make_row_numbers(rows.height), source, has_header=True, unit="row")
    return table.filter_rows(find_nonempty_rows(rows))


def convert_rows(rows: Iterable[Any], source: str, *, min_columns: int, allow_ragged: bool) -> Table:
    """Convert mappings, whose keys become the header, or sequences to a table of strings."""
    records: list[Any] = rows.tolist() if hasattr(rows, "tolist") else list(rows)
    has_header = bool(records) and isinstance(records[0], Mapping)
    if min_columns == 1:
        records = [record if _is_record(record) else [record] for record in records]
    for number, record in enumerate(records, start=1):
        if not _is_record(record) or isinstance(record, Mapping) != has_header:
            expected = "a mapping from column to value" if has_header else "a sequence of cells"
            raise InputError(f"{source}, row {number} is {record!r:.100}: expected {expected}.")
        if not (has_header or allow_ragged) and len(record) != len(records[0]):
            raise InputError(
                f"{source}, row {number} is {record!r:.100}: expected {len(records[0])} cells, as in row 1."
            )
    if has_header:
        keys = list(dict.fromkeys(key for record in records for key in record))
        require_table_memory(len(records), len(keys), source)
        names = make_column_names(map(str, keys))
        columns: list[Any] = [[record.get(key) for record in records] for key in keys]
    else:
        columns = list(zip_longest(*records)) or [()] * min_columns
        names = make_column_names([None] * len(columns))
    frame = pl.DataFrame({name: _format_cells(cells) for name, cells in zip(names, columns, strict=True)})
    return replace(convert_frame(frame, source), has_header=has_header)


def read_parquet(file: Path | bytes, source: str) -> pl.DataFrame:
    """Read a Parquet file, given by path or content, with its column types."""
    try:
        query = pl.scan_parquet(file, glob=False)
        require_table_memory(query.select(pl.len()).collect().item(), len(query.collect_schema()), source)
        return query.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        raise InputError(f"{source} is truncated or is not Parquet ({error}). Export it again.") from error


def cast_to_strings(column: pl.Series) -> pl.Series:
    """Convert a column of any type to text.

    Args:
        column: The values. Blank cells and NaN become null, and lists and structs become JSON.
    """
    dtype = column.dtype
    if dtype.is_float():  # An integer column with a missing value arrives as floats.
        return column.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if dtype == pl.Duration:
        return column.dt.to_string("iso")
    if dtype == pl.Object or "Binary" in str(dtype):  # Polars cannot encode these, nested or not.
        column = _format_cells(column.to_list()).alias(column.name)
    elif dtype.is_nested():
        column = pl.select(pl.struct(column.alias("v")).struct.json_encode().alias(column.name)).to_series()
        return column.str.strip_prefix('{"v":').str.strip_suffix("}").replace("null", None)
    column = column.cast(pl.String)
    is_blank = (column.str.strip_chars() == "").fill_null(False)
    return column.set(is_blank, None) if is_blank.any() else column


def _is_record(value: object) -> bool:
    return hasattr(value, "__len__") and not isinstance(value, str | bytes)


def _convert_pandas(column: Any) -> pl.Series:
    # `pl.from_pandas` needs PyArrow, and refuses a column that mixes numbers and text.
    if column.dtype == "category":
        codes = pl.Series(column.cat.codes.to_numpy()).replace(-1, None)
        return _convert_pandas(column.cat.categories.to_series()).gather(codes)
    if column.dtype.kind in "iuf" and not column.hasnans:
        return pl.Series(column.to_numpy())
    if column.dtype.kind == "f":
        return pl.Series(column.to_numpy(dtype=float, na_value=float("nan")))
    if column.dtype == object:
        return _format_cells(column.tolist())
    cells = pl.Series(column.astype(str).to_numpy(dtype=object).tolist(), dtype=pl.String, strict=False)
    return cells.scatter(column.isna().to_numpy().nonzero()[0], None)


def _format_cells(cells: Iterable[Any]) -> pl.Series:
    return pl.Series([cell if type(cell) is str else _format_cell(cell) for cell in cells], dtype=pl.String)


def _format_cell(cell: Any) -> str | None:
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, list | dict):
        return json.dumps(cell, ensure_ascii=False, separators=(",", ":"), default=_format_cell)
    try:
        return None if cell is None or cell != cell else str(cell)
    except TypeError:  # `pd.NA` has no truth value.
        return None
    except ValueError:  # Nor has an array.
        return _format_cell(cell.tolist())
