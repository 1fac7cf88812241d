"""The entity-by-relation count matrix of a set of triples."""

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from scipy.sparse import csr_array


def count_edge_types(
    triples: ArrayLike, num_entities: int, num_relations: int, dtype: DTypeLike = np.int64
) -> csr_array:
    """Count the triples of each entity by relation and direction.

    >>> count_edge_types([[0, 0, 1], [0, 0, 2], [2, 1, 0]], 3, 2).toarray().tolist()
    [[2, 0, 0, 1], [0, 0, 1, 0], [0, 1, 1, 0]]

    Args:
        triples: Rows of head, relation and tail ids, as an array or a CPU tensor.
        num_entities: The number of entities.
        num_relations: The number of relations.
        dtype: The type of the counts.

    Returns:
        A `[num_entities, 2 * num_relations]` matrix with sorted indices. Column `r` counts the triples of
        relation `r` with the entity as head, and column `r + num_relations` those with it as tail.
    """
    head, relation, tail = np.asarray(triples).T
    coordinates = (np.concatenate([head, tail]), np.concatenate([relation, relation + num_relations]))
    return csr_array((np.ones(2 * len(head), dtype), coordinates), shape=(num_entities, 2 * num_relations))
