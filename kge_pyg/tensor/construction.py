"""Build a sparse tensor with named members from a table or a graph."""

import logging
import re
from typing import Any

import numpy as np
import polars as pl

from kge_pyg.data.graph import KnowledgeGraph
from kge_pyg.data.inputs import convert_to_graph
from kge_pyg.data.options import FileOptions, GraphOptions
from kge_pyg.data.pyg_detection import get_pyg_splits
from kge_pyg.data.readers.header_words import FACT_WORDS, WEIGHT_WORDS, find_column, infer_header_roles
from kge_pyg.data.readers.polarity import find_polarity_columns, parse_polarity
from kge_pyg.data.readers.spellings import index_names
from kge_pyg.errors import InputError, format_option
from kge_pyg.files import (
    Table,
    convert_to_table,
    infer_header,
    is_path,
    is_rdf_file,
    normalize_header,
    parse_numbers,
)
from kge_pyg.files.atomic import expand_path
from kge_pyg.files.summary_rows import drop_total_rows
from kge_pyg.options import get_changed_options

from .decomposition import Mode
from .labels import attach_mode_labels
from .options import DecomposeOptions
from .sparse import SparseTensor, group_cells
from .time_column import TIME_WORDS, build_time_mode, find_time_column, has_time_header

logger = logging.getLogger(__name__)

_HEADER_WORDS = {*FACT_WORDS, *TIME_WORDS, "count", "amount", "sender", "receiver", "document", "word"}
_EXPLICIT_TRUTH_HEADER = re.compile(r".*(verdict|truth)|(is)?(true|accepted)")


def build_tensor(data: Any, options: DecomposeOptions) -> tuple[SparseTensor, list[Mode]]:
    """Sum the value of each row, or 1, into the cell that its mode columns select.

    A cell is missing if none of its rows has a value.
    """
    table = _read_table(data, options)
    columns = [table.find_column(column) for column in options.mode_columns]
    value_column = None if options.value is None else table.find_column(options.value)
    used_columns = [*columns, value_column] if value_column else columns
    if len(set(used_columns)) < len(used_columns):
        raise InputError(f"The modes and the value must be distinct columns, got {', '.join(used_columns)}.")
    if value_column:
        table = drop_total_rows(table, columns, value_column)
    table = _drop_false_rows(table, used_columns, options.truth)
    if table.rows.is_empty():
        raise InputError(f"{table.source} has no rows to decompose. Give one for each event or cell.")
    values = np.ones(table.rows.height)
    if value_column:
        table, values = _parse_values(table, columns, value_column, options.nonnegative)
    table.require_values(**{f"entry for {column}": column for column in columns})

    time_column = find_time_column(table, columns, options)
    modes, indices = [], []
    for column in columns:
        if column == time_column:
            mode, index = build_time_mode(table, column, options)
        else:
            members, index = index_names(table.rows[column], table.source)
            mode = Mode(column, members)
        modes.append(mode)
        indices.append(index)
    if options.names:
        modes = attach_mode_labels(modes, table, options)
    return _sum_cells(indices, values, [len(mode.members) for mode in modes], table.source), modes


def _read_table(data: Any, options: DecomposeOptions) -> Table:
    file_options = get_changed_options(options, FileOptions)
    is_graph_path = is_path(data) and (is_rdf_file(data) or expand_path(data).is_dir())
    if is_graph_path or isinstance(data, KnowledgeGraph) or get_pyg_splits(data):
        graph = convert_to_graph(data, GraphOptions(**file_options))
        return convert_to_table(graph.merged().to_frame(), name="The graph")
    columns = [*options.mode_columns, *([] if options.value is None else [str(options.value)])]
    header_words = _HEADER_WORDS | {column for column in columns if not column.isdecimal()}
    table = convert_to_table(data, header_words=header_words, min_columns=len(columns), **file_options)
    if options.header is not None or table.has_header or not is_path(data):
        return table
    return table.promote_header() if has_time_header(table) else infer_header(table, header_words)


def _drop_false_rows(table: Table, used_columns: list[str], truth: str | int | None) -> Table:
    """Drop the rows that are negated, rejected or have a confidence of 0 in a column that is not used."""
    if str(truth).lower() == "none" and truth is not None:
        return table
    columns = find_polarity_columns(table, used_columns)
    if truth is not None:
        column = table.find_column(truth)
        columns = {column: columns.get(column, "truth")}
    elif "relation" not in infer_header_roles(table.rows.drop(*columns).columns):
        # In a table of events, a label of 0 may as well mean "normal" or "did not click".
        for column, kind in columns.items():
            is_vague = kind == "truth" and not _EXPLICIT_TRUTH_HEADER.fullmatch(normalize_header(column))
            if is_vague and not parse_polarity(table, {column: kind}).all():
                raise InputError(
                    f"{table.source}: column {column} may mark rows as false. Pass "
                    f"{format_option('truth', column)} to skip them, or {format_option('truth', 'none')}."
                )
    is_kept = parse_polarity(table, columns).fill_null(True)
    unused_columns = [column for column in table.rows.columns if column not in used_columns]
    if confidence := find_column(unused_columns, [word for word in WEIGHT_WORDS if word != "score"]):
        is_kept &= ~table.rows[confidence].str.contains(r"^0([.,]0*)?\s*%?$").fill_null(False)
    if not is_kept.all():
        logger.warning(
            "%s: %s rows are marked as false, and are skipped. %s keeps them.",
            *(table.source, f"{(~is_kept).sum():,}", format_option("truth", "none")),
        )
    return table.filter_rows(is_kept)


def _parse_values(
    table: Table, columns: list[str], column: str, nonnegative: bool
) -> tuple[Table, np.ndarray]:
    """Return the rows that affect the tensor, and their values. A missing value is NaN."""
    values = parse_numbers(table, column)
    if nonnegative and (values < 0).any():
        row = (values < 0).arg_true()[0]
        raise InputError(
            f"{table.format_location(row)}: the value {values[row]:g} is negative. "
            f"Omit {format_option('nonnegative')}."
        )
    is_kept = values.fill_null(0) != 0
    if not is_kept.any():
        raise InputError(f"Column {column} of {table.source} has no nonzero value. Select another, or none.")
    if values.has_nulls():
        has_members = table.rows[columns].select(pl.all_horizontal(pl.all().is_not_null())).to_series()
        keys = table.rows[columns].to_struct()
        is_observed = keys.is_in(keys.filter(values == 0).implode())
        is_kept |= values.is_null() & has_members & ~is_observed
        logger.warning(
            "%s: %s rows have no value. A cell with no other row is masked.",
            *(table.source, f"{values.null_count():,}"),
        )
    return table.filter_rows(is_kept), values.filter(is_kept).to_numpy()


def _sum_cells(indices: list[np.ndarray], values: np.ndarray, shape: list[int], source: str) -> SparseTensor:
    first_rows, cells = group_cells(indices)
    sums, is_missing = np.bincount(cells, np.nan_to_num(values)), np.bincount(cells, ~np.isnan(values)) == 0
    if not sums.any():
        raise InputError(f"The values in {source} sum to 0 in every cell.")
    nonzero_indices, missing_indices = (
        np.stack([index[first_rows[mask]] for index in indices], dtype=np.int32)
        for mask in (sums != 0, is_missing)
    )
    return SparseTensor(nonzero_indices, sums[sums != 0], shape, missing_indices)
