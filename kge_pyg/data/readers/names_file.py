"""The ids, labels, types and descriptions in a names file, or in the sheets of names in a workbook."""

import logging
import math
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from kge_pyg.data.storage import GraphStorage
from kge_pyg.data.triples import SPLITS, create_empty_triples
from kge_pyg.data.vocabulary import Vocabulary
from kge_pyg.errors import InputError
from kge_pyg.files import (
    PathLike,
    Table,
    convert_to_table,
    extract_table,
    find_header_row,
    infer_header,
    is_path,
    is_rdf_file,
    is_row_counter,
    read_nonempty_sheets,
)

from .entity_types import split_type_cells, unify_type_spellings
from .header_words import (
    DESCRIPTION_WORDS,
    ID_WORDS,
    LABEL_WORDS,
    NAME_ROLES,
    NAME_WORDS,
    RELATION_WORDS,
    TYPE_WORDS,
    find_column,
    get_header_word,
    infer_header_roles,
    is_neo4j_header,
    split_header_tokens,
)
from .id_spaces import get_id_kind
from .labels import NameScope, attach_names, check_names_match

logger = logging.getLogger(__name__)

# The last words of headers such as "Drug code" or "Full name".
_SUFFIXES = {
    "id": (*ID_WORDS, "code"),
    "label": LABEL_WORDS,
    "type": TYPE_WORDS,
    "description": DESCRIPTION_WORDS,
}
_HEADER_HINTS = [f"*{word}" for words in _SUFFIXES.values() for word in words]
_REMARK_PATTERN = r"(?i)^(ok|okay|yes|no|done|checked|verified|todo|tbd|unsure|check .*|.*\?)$"


def attach_name_files[G: GraphStorage](graph: G, paths: Any, encoding: str | None, language: str = "en") -> G:
    """Attach the labels, types and descriptions of one or more tables or RDF files."""
    for path in [paths] if is_path(paths) else paths:
        for names, scope, source in _read_name_sources(path, graph, encoding, language):
            check_names_match(graph, names, source)
            graph = attach_names(graph, names, source, scope)
    return graph


def attach_entity_names(entities: Vocabulary, paths: Any, encoding: str | None) -> Vocabulary:
    """As `attach_name_files`, for entities that belong to no graph."""
    splits = dict.fromkeys(SPLITS, create_empty_triples())
    graph = GraphStorage(entities, Vocabulary([], kind="relation"), splits)
    return attach_name_files(graph, paths, encoding).entities


def read_names(path: PathLike, graph: GraphStorage, encoding: str | None) -> tuple[pl.DataFrame, NameScope]:
    """Return a table's names. A sheet that names only relations is omitted if there are other sheets."""
    parts = [_extract_names(table, graph) for table in _read_name_tables(path, graph, encoding)]
    others = [names for names, scope in parts if scope != "relations"]
    return (pl.concat(others, how="diagonal"), "either") if others else parts[0]


def _read_name_sources(
    path: PathLike, graph: GraphStorage, encoding: str | None, language: str
) -> Iterable[tuple[pl.DataFrame, NameScope, str]]:
    if is_path(path) and is_rdf_file(path):
        from .rdf import read_rdf_facts

        file = Path(path).expanduser()
        facts = read_rdf_facts(file, encoding=encoding, language=language, literals=False, type_facts=True)
        return [(facts.names, "all", str(path))]
    return [
        (*_extract_names(table, graph), table.source) for table in _read_name_tables(path, graph, encoding)
    ]


def _read_name_tables(path: PathLike, graph: GraphStorage, encoding: str | None) -> list[Table]:
    """Return the file's table; of a workbook, the sheets that have ids of the graph and are not its facts."""
    sheets = read_nonempty_sheets(path) if is_path(path) else []
    if not sheets:  # Rows may end in any number of aliases.
        return [convert_to_table(path, header_words=NAME_WORDS, allow_ragged=True, encoding=encoding)]
    known_ids = _get_known_ids(graph).implode()
    sheets = [cells for cells in sheets if not _holds_facts(cells.rows, graph)]
    if not sheets:
        raise InputError(f"{path} holds facts, but no names. Add a sheet with the columns id and name.")
    # If no sheet has an id of the graph, all are kept for an error message with examples.
    sheets = [
        cells for cells in sheets if any(column.is_in(known_ids).any() for column in cells.rows)
    ] or sheets
    with_header = [cells for cells in sheets if find_header_row(cells.rows, NAME_WORDS) is not None]
    if not with_header and len(sheets) > 1:
        raise InputError(f"Cannot infer which sheet of {path} holds names. Name its columns id and name.")
    tables = [
        extract_table(cells, header_words=NAME_WORDS, allow_ragged=True) for cells in with_header or sheets
    ]
    logger.info("Read names from %s.", " and ".join(table.source for table in tables))
    return tables


