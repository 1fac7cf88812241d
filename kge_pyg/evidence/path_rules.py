"""Path rules, stored as one prefix tree per query type, and the kernel that applies them to an anchor."""

from typing import NamedTuple

import numpy as np

from kge_pyg.evidence.typed_graph import (
    TypedGraph,
    compute_stride,
    find_edge_range,
    inner_kernel,
    outer_kernel,
)
from kge_pyg.ops.ranges import build_indptr

_MAX_SOURCES = 128  # entities that one rule expands in a step
_MAX_FANOUT = 256  # edges that it follows from them
_PSEUDO_COUNT = 5  # counterexamples added to each rule, which lowers its confidence at low support
ENTITY, PREVIOUS, PATH_COUNT, _FIRST_HOP, _LAST_HOP = range(5)
_SEVERAL = -1


class MinedRules(NamedTuple):
    """Rules with their counts over the sampled queries, as they are stored and listed."""

    bodies: np.ndarray  # [rules, 1 + max length]: the query type, then the edge types, padded with -1
    support: np.ndarray  # matches that are known answers
    match_count: np.ndarray
    walk_precision: np.ndarray  # the probability that a random walk along the body ends at an answer

    @property
    def confidence(self) -> np.ndarray:
        """The smoothed fraction of the matches that are known answers."""
        return self.support / (self.match_count + _PSEUDO_COUNT)


class PathRules(NamedTuple):
    """Rule i says: an entity that its body reaches from the anchor answers the query.

    The body is that of `parent[i]` followed by an edge of `edge_type[i]`. A parent precedes its children.
    """

    indptr: np.ndarray  # [types + 1]: the range of each query type's rules
    parent: np.ndarray  # 1 + the parent's offset in that range, or 0 for a body of one edge
    edge_type: np.ndarray
    length: np.ndarray
    source: np.ndarray  # the row in `MinedRules`, or -1 for a body that is only a prefix of others
    confidence: np.ndarray  # 0 for a prefix
    walk_precision: np.ndarray


