"""A table of strings that records the source location of each row."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from kge_pyg.errors import InputError
from kge_pyg.memory import require_memory

_BYTES_PER_CELL = 16  # Polars stores a view of this size for every string cell, null or not.
_MIN_CHECKED_CELL_COUNT = 10_000_000


def normalize_header(name: str) -> str:
    """Return a column name without case, spaces or punctuation.

    >>> normalize_header("Head ID"), normalize_header(":START_ID")
    ('headid', 'startid')

    Args:
        name: A header cell.
    """
    return re.sub(r"[\W_]+", "", name.casefold())


@dataclass(frozen=True)
class Table:
    """Rows of strings, with null for an empty cell.

    Args:
        rows: The cells. Without a header, the columns are named "1", "2" and so on.
        lines: The one-based position of each row in `source`.
        source: The name of the file or object, for messages.
        has_header: Whether the column names come from the source.
        unit: What `lines` counts, such as "line" or "row".
        decimal: The decimal separator of numeric cells, if the user specified it.
        is_delimited: Whether the source is delimited text, in which numbers may follow any locale.
    """

    rows: pl.DataFrame
    lines: pl.Series
    source: str
    has_header: bool = False
    unit: str = "line"
    decimal: str | None = None
    is_delimited: bool = False

    def format_location(self, row: int) -> str:
        """Return the source and line of the row with index `row`, to start a message with."""
        return f"{self.source}, {self.unit} {self.lines[row]}"

    def format_row(self, row: int) -> str:
        """Return the cells of the row with index `row`, quoted and truncated for a message."""
        text = " | ".join(cell or "" for cell in self.rows.row(row)).rstrip(" |")
        return repr(text if len(text) <= 100 else text[:100] + "...")

    def filter_rows(self, mask: pl.Series) -> Self:
        """Return the rows where `mask` is true."""
        if mask.all(ignore_nulls=False):
            return self
        return replace(self, rows=self.rows.filter(mask), lines=self.lines.filter(mask))

    def skip_rows(self, count: int) -> Self:
        """Return the table without its first `count` rows."""
        return replace(self, rows=self.rows[count:], lines=self.lines[count:])

    def find_column(self, name_or_number: str | int) -> str:
        """Return the column that `name_or_number` refers to: a name in any case, or a one-based position."""
        query = str(name_or_number).strip()
        columns = self.rows.columns
        if query in columns:
            return query
        matches = [column for column in columns if normalize_header(column) == normalize_header(query)]
        if len(matches) == 1:
            return matches[0]
        if query.isdecimal() and 1 <= int(query) <= len(columns):
            return columns[int(query) - 1]
        raise InputError(f"{self.source} has no column {query!r}. Its columns are: {', '.join(columns)}.")

    def require_values(self, **columns: str) -> None:
        """Raise `InputError` for the first row with a null in one of `columns`, given as role=column."""
        first_nulls = [
            (self.rows[column].is_null().arg_true()[0], role, column)
            for role, column in columns.items()
            if self.rows[column].has_nulls()
        ]
        if first_nulls:
            row, role, column = min(first_nulls)
            raise InputError(
                f"{self.format_location(row)}: {self.format_row(row)} has no {role} (column {column}). "
                "Complete or remove the row, or check whether the file is truncated."
            )

    def promote_header(self) -> Self:
        """Name the columns after the first row, and drop that row and its repeats in concatenated files."""
        names = make_column_names(self.rows.row(0))
        body = self.filter_rows(~_find_equal_rows(self.rows, 0))
        rows = body.rows.rename(dict(zip(self.rows.columns, names, strict=True)))
        return replace(body, rows=rows, has_header=True)


def make_column_names(cells: Iterable[str | None]) -> list[str]:
    """Return unique column names: an empty cell gets its position, and a repeated one has it appended."""
    names: dict[str, None] = {}
    for position, cell in enumerate(cells, start=1):
        name = cell or str(position)
        while name in names:
            name = f"{name} ({position})"
        names[name] = None
    return list(names)


def make_row_numbers(count: int) -> pl.Series:
    """Return the integers from 1 to `count`."""
    return pl.int_range(1, count + 1, dtype=pl.UInt32, eager=True)


def require_table_memory(row_count: int, column_count: int, source: str) -> None:
    """Raise `InputError` if a table of this shape does not fit in memory. A small file can be that sparse."""
    if row_count * column_count > _MIN_CHECKED_CELL_COUNT:
        require_memory(
            _BYTES_PER_CELL * row_count * column_count,
            f"Reading {row_count:,} rows of {column_count:,} columns from {source}",
            "Remove the columns that are not needed.",
        )


def strip_cells(rows: pl.DataFrame, characters: str | None = None) -> pl.DataFrame:
    """Strip `characters`, by default whitespace, from both ends of each cell. Empty cells become null."""
    rows = rows.select(pl.all().str.strip_chars(characters))
    return rows.with_columns(column.replace("", None) for column in rows if (column == "").any())


def find_recurring_cells(rows: pl.DataFrame, index: int) -> set[str]:
    """Return the cells of the row at `index` that also occur in a different row below it."""
    cells = [cell for cell in rows.row(index) if cell]
    below = rows[index:]
    differs = ~_find_equal_rows(below, 0)
    return {cell for column in below for cell in column.filter(column.is_in(cells) & differs).unique()}


def is_row_counter(column: pl.Series) -> bool:
    """Return whether `column` holds distinct integers, like the index that pandas or R writes."""
    if column.head(100).cast(pl.Int64, strict=False).has_nulls():
        return False
    numbers = column.cast(pl.Int64, strict=False)
    return not numbers.has_nulls() and numbers.n_unique() == len(numbers)


def find_nonempty_rows(rows: pl.DataFrame) -> pl.Series:
    """Return a mask of the rows that have at least one non-null cell."""
    if not rows.width:
        return pl.Series(dtype=pl.Boolean)
    return rows.select(pl.any_horizontal(pl.all().is_not_null())).to_series()


def _find_equal_rows(rows: pl.DataFrame, index: int) -> pl.Series:
    return rows.select(pl.all_horizontal(pl.all().eq_missing(pl.all().get(index)))).to_series()
