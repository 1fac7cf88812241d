"""Rules with constants, as in AnyBURL (Meilicke et al. 2019), counted when a query needs them.

An attribute is an (edge type, neighbor) pair, and its holders are the entities that have that edge: they are
the neighbors of one group. For a query (anchor, type) there are two kinds of rule:

- Anchor rules: most holders of one of the anchor's attributes have the answer c, so the anchor does too.
- Answer rules: most holders of an attribute are known answers, so its other holders are answers too.

There are too many such rules to store, and a query needs only those of its own attributes.
"""

from typing import NamedTuple

import numpy as np

from kge_pyg.evidence.typed_graph import TypedGraph, compute_stride, find_edge_range, inner_kernel

_MAX_ATTRIBUTES = 48  # of the anchor
_MAX_HOLDERS = 48
_MAX_ANSWERS = 24  # of a holder, or of the query
_MAX_ANSWER_ATTRIBUTES = 64  # of each known answer
_MAX_SCATTERED_HOLDERS = 400
PSEUDO_COUNT = 3
_CAPACITY = 1 << 14
_HASH_SIZE = 1 << 13
CANDIDATE, ATTRIBUTE, SUPPORT, MATCH_COUNT = range(4)


class ConstantMatches(NamedTuple):
    """The (candidate, rule) matches of one query. A thread reuses these buffers."""

    rows: np.ndarray  # [capacity, 4]; ATTRIBUTE is the group whose neighbors are the holders
    entity_row: np.ndarray  # [entities]: a sparse set, valid where the row points back to the entity
    attribute_counts: np.ndarray  # a hash table of (group + 1, count), and the list of its used slots


def allocate_constant_matches(graph: TypedGraph) -> ConstantMatches:
    """Return buffers for `match_anchor_rules` and `match_answer_rules`."""
    return ConstantMatches(
        np.empty((_CAPACITY, 4), np.int32),
        np.zeros(len(graph.type_mask), np.int32),
        np.zeros((_HASH_SIZE, 3), np.int32),
    )


@inner_kernel
def compute_confidence(support: int, match_count: int) -> np.float32:
    """Return the smoothed confidence of a rule with constants."""
    return np.float32(support) / np.float32(match_count + PSEUDO_COUNT)


@inner_kernel
def _choose_edge_limit(graph: TypedGraph, entity: int, total: int) -> int:
    """Return how many edges to take from each group of `entity`, to take about `total` in all."""
    first, last = graph.entity_groups[entity], graph.entity_groups[entity + 1]
    if graph.group_edges[last] - graph.group_edges[first] <= total:
        return total
    return max(1, 2 * total // (last - first + 1))


@inner_kernel
def match_anchor_rules(graph: TypedGraph, anchor: int, query_type: int, matches: ConstantMatches) -> int:
    """Fill `matches.rows` with the anchor rules of one query, and return their number."""
    rows, entity_row, size = matches.rows, matches.entity_row, 0
    first_group, last_group = graph.entity_groups[anchor], graph.entity_groups[anchor + 1]
    edge_limit = _choose_edge_limit(graph, anchor, _MAX_ATTRIBUTES)
    for group in range(
        first_group, last_group, compute_stride(last_group - first_group, 2 * _MAX_ATTRIBUTES)
    ):
        start, stop = graph.group_edges[group], graph.group_edges[group + 1]
        for edge in range(start, stop, compute_stride(stop - start, edge_limit)):
            attribute, first_row, holder_count = graph.inverse_group[edge], size, 0
            first_holder, last_holder = graph.group_edges[attribute], graph.group_edges[attribute + 1]
            for index in range(
                first_holder, last_holder, compute_stride(last_holder - first_holder, _MAX_HOLDERS)
            ):
                holder = graph.neighbor[index]
                first_answer, last_answer = find_edge_range(graph, holder, query_type)
                if holder == anchor or first_answer == last_answer:
                    continue
                holder_count += 1
                for answer in range(
                    first_answer, last_answer, compute_stride(last_answer - first_answer, _MAX_ANSWERS)
                ):
                    candidate = graph.neighbor[answer]
                    row = entity_row[candidate]
                    if first_row <= row < size and rows[row, CANDIDATE] == candidate:
                        rows[row, SUPPORT] += 1
                    elif size < _CAPACITY:
                        rows[size, CANDIDATE], rows[size, ATTRIBUTE], rows[size, SUPPORT] = (
                            candidate,
                            attribute,
                            1,
                        )
                        entity_row[candidate] = size
                        size += 1
            for row in range(first_row, size):
                rows[row, MATCH_COUNT] = holder_count
    return size


@inner_kernel
def match_answer_rules(graph: TypedGraph, anchor: int, query_type: int, matches: ConstantMatches) -> int:
    """Fill `matches.rows` with the answer rules of one query, and return their number."""
    rows, table, used_count, answer_count, size = matches.rows, matches.attribute_counts, 0, 0, 0
    first_answer, last_answer = find_edge_range(graph, anchor, query_type)
    for index in range(first_answer, last_answer, compute_stride(last_answer - first_answer, _MAX_ANSWERS)):
        answer = graph.neighbor[index]
        answer_count += 1
        edge_limit = _choose_edge_limit(graph, np.int64(answer), _MAX_ANSWER_ATTRIBUTES)
        first_group, last_group = graph.entity_groups[answer], graph.entity_groups[answer + 1]
        for group in range(
            first_group, last_group, compute_stride(last_group - first_group, _MAX_ANSWER_ATTRIBUTES)
        ):
            start, stop = graph.group_edges[group], graph.group_edges[group + 1]
            for edge in range(start, stop, compute_stride(stop - start, edge_limit)):
                attribute = graph.inverse_group[edge]
                slot = (attribute * 2654435761 >> 7) & (_HASH_SIZE - 1)
                while table[slot, 0] != 0 and table[slot, 0] != attribute + 1:
                    slot = (slot + 1) & (_HASH_SIZE - 1)
                if table[slot, 0] == 0:
                    table[slot, 0], table[used_count, 2] = attribute + 1, slot
                    used_count += 1
                table[slot, 1] += 1
    for index in range(used_count):
        slot = table[index, 2]
        attribute, count = table[slot, 0] - 1, table[slot, 1]
        table[slot, 0], table[slot, 1] = 0, 0
        start, stop = graph.group_edges[attribute], graph.group_edges[attribute + 1]
        # An attribute that one sampled answer has may be that answer's alone, so it is not scaled up.
        support = min(stop - start, 1 + (count - 1) * (last_answer - first_answer) // answer_count)
        if support < stop - start <= min(_MAX_SCATTERED_HOLDERS, 50 * support, _CAPACITY - size):
            for edge in range(start, stop):
                rows[size, CANDIDATE], rows[size, ATTRIBUTE] = graph.neighbor[edge], attribute
                rows[size, SUPPORT], rows[size, MATCH_COUNT] = support, stop - start
                size += 1
    return size