def hash_rows(rows: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each row of small integers, to which trailing values of -1 add nothing."""
    return (rows + 1) @ np.random.default_rng(0).integers(2**63, size=rows.shape[1])


def build_prefix_trees(bodies: np.ndarray, type_count: int) -> tuple[PathRules, np.ndarray]:
    """Return a rule without confidence for each prefix of `bodies`, and its own body.

    `bodies` are sorted by query type. Their order is kept, so that the best rules are matched first.
    """
    row, length = np.nonzero(bodies[:, 1:] >= 0)
    prefixes = np.where(np.arange(bodies.shape[1]) <= length[:, None] + 1, bodies[row], -1)
    _, first, inverse = np.unique(hash_rows(prefixes), return_index=True, return_inverse=True)
    rule_of_prefix, first = np.argsort(np.argsort(first))[inverse], np.sort(first)
    query_type, indptr = prefixes[first, 0], build_indptr(prefixes[first, 0], type_count)
    parent = np.where(length[first] > 0, 1 + rule_of_prefix[first - 1] - indptr[query_type], 0)
    source = np.full(len(first), -1)
    source[rule_of_prefix[np.diff(row, append=-1) != 0]] = np.arange(len(bodies))
    columns = np.stack(
        [parent, prefixes[first, 1 + length[first]], 1 + length[first], source], dtype=np.int32
    )
    return PathRules(indptr, *columns, *np.zeros((2, len(first)), np.float32)), prefixes[first]


def index_rules(mined: MinedRules, type_count: int) -> PathRules:
    """Return `mined` in the form that `match_path_rules` reads."""
    rules = build_prefix_trees(mined.bodies, type_count)[0]
    confidence, precision = (
        np.append(column, 0)[rules.source].astype(np.float32)
        for column in (mined.confidence, mined.walk_precision)
    )
    return rules._replace(confidence=confidence, walk_precision=precision)


class Matches(NamedTuple):
    """The entities that each rule of one query reaches. A thread reuses these buffers."""

    offsets: np.ndarray  # the rule at offset i has the rows `offsets[i + 1]:offsets[i + 2]`
    rows: np.ndarray  # [capacity, 5]; PREVIOUS is the row of the last step of one such path
    mass: np.ndarray  # each row's probability under a random walk
    entity_row: np.ndarray  # [entities]: a sparse set, valid where the row points back to the entity


def allocate_matches(graph: TypedGraph, rules: PathRules, capacity: int) -> Matches:
    """Return buffers for `match_path_rules`. Rules that come after `capacity` matches are skipped."""
    return Matches(
        np.zeros(np.diff(rules.indptr).max() + 2, np.int32),
        np.empty((capacity, 5), np.int32),
        np.empty(capacity, np.float32),
        np.zeros(len(graph.type_mask), np.int32),
    )


@inner_kernel
def match_path_rules(
    graph: TypedGraph, rules: PathRules, anchor: int, query_type: int, matches: Matches
) -> None:
    """Fill `matches` for one query, in time that is bounded for any degrees.

    No path returns to the anchor, to its first hop or to its previous entity. So a known answer is never
    reached through the edge that states it, and a rule's confidence holds for missing edges too.
    """
    offsets, rows, mass, entity_row = matches
    rows[0, ENTITY], rows[0, PATH_COUNT], rows[0, _FIRST_HOP], rows[0, _LAST_HOP] = anchor, 1, anchor, anchor
    mass[0], offsets[0], offsets[1], size = 1.0, 0, 1, 1
    first_rule = rules.indptr[query_type]
    for offset in range(rules.indptr[query_type + 1] - first_rule):
        parent, edge_type = rules.parent[first_rule + offset], rules.edge_type[first_rule + offset]
        first_row, source_count = size, offsets[parent + 1] - offsets[parent]
        if source_count == 0 or size == len(rows):
            offsets[offset + 2] = size
            continue
        source_stride, edge_budget = compute_stride(source_count, _MAX_SOURCES), _MAX_FANOUT
        for source in range(offsets[parent], offsets[parent + 1], source_stride):
            entity = rows[source, ENTITY]
            start, stop = find_edge_range(graph, entity, edge_type)
            if start == stop:
                continue
            stride = compute_stride(stop - start, max(2, edge_budget // min(2, source_count)))
            edge_mass = mass[source] / (stop - start)
            first_hop, last_hop = rows[source, _FIRST_HOP], rows[source, _LAST_HOP]
            for edge in range(start, stop, stride):
                edge_budget -= 1
                neighbor = graph.neighbor[edge]
                if (
                    (neighbor == anchor)
                    | (neighbor == first_hop)
                    | (neighbor == last_hop)
                    | (neighbor == entity)
                ):
                    continue
                row = entity_row[neighbor]
                if first_row <= row < size and rows[row, ENTITY] == neighbor:
                    rows[row, PATH_COUNT] = min(rows[row, PATH_COUNT] + rows[source, PATH_COUNT], 1 << 20)
                    rows[row, _LAST_HOP] = _SEVERAL
                    if rows[row, _FIRST_HOP] != first_hop:
                        rows[row, _FIRST_HOP] = _SEVERAL
                    mass[row] += edge_mass
                elif size < len(rows):
                    rows[size, ENTITY], rows[size, PREVIOUS] = neighbor, source
                    rows[size, PATH_COUNT], rows[size, _LAST_HOP] = rows[source, PATH_COUNT], entity
                    rows[size, _FIRST_HOP] = first_hop if parent else neighbor
                    entity_row[neighbor], mass[size] = size, edge_mass
                    size += 1
        offsets[offset + 2] = size


@outer_kernel
def count_rule_matches(
    graph: TypedGraph, rules: PathRules, groups: np.ndarray, matches: Matches, counts: np.ndarray
) -> None:
    """Apply the rules to the query of each of `groups`, and add to each rule's `counts`.

    The columns are the reached entities, those that are known answers, and the walk probabilities of both.
    """
    is_answer = np.zeros(len(graph.type_mask), np.uint8)
    for group in groups:
        query_type = graph.group_type[group]
        match_path_rules(graph, rules, np.int64(graph.group_entity[group]), np.int64(query_type), matches)
        for edge in range(graph.group_edges[group], graph.group_edges[group + 1]):
            is_answer[graph.neighbor[edge]] = 1
        for rule in range(rules.indptr[query_type], rules.indptr[query_type + 1]):
            offset = rule - rules.indptr[query_type]
            start, stop = matches.offsets[offset + 1], matches.offsets[offset + 2]
            hit_count, total_mass, hit_mass = 0, np.float32(0), np.float32(0)
            for row in range(start, stop):
                is_hit = is_answer[matches.rows[row, ENTITY]]
                hit_count += is_hit
                total_mass += matches.mass[row]
                hit_mass += matches.mass[row] * np.float32(is_hit)
            counts[rule, 0] += stop - start
            counts[rule, 1] += hit_count
            counts[rule, 2] += total_mass
            counts[rule, 3] += hit_mass
        for edge in range(graph.group_edges[group], graph.group_edges[group + 1]):
            is_answer[graph.neighbor[edge]] = 0
