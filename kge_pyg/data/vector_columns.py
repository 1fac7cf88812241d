"""Infer which cells of a vector file are the header, the names, the labels and the numbers."""

import logging
from dataclasses import replace

import numpy as np
import polars as pl

from kge_pyg.errors import InputError
from kge_pyg.files import (
    PathLike,
    Table,
    cast_to_strings,
    find_numeric_cells,
    get_format_suffix,
    infer_header,
    is_row_counter,
    normalize_header,
    parse_numbers,
)
from kge_pyg.files.summary_rows import drop_annotation_rows, find_summary_rows
from kge_pyg.files.vector_reading import read_vector_arrays, read_vector_cells
from kge_pyg.files.vectors import NUMPY_SUFFIXES, get_names_path

from .options import FileOptions
from .readers.header_words import ENTITY_WORDS, NAME_ROLES, find_column
from .vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_NAME_WORDS = [*NAME_ROLES["id"], *NAME_ROLES["label"], "word", "token", *ENTITY_WORDS[:3]]
_LIST_OR_MISSING = r'(?i)^\[\s*"?([-+.\d]|(nan|na|null|inf)\b)|^(na|null)$'
_SAMPLE_SIZE = 1000


def read_vectors(path: PathLike, options: FileOptions) -> tuple[Vocabulary, np.ndarray]:
    """Return the names and the matrix of a vector file in any format."""
    if get_format_suffix(path) in NUMPY_SUFFIXES:
        return _read_numpy_file(path, options.encoding)
    table = replace(read_vector_cells(path, options.encoding, options.sheet), decimal=options.decimal)
    if not table.has_header and table.rows.height:
        table = _apply_header(table, options.header)
    if table.rows.is_empty():
        raise InputError(f"{table.source} has no vectors. Give a file with a name and numbers on each row.")
    roles, numeric_columns = _infer_roles(table)
    text = pl.DataFrame({role: cast_to_strings(table.rows[column]) for role, column in roles.items()})
    values, column_names = _parse_matrix(table, numeric_columns, text["name"])
    if (is_summary := find_summary_rows(table, text.select("name"), values)).any():
        table, text, values = table.filter_rows(~is_summary), text.filter(~is_summary), values[~is_summary]
    _check_names(table, text["name"])
    if not (is_finite := np.isfinite(values)).all():
        row = int(is_finite.all(axis=1).argmin())
        raise InputError(
            f"{table.format_location(row)}: {text['name'][row]!r} has no finite number in column "
            f"{column_names[is_finite[row].argmin()]}. Complete or remove the row, or check whether the file "
            "is truncated."
        )
    labels, types = (text[role].to_list() if role in roles else None for role in ("label", "type"))
    return Vocabulary(text["name"].to_list(), labels, types, kind="name"), values


def _read_numpy_file(path: PathLike, encoding: str | None) -> tuple[Vocabulary, np.ndarray]:
    values, columns = read_vector_arrays(path, encoding)
    keys = [key for key in columns if key not in ("labels", "types")] or list(columns)
    name_key = find_column(keys, [word + suffix for word in _NAME_WORDS for suffix in ("s", "")])
    if name_key is None and len(keys) > 1:
        raise InputError(
            f"Cannot infer which of {', '.join(keys)} in {path} has the names. Rename it to names."
        )
    if not keys:
        logger.info("%s: %s does not exist, so rows are named by index.", path, get_names_path(path).name)
    names = columns[name_key or keys[0]] if keys else list(map(str, range(len(values))))
    labels, types = (
        [cell or None for cell in columns[key]] if key in columns else None for key in ("labels", "types")
    )
    return Vocabulary(names, labels, types, kind="name"), values


def _find_vector_cells(cells: pl.Series) -> pl.Series:
    """Return a mask of the numbers, lists of numbers and markers of missing numbers."""
    return find_numeric_cells(cells) | cells.str.contains(_LIST_OR_MISSING)


def _apply_header(table: Table, header: bool | None) -> Table:
    if header is None:
        is_vector_cell = _find_vector_cells(pl.Series(table.rows.row(0)[1:], dtype=pl.String))
        if is_vector_cell.any():  # Only the column numbers that pandas writes make such a row a header.
            has_digits = pl.Series(table.rows.row(0), dtype=pl.String).str.contains(r"^\d+$").any()
            return infer_header(table, header_hints=_NAME_WORDS) if has_digits else table
        header = is_vector_cell.count() > 0
    return drop_annotation_rows(table.promote_header()) if header else table


def _is_text_column(column: pl.Series) -> bool:
    if column.dtype.is_numeric() or column.dtype.is_nested() or column.dtype == pl.Boolean:
        return False
    cells = column.head(_SAMPLE_SIZE).drop_nulls().cast(pl.String)
    return _find_vector_cells(cells).sum() < len(cells) / 2


