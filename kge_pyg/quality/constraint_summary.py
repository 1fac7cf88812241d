"""Each relation's learned constraints, in words and with their confidences."""

from typing import Any

import numpy as np

from kge_pyg.data.storage import GraphStorage
from kge_pyg.evidence.constraints import Constraints

_MIN_FACT_COUNT = 5
_MIN_IMPLIED_PROBABILITY, _MAX_MIRRORED_SHARE = 0.5, 0.03
_MIN_KIND_SHARE = 0.5
_MAX_LISTED_IMPLICATIONS = 3


def summarize_constraints(graph: GraphStorage, triples: np.ndarray) -> list[dict[str, Any]]:
    """Return a row for each relation of the distinct `triples` that has enough facts, largest first."""
    constraints = Constraints(triples, graph.entities.type_ids, graph.num_relations)
    counts, links, relations = constraints.cardinalities, constraints.links, np.arange(graph.num_relations)
    names, sizes = graph.relations.names, (links.fact_counts - links.loop_counts).clip(min=1)
    types = np.arange(2 * graph.num_relations)
    single_shares = 1 - counts.count_queries(types, 2) / counts.query_counts.clip(min=1)
    is_one_valued, mirrored_shares = (
        constraints.find_one_valued_types(),
        links.count_overlaps(relations, relations, 1) / sizes,
    )

    implications: dict[int, list[str]] = {}
    premises, conclusions, is_inverse = links.list_implications(_MIN_IMPLIED_PROBABILITY)
    shares = links.count_overlaps(premises, conclusions, is_inverse) / sizes[premises]
    for premise, conclusion, inverse, share in zip(
        premises.tolist(), conclusions, is_inverse, shares, strict=True
    ):
        text = (
            "symmetric"
            if premise == conclusion
            else f"implies {'the inverse of ' * int(inverse)}{names[conclusion]}"
        )
        implications.setdefault(premise, []).insert(
            0 if premise == conclusion else len(premises), f"{text} ({share:.0%})"
        )

    kinds, rows = _describe_kinds(graph, constraints), []
    for relation in np.argsort(-links.fact_counts, kind="stable").tolist():
        if links.fact_counts[relation] < _MIN_FACT_COUNT:
            break
        rules = [
            f"one {end} ({single_shares[2 * relation + side]:.0%})"
            for side, end in enumerate(("tail", "head"))
            if is_one_valued[2 * relation + side]
        ]
        rules += implications.get(relation, [])[:_MAX_LISTED_IMPLICATIONS]
        if mirrored_shares[relation] <= _MAX_MIRRORED_SHARE:
            rules.append(f"asymmetric ({1 - mirrored_shares[relation]:.0%})")
        if links.loop_compatibility[relation] < 1:
            loop_count = links.loop_counts[relation]
            rules.append(f"no loops (except {loop_count})" if loop_count else "no loops")
        rows.append(
            {
                "relation": names[relation],
                "facts": int(links.fact_counts[relation]),
                "heads": kinds[2 * relation],
                "tails": kinds[2 * relation + 1],
                "constraints": rules,
            }
        )
    return rows


def _describe_kinds(graph: GraphStorage, constraints: Constraints) -> list[str | None]:
    """Return for each role its entities' commonest type or, without one, their commonest other role."""
    typed_graph, pairs, type_ids = (
        constraints.graph,
        constraints.cardinalities.role_pairs,
        graph.entities.type_ids,
    )
    kinds: list[str | None] = []
    for role in range(2 * graph.num_relations):
        groups = typed_graph.type_groups[slice(*typed_graph.type_indptr[role : role + 2])]
        declared, counts = np.unique(type_ids[typed_graph.group_entity[groups]], return_counts=True)
        span = slice(*pairs.indptr[role : role + 2])
        shares = pairs.both_counts[span] * (pairs.role[span] != role) / max(1, pairs.holder_counts[role])
        if len(groups) and declared[counts.argmax()] >= 0:
            kinds.append(
                f"{graph.entities.type_names[declared[counts.argmax()]]} ({counts.max() / len(groups):.0%})"
            )
        elif shares.max(initial=0) >= _MIN_KIND_SHARE:
            relation, side = divmod(int(pairs.role[span][shares.argmax()]), 2)
            kinds.append(
                f"{('heads', 'tails')[side]} of {graph.relations.names[relation]} ({shares.max():.0%})"
            )
        else:
            kinds.append(None)
    return kinds
