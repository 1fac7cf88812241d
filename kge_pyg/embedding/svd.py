"""The truncated SVD of an adjacency matrix, or of any table of rows and columns."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from scipy.linalg import lu, qr
from threadpoolctl import threadpool_limits

from kge_pyg.options import check_arguments

from .base import NodeEmbedding
from .conversion import convert_to_network, is_table_source
from .network import Network
from .options import SVDOptions

_MAX_DENSE_CELLS = 1_000_000
_POWER_ITERATIONS = 7


@check_arguments
@dataclass(kw_only=True, eq=False)
class SVD(SVDOptions, NodeEmbedding):
    r"""The truncated SVD, randomised for a large matrix as in "Finding Structure with Randomness"
    (Halko et al. 2011).

    .. math::
        \mathbf{A} \approx (\mathbf{U} \sqrt{\mathbf{S}}) (\mathbf{V} \sqrt{\mathbf{S}})^\top

    A table whose two columns share no name, such as documents and terms, is a rectangular matrix, and
    `vectors_` has its rows and its columns. For a square matrix it has the rows. Values may be negative.
    A matrix argument is not symmetrised, unless `directed` is False.

    >>> svd = SVD(dim=1).fit([("d1", "cat", 3), ("d1", "dog", 4), ("d2", "cat", 6), ("d2", "dog", 8)])
    >>> round(svd.reconstruct("d2", "cat"), 3)
    6.0

    Attributes:
        singular_values_: The singular values, in descending order.
        row_vectors_, column_vectors_: The `Vectors` of the two factors.
    """

    allows_negative_weights: ClassVar[bool] = True

    def reconstruct(self, row: Any, column: Any) -> float:
        """Return one cell of the low-rank matrix.

        Args:
            row: The name of the row, or its zero-based index in a matrix argument.
            column: The name of the column, or its index.
        """
        return float(self._get_fitted("row_vectors_")[row] @ self.column_vectors_[column])

    def _convert_graph(self, graph: Any, **reading: Any) -> Network:
        if self.bipartite and is_table_source(graph):  # `split_sides` separates the ids instead.
            reading.setdefault("separate_ids", False)
        if sparse.issparse(graph) or isinstance(graph, np.ndarray):
            graph = convert_to_network(graph, directed=True, signed=True)
        network = super()._convert_graph(graph, **reading)
        heads, _, tails = network.triples.T
        is_head, is_tail = (np.bincount(nodes, minlength=len(network)) > 0 for nodes in (heads, tails))
        has_disjoint_sides = network.is_from_table and (is_head != is_tail).all()
        return network.split_sides() if self.bipartite or has_disjoint_sides else network

    def _resolve_dim(self, network: Network) -> int:
        height, width = _get_matrix_shape(network)
        return self._limit_dim(min(height, width), f"the matrix is {height:,} x {width:,}")

    def _estimate_memory(self, network: Network, dim: int) -> int:
        height, width = _get_matrix_shape(network)
        if height * width <= _MAX_DENSE_CELLS:
            return 64 * height * width
        return 16 * _get_sketch_size(dim) * (height + width + 2 * dim)

    def _compute_embedding(self, network: Network, dim: int) -> np.ndarray:
        split = network.num_rows
        matrix = network.adjacency if split is None else network.build_matrix()[:split, split:]
        with threadpool_limits(1, "blas"):  # On narrow matrices, threads mostly wait for each other.
            left, self.singular_values_, right = compute_truncated_svd(matrix, dim, self.seed)
        self.settings_["singular_values"] = self.singular_values_.tolist()
        rows, columns = (factor * np.sqrt(self.singular_values_) for factor in (left, right.T))
        # Rounding errors would give an empty row a direction.
        rows[abs(matrix).sum(axis=1) == 0] = 0
        columns[abs(matrix).sum(axis=0) == 0] = 0
        self.row_vectors_ = network.build_vectors(rows, slice(None, split))
        self.column_vectors_ = network.build_vectors(columns, slice(split, None))
        return rows if split is None else np.vstack([rows, columns])


def compute_truncated_svd(
    matrix: sparse.csr_array, rank: int, seed: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return U, S and V^T, exactly for a small matrix. The largest entry of each column of U is positive."""
    if matrix.shape[0] * matrix.shape[1] <= _MAX_DENSE_CELLS:
        left, values, right = np.linalg.svd(matrix.toarray().astype(np.float64), full_matrices=False)
    else:
        basis = find_range_basis(matrix, _get_sketch_size(rank), seed)
        right_columns, values, rotation = np.linalg.svd(matrix.T @ basis, full_matrices=False)
        left, right = basis @ rotation.T, right_columns.T
    signs = np.sign(left[np.abs(left[:, :rank]).argmax(axis=0), np.arange(rank)])
    return left[:, :rank] * signs, values[:rank], right[:rank] * signs[:, None]


def find_range_basis(matrix: sparse.csr_array, size: int, seed: int) -> np.ndarray:
    """Run scikit-learn's `randomized_range_finder` algorithm, whose import takes longer than a small SVD."""

    def normalize_block(block: np.ndarray) -> np.ndarray:
        return lu(block, permute_l=True, check_finite=False)[0]

    rng = np.random.RandomState(np.random.MT19937(seed))
    block = rng.normal(size=(matrix.shape[1], size)).astype(np.float32)
    for _ in range(_POWER_ITERATIONS):
        block = normalize_block(matrix.T @ normalize_block(matrix @ block))
    return qr(matrix @ block, mode="economic", check_finite=False)[0]


def _get_sketch_size(rank: int) -> int:
    return rank + max(10, rank // 4)


def _get_matrix_shape(network: Network) -> tuple[int, int]:
    return network.num_rows or len(network), len(network) - (network.num_rows or 0)
