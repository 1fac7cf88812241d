"""Unicode normalisation of names, at two strengths."""

from __future__ import annotations

import unicodedata
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import polars as pl

_ASCII_PUNCTUATION = str.maketrans("‘’“”‐–—", "''\"\"---")


def normalize_column(column: pl.Series) -> pl.Series:
    """Remove invisible differences: apply NFC, replace no-break spaces and strip outer whitespace.

    Args:
        column: A string column. Names that are equal after this are one name.
    """
    return column.str.normalize("NFC").str.replace_all("\u00a0", " ", literal=True).str.strip_chars()


def fold_text(text: str, *, keep_case: bool = False) -> str:
    """Return the key under which typed text matches a name: NFKC, ASCII quotes and dashes, case folded.

    >>> fold_text(" Große Straße ")
    'grosse strasse'

    Args:
        text: A name or a query.
        keep_case: Whether to skip case folding.
    """
    if not text.isascii():
        text = unicodedata.normalize("NFKC", text).translate(_ASCII_PUNCTUATION)
    return text.strip() if keep_case else text.strip().casefold()


def fold_column(column: pl.Series) -> pl.Series:
    """Apply `fold_text` to every cell.

    Args:
        column: A string column. Nulls stay null.
    """
    folded = column.str.strip_chars().str.to_lowercase()
    # Polars has no case folding, which differs from lower-casing only outside ASCII.
    indices = column.str.contains(r"[^\x20-\x7e]").arg_true()
    return folded.scatter(indices, list(map(fold_text, column.gather(indices)))) if len(indices) else folded
