"""The rule features of one query: its rules' matches, aggregated for each entity that they reach."""

from typing import NamedTuple

import numpy as np

from kge_pyg.evidence.constant_rules import (
    CANDIDATE,
    MATCH_COUNT,
    SUPPORT,
    ConstantMatches,
    allocate_constant_matches,
    compute_confidence,
    match_anchor_rules,
    match_answer_rules,
)
from kge_pyg.evidence.path_rules import (
    ENTITY,
    PATH_COUNT,
    Matches,
    PathRules,
    allocate_matches,
    match_path_rules,
)
from kge_pyg.evidence.typed_graph import (
    TypedGraph,
    compute_stride,
    get_entity_edge_range,
    inlined_kernel,
    inner_kernel,
)

RULE_FEATURES = (
    "path_best",  # the highest confidence of a path rule,
    "path_second",  # the second highest,
    "path_sum",  # and their sum
    "path_count_sum",  # the same, weighted by the root of each rule's number of paths
    "path_walk",  # random-walk probabilities, weighted by each rule's precision
    "path_specific",  # the highest precision divided by the number of entities that the rule reaches
    "path_rule_count",
    "path_best_of_length_1",
    "path_best_of_length_2",
    "path_best_of_greater_length",
    "anchor_rule_best",
    "anchor_rule_second",
    "anchor_rule_sum",
    "answer_rule_best",
    "answer_rule_second",
    "answer_rule_sum",
    "common_neighbors",  # the resource allocation index (Zhou et al. 2009)
)
_PATH, _PATH_COUNT_SUM, _PATH_WALK, _PATH_SPECIFIC, _PATH_RULE_COUNT = 0, 3, 4, 5, 6
_ANCHOR_RULE, _ANSWER_RULE, _COMMON_NEIGHBORS = 10, 13, 16
_PATH_CAPACITY = 1 << 12
_MAX_REACHED = 1 << 14
_MAX_DEGREE = 128  # of a common neighbor; one with more edges is uninformative


class RuleScores(NamedTuple):
    """The features of the entities that one query reaches. A thread reuses these buffers."""

    entity_row: np.ndarray  # [entities]: 0 for an entity that is not reached
    entities: np.ndarray  # [1 + capacity]: the number of rows, then each row's entity
    values: np.ndarray  # [1 + capacity, features]: row 0 is zero
    path_matches: Matches
    constant_matches: ConstantMatches


def allocate_rule_scores(graph: TypedGraph, rules: PathRules) -> RuleScores:
    """Return buffers for `accumulate_rule_scores`."""
    return RuleScores(
        np.zeros(len(graph.type_mask), np.int32),
        np.zeros(1 + _MAX_REACHED, np.int32),
        np.zeros((1 + _MAX_REACHED, len(RULE_FEATURES)), np.float32),
        allocate_matches(graph, rules, _PATH_CAPACITY),
        allocate_constant_matches(graph),
    )


@inlined_kernel
def _find_or_add_row(scores: RuleScores, entity: int) -> int:
    row = scores.entity_row[entity]
    if row == 0 and scores.entities[0] < _MAX_REACHED:
        scores.entities[0] += 1
        row = scores.entities[0]
        scores.entity_row[entity], scores.entities[row] = row, entity
    return row


@inlined_kernel
def _add_confidence(values: np.ndarray, row: int, column: int, confidence: np.float32) -> None:
    """Update the best, second and sum features that start at `column`."""
    best = values[row, column]
    values[row, column + 1] = max(values[row, column + 1], min(best, confidence))
    values[row, column] = max(best, confidence)
    values[row, column + 2] += confidence


@inner_kernel
def _add_constant_matches(scores: RuleScores, column: int, match_count: int) -> None:
    rows = scores.constant_matches.rows
    for match in range(match_count):
        confidence = compute_confidence(rows[match, SUPPORT], rows[match, MATCH_COUNT])
        _add_confidence(scores.values, _find_or_add_row(scores, rows[match, CANDIDATE]), column, confidence)


@inner_kernel
def accumulate_rule_scores(
    graph: TypedGraph, rules: PathRules, anchor: int, query_type: int, scores: RuleScores
) -> None:
    """Replace the contents of `scores` with the features of one query."""
    values, matches = scores.values, scores.path_matches
    for row in range(1, 1 + scores.entities[0]):
        scores.entity_row[scores.entities[row]] = 0
        for column in range(values.shape[1]):
            values[row, column] = 0
    scores.entities[0] = 0

    match_path_rules(graph, rules, anchor, query_type, matches)
    for rule in range(rules.indptr[query_type], rules.indptr[query_type + 1]):
        offset, confidence = rule - rules.indptr[query_type], rules.confidence[rule]
        start, stop = matches.offsets[offset + 1], matches.offsets[offset + 2]
        if confidence == 0 or start == stop:
            continue
        precision, length_column = rules.walk_precision[rule], _PATH_RULE_COUNT + min(rules.length[rule], 3)
        specific = precision / np.float32(stop - start)
        for match in range(start, stop):
            row = _find_or_add_row(scores, matches.rows[match, ENTITY])
            _add_confidence(values, row, np.int64(_PATH), confidence)
            values[row, _PATH_COUNT_SUM] += confidence * np.sqrt(np.float32(matches.rows[match, PATH_COUNT]))
            values[row, _PATH_WALK] += precision * matches.mass[match]
            values[row, _PATH_SPECIFIC] = max(values[row, _PATH_SPECIFIC], specific)
            values[row, _PATH_RULE_COUNT] += 1
            values[row, length_column] = max(values[row, length_column], confidence)

    match_count = match_anchor_rules(graph, anchor, query_type, scores.constant_matches)
    _add_constant_matches(scores, np.int64(_ANCHOR_RULE), match_count)
    match_count = match_answer_rules(graph, anchor, query_type, scores.constant_matches)
    _add_constant_matches(scores, np.int64(_ANSWER_RULE), match_count)

    first, last = get_entity_edge_range(graph, anchor)
    for edge in range(first, last, compute_stride(last - first, _MAX_DEGREE)):
        start, stop = get_entity_edge_range(graph, graph.neighbor[edge])
        if stop - start <= _MAX_DEGREE:
            weight = np.float32(1) / np.float32(stop - start)
            for second_edge in range(start, stop):
                values[_find_or_add_row(scores, graph.neighbor[second_edge]), _COMMON_NEIGHBORS] += weight
    for column in range(values.shape[1]):  # Entities past the capacity were added to row 0.
        values[0, column] = 0


@inlined_kernel
def compute_priority(values: np.ndarray, row: int) -> np.float32:
    """Return the score by which the rules propose a reached entity as a candidate."""
    best = (
        values[row, _PATH] + values[row, _PATH_WALK] + values[row, _ANCHOR_RULE] + values[row, _ANSWER_RULE]
    )
    sums = values[row, _PATH + 2] + values[row, _ANCHOR_RULE + 2] + values[row, _ANSWER_RULE + 2]
    return best + np.float32(0.02) * (sums + values[row, _COMMON_NEIGHBORS])
