from itertools import product

import numpy as np

from kge_pyg.evidence.typed_graph import build_typed_graph, find_known_answers


def test_known_answers_match_triples(random_graph):
    queries = list(product(random_graph.entities, random_graph.edge_types))
    actual = np.column_stack(find_known_answers(random_graph.index, np.array(queries))).tolist()
    assert actual == [
        [row, answer] for row, query in enumerate(queries) for answer in sorted(random_graph.neighbors[query])
    ]


def test_inverse_group_holds_reverse_edge(random_graph):
    index = random_graph.index
    groups = np.repeat(np.arange(len(index.group_type)), np.diff(index.group_edges))
    assert np.array_equal(index.group_entity[index.inverse_group], index.neighbor)
    assert np.array_equal(index.group_type[index.inverse_group], index.group_type[groups] ^ 1)


def test_groups_of_each_type_descend_in_size(random_graph):
    index = random_graph.index
    for edge_type, groups in enumerate(np.split(index.type_groups, index.type_indptr[1:-1])):
        sizes = [len(random_graph.neighbors[entity, edge_type]) for entity in random_graph.entities]
        assert np.diff(index.group_edges)[groups].tolist() == sorted(filter(None, sizes), reverse=True)


def test_types_that_share_mask_bit_are_distinguished():
    index = build_typed_graph(np.array([[0, 1, 1], [0, 65, 2]]), 3, 70)
    rows, answers = find_known_answers(index, np.array([[0, 2], [0, 66], [0, 130], [2, 3]]))
    assert (rows.tolist(), answers.tolist()) == ([0, 2], [1, 2])
