"""Rules and paths as text, by label, and tables of rules."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from kge_pyg.data.graph import KnowledgeGraph
from kge_pyg.data.vocabulary import Vocabulary
from kge_pyg.evidence.path_rules import MinedRules

if TYPE_CHECKING:
    import polars as pl

_VARIABLES = "ABCDEFG"


def build_path_rule_table(
    graph: KnowledgeGraph, rules: MinedRules, relations: Sequence[int] = (), top: int | None = None
) -> pl.DataFrame:
    """Return `build_rule_table` of path rules."""

    def format_rule(query_type: int, *body: int) -> str:
        return format_path_rule(graph, query_type, body)

    columns = rules.bodies, rules.support, rules.match_count, rules.confidence
    return build_rule_table(graph, format_rule, *columns, relations, top)


def build_rule_table(
    graph: KnowledgeGraph,
    format_rule: Callable[..., str],
    bodies: np.ndarray,
    support: np.ndarray,
    match_count: np.ndarray,
    confidence: np.ndarray,
    relations: Sequence[int],
    top: int | None,
) -> pl.DataFrame:
    """Return the table of `Model.rules`: the `top` most confident rules of `relations`, by default all.

    Each row of `bodies` holds the arguments of `format_rule`, with the query type first, padded with -1.
    """
    import polars as pl

    order = np.lexsort([-support, -confidence])
    order = order[np.isin(bodies[order, 0] // 2, relations) | (not relations)]
    indices: dict[str, int] = {}  # A rule may be found from both sides, or for several queries.
    for index in order.tolist():
        indices.setdefault(format_rule(*(value for value in bodies[index].tolist() if value >= 0)), index)
        if len(indices) == top:
            break
    rows = list(indices.values())
    return pl.DataFrame(
        [
            pl.Series("confidence", confidence[rows], pl.Float64),
            pl.Series("support", support[rows], pl.Int64),
            pl.Series("matches", match_count[rows], pl.Int64),
            pl.Series(
                "relation", [graph.relations.names[value // 2] for value in bodies[rows, 0]], pl.String
            ),
            pl.Series("rule", list(indices), pl.String),
        ]
    )


def format_path_rule(graph: KnowledgeGraph, query_type: int, body: Sequence[int]) -> str:
    """Return a path rule, with X as the head of the implied fact and Y as its tail."""
    if query_type & 1:
        body = reverse_path(body)
    variables = ["X", *_VARIABLES[: len(body) - 1], "Y"]
    return f"{format_path(graph, 'XY', [query_type & ~1])} if {format_path(graph, variables, body)}"


def format_constant_rule(
    graph: KnowledgeGraph, edge_type: int, entity: int, body_type: int, body_entity: int
) -> str:
    """Return the rule that X has an edge of `edge_type` to `entity`, if it has the body's edge."""
    head, body = (
        format_path(graph, ["X", get_display_name(graph.entities, target)], [own_type])
        for own_type, target in ((edge_type, entity), (body_type, body_entity))
    )
    return f"{head} if {body}"


def format_path(graph: KnowledgeGraph, names: Sequence[str], edge_types: Sequence[int]) -> str:
    """Return text such as `a -[r]-> b <-[s]- c`. Edge types are those of `TypedGraph`."""
    parts = [names[0]]
    for edge_type, name in zip(edge_types, names[1:], strict=True):
        relation = get_display_name(graph.relations, edge_type >> 1)
        parts += [f"<-[{relation}]-" if edge_type & 1 else f"-[{relation}]->", name]
    return " ".join(parts)


def reverse_path(edge_types: Sequence[int]) -> tuple[int, ...]:
    """Return the edge types of the same path from its other end."""
    return tuple(edge_type ^ 1 for edge_type in reversed(edge_types))


def get_display_name(vocabulary: Vocabulary, index: int) -> str:
    """Return the label of an entity or relation, or its id if it has none."""
    return (vocabulary.labels[index] if vocabulary.labels else None) or vocabulary.names[index]
