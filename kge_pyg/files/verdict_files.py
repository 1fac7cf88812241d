"""Recognise a file in which a person has recorded verdicts."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import polars as pl

from kge_pyg.errors import InputError

from .reading import convert_to_table
from .table import Table, normalize_header
from .text import read_prefix
from .value_parsing import FALSE_WORDS, TRUE_WORDS, UNDECIDED_WORDS

_VERDICT_HEADERS = ("verdict", "verdicts", "judgement", "judgment")
_HEADER_WORDS = ("head", "relation", "tail", "label", "score", "probability", *_VERDICT_HEADERS)
# The product writes these values itself, as flags, ranks, weights and vector components.
_MACHINE_VALUES = ("true", "false", "1", "0", "-1", "1.0", "0.0")
_NAME_COLUMN = re.compile(r"(head|relation|tail|first|second|entity|name|suggestion)(label|type|name)?")
_MAX_UNSCREENED_BYTES = 4_000_000


def has_verdicts(path: Path) -> bool:
    """Return whether the table at `path` has a column with at least one verdict."""
    mentions_verdicts = re.search("|".join(_VERDICT_HEADERS), read_prefix(path), re.IGNORECASE) is not None
    if path.suffix.lower() == ".parquet":
        mentions_verdicts = _has_verdict_field(path)
    if not mentions_verdicts and path.stat().st_size > _MAX_UNSCREENED_BYTES:
        return False
    with suppress(InputError):  # Latin-1 decodes any text that is not Unicode, and verdicts are ASCII.
        table = convert_to_table(
            path, header_words=_HEADER_WORDS, header_hints=(), min_columns=4, encoding="latin-1"
        )
        if not table.has_header and table.rows.height and _has_verdict_header(table.rows.row(0)[1:]):
            table = table.promote_header()
        return any(_is_verdict_column(table, index) for index in range(table.rows.width))
    return mentions_verdicts  # A file that cannot be parsed may still hold verdicts.


def _has_verdict_header(cells: Iterable[str | None]) -> bool:
    return any(normalize_header(cell or "") in _VERDICT_HEADERS for cell in cells)


def _has_verdict_field(path: Path) -> bool:
    try:
        return _has_verdict_header(pl.read_parquet_schema(path))
    except pl.exceptions.PolarsError:
        return False


def _is_verdict_column(table: Table, index: int) -> bool:
    column = table.rows.to_series(index)
    name = normalize_header(column.name)
    if name in _VERDICT_HEADERS:
        return column.count() > 0
    if table.rows.width < 4 or _NAME_COLUMN.fullmatch(name) or (not table.has_header and index < 3):
        return False
    values = set(column.drop_nulls().head(1000).str.strip_chars().str.to_lowercase()) - set(UNDECIDED_WORDS)
    if not values or not values <= {*TRUE_WORDS, *FALSE_WORDS}:
        return False
    if not values <= set(_MACHINE_VALUES):
        return True
    if not table.has_header:
        return table.rows.width == 4 and not values & {"1.0", "0.0"}
    # `classify` writes a label beside a probability, and exported vectors have the labels of entities.
    is_product_label = name == "label" and not {"probability", "name"}.isdisjoint(table.rows.columns)
    return name in ("label", "truth", "correct", "istrue", "accepted", "approved") and not is_product_label
