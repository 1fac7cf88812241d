"""Columns that mark rows as false: negations, verdicts and binary labels."""

import re
from collections.abc import Collection, Mapping
from typing import Literal

import polars as pl

from kge_pyg.errors import InputError, format_option
from kge_pyg.files import Table, fold_column, is_numeric_column
from kge_pyg.files.value_parsing import FALSE_WORDS, TRUE_WORDS, UNDECIDED_WORDS

from .header_words import get_header_word

type PolarityKind = Literal["negated", "modifier", "truth", "status"]

_NEGATED_HEADER = re.compile(
    r"(predicate|relation|edge)?(is)?"
    r"(negated|negation|negative|neg|not|false|rejected|refuted|retracted|incorrect|wrong)(flag)?"
)
_MODIFIER_HEADER = re.compile(r"(predicate|relation)?(modifier|qualifiers?)|association")
_TRUTH_HEADER = re.compile(r".*verdict|(is)?(truth|true|correct|accepted)|groundtruth|truthvalue")
# The prefix of "gold_label" or "review_status" refers to the row, unlike that of "smoking_status".
_REVIEW_PREFIX = (
    "(gold|true|truth|groundtruth|human|manual|expert|crowd|final|binary|class|target|edge|link|triple|fact"
    "|relation|interaction|association|(review|annotat|curat|valid|verif|judg|assert|predict)[a-z]*)"
)
# These have other uses too, so their values decide.
_LABEL_HEADER = re.compile(
    rf"{_REVIEW_PREFIX}?label|annotation|class|y|target|gold|polarity|(is)?(valid|positive|fact|factual)"
    "|exists|holds|correctness|veracity"
)
_REVIEW_HEADER = re.compile(rf"{_REVIEW_PREFIX}status|.*(decision|judge?ment)|review|assertion")
_STATUS_HEADER = re.compile(rf"{_REVIEW_HEADER.pattern}|.*status|rank")
_EXCLUSION_HEADER = re.compile(r"(is)?(excluded|deprecated)")

_NEGATIONS = frozenset(["not", "neg", "negated", "negative"])
_REJECTIONS = frozenset(
    [
        "rejected",
        "reject",
        "refuted",
        "refutes",
        "retracted",
        "deprecated",
        "deprecatedrank",
        "negated",
        "false",
        "incorrect",
        "wrong",
    ]
)
# Spreadsheets save Boolean cells in the user's language.
_LOCALIZED_TRUE = ("wahr", "vrai", "verdadero", "verdadeiro", "vero", "waar", "ja", "oui", "sí", "si")
_LOCALIZED_FALSE = ("falsch", "faux", "falso", "onwaar", "nein", "nee", "non")
_TRUE_VALUES = frozenset(
    [
        *TRUE_WORDS,
        "+",
        "pos",
        "positive",
        "affirmed",
        "approved",
        "confirmed",
        "supported",
        "supports",
        "present",
        *_LOCALIZED_TRUE,
    ]
)
_FALSE_VALUES = frozenset([*FALSE_WORDS, *_NEGATIONS, *_REJECTIONS, "absent", *_LOCALIZED_FALSE])
_UNDECIDED_VALUES = frozenset(
    [*UNDECIDED_WORDS, "-", "na", "n/a", "nan", "null", "none", "unknown", "pending", "maybe"]
)
_BOOLEAN_VALUES = _TRUE_VALUES | _FALSE_VALUES | _UNDECIDED_VALUES
_SAMPLE_SIZE = 1000


def find_polarity_columns(table: Table, used_columns: Collection[str] = ()) -> dict[str, PolarityKind]:
    """Return the columns, other than `used_columns`, whose header and values say which rows are true."""
    columns = [column for column in table.rows.columns if table.has_header and column not in used_columns]
    return {column: kind for column in columns if (kind := _classify_column(table, column))}


def parse_polarity(table: Table, columns: Mapping[str, PolarityKind]) -> pl.Series:
    """Return for each row False if any column denies it, null if a verdict is undecided, and else True."""
    is_true = pl.repeat(True, table.rows.height, eager=True)
    for column, kind in columns.items():
        cells = table.rows[column].fill_null("")
        unique = cells.unique(maintain_order=True)
        pairs = zip(unique, _normalize_values(unique), strict=True)
        values = {cell: _parse_value(table, column, kind, cell, value) for cell, value in pairs}
        is_true &= cells.replace_strict(values, return_dtype=pl.Boolean)
    return is_true.alias("is_true")


