"""Rule counts against exhaustive enumeration."""

from itertools import product

import numpy as np
import pytest

from kge_pyg.evidence.features import FEATURES
from kge_pyg.evidence.rule_matches import find_rule_matches


def find_path_ends(graph, anchor, body):
    """Return the last entities of the simple paths from `anchor` along the edge types `body`."""
    paths = [(anchor,)]
    for edge_type in body:
        paths = [(*path, end) for path in paths for end in graph.neighbors[path[-1], edge_type] - set(path)]
    return {path[-1] for path in paths}


def list_path_rules(graph):
    """Return the support and match count of each mined (query type, *body)."""
    columns = graph.rules.bodies.tolist(), graph.rules.support, graph.rules.match_count
    return {
        tuple(value for value in row if value >= 0): tuple(counts)
        for row, *counts in zip(*columns, strict=False)
    }


def list_attributes(graph, entity):
    """Yield each edge of `entity` as (edge type, neighbor, the entities that have such an edge)."""
    for edge_type in graph.edge_types:
        for neighbor in graph.neighbors[entity, edge_type]:
            yield edge_type, neighbor, graph.neighbors[neighbor, edge_type ^ 1]


def list_unknown_answers(graph):
    for anchor, query_type, answer in product(graph.entities[:6], graph.edge_types, graph.entities):
        if answer not in graph.neighbors[anchor, query_type]:
            yield anchor, query_type, answer


def test_path_rule_counts_match_enumeration(random_graph):
    graph, expected = random_graph, {}
    for length in (1, 2, 3):
        for body in product(graph.edge_types, repeat=length):
            ends = {anchor: find_path_ends(graph, anchor, body) for anchor in graph.entities}
            for query_type in graph.edge_types:
                answers = {anchor: graph.neighbors[anchor, query_type] for anchor in graph.entities}
                support = sum(len(ends[anchor] & answers[anchor]) for anchor in ends)
                if support >= 2 and body != (query_type,):
                    match_count = sum(len(ends[anchor]) for anchor in ends if answers[anchor])
                    expected[query_type, *body] = support, match_count
    assert len(expected) > 20 and list_path_rules(graph) == expected


def test_path_matches_are_paths_of_graph(random_graph):
    graph, rules = random_graph, list_path_rules(random_graph)
    for anchor, query_type, answer in list_unknown_answers(graph):
        matches = find_rule_matches(graph.evidence, anchor, query_type, answer)
        matches = [match for match in matches if match.family == "path"]
        assert {(query_type, *match.edge_types): (match.support, match.match_count) for match in matches} == {
            rule: counts
            for rule, counts in rules.items()
            if rule[0] == query_type and answer in find_path_ends(graph, anchor, rule[1:])
        }
        for match in matches:
            assert (match.entities[0], match.entities[-1]) == (anchor, answer)
            for source, edge_type, target in zip(
                match.entities, match.edge_types, match.entities[1:], strict=False
            ):
                assert target in graph.neighbors[source, edge_type]


def test_constant_rule_counts_match_enumeration(random_graph):
    graph, families = random_graph, set()
    for anchor, query_type, answer in list_unknown_answers(graph):
        expected = []
        for edge_type, neighbor, holders in list_attributes(graph, anchor):
            answer_sets = list(
                filter(None, (graph.neighbors[other, query_type] for other in holders - {anchor}))
            )
            if support := sum(answer in answers for answers in answer_sets):
                expected.append(("anchor_rule", (anchor, neighbor), (edge_type,), support, len(answer_sets)))
        for edge_type, neighbor, holders in list_attributes(graph, answer):
            if support := len(holders & graph.neighbors[anchor, query_type]):
                expected.append(("answer_rule", (answer, neighbor), (edge_type,), support, len(holders)))
        matches = find_rule_matches(graph.evidence, anchor, query_type, answer)
        assert sorted(match[:5] for match in matches if match.family != "path") == sorted(expected)
        families |= {rule[0] for rule in expected}
    assert families == {"anchor_rule", "answer_rule"}


def test_features_aggregate_matches_and_degrees(random_graph):
    graph = random_graph
    queries = np.array(list(product(graph.entities[:3], graph.edge_types)))
    candidates, features = graph.evidence.compute_features(
        queries, np.tile(graph.entities, (len(queries), 1))
    )
    for (anchor, query_type), answers, rows in zip(
        queries.tolist(), candidates.tolist(), features, strict=False
    ):
        known = graph.neighbors[anchor, query_type]
        assert answers == sorted(set(graph.entities) - known) + [-1] * len(known)
        for answer, row in zip(answers[: len(answers) - len(known)], rows, strict=False):
            neighbors = [neighbor for _, neighbor, _ in list_attributes(graph, answer)]
            expected = {
                "popularity": len(graph.neighbors[answer, query_type ^ 1]),
                "degree": len(neighbors),
                "is_linked": anchor in neighbors,
                "answer_count": len(known),
            }
            matches = find_rule_matches(graph.evidence, anchor, query_type, answer)
            for family in ("path", "anchor_rule", "answer_rule"):
                confidences = [0, *(match.confidence for match in matches if match.family == family)]
                expected |= {f"{family}_best": max(confidences), f"{family}_sum": sum(confidences)}
            assert [row[FEATURES.index(name)] for name in expected] == pytest.approx(
                list(map(float, expected.values())), rel=1e-5
            )
