"""The precision of a graph, estimated from a sample of its triples that people have judged."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from kge_pyg.data.graph import KnowledgeGraph
from kge_pyg.data.options import TableOptions
from kge_pyg.data.readers.columns import find_roles
from kge_pyg.data.readers.graph_reader import GraphReader
from kge_pyg.data.readers.header_words import find_column
from kge_pyg.data.readers.spellings import find_name_indices
from kge_pyg.data.triples import TRIPLE_ROLES, build_membership_mask
from kge_pyg.errors import InputError
from kge_pyg.files import parse_verdicts
from kge_pyg.ops.ranking_metrics import compute_mean_interval

logger = logging.getLogger(__name__)

_VERDICT_WORDS = ("verdict", "label", "truth", "true", "istrue", "correct")


def estimate_precision(graph: KnowledgeGraph, judged: Any, encoding: str | None = None) -> dict[str, Any]:
    """Return the fraction of true triples among the judged ones that the graph has, with its 95% interval.

    The last verdict on a triple applies.
    """
    table = GraphReader(TableOptions(encoding=encoding)).read_table(judged)
    if table.rows.width < 4 or table.rows.is_empty():
        raise InputError(
            f"{table.source} has no verdicts. Give a head, relation, tail and yes or no for each."
        )
    column = find_column(table.rows.columns, _VERDICT_WORDS) or table.rows.columns[-1]
    roles = find_roles(replace(table, rows=table.rows.drop(column)), {})
    if "relation" not in roles:
        raise InputError(f"{table.source} has no column for the relation. Add one.")
    verdicts = parse_verdicts(table, roles["head"], roles["relation"], roles["tail"], column)
    verdicts = verdicts.unique(TRIPLE_ROLES, keep="last", maintain_order=True)
    if verdicts.is_empty():
        raise InputError(f"{table.source} has no verdict in its column {column}. Write yes or no there.")

    vocabularies = zip(TRIPLE_ROLES, (graph.entities, graph.relations, graph.entities), strict=True)
    columns = [find_name_indices(verdicts[role], pl.Series(items.names)) for role, items in vocabularies]
    triples = np.stack(columns, axis=1)
    for index in (0, 2):
        graph.resolve_shared_ids(triples, index, verdicts[TRIPLE_ROLES[index]].to_list())
    is_present = triples.min(axis=1) >= 0
    is_present[is_present] = build_membership_mask(triples[is_present], graph.get_all_triples())
    if not is_present.any():
        raise InputError(
            f"The graph has none of the triples of {table.source}, such as {verdicts.row(0)[:3]}."
        )
    if absent_count := int((~is_present).sum()):
        logger.warning("%s judged triples are not in the graph, and do not count.", f"{absent_count:,}")
    is_true = verdicts["verdict"].to_numpy()[is_present].astype(float)
    return {
        "judged": len(is_true),
        "precision": float(is_true.mean()),
        "precision_interval": compute_mean_interval(is_true),
    }