def _infer_roles(table: Table) -> tuple[dict[str, str], list[str]]:
    """Return the columns of the name and of any label and type, and the numeric columns."""
    rows = table.rows
    name_column, remaining = _find_name_column(table)
    roles = {"name": name_column}
    for role in ("type", "label"):
        column = find_column(remaining, NAME_ROLES[role])
        if column is None and role == "label" and len(remaining) > 1 and _is_text_column(rows[remaining[0]]):
            column = remaining[0]
        if column is not None:
            roles[role] = column
            remaining.remove(column)
            if not _is_text_column(rows[column]) and rows[column].count():
                logger.info("%s: column %s is the %s, not part of the vector.", table.source, column, role)
    if table.has_header and (ignored := [column for column in remaining if _lacks_numbers(rows[column])]):
        logger.info("%s: ignored the non-numeric columns %s.", table.source, ", ".join(ignored))
        remaining = [column for column in remaining if column not in ignored]
    if not remaining:
        raise InputError(f"{table.format_location(0)} has no numbers. Give a name and numbers on each row.")
    return roles, remaining


def _find_name_column(table: Table) -> tuple[str, list[str]]:
    """Return the name column, and the other columns except a row index."""
    rows, columns = table.rows, table.rows.columns
    name = find_column(columns, _NAME_WORDS) if table.has_header else None
    if name and not _is_text_column(rows[name]) and _is_text_column(rows[columns[0]]):
        name = columns[0]  # A numeric feature is named "id" or "label".
    has_index_name = table.has_header and normalize_header(columns[0]) in ("1", "unnamed0", "index")
    if (
        has_index_name
        and len(columns) > 2
        and is_row_counter(rows[:, 0])
        and (name or _is_text_column(rows[:, 1]))
    ):
        columns = columns[1:]
    if name is None or (_is_text_column(rows[columns[0]]) and normalize_header(name) in NAME_ROLES["label"]):
        name = next((end for end in (columns[0], columns[-1]) if _is_text_column(rows[end])), columns[0])
    if normalize_header(name) not in _NAME_WORDS and _has_fractions(rows[name]):
        raise InputError(f"{table.source} has numbers but no names. Put each row's name in the first column.")
    return name, [column for column in columns if column != name]


def _lacks_numbers(column: pl.Series) -> bool:
    return _is_text_column(column) and not _find_vector_cells(column.cast(pl.String)).any()


def _has_fractions(column: pl.Series) -> bool:
    cells = cast_to_strings(column.head(_SAMPLE_SIZE))
    fraction_count = cells.str.contains(r"^-?\d[.,]\d+(e[-+]?\d+)?$").sum()
    return fraction_count > len(cells) / 2 and _find_vector_cells(cells).all()


def _check_names(table: Table, names: pl.Series) -> None:
    if names.has_nulls():
        location = table.format_location(names.is_null().arg_true()[0])
        raise InputError(f"{location} has no name. Complete or remove the row.")
    if (is_duplicate := ~names.is_first_distinct()).any():
        row = is_duplicate.arg_true()[0]
        first_line = table.lines[(names == names[row]).arg_true()[0]]
        raise InputError(
            f"{table.format_location(row)}: {names[row]!r} already has a vector, in {table.unit} "
            f"{first_line}. Remove one of the rows."
        )


def _parse_matrix(table: Table, columns: list[str], names: pl.Series) -> tuple[np.ndarray, list[str]]:
    """Return the numbers, with NaN for an empty cell, and the table column of each matrix column."""
    components = [cells for column in columns for cells in _expand_lists(table, table.rows[column], names)]
    values = np.empty((len(components), table.rows.height), dtype=np.float32)
    for index, cells in enumerate(components):
        if not cells.dtype.is_numeric() and cells.dtype != pl.Boolean:
            column_table = replace(table, rows=cells.cast(pl.String).to_frame())
            cells = parse_numbers(column_table, cells.name, may_be_empty=False)
        values[index] = cells.cast(pl.Float32).to_numpy()
    return values.T, [cells.name for cells in components]


def _expand_lists(table: Table, cells: pl.Series, names: pl.Series) -> list[pl.Series]:
    """Split a column of lists, typed or written as [0.1, 0.2], into one column per component."""
    if cells.dtype == pl.String and cells.str.starts_with("[").any():
        cells = cells.str.extract_all(r'[^\[\],"\s]+')
    if isinstance(cells.dtype, pl.Array):
        cells = cells.arr.to_list()
    if not isinstance(cells.dtype, pl.List):
        return [cells]
    lengths = cells.list.len().fill_null(0)
    dim = lengths.sort()[len(lengths) // 2]
    if (is_ragged := lengths != dim).any():
        row = is_ragged.arg_true()[0]
        raise InputError(
            f"{table.format_location(row)}: {names[row]!r} has {lengths[row]} numbers, but most rows have "
            f"{dim}. Complete or remove the row."
        )
    return [cells.list.get(index) for index in range(dim)]
