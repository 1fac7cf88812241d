"""A sparse tensor of any order, with the kernels of PARAFAC."""

from collections.abc import Sequence
from functools import cached_property, reduce
from itertools import pairwise
from operator import imul

import numpy as np
from numba import prange

from kge_pyg.ops.kernels import kernel
from kge_pyg.ops.small_matmul import allocate_aligned_zeros

_PARTITION_COUNT = 64  # Threads process ranges of whole rows with about equal cell counts.
_BATCH_SIZE = 1 << 11  # The factor rows of this many cells fit in the CPU cache.


def group_cells(indices: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Group equal coordinates, given as one index array per mode.

    Returns:
        The index of the first occurrence of each distinct coordinate, and the group of each occurrence.
    """
    keys, key_limit = np.zeros(len(indices[0]), dtype=np.int64), 1
    for index in indices:
        size = int(index.max()) + 1
        if key_limit * size >= 2**63:
            keys, key_limit = np.unique(keys, return_inverse=True)[1], len(keys)
        keys, key_limit = keys * size + index, key_limit * size
    return np.unique(keys, return_index=True, return_inverse=True)[1:]


def copy_aligned(matrix: np.ndarray) -> np.ndarray:
    """Return a float64 copy that is aligned to a cache line, on which the kernels are 20% faster."""
    buffer = allocate_aligned_zeros(1, 2 * matrix.size).view(np.float64)
    copy = buffer[0, : matrix.size].reshape(matrix.shape)
    copy[:] = matrix
    return copy


class SparseTensor:
    """A tensor in coordinate format. Unlisted cells are zero.

    Methods take the factors stacked, as one float64 matrix of shape [sum(shape), rank].

    Args:
        indices: The distinct coordinates of the nonzero cells, of shape [order, num_cells].
        values: Their values.
        shape: The size of each mode.
        missing_indices: The coordinates of the cells whose value is unknown, of shape [order, num_missing].
    """

    def __init__(
        self,
        indices: np.ndarray,
        values: np.ndarray,
        shape: Sequence[int],
        missing_indices: np.ndarray | None = None,
    ) -> None:
        self.shape, self.order = tuple(map(int, shape)), len(shape)
        if indices.min() < 0 or (indices.max(axis=1) >= self.shape).any():
            raise ValueError(f"An index is outside the shape {self.shape}.")
        self.indices, self.values = np.ascontiguousarray(indices), np.ascontiguousarray(values, np.float64)
        self.missing_indices = indices[:, :0] if missing_indices is None else missing_indices
        self._offsets = np.cumsum([0, *self.shape])

    @property
    def num_missing(self) -> int:
        return self.missing_indices.shape[1]

    def split_factors(self, factors: np.ndarray) -> list[np.ndarray]:
        """Return a view of the stacked `factors` for each mode."""
        return [factors[start:stop] for start, stop in pairwise(self._offsets)]

    def compute_mttkrp(
        self, factors: np.ndarray, mode: int, out: np.ndarray, *, relative: bool = False
    ) -> np.ndarray:
        """Multiply the tensor, matricised along `mode`, by the Khatri-Rao product of the other factors.

        With `relative`, each value is first divided by its reconstruction.
        """
        _compute_mttkrp(*self._layouts[mode], factors, self.split_factors(factors)[mode], relative, out)
        return out

    def reconstruct_cells(self, factors: np.ndarray, indices: np.ndarray | None = None) -> np.ndarray:
        """Return the model's value at `indices`, by default those of the nonzero cells."""
        indices = self.indices if indices is None else indices
        matrices, values = self.split_factors(factors), np.empty(indices.shape[1])
        for start in range(0, len(values), _BATCH_SIZE):
            batch = slice(start, start + _BATCH_SIZE)
            *rows, last_rows = (
                matrix.take(index, axis=0) for matrix, index in zip(matrices, indices[:, batch], strict=True)
            )
            values[batch] = np.einsum("ij,ij->i", reduce(imul, rows), last_rows)
        return values

    def gather_missing_products(self, factors: np.ndarray, mode: int) -> np.ndarray:
        """Return, for each missing cell, the product of its factor rows in the modes other than `mode`."""
        pairs = enumerate(zip(self.split_factors(factors), self.missing_indices, strict=True))
        return reduce(imul, (matrix[index] for other_mode, (matrix, index) in pairs if other_mode != mode))

    @cached_property
    def _layouts(self) -> list[tuple[np.ndarray, ...]]:
        """The cells in CSR form for each mode, so that one thread sums each row in a fixed order."""
        cell_count, offsets = len(self.values), self._offsets
        indptrs = np.zeros(offsets[-1] + self.order, dtype=np.int64)
        other_rows = np.empty((self.order, cell_count, self.order - 1), dtype=np.uint32)
        values = np.empty((self.order, cell_count))
        _sort_cells(self.indices, self.values, offsets, indptrs, other_rows, values)
        layouts: list[tuple[np.ndarray, ...]] = []
        for mode, indptr in enumerate(np.split(indptrs, offsets[1:-1] + np.arange(1, self.order))):
            partitions = np.searchsorted(indptr, np.linspace(0, cell_count, _PARTITION_COUNT + 1))
            partitions[-1] = self.shape[mode]
            layouts.append((partitions, indptr, other_rows[mode], values[mode]))
        return layouts


@kernel(fastmath=False)
def _sort_cells(
    indices: np.ndarray,
    unsorted_values: np.ndarray,
    offsets: np.ndarray,
    indptrs: np.ndarray,
    other_rows: np.ndarray,
    values: np.ndarray,
) -> None:
    """Run a counting sort by each mode. `other_rows` receives each cell's rows of the stacked factors."""
    order, cell_count = indices.shape
    for job in prange(order):
        mode = np.int64(job)
        indptr = indptrs[offsets[mode] + mode : offsets[mode + 1] + mode + 1]
        for cell in range(cell_count):
            indptr[indices[mode, cell]] += 1
        for row in range(1, len(indptr)):
            indptr[row] += indptr[row - 1]
        for cell in range(cell_count - 1, -1, -1):  # Filling rows backwards leaves `indptr` at their starts.
            row = indices[mode, cell]
            indptr[row] -= 1
            position = indptr[row]
            values[mode, position] = unsorted_values[cell]
            for column in range(order - 1):
                other_mode = column + (column >= mode)
                other_rows[mode, position, column] = offsets[other_mode] + indices[other_mode, cell]


@kernel(fastmath=True)
def _compute_mttkrp(
    partitions: np.ndarray,
    indptr: np.ndarray,
    other_rows: np.ndarray,
    values: np.ndarray,
    factors: np.ndarray,
    mode_factor: np.ndarray,
    relative: bool,
    out: np.ndarray,
) -> None:
    rank, other_count = factors.shape[1], other_rows.shape[1]
    for partition in prange(len(partitions) - 1):
        product = np.empty(rank)
        for row in range(partitions[partition], partitions[partition + 1]):
            for r in range(rank):
                out[row, r] = 0
            for cell in range(indptr[row], indptr[row + 1]):
                value, first, last = values[cell], other_rows[cell, 0], other_rows[cell, other_count - 1]
                if other_count == 2 and not relative:
                    for r in range(rank):
                        out[row, r] += value * factors[first, r] * factors[last, r]
                    continue
                for r in range(rank):
                    product[r] = factors[first, r]
                for column in range(1, other_count):
                    other_row = other_rows[cell, column]
                    for r in range(rank):
                        product[r] *= factors[other_row, r]
                if relative:
                    reconstruction = 1e-300
                    for r in range(rank):
                        reconstruction += product[r] * mode_factor[row, r]
                    value /= reconstruction
                for r in range(rank):
                    out[row, r] += value * product[r]
