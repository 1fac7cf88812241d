"""Escaping of CSV cells that a spreadsheet would evaluate as formulas."""

import polars as pl

_FORMULA_START = r"'*(?:\s*[=+\-@]|[\t\r])"
_PLAIN_NUMBER = r"^[+-]?\d+(\.\d+)?$"


def escape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Prefix an apostrophe to every cell and column name that starts like a formula."""

    def escape_text(text: pl.Expr) -> pl.Expr:
        is_formula = text.str.contains(f"^{_FORMULA_START}") & ~text.str.contains(_PLAIN_NUMBER)
        return pl.when(is_formula).then("'" + text).otherwise(text)

    names = pl.select(escape_text(pl.lit(pl.Series(frame.columns, dtype=pl.String)))).to_series()
    frame = frame.with_columns(escape_text(pl.col(pl.String)).name.keep())
    return frame.rename(dict(zip(frame.columns, names, strict=True)))


def unescape_formulas(frame: pl.DataFrame) -> pl.DataFrame:
    """Remove the apostrophes that `escape_formulas` adds to cells."""
    return frame.with_columns(pl.col(pl.String).str.replace(f"^'({_FORMULA_START})", "$1"))
