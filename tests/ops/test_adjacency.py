import numpy as np
import pytest
import torch

from kge_pyg.ops.adjacency import Adjacency
from kge_pyg.ops.edge_type_counts import count_edge_types


def sample_triples(count):
    return torch.stack([torch.randint(size, (count,)) for size in (12, 3, 12)], dim=1)


@pytest.mark.parametrize("triple_count", [0, 200])
def test_count_edge_types_matches_loop(triple_count):
    triples, expected = sample_triples(triple_count), np.zeros((14, 8), np.float32)
    for head, relation, tail in triples.tolist():
        expected[head, relation] += 1
        expected[tail, relation + 4] += 1
    counts = count_edge_types(triples, 14, 4, np.float32)
    assert counts.has_canonical_format and counts.dtype == np.float32
    assert np.array_equal(counts.toarray(), expected)


def test_mask_triples_masks_group_in_both_directions_and_restores_it():
    graph = Adjacency(torch.tensor([[0, 0, 1], [1, 1, 0], [0, 2, 1], [1, 0, 2], [2, 0, 2]]), 4, 3)
    assert graph.degree.tolist() == [3, 4, 3, 0]
    with graph.mask_triples(np.array([0, 4]), np.array([0, 0, 2, 3, 4])):
        assert sorted(graph.triple_index[graph.is_visible]) == [2, 2, 3, 3]
        assert graph.degree.tolist() == [1, 2, 1, 0]
        _, edge_types, counts = graph.count_edge_types(np.array([1]))
        assert dict(zip(edge_types, counts, strict=True)) == {0: 1, 1: 0, 3: 0, 5: 1}
    assert graph.is_visible.all() and graph.degree.tolist() == [3, 4, 3, 0]


def test_masked_counts_equal_counts_of_remaining_triples():
    triples = sample_triples(200)
    graph, actual = Adjacency(triples, 12, 3), np.zeros((12, 6))
    with graph.mask_triples(np.arange(60), np.arange(200)):
        entities, edge_types, counts = graph.count_edge_types(np.arange(12))
    actual[entities, edge_types] = counts
    assert np.array_equal(actual, count_edge_types(triples[60:], 12, 3).toarray())
