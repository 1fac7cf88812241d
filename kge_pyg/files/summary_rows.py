"""Detection of the rows of totals, means and units that a spreadsheet user adds to a table."""

import logging
from dataclasses import replace

import numpy as np
import polars as pl

from .table import Table
from .value_parsing import find_numeric_cells, is_numeric_column, parse_numbers

logger = logging.getLogger(__name__)

_LABEL_PATTERN = (
    r"(?i)^\W*((grand|column|overall) )?(totals?|sums?|all|overall|means?|average|avg|gesamt\w*|summe"
    r"|mittelwert|totale|totaal|total général|somme|suma|soma|итого|всего|合計|合计|总计)( \(.*\))?\W*$"
)
_UNIT_PATTERN = r"(?i)^([-=:]+|\(.*\)|\[.*\]|str|string|text|int|integer|float|double|number)$"
_MAX_TRAILING_ROWS = 4
_RELATIVE_TOLERANCE = 0.005  # A spreadsheet may save rounded values.


def find_summary_rows(table: Table, labels: pl.DataFrame, values: np.ndarray) -> pl.Series:
    """Return a mask of the summary rows, and log a warning if there are any.

    A summary row is the first row or one of the last. Its labels are empty or a word such as Total, and its
    values are the sums or the means of the other rows.

    Args:
        table: The table, for the warning.
        labels: The string columns that identify a row.
        values: The numbers of each row, with NaN for an empty cell, of shape [num_rows, num_columns].
    """
    mask, candidates = np.zeros(len(values), dtype=bool), _find_candidate_rows(labels)
    # A candidate may be data, such as the word "mean", so each is tested with and without the others.
    for row in candidates:
        mask[row] = any(_is_summary(values, row, excluded) for excluded in (candidates, [row]))
    if mask.any():
        row = int(mask.argmax())
        logger.warning(
            "%s: %s is a total or mean of the other rows, and is skipped.",
            table.format_location(row),
            table.format_row(row),
        )
    return pl.Series(mask)


def drop_total_rows(table: Table, label_columns: list[str], value_column: str) -> Table:
    """Return a table of one value per row without the rows that `find_summary_rows` finds."""
    labels = table.rows[label_columns]
    if not _find_candidate_rows(labels):
        return table
    values = parse_numbers(table, value_column).to_numpy()[:, None]
    return table.filter_rows(~find_summary_rows(table, labels, values))


def drop_annotation_rows(table: Table) -> Table:
    """Return `table` without a row of units below its header, or a last row such as "Total, , , 7".

    Unlike `find_summary_rows`, this needs no column roles, since such a row cannot be a record.
    """
    if table.has_header and table.rows.height > 2 and _is_units_row(table.rows):
        logger.warning(
            "%s: %s is a row of units or types, and is skipped.",
            table.format_location(0),
            table.format_row(0),
        )
        table = table.skip_rows(1)
    if (row := table.rows.height - 1) > 1 and _is_sparse_total_row(table.rows):
        logger.warning(
            "%s: %s is a row of totals, and is skipped.", table.format_location(row), table.format_row(row)
        )
        table = replace(table, rows=table.rows[:row], lines=table.lines[:row])
    return table


def _is_units_row(rows: pl.DataFrame) -> bool:
    """Return whether the first row is like "string, string, (kg)", or like ", , kg" above numbers."""
    first_row, second_row = (pl.Series(rows.row(index), dtype=pl.String) for index in (0, 1))
    if first_row.count() > 1 and first_row.str.contains(_UNIT_PATTERN).all():
        return not second_row.str.contains(_UNIT_PATTERN).all()
    return (
        _lacks_required_cell(rows, 0)
        and not find_numeric_cells(first_row).any()
        and all(is_numeric_column(column[1:]) for column in rows if column[0] is not None)
    )


def _is_sparse_total_row(rows: pl.DataFrame) -> bool:
    """Return whether the last row has only a word such as Total, an empty cell after it, and numbers."""
    cells = pl.Series(rows.row(-1), dtype=pl.String)
    is_number = find_numeric_cells(cells)
    labels = (~is_number).arg_true()
    return (
        len(labels) == 1
        and is_number.any()
        and cells.str.contains(_LABEL_PATTERN).any()
        and _lacks_required_cell(rows[:, labels[0] + 1 : labels[0] + 2], -1)
    )


def _lacks_required_cell(rows: pl.DataFrame, row: int) -> bool:
    """Return whether `row` is the only one with an empty cell in some column."""
    return any(column.null_count() == 1 and column[row] is None for column in rows)


def _find_candidate_rows(labels: pl.DataFrame) -> list[int]:
    rows = sorted({0, *range(labels.height)[-_MAX_TRAILING_ROWS:]}) if labels.height > 2 else []
    return [
        row for row in rows if pl.Series(labels.row(row), dtype=pl.String).str.contains(_LABEL_PATTERN).all()
    ]


def _is_summary(values: np.ndarray, row: int, excluded_rows: list[int]) -> bool:
    is_filled = ~np.isnan(values[row])
    others = np.delete(values, excluded_rows, axis=0)[:, is_filled]
    if len(others) < 2 or not others.size:
        return False
    sums = np.nansum(others, axis=0, dtype=np.float64)
    return any(
        np.abs(values[row, is_filled] - expected).max() <= _RELATIVE_TOLERANCE * np.abs(expected).max()
        for expected in (sums, sums / len(others))
    )
