"""The weighted graph that node embeddings are learned from."""

import re
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from kge_pyg.data.vectors import Vectors
from kge_pyg.data.vocabulary import TYPE_SEPARATOR, Vocabulary

_INTEGER_ID = re.compile(r"0|[1-9][0-9]{0,17}")
_MAX_IDS_PER_NODE = 10  # Sparser ids are keys, such as account numbers, rather than indices.


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Named nodes and weighted edges.

    Args:
        nodes: The names of the nodes.
        relations: The names of the relations.
        triples: The source, relation and target ids of the edges, of shape [num_edges, 3].
        weights: The weight of each edge.
        directed: Whether edges are followed only forwards.
        num_rows: For a rectangular matrix, the number of leading nodes that are its rows.
        is_from_table: Whether the nodes are sorted by name, rather than in an order that the user chose.
        ids_are_indices: Whether the nodes were given as Python integers, like those of an `edge_index`.
        x: The node features of a PyG `Data`.
    """

    nodes: Vocabulary
    relations: Vocabulary
    triples: np.ndarray
    weights: np.ndarray
    directed: bool = False
    num_rows: int | None = None
    is_from_table: bool = False
    ids_are_indices: bool = False
    x: Any = None

    def __len__(self) -> int:
        return len(self.nodes)

    def __repr__(self) -> str:
        return f"Network(nodes={len(self)}, edges={len(self.triples)}, directed={self.directed})"

    @cached_property
    def adjacency(self) -> sparse.csr_array:
        """The adjacency matrix. Unless `directed`, it is symmetrised with the larger of two weights."""
        return self.build_matrix() if self.directed else symmetrize_matrix(self.build_matrix())

    @cached_property
    def has_edge(self) -> np.ndarray:
        """For each node, whether an edge starts or ends there."""
        return np.diff(self.adjacency.indptr) + np.bincount(self.adjacency.indices, minlength=len(self)) > 0

    def build_matrix(self, relation: int | None = None) -> sparse.csr_array:
        """Return the edges of `relation`, or all edges, with sources as rows. Duplicates are summed."""
        edges = slice(None) if relation is None else self.triples[:, 1] == relation
        coordinates = self.triples[edges, ::2].T.astype(np.int32)
        matrix = sparse.csr_array((self.weights[edges], tuple(coordinates)), shape=(len(self), len(self)))
        matrix.eliminate_zeros()
        return matrix

    def split_sides(self) -> Network:
        """Return the bipartite graph in which a source and a target with the same name are two nodes."""
        if self.num_rows is not None:
            return self
        rows, heads = np.unique(self.triples[:, 0], return_inverse=True)
        columns, tails = np.unique(self.triples[:, 2], return_inverse=True)
        nodes = self.nodes.select_items(np.concatenate([rows, columns]))
        if np.intersect1d(rows, columns, assume_unique=True).size:
            nodes = build_side_vocabulary(nodes.names[: len(rows)], nodes.names[len(rows) :], nodes.labels)
        triples = np.stack([heads, self.triples[:, 1], tails + len(rows)], axis=1)
        return replace(self, nodes=nodes, triples=triples, num_rows=len(rows), x=None)

    def build_vectors(self, values: np.ndarray, part: slice = slice(None)) -> Vectors:
        """Return `values`, which has a row for each node in `part`, by name and in output order.

        The integer ids of a table are sorted numerically within each id space, so that 10 follows 9.
        """
        is_whole = part == slice(None)
        nodes = self.nodes if is_whole else self.nodes.select_items(np.arange(len(self))[part])
        if not self.is_from_table or not all(map(_INTEGER_ID.fullmatch, nodes.ids)):
            return Vectors(nodes, values)
        ids = np.array(list(map(int, nodes.ids)))
        if nodes.shared_ids and nodes.types:
            _, first_indices, type_ids = np.unique(list(map(str, nodes.types)), True, True)
            order = np.lexsort([ids, first_indices[type_ids]])
        elif (
            self.ids_are_indices and is_whole and len(ids) <= ids.max() < _MAX_IDS_PER_NODE * (len(ids) + 10)
        ):
            return _insert_missing_ids(nodes, ids, values)
        else:
            order = np.argsort(ids)
        return Vectors(nodes.select_items(order), values[order])


def _insert_missing_ids(nodes: Vocabulary, ids: np.ndarray, values: np.ndarray) -> Vectors:
    """Return vectors in which row i has the id i. An id that is not in `ids` gets zeros."""
    rows = np.full(ids.max() + 1, -1)
    rows[ids] = np.arange(len(ids))
    labels, types = (
        column and [column[row] if row >= 0 else None for row in rows]
        for column in (nodes.labels, nodes.types)
    )
    all_nodes = replace(nodes, names=list(map(str, range(len(rows)))), labels=labels, types=types)
    return Vectors(all_nodes, np.where(rows[:, None] >= 0, values[rows], 0))


def symmetrize_matrix(matrix: sparse.csr_array) -> sparse.csr_array:
    """Return the elementwise choice between `matrix` and its transpose that has the larger magnitude."""
    transposed = sparse.csr_array(matrix.T)
    if matrix.min() >= 0:
        return matrix.maximum(transposed)
    is_larger = abs(transposed) > abs(matrix)
    return matrix - matrix.multiply(is_larger) + transposed.multiply(is_larger)


def build_side_vocabulary(
    rows: list[str], columns: list[str], labels: list[str | None] | None = None
) -> Vocabulary:
    """Return the nodes `row::NAME` for `rows`, followed by `column::NAME` for `columns`."""
    sides: list[str | None] = [*["row"] * len(rows), *["column"] * len(columns)]
    ids = {f"{side}{TYPE_SEPARATOR}{name}": name for side, name in zip(sides, rows + columns, strict=True)}
    return Vocabulary(list(ids), labels, sides, shared_ids=ids)
