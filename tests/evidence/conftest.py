from collections import defaultdict
from types import SimpleNamespace

import numpy as np
import pytest

from kge_pyg.evidence.features import GraphEvidence
from kge_pyg.evidence.mining import MiningBudget, mine_path_rules
from kge_pyg.evidence.typed_graph import build_typed_graph


@pytest.fixture(params=range(3), scope="module")
def random_graph(request):
    """A graph below every sampling limit, with self-loops, an isolated entity and an unused relation.

    `neighbors[entity, edge type]` is the oracles' index of its triples.
    """
    random, entity_count, relation_count = np.random.default_rng(request.param), 15, 4
    triples = np.vstack([random.integers([14, 3, 14], size=(36, 3)), [[0, 0, 0], [1, 2, 1]]])
    triples, neighbors = random.permutation(np.unique(triples, axis=0)), defaultdict(set)
    for head, relation, tail in triples.tolist():
        neighbors[head, 2 * relation].add(tail)
        neighbors[tail, 2 * relation + 1].add(head)
    index = build_typed_graph(triples, entity_count, relation_count)
    rules = mine_path_rules(index, MiningBudget(3, 10_000, 10_000, 10_000), seed=0)
    return SimpleNamespace(
        entities=range(entity_count),
        edge_types=range(2 * relation_count),
        neighbors=neighbors,
        index=index,
        rules=rules,
        evidence=GraphEvidence(index, rules, np.full(entity_count, -1)),
    )
