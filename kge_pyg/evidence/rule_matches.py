"""The rules that reach one answer, each with the facts that satisfy its body."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from kge_pyg.evidence.constant_rules import (
    CANDIDATE,
    PSEUDO_COUNT,
    SUPPORT,
    match_anchor_rules,
    match_answer_rules,
)
from kge_pyg.evidence.features import GraphEvidence
from kge_pyg.evidence.path_rules import ENTITY, PREVIOUS, PathRules, match_path_rules
from kge_pyg.evidence.rule_scores import RuleScores
from kge_pyg.evidence.typed_graph import TypedGraph, outer_kernel

_SAMPLED_QUERIES, _MIN_LISTED_SUPPORT = 2000, 3


class RuleMatch(NamedTuple):
    """A rule's counts, and a path from the anchor or the answer that satisfies its body."""

    family: str  # the prefix of its features' names
    entities: tuple[int, ...]
    edge_types: tuple[int, ...]
    support: int
    match_count: int
    confidence: float


def find_rule_matches(evidence: GraphEvidence, anchor: int, query_type: int, answer: int) -> list[RuleMatch]:
    """Return the rules that make up the features of `answer` for one query."""
    graph, rules, mined, matches = evidence.graph, evidence.rules, evidence.mined_rules, []
    with evidence.borrow_buffers() as buffers:
        for family, subject in (("anchor_rule", anchor), ("answer_rule", answer)):
            count = _match_rules(graph, rules, anchor, query_type, family == "anchor_rule", buffers)
            rows = buffers.constant_matches.rows[:count]
            for _, group, support, match_count in rows[rows[:, CANDIDATE] == answer].tolist():
                path = (subject, int(graph.group_entity[group])), (int(graph.group_type[group]) ^ 1,)
                matches.append(
                    RuleMatch(family, *path, support, match_count, support / (match_count + PSEUDO_COUNT))
                )

        first_rule, rule_count = (
            rules.indptr[query_type],
            rules.indptr[query_type + 1] - rules.indptr[query_type],
        )
        offsets, rows = buffers.path_matches.offsets[: rule_count + 2], buffers.path_matches.rows
        for row in 1 + np.flatnonzero(rows[1 : offsets[-1], ENTITY] == answer):
            rule = first_rule + np.searchsorted(offsets, row, side="right") - 2
            if (source := rules.source[rule]) >= 0:
                entities = [answer]
                while row:
                    row = rows[row, PREVIOUS]
                    entities.insert(0, int(rows[row, ENTITY]))
                body = tuple(mined.bodies[source, 1 : len(entities)].tolist())
                counts = int(mined.support[source]), int(mined.match_count[source])
                matches.append(
                    RuleMatch("path", tuple(entities), body, *counts, float(rules.confidence[rule]))
                )
    return matches


def sample_anchor_rules(
    evidence: GraphEvidence, relations: Sequence[int]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the anchor rules of sampled queries of `relations`, by default all, with their counts.

    Returns:
        Rows of (query type, answer, the body's edge type, the body's entity), supports and match counts.
    """
    graph, parts = evidence.graph, [np.zeros((0, 6), np.int64)]
    groups = np.flatnonzero(np.isin(graph.group_type // 2, relations) | (not relations))
    with evidence.borrow_buffers() as buffers:
        for group in np.random.default_rng(0).permutation(groups)[:_SAMPLED_QUERIES]:
            anchor, query_type = int(graph.group_entity[group]), int(graph.group_type[group])
            count = _match_rules(graph, evidence.rules, anchor, query_type, True, buffers)
            rows = buffers.constant_matches.rows[:count]
            answer, attribute, *counts = rows[rows[:, SUPPORT] >= _MIN_LISTED_SUPPORT].T
            body = graph.group_type[attribute] ^ 1, graph.group_entity[attribute]
            is_trivial = (body[0] == query_type) & (body[1] == answer)
            parts.append(
                np.column_stack([np.full(len(answer), query_type), answer, *body, *counts])[~is_trivial]
            )
    rows = np.concatenate(parts)
    return rows[:, :4], rows[:, 4], rows[:, 5]


@outer_kernel
def _match_rules(
    graph: TypedGraph,
    rules: PathRules,
    anchor: int,
    query_type: int,
    is_first_call: bool,
    buffers: RuleScores,
) -> int:
    """Match the path rules and the anchor rules in the first call, and the answer rules in the second."""
    if is_first_call:
        match_path_rules(graph, rules, anchor, query_type, buffers.path_matches)
        return match_anchor_rules(graph, anchor, query_type, buffers.constant_matches)
    return match_answer_rules(graph, anchor, query_type, buffers.constant_matches)
