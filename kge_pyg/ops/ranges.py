"""Vectorized operations on ranges of consecutive indices."""

import numpy as np


def expand_ranges(starts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every element of the ranges `starts[i]` to `starts[i] + counts[i]`, as (i, element).

    >>> [array.tolist() for array in expand_ranges(np.array([7, 0, 3]), np.array([2, 0, 1]))]
    [[0, 0, 2], [7, 8, 3]]
    """
    range_index = np.repeat(np.arange(len(starts)), counts)
    return range_index, np.arange(len(range_index)) + (starts - counts.cumsum() + counts)[range_index]


def find_ranges(sorted_values: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return every match of `keys` in `sorted_values`, as (index in `keys`, index in `sorted_values`)."""
    starts = np.searchsorted(sorted_values, keys)
    return expand_ranges(starts, np.searchsorted(sorted_values, keys, side="right") - starts)


def build_indptr(ids: np.ndarray, count: int) -> np.ndarray:
    """Return the `count + 1` CSR row pointers for the row `ids`, once those are sorted."""
    return np.concatenate([[0], np.bincount(ids, minlength=count).cumsum()])
