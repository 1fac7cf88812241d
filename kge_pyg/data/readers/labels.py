"""Attachment of labels, types and descriptions to the entities and relations of a graph."""

import logging
from dataclasses import replace
from typing import Literal

import numpy as np
import polars as pl

from kge_pyg.data.storage import GraphStorage
from kge_pyg.data.vocabulary import TYPE_SEPARATOR, Vocabulary
from kge_pyg.errors import InputError

from .entity_types import rank_types
from .spellings import find_name_indices

logger = logging.getLogger(__name__)

type NameScope = Literal["entities", "relations", "either", "all"]

_NAME_SCHEMA = {"id": pl.String, "label": pl.String, "type": pl.String, "description": pl.String}
_EXAMPLE_COUNT = 3


def attach_names[G: GraphStorage](graph: G, names: pl.DataFrame, source: str, scope: NameScope) -> G:
    """Attach the columns of `names` to the items in `scope` whose ids match. Other rows are ignored."""
    names = _complete_columns(names)
    entity_indices, relation_indices = _match_ids(graph.entities, names), _match_ids(graph.relations, names)
    if scope == "either":
        # If entities and relations are both numbered, an id is a relation only in a file of relations.
        is_relation_file = (relation_indices >= 0).all() and graph.num_entities > graph.num_relations
        scope = "relations" if is_relation_file else "all"
        if not is_relation_file:
            relation_indices = relation_indices.set(entity_indices >= 0, -1)
    entities, relations = graph.entities, graph.relations
    if scope != "relations":
        entities = _update_vocabulary(entities, names.with_columns(index=entity_indices), source)
    if scope != "entities":
        relations = _update_vocabulary(relations, names.with_columns(index=relation_indices), source)
    return replace(graph, entities=entities, relations=relations)


def check_names_match(graph: GraphStorage, names: pl.DataFrame, source: str) -> None:
    """Refuse names that match nothing, and log how many entities the others cover."""
    names = _complete_columns(names)
    indices = _match_ids(graph.entities, names)
    match_count = indices.filter(indices >= 0).n_unique()
    if not match_count and (_match_ids(graph.relations, names) < 0).all():
        raise InputError(
            f"No id in {source} is in the graph. It has {_format_examples(names['id'].to_list())}; "
            f"the graph has {_format_examples(graph.entities.names)}. Use the same ids in both files."
        )
    if 0 < match_count < graph.num_entities:
        logger.info("%s names %s of the %s entities.", source, f"{match_count:,}", f"{graph.num_entities:,}")


def _complete_columns(names: pl.DataFrame) -> pl.DataFrame:
    return pl.concat([pl.DataFrame(schema=_NAME_SCHEMA), names], how="diagonal")


def _match_ids(vocabulary: Vocabulary, names: pl.DataFrame) -> pl.Series:
    ids = names["id"]
    if vocabulary.prefixes:
        ids = pl.Series([vocabulary.expand_prefix(name) for name in ids], dtype=pl.String)
    indices = vocabulary.find_indices(ids.to_list(), names["type"].to_list())
    # An id that differs invisibly matches only an item that no other row matches.
    unmatched_rows = np.flatnonzero(indices < 0)
    unmatched_items = np.flatnonzero(np.bincount(indices + 1, minlength=len(vocabulary) + 1)[1:] == 0)
    if len(unmatched_rows) and len(unmatched_items):
        candidates = pl.Series(vocabulary.select_items(unmatched_items).names)
        matches = find_name_indices(ids.gather(unmatched_rows), candidates)
        indices[unmatched_rows] = np.where(matches < 0, -1, unmatched_items[matches])
    return pl.Series(indices)


def _update_vocabulary(vocabulary: Vocabulary, names: pl.DataFrame, source: str) -> Vocabulary:
    names = names.filter(pl.col("index") >= 0)
    labelled = names.drop_nulls("label").unique(["index", "label"], keep="first", maintain_order=True)
    _check_labels(labelled, source)
    labels = _scatter_column(
        vocabulary.labels, labelled.unique("index", keep="first"), "label", len(vocabulary)
    )
    typed = rank_types(names.select("index", "type").drop_nulls().unique(), "index").drop("is_generic")
    if vocabulary.types is not None:  # They may distinguish shared ids, so they remain the main types.
        current = pl.DataFrame(
            {"index": range(len(vocabulary)), "type": vocabulary.types}, schema=typed.schema
        )
        typed = pl.concat([current.drop_nulls(), typed]).unique(maintain_order=True)
    is_main = pl.col("index").is_first_distinct()
    further_types = dict(vocabulary.further_types)
    for index, types in typed.filter(~is_main).group_by("index").agg("type").sort("index").rows():
        name = vocabulary.names[index]
        further_types[name] = list(dict.fromkeys([*further_types.get(name, ()), *types]))
    main_types = _scatter_column(None, typed.filter(is_main), "type", len(vocabulary))
    described = names.drop_nulls("description").unique("index", keep="first")
    descriptions = _scatter_column(vocabulary.descriptions, described, "description", len(vocabulary))
    return replace(
        vocabulary, labels=labels, types=main_types, further_types=further_types, descriptions=descriptions
    )


def _check_labels(labelled: pl.DataFrame, source: str) -> None:
    duplicates = labelled.filter(pl.col("index").is_duplicated())
    conflicts = duplicates.group_by("id", maintain_order=True).agg("label", "type")
    ambiguous = conflicts.filter(pl.col("type").list.drop_nulls().list.n_unique() > 1)
    if ambiguous.height:
        name, labels, types = ambiguous.row(0)
        raise InputError(
            f"In {source}, the id {name!r} has the labels {_format_examples(labels)} and the types "
            f"{_format_examples(types)}, and the facts do not specify the type. Add head_type and "
            f"tail_type columns, or use ids like {types[0]}{TYPE_SEPARATOR}{name}."
        )
    if conflicts.height:
        rows = conflicts.head(_EXAMPLE_COUNT).rows()
        examples = "; ".join(f"{name} is {_format_examples(labels)}" for name, labels, _ in rows)
        count = f"{conflicts.height:,}"
        logger.info("%s: %s ids have several labels, and keep the first: %s.", source, count, examples)


def _scatter_column(
    values: list[str | None] | None, updates: pl.DataFrame, column: str, size: int
) -> list[str | None] | None:
    if updates.is_empty():
        return values
    updates = updates.sort("index")
    return (
        pl.Series(values or [None] * size, dtype=pl.String)
        .scatter(updates["index"], updates[column])
        .to_list()
    )


def _format_examples(names: list[str]) -> str:
    return ", ".join(map(repr, names[:_EXAMPLE_COUNT]))
