"""Statistics of each edge type: which other types go with it, and how many edges an entity has of it."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from kge_pyg.evidence.typed_graph import TypedGraph

MAX_COUNT = 8  # Greater numbers of edges share one growth rate.
_MAX_ROLES = 128  # An entity with more edge types would cost their square.


class TypeStatistics(NamedTuple):
    """An entity's roles are the types of its edges."""

    role_indptr: np.ndarray  # [types + 1]: the range of each type in the next two
    role: np.ndarray
    role_probability: np.ndarray  # that an entity with this role also has an edge of the type
    growth_rate: np.ndarray  # [types, k]: the fraction of the entities with k edges or more that have more


class RolePairs(NamedTuple):
    """For each two types, the entities that have both, as sorted CSR rows."""

    indptr: np.ndarray  # [types + 1]: the range of each type in the next three
    role: np.ndarray
    both_counts: np.ndarray
    single_counts: np.ndarray  # those of them with exactly one edge of the row's type
    holder_counts: np.ndarray  # [types]: the entities that have each role


def count_role_pairs(graph: TypedGraph) -> RolePairs:
    """Count the co-occurrences of the roles of `graph`."""
    role_counts = np.diff(graph.entity_groups)
    is_counted = (role_counts <= _MAX_ROLES)[graph.group_entity]
    shape = (len(role_counts), len(graph.type_indptr) - 1)

    def build_matrix(values: np.ndarray | np.int64) -> csr_array:
        matrix = csr_array((values * is_counted, graph.group_type, graph.entity_groups), shape, copy=True)
        matrix.eliminate_zeros()
        return matrix

    # One product gives both counts, in the low and the high half of an integer.
    packed = 1 + ((np.diff(graph.group_edges) == 1).astype(np.int64) << 32)
    pairs = (build_matrix(packed).T.tocsr() @ build_matrix(np.int64(1))).sorted_indices()
    return RolePairs(
        pairs.indptr.astype(np.int64),
        pairs.indices.astype(np.int32),
        pairs.data & 0xFFFF_FFFF,
        pairs.data >> 32,
        np.bincount(graph.group_type[is_counted], minlength=shape[1]),
    )


def compute_type_statistics(graph: TypedGraph) -> TypeStatistics:
    """Count the roles and the group sizes of `graph`."""
    type_count, role_counts = len(graph.type_indptr) - 1, np.diff(graph.entity_groups)
    pairs = count_role_pairs(graph)
    width = MAX_COUNT + 2
    cells = graph.group_type.astype(np.int64) * width + np.diff(graph.group_edges).clip(max=width - 1)
    histogram = np.bincount(cells, minlength=type_count * width).reshape(type_count, width)
    histogram[:, 0] = np.count_nonzero(role_counts) - histogram.sum(axis=1)
    at_least = histogram[:, ::-1].cumsum(axis=1)[:, ::-1]
    return TypeStatistics(
        pairs.indptr,
        pairs.role,
        (pairs.both_counts / (pairs.holder_counts[pairs.role] + 2)).astype(np.float32),
        ((at_least[:, 1:] + 0.5) / (at_least[:, :-1] + 1)).astype(np.float32),
    )
