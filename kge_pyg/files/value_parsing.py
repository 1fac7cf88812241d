"""Parse columns of text as numbers and as verdicts."""

import logging

import polars as pl

from kge_pyg.errors import InputError, format_option

from .formulas import unescape_formulas
from .table import Table

logger = logging.getLogger(__name__)

NUMBER_PATTERN = r"[+−-]?(\d+([.,'’\s]\d{3})*[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*%?"
TRUE_WORDS = ("yes", "y", "true", "t", "1", "1.0", "accept", "accepted", "correct", "right", "ok", "✓")
FALSE_WORDS = ("no", "n", "false", "f", "0", "0.0", "-1", "reject", "rejected", "incorrect", "wrong", "✗")
UNDECIDED_WORDS = ("", "?", "skip", "unsure")
_MISSING_VALUES = ["na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"]
_SAMPLE_SIZE = 1000


def find_numeric_cells(column: pl.Series) -> pl.Series:
    """Return a mask of the cells that spell a number in any notation, including inf and NaN.

    Args:
        column: A string column. Nulls stay null.
    """
    return column.str.contains(rf"(?i)^({NUMBER_PATTERN}|[+-]?inf|nan)$")


def is_numeric_column(column: pl.Series, min_fraction: float = 0.5) -> bool:
    """Return whether a column has a numeric type or spells numbers, ignoring missing values such as NA.

    Args:
        column: A column of any type.
        min_fraction: The fraction of its first 1,000 cells that the numbers must exceed.
    """
    if column.dtype != pl.String:
        return column.dtype.is_numeric()
    cells = column.head(_SAMPLE_SIZE)
    cells = cells.filter(~cells.str.to_lowercase().is_in(_MISSING_VALUES))
    return find_numeric_cells(cells).sum() > min_fraction * len(cells)


def parse_numbers(table: Table, column: str, *, may_be_empty: bool = True) -> pl.Series:
    """Parse finite numbers with a decimal point or comma, thousands separators or a percent sign.

    `table.decimal`, or else the rest of the column, determines whether 1,500 or 1.500 has decimals.

    Args:
        table: The table.
        column: The column's name.
        may_be_empty: Whether the error message offers an empty cell as a fix.

    Returns:
        The numbers, with null for an empty cell and for a marker such as NaN or NA.
    """
    cells = table.rows[column]
    numbers = cells.cast(pl.Float64, strict=False)
    if table.decimal == "," or numbers.null_count() > cells.null_count() or numbers.is_nan().any():
        cells = cells.set(cells.str.to_lowercase().is_in(_MISSING_VALUES).fill_null(False), None)
        numbers = _parse_localized_numbers(table, cells)
    if table.decimal is None:
        _check_thousands_points(table, cells)
    is_invalid = cells.is_not_null() & ~numbers.cast(pl.Float32).is_finite().fill_null(False)
    if is_invalid.any():
        row = is_invalid.arg_true()[0]
        raise InputError(
            f"{table.format_location(row)}: {cells[row]!r} in column {column} is not a finite number. "
            f"Write a number like 0{table.decimal or '.'}75{', or leave it empty' if may_be_empty else ''}."
        )
    return numbers


def parse_verdicts(table: Table, head: str, relation: str, tail: str, verdict: str) -> pl.DataFrame:
    """Return the rows that have a verdict, as the columns head, relation, tail and a Boolean verdict.

    Args:
        table: The table.
        head: The name of the head column.
        relation: The name of the relation column.
        tail: The name of the tail column.
        verdict: The name of the column with one of `TRUE_WORDS`, `FALSE_WORDS` or `UNDECIDED_WORDS`.
    """
    words = table.rows[verdict].fill_null("").str.strip_chars().str.to_lowercase()
    is_decided = ~words.is_in(UNDECIDED_WORDS)
    table, words = table.filter_rows(is_decided), words.filter(is_decided)
    table.require_values(head=head, relation=relation, tail=tail)
    if len(invalid_rows := (~words.is_in(TRUE_WORDS + FALSE_WORDS)).arg_true()):
        raise InputError(
            f"{table.format_location(invalid_rows[0])}: the verdict {words[invalid_rows[0]]!r} is unclear. "
            "Write yes or no, or leave the cell empty."
        )
    names = pl.DataFrame(
        {"head": table.rows[head], "relation": table.rows[relation], "tail": table.rows[tail]}
    )
    # A CSV file keeps its escapes when it is saved as a workbook or loaded as a data frame.
    return unescape_formulas(names).with_columns(verdict=words.is_in(TRUE_WORDS))


