"""Bound the cost of co-occurrence counts, which is quadratic in the length of a row."""

import numpy as np
from scipy.sparse import csr_array

_MAX_ROW_LENGTH = 100


def truncate_rows(matrix: csr_array, max_length: int = _MAX_ROW_LENGTH) -> csr_array:
    """Keep in each row of `matrix` the `max_length` entries whose columns have the most entries.

    >>> truncate_rows(csr_array([[1, 2, 3], [0, 4, 5], [0, 0, 6]]), 2).toarray().tolist()
    [[0, 2, 3], [0, 4, 5], [0, 0, 6]]
    """
    lengths = np.diff(matrix.indptr)
    if lengths.max(initial=0) <= max_length:
        return matrix
    entries = matrix.tocoo()
    order = np.lexsort((-np.bincount(entries.col)[entries.col], entries.row))
    kept = order[np.arange(matrix.nnz) - np.repeat(matrix.indptr[:-1], lengths) < max_length]
    return csr_array((entries.data[kept], (entries.row[kept], entries.col[kept])), matrix.shape)