def is_boolean_column(cells: pl.Series) -> bool:
    """Whether every cell is empty or a word or number for true, false or undecided, and some are decided."""
    if _get_values(cells.head(_SAMPLE_SIZE)) - _BOOLEAN_VALUES:
        return False
    values = _get_values(cells)
    return values <= _BOOLEAN_VALUES and not values <= _UNDECIDED_VALUES


def _classify_column(table: Table, column: str) -> PolarityKind | None:
    word, cells = get_header_word(column), table.rows[column]
    if _NEGATED_HEADER.fullmatch(word):
        return None if _holds_counts(cells) else "negated"
    if _TRUTH_HEADER.fullmatch(word):
        return None if _holds_counts(cells) else "truth"
    if _MODIFIER_HEADER.fullmatch(word):
        return "modifier" if any(map(_is_negation, _get_values(cells))) else None
    if _EXCLUSION_HEADER.fullmatch(word) and is_boolean_column(cells):
        return "negated"
    is_label = _LABEL_HEADER.fullmatch(word)
    if (is_label or _REVIEW_HEADER.fullmatch(word)) and is_boolean_column(cells):
        return "truth"
    if table.rows.width <= 3:  # Any other column is a part of the triple.
        return None
    if _STATUS_HEADER.fullmatch(word):
        # "false" rejects a row under "status", but not under "smoking_status".
        rejections = _REJECTIONS if word == "status" else _REJECTIONS - {"false"}
        return "status" if _get_values(cells) & rejections else None
    sample = _normalize_values(cells.head(_SAMPLE_SIZE).drop_nulls())
    if is_label and _holds_classes(cells):
        return None
    if is_label:  # A few unclear cells among truth values are refused, not ignored.
        return "truth" if 2 * sample.is_in(_TRUE_VALUES | _FALSE_VALUES).sum() > len(sample) else None
    # Words such as "rejected" are a verdict under any header, unlike "false" or "no".
    is_verdict = sample.is_in(_BOOLEAN_VALUES).all() and _get_values(cells) & _REJECTIONS - {"false"}
    return "truth" if is_verdict else None


def _parse_value(table: Table, column: str, kind: PolarityKind, cell: str, value: str) -> bool | None:
    if kind == "modifier":
        return not _is_negation(value)
    if kind == "status":
        return False if value in _REJECTIONS else None
    if value not in _BOOLEAN_VALUES:
        row = (table.rows[column] == cell).arg_true()[0]
        raise InputError(
            f"{table.format_location(row)}: {cell!r} in column {column} is neither true nor false. Write "
            f"yes, no or nothing; or ignore the column with {format_option('columns', 'truth=none')}."
        )
    if kind == "negated":
        # Under "negated", the word "negated" affirms the negation, and "positive" denies it.
        is_word_negation = value in _NEGATIONS | _REJECTIONS - {"false"}
        return not is_word_negation and (value not in _TRUE_VALUES or value.startswith(("pos", "affirm")))
    return None if value in _UNDECIDED_VALUES else value in _TRUE_VALUES


def _is_negation(value: str) -> bool:
    return re.search(r"(^|[|,;])\s*(not|negated)(\W|_|$)", value) is not None


def _holds_counts(cells: pl.Series) -> bool:
    """Whether a column such as "correct" holds votes or scores, and so is no flag."""
    sample = _normalize_values(cells.head(_SAMPLE_SIZE).drop_nulls())
    return is_numeric_column(sample) and 2 * sample.is_in(_BOOLEAN_VALUES).sum() <= len(sample)


def _holds_classes(cells: pl.Series) -> bool:
    """Whether a label has further classes, as in 0, 1, 2 or positive, negative, neutral."""
    other_values = _get_values(cells) - _BOOLEAN_VALUES
    return all(value.isdecimal() or value in ("neutral", "mixed") for value in other_values)


def _get_values(cells: pl.Series) -> set[str]:
    return set(_normalize_values(cells.drop_nulls().unique()))


def _normalize_values(cells: pl.Series) -> pl.Series:
    """Fold the case, and write every notation of 1, 0 and -1 in that form."""
    values = fold_column(cells)
    numbers = values.str.replace_many({",": ".", "−": "-"}).cast(pl.Float64, strict=False)
    return numbers.replace_strict({1.0: "1", 0.0: "0", -1.0: "-1"}, default=values, return_dtype=pl.String)