def _extract_names(table: Table, graph: GraphStorage) -> tuple[pl.DataFrame, NameScope]:
    if table.rows.is_empty() or table.rows.width < 2:
        raise InputError(
            f"{table.source} needs a row for each id, with its label or type in a second column."
        )
    if not table.has_header and (is_neo4j_header(table.rows.row(0)) or _is_name_header(table.rows.row(0))):
        table = table.promote_header()
    table = infer_header(table, NAME_WORDS, _HEADER_HINTS, _get_known_ids(graph))
    roles = _find_name_roles(table, graph)
    table.require_values(id=roles["id"])
    names = pl.DataFrame({role: table.rows[column] for role, column in roles.items()})
    if "type" in roles:
        names = names.with_columns(type=split_type_cells(names["type"])).explode("type")
        names = unify_type_spellings(names, ["type"])
    names = _restrict_to_id_space(
        names, graph, get_id_kind(roles["id"]) or get_id_kind(Path(table.source).name)
    )
    return names, "relations" if get_header_word(roles["id"]) in RELATION_WORDS else "either"


def _is_name_header(cells: tuple[str | None, ...]) -> bool:
    """Whether `cells` name an id column and another role. In a dictionary, such words are labels too."""
    names = [cell for cell in cells if cell]
    roles = [role for role, words in NAME_ROLES.items() if find_column(names, words)]
    return "id" in roles and len(roles) >= max(2, min(len(names), 3))


def _restrict_to_id_space(names: pl.DataFrame, graph: GraphStorage, id_kind: str | None) -> pl.DataFrame:
    """Make the ids under a header such as movieId match only the entities of the type movie."""
    entities = graph.entities
    if not entities.shared_ids or id_kind not in entities.type_names:
        return names
    ids = [entities.qualify_name(name, id_kind) for name in names["id"]]
    indices = entities.find_indices(ids)
    is_kept = (indices < 0) | (entities.type_ids[indices] == entities.type_names.index(id_kind))
    return names.with_columns(id=pl.Series(ids, dtype=pl.String)).filter(is_kept)


def _get_known_ids(graph: GraphStorage) -> pl.Series:
    return pl.Series(graph.entities.ids + graph.relations.names, dtype=pl.String)


def _holds_facts(rows: pl.DataFrame, graph: GraphStorage) -> bool:
    """Whether two columns hold entities, unless the sheet is like id, name, parent, with no relations."""

    def count_columns_of(names: list[str]) -> int:
        values = pl.Series(names, dtype=pl.String).implode()
        return sum(2 * column.is_in(values).sum() > column.count() for column in rows)

    if count_columns_of(graph.entities.ids) < 2:
        return False
    if count_columns_of(graph.relations.names) or (header_row := find_header_row(rows, NAME_WORDS)) is None:
        return True
    return {"head", "tail"} <= infer_header_roles([cell for cell in rows.row(header_row) if cell]).keys()


def _find_name_roles(table: Table, graph: GraphStorage) -> dict[str, str]:
    rows, known_ids = table.rows, _get_known_ids(graph).implode()
    match_counts = {column.name: column.drop_nulls().unique().is_in(known_ids).sum() for column in rows}
    # A table of nodes often has several kinds of id, and the edges show which one they use.
    preferred = _find_named_column(rows.columns, "id") or rows.columns[0]
    roles = {"id": max([preferred, *rows.columns], key=match_counts.__getitem__)}
    unassigned = [column for column in rows.columns if column != roles["id"]]
    label = _find_label_column(table, unassigned)
    if table.has_header and (description := _find_named_column(unassigned, "description")):
        roles["description"] = description
        if label == description:  # It is also the label only if there is no other.
            others = [column for column in unassigned if column != description]
            label = _find_named_column(others, "label") or (None if graph.entities.labels else label)
    if label:
        roles["label"] = label
        unassigned.remove(label)
    if table.has_header:
        # Beside a plain "name", a "blood type" is only a property.
        has_plain_label = label is not None and get_header_word(label) in NAME_ROLES["label"]
        type_column = _find_type_column(table, unassigned, match_suffix=not has_plain_label)
    else:
        type_column = _find_unnamed_type_column(table, unassigned, rows[roles["id"]], graph)
    if type_column:
        roles["type"] = type_column
    if table.has_header and any(get_header_word(column) not in NAME_WORDS for column in roles.values()):
        choices = ", ".join(f"{column!r} as the {role}" for role, column in roles.items())
        logger.info("%s: took %s.", table.source, choices)
    return roles