def _parse_localized_numbers(table: Table, cells: pl.Series) -> pl.Series:
    cells = cells.str.replace_many(list("０１２３４５６７８９．，％－−"), list("0123456789.,%--"))
    digits = cells.str.replace(r"\s*%$", "")
    with_point, with_comma = (
        _parse_with_separators(digits, ".", ","),
        _parse_with_separators(digits, ",", "."),
    )
    if table.decimal:
        numbers = with_comma if table.decimal == "," else with_point
    else:
        numbers = _select_notation(table, cells, with_point, with_comma)
    return numbers.zip_with(~cells.str.ends_with("%").fill_null(False), numbers / 100)


def _select_notation(
    table: Table, cells: pl.Series, with_point: pl.Series, with_comma: pl.Series
) -> pl.Series:
    """Select the decimal separator that the unambiguous cells require."""
    requires_point = (with_point.is_not_null() & with_comma.is_null()).any()
    requires_comma = (with_comma.is_not_null() & with_point.is_null()).any()
    is_ambiguous = (with_point != with_comma).fill_null(False)
    if not requires_comma:  # Without any decimal comma, a point is a decimal point.
        is_ambiguous &= cells.str.contains(",", literal=True).fill_null(False)
    if requires_point == requires_comma and is_ambiguous.any():
        raise _make_ambiguity_error(table, cells, is_ambiguous.arg_true()[0])
    if requires_comma and (has_thousands := is_ambiguous & cells.str.contains(".", literal=True)).any():
        row = has_thousands.arg_true()[0]
        logger.info(
            "%s: beside decimal commas, %r is read as %g.",
            table.format_location(row),
            cells[row],
            with_comma[row],
        )
    return with_comma.fill_null(with_point) if requires_comma else with_point


def _check_thousands_points(table: Table, cells: pl.Series) -> None:
    """Refuse a column such as 750, 1.000, 1.250, in which every point may be a thousands separator."""
    pattern = r"^-?(\d{1,3}|[1-9]\d{0,2}\.\d{3})$"
    if not cells.head(_SAMPLE_SIZE).str.contains(pattern).all():
        return
    has_point = cells.str.contains(".", literal=True)
    if not has_point.any() or has_point.all() or not cells.str.contains(pattern).all():
        return
    # A number from a typed source has a decimal point, and no trailing zero.
    if table.is_delimited or cells.filter(has_point).str.ends_with("0").any():
        raise _make_ambiguity_error(table, cells, has_point.arg_true()[0])


def _make_ambiguity_error(table: Table, cells: pl.Series, row: int) -> InputError:
    return InputError(
        f"{table.format_location(row)}: the separator in {cells[row]!r} may mark thousands or decimals. "
        f"Write numbers with a decimal point only, or pass {format_option('decimal', '.')} or "
        f"{format_option('decimal', ',')}."
    )


def _parse_with_separators(cells: pl.Series, decimal: str, thousands: str) -> pl.Series:
    """Parse each cell, or give null. Spaces and apostrophes are always thousands separators."""
    separators = rf"[{thousands}'’\s]"
    is_valid = cells.str.contains(
        rf"^[+-]?([1-9]\d{{0,2}}({separators}\d{{3}})+|\d*)([{decimal}]\d*)?([eE][+-]?\d+)?$"
    )
    digits = cells.str.replace_all(separators, "").str.replace(decimal, ".", literal=True)
    return digits.cast(pl.Float64, strict=False).set(~is_valid.fill_null(False), None)
