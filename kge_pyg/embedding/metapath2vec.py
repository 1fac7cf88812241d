"""metapath2vec++: walks along a cycle of relations, with negatives by node type."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from kge_pyg.errors import InputError, format_option
from kge_pyg.ops.walks import RandomWalker
from kge_pyg.options import check_arguments

from .base import choose_window_size
from .network import Network, symmetrize_matrix
from .options import MetaPath2VecOptions
from .walk_methods import WalkEmbedding

type _Relation = str | tuple[str, str, str]


@check_arguments
@dataclass(kw_only=True, eq=False)
class MetaPath2Vec(MetaPath2VecOptions, WalkEmbedding):
    r"""metapath2vec++, from "metapath2vec: Scalable Representation Learning for Heterogeneous Networks"
    (Dong et al. 2017).

    Walks repeat `metapath`, and follow each relation in the direction that fits the node types. Negatives
    are sampled among the nodes of one type :math:`t`:

    .. math::
        \log \sigma(\mathbf{z}_u^\top \mathbf{c}_v)
        + k \, \mathbb{E}_{n \sim P_t} \log \sigma(-\mathbf{z}_u^\top \mathbf{c}_n)
    """

    def _compute_embedding(self, network: Network, dim: int) -> np.ndarray:
        relations = _resolve_metapath(network, self.metapath)
        node_types = infer_node_types(network, relations)
        steps = build_step_matrices(network, relations, node_types)
        # With one copy of the nodes for each step, the walk is a plain random walk.
        blocks = [[None] * len(steps) for _ in steps]
        for index, step in enumerate(steps):
            blocks[index][(index + 1) % len(steps)] = step
        if (given_types := network.nodes.types) and all(given_types):
            node_types = np.unique(np.array(given_types), return_inverse=True)[1]
        walker, window = (
            RandomWalker(sparse.block_array(blocks)),
            max(choose_window_size(network), len(steps)),
        )
        return self._embed_walks(walker, (len(network), dim), window, self.negatives, node_types)


def infer_node_types(network: Network, relations: list[int]) -> np.ndarray:
    """Return a type id for each node. Domains and ranges of `relations` that share a node are one type."""
    distinct = np.unique(relations)
    heads, edge_relations, tails = network.triples[np.isin(network.triples[:, 1], distinct)].T
    domains = len(network) + 2 * np.searchsorted(distinct, edge_relations)
    coordinates = (np.concatenate([heads, tails]), np.concatenate([domains, domains + 1]))
    size = len(network) + 2 * len(distinct)
    membership = sparse.csr_array((np.ones(2 * len(heads), dtype=bool), coordinates), shape=(size, size))
    components = connected_components(membership, directed=False)[1]
    is_used = np.isin(components, components[len(network) :])
    return np.unique(np.where(is_used, components, -1)[: len(network)], return_inverse=True)[1]


def build_step_matrices(
    network: Network, relations: list[int], node_types: np.ndarray
) -> list[sparse.csr_array]:
    """Return each step's edges, in the direction from which the remaining steps close the cycle."""
    names = [network.relations.names[relation] for relation in relations]
    typed_matrices, transitions = [], []
    for relation, name in zip(relations, names, strict=True):
        matrix = network.build_matrix(relation)
        if not matrix.nnz:
            raise InputError(f"The relation {name!r} has no edges. Remove it from the metapath.")
        head_type, tail_type = (node_types[nodes[0]] for nodes in matrix.nonzero())
        transition = np.zeros((node_types.max() + 1,) * 2, dtype=bool)
        transition[head_type, tail_type] = transition[tail_type, head_type] = True
        typed_matrices.append((matrix, head_type, tail_type))
        transitions.append(transition)
    steps = []
    for index, (matrix, head_type, tail_type) in enumerate(typed_matrices):
        remaining = transitions[index + 1 :] + transitions[:index]
        reachable = reduce(np.matmul, remaining, np.eye(len(transitions[0]), dtype=bool))
        fits_forward, fits_backward = reachable[tail_type, head_type], reachable[head_type, tail_type]
        if not (fits_forward or fits_backward):
            raise InputError(
                f"The metapath {','.join(names)} is not a cycle: in either direction, each relation must "
                "start at the node type where the previous one ends. If it is a path, append its reverse: "
                f"{format_option('metapath', ','.join(names + names[::-1]))}"
            )
        if not fits_backward or (network.directed and head_type == tail_type):
            steps.append(matrix)
        else:
            steps.append(symmetrize_matrix(matrix) if fits_forward else sparse.csr_array(matrix.T))
    return steps


def _resolve_metapath(network: Network, metapath: str | Sequence[_Relation] | None) -> list[int]:
    relations = [part.strip() for part in metapath.split(",")] if isinstance(metapath, str) else metapath
    if not relations or not all(relations):
        raise InputError(
            f"metapath2vec needs {format_option('metapath')}, a cycle of relations. The graph's relations "
            f"include: {', '.join(network.relations.names[:20])}."
        )
    return [network.relations.index(_get_relation_name(network, relation)) for relation in relations]


def _get_relation_name(network: Network, relation: _Relation) -> str:
    """A PyG edge type is named by its middle part, unless another edge type has the same one."""
    if not isinstance(relation, tuple):
        return relation
    return "__".join(relation) if "__".join(relation) in network.relations.names else relation[1]