def _find_label_column(table: Table, unassigned: list[str]) -> str | None:
    """Use the header; else, unless there is a plain "type", the first column that is no row index."""
    if plain := find_column(unassigned, NAME_ROLES["label"]):
        return plain
    named = _find_named_column(unassigned, "label")
    if find_column(unassigned, NAME_ROLES["type"]):
        return named or find_column(unassigned, ["description"])
    others = [column for column in unassigned if column != _find_named_column(unassigned, "type")]
    first = min(others, key=lambda column: _is_row_index(table.rows[column]), default=None)
    has_more_values = named and first and table.rows[first].count() > table.rows[named].count()
    return first if has_more_values else named or first


def _find_type_column(table: Table, unassigned: list[str], *, match_suffix: bool) -> str | None:
    if (
        named := _find_named_column(unassigned, "type")
        if match_suffix
        else find_column(unassigned, NAME_ROLES["type"])
    ):
        return named
    column = find_column(unassigned, ["label"])  # Beside a name, Neo4j's "label" is a type.
    return column if column and _is_categorical(table.rows[column]) else None


def _find_unnamed_type_column(
    table: Table, unassigned: list[str], ids: pl.Series, graph: GraphStorage
) -> str | None:
    candidates = [column for column in unassigned[:3] if not _is_row_index(table.rows[column])]
    for column in candidates:
        if _is_categorical(table.rows[column]) and _holds_types(table.rows[column], ids, graph):
            return column
    if candidates:
        logger.warning(
            "%s: column %s does not look like types, and is ignored. If it holds types, add the header "
            "id, name, type.",
            table.source,
            candidates[0],
        )
    return None


def _holds_types(cells: pl.Series, ids: pl.Series, graph: GraphStorage) -> bool:
    """Whether most entities have a value, and entities in the same role tend to have the same one."""
    values = split_type_cells(cells).list.first()
    indices = graph.entities.find_indices(ids, values)
    rows = pl.DataFrame({"entity": indices, "value": values}).filter(indices >= 0)
    rows = rows.unique("entity", keep="first")
    if 2 * rows["value"].count() <= rows.height or values.str.contains(_REMARK_PATTERN).any():
        return False
    rows = rows.drop_nulls()
    heads, relations, tails = graph.get_all_triples().T
    memberships = {"entity": np.concatenate([heads, tails]), "role": np.concatenate([relations, ~relations])}
    by_role = _measure_agreement(pl.DataFrame(memberships).unique().join(rows, on="entity"))
    by_chance = _measure_agreement(rows.with_columns(role=0))
    if by_role is None or by_chance in (None, 1):  # There is no evidence, but a type is rarely a phrase.
        return not rows["value"].str.contains(r" .* ").all()
    kappa = (by_role - by_chance) / (1 - by_chance)
    return kappa >= np.clip(2 / math.sqrt(rows.height), 0.15, 0.45)  # Its noise shrinks with the sample.


def _measure_agreement(rows: pl.DataFrame) -> Any:
    """Return the probability that two entities of one role have the same value, or None with no such two."""
    counts = rows.group_by("role", "value").agg(count=pl.len().cast(pl.Float64))
    count = pl.col("count")
    roles = counts.group_by("role").agg(size=count.sum(), pairs=(count * (count - 1)).sum())
    roles = roles.filter(pl.col("size") > 1)
    return (roles["pairs"] / (roles["size"] - 1) / roles["size"].sum()).sum() if roles.height else None


def _is_categorical(cells: pl.Series) -> bool:
    return cells.n_unique() <= max(20, len(cells) // 2)


def _is_row_index(cells: pl.Series) -> bool:
    return len(cells) > 1 and is_row_counter(cells.drop_nulls())


def _find_named_column(columns: list[str], role: str) -> str | None:
    """Return the column with a usual name for `role`, or else one that ends like drug_id or "Drug id"."""
    suffixed = (column for column in columns if set(split_header_tokens(column)[-1:]) & set(_SUFFIXES[role]))
    return find_column(columns, NAME_ROLES[role]) or next(suffixed, None)
