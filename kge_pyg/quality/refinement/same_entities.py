"""Same-entity links: the names of their relation, the table of `find_duplicates`, and their groups."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from kge_pyg.data.vocabulary import get_local_name
from kge_pyg.files import Table, get_format_suffix, is_path, normalize_header

_SAME_WORDS = ("sameas", "sameentity", "sameent")
_PAIR_COLUMNS = ("first", "second", "probability")


def is_same_relation(name: str) -> bool:
    """Return whether the facts of the relation `name` link two names of one entity."""
    return normalize_header(get_local_name(name)) in _SAME_WORDS


def convert_to_links(table: Table) -> Table | None:
    """Return the columns first, second, probability and rule, or None if `table` lists no duplicates."""
    if not table.has_header and table.rows.height and table.rows.row(0)[:3] == _PAIR_COLUMNS:
        table = table.promote_header()
    columns = {normalize_header(column): column for column in table.rows.columns}
    if not columns.keys() >= set(_PAIR_COLUMNS) or columns.keys() & {"rule", "relation"}:
        return None
    rows = table.rows.select(**{name: columns[name] for name in _PAIR_COLUMNS})
    return replace(table, rows=rows.with_columns(rule=pl.lit("same as")))


def is_empty_result(source: Any) -> bool:
    """Return whether `source` is a JSON Lines file with no row, which has no columns to identify it by."""
    if not is_path(source) or get_format_suffix(source) != ".jsonl":
        return False
    path = Path(source).expanduser()
    return path.is_file() and not path.stat().st_size


def find_representatives(first: np.ndarray, second: np.ndarray, entity_count: int) -> np.ndarray:
    """Return the lowest index in each entity's connected component of the links from `first` to `second`."""
    links = coo_array((np.ones(len(first)), (first, second)), (entity_count, entity_count))
    components = connected_components(links, directed=False)[1]
    return np.unique(components, return_index=True)[1][components]
