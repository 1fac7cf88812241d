"""Graphs at the limits of the kernels' buffers. After a change to a kernel, also run with NUMBA_BOUNDSCHECK=1
and an empty NUMBA_CACHE_DIR.
"""

import numpy as np
import pytest

from kge_pyg.evidence.features import GraphEvidence
from kge_pyg.evidence.mining import MiningBudget, mine_path_rules
from kge_pyg.evidence.rule_matches import find_rule_matches, sample_anchor_rules
from kge_pyg.evidence.typed_graph import build_typed_graph, find_known_answers


def build_hub_triples():
    """Entity 0 has 20,000 neighbors, and the entities below 40 have hundreds of edge types each."""
    random, leaves = np.random.default_rng(0), np.arange(1, 20_001)
    star = np.column_stack([0 * leaves, 0 * leaves, leaves])
    sizes = (40, 3, 20_001), (40, 150, 2000), (40, 3, 40), (2000, 3, 2000)
    return np.vstack([star, *(random.integers(size, size=(15_000, 3)) for size in sizes)])


@pytest.mark.parametrize(
    "triples",
    [build_hub_triples(), [[0, 0, 1]], [[0, 0, 0], [1, 0, 1]], [[0, 2, 0], [0, 2, 1], [1, 2, 0], [1, 4, 0]]],
    ids=["hub", "two entities", "self-loops", "unused relations"],
)
def test_candidates_are_distinct_and_unknown(triples):
    triples = np.unique(triples, axis=0)
    entity_count, relation_count = int(triples[:, ::2].max()) + 1, int(triples[:, 1].max()) + 2
    index = build_typed_graph(triples, entity_count, relation_count)
    rules = mine_path_rules(index, MiningBudget(6, 300, 300, 300), seed=0)
    assert (rules.support <= rules.match_count).all()
    evidence = GraphEvidence(index, rules, np.arange(entity_count) % 3 - 1)
    anchors, edge_types = {0, 1, entity_count // 20, entity_count - 1}, {0, 1, 2, 3, 2 * relation_count - 1}
    queries = np.array([(anchor, edge_type) for anchor in anchors for edge_type in edge_types])
    proposals = np.tile([1, -1, 0, 1], (len(queries), 1))
    candidates, features = evidence.compute_features(queries, proposals, 32, 8)
    assert np.isfinite(features).all() and (features >= 0).all() and candidates.max() < entity_count

    query_index, answers = find_known_answers(index, queries)
    for row, (anchor, query_type) in enumerate(queries.tolist()):
        selected = candidates[row][candidates[row] >= 0]
        assert (
            len(set(selected)) == len(selected) and not np.isin(selected, answers[query_index == row]).any()
        )
        assert all(0 < match.confidence < 1 for match in find_rule_matches(evidence, anchor, query_type, 1))
    # Reused buffers keep nothing from the previous query.
    assert np.array_equal(evidence.compute_features(queries[::-1], proposals, 32, 8)[1], features[::-1])
    _, support, match_count = sample_anchor_rules(evidence, [relation_count - 2])
    assert (support <= match_count).all()
