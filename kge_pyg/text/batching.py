"""Batches of texts of similar length, so that little of a batch is padding."""

from collections.abc import Sequence

import numpy as np


def group_by_length(lengths: Sequence[int] | np.ndarray, max_batch_tokens: int) -> list[np.ndarray]:
    """Return the indices of each batch, longest texts first.

    Args:
        lengths: The token count of each text.
        max_batch_tokens: The limit on a batch's size with padding. A longer text is a batch of its own.

    >>> [batch.tolist() for batch in group_by_length([2, 9, 3, 4], 8)]
    [[1], [3, 2], [0]]
    """
    lengths = np.asarray(lengths, np.int64)
    order = np.argsort(-lengths, kind="stable")
    batches, start = [], 0
    while start < len(order):
        size = max(1, max_batch_tokens // max(1, lengths[order[start]]))
        batches.append(order[start : start + size])
        start += size
    return batches
