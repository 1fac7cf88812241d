"""Single-pass reductions over the rows of a score matrix: top-k and logsumexp."""

import numpy as np
import torch
from numba import prange
from torch import Tensor

from kge_pyg.ops.kernels import exceeds_kernel_threshold, kernel, supports_kernel
from kge_pyg.ops.losses import approximate_exp

_MAX_INSERTION_K = 128
_BLOCK_SIZE = 64


def compute_logsumexp(scores: Tensor, inverse_temperature: float) -> Tensor:
    """Return the logsumexp of each row of `inverse_temperature * scores`. `scores` must be finite."""
    if not (supports_kernel(scores) and exceeds_kernel_threshold(scores.numel())):
        return (inverse_temperature * scores).logsumexp(dim=1)
    maxima, sums = scores.amax(dim=1), scores.new_empty(len(scores))
    _sum_exponentials(scores.contiguous(), maxima, np.float32(inverse_temperature), sums)
    return sums.log_() + inverse_temperature * maxima


def find_top_k(scores: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Return each row's `k` highest scores in descending order, and their columns.

    The column of a score of -inf is arbitrary.
    """
    if k > _MAX_INSERTION_K or not (supports_kernel(scores) and exceeds_kernel_threshold(scores.numel())):
        top_k = scores.topk(k)
        return top_k.values, top_k.indices
    values = scores.new_full((len(scores), k), -torch.inf)
    columns = torch.zeros(len(scores), k, dtype=torch.long)
    _insert_top_k(scores.contiguous(), values, columns)
    return values, columns


@kernel(fastmath=True)
def _sum_exponentials(
    scores: np.ndarray, maxima: np.ndarray, inverse_temperature: np.float32, sums: np.ndarray
) -> None:
    for row in prange(len(scores)):
        row_scores, maximum, total = scores[row], maxima[row], np.float32(0)
        for i in range(len(row_scores)):
            total += approximate_exp((row_scores[i] - maximum) * inverse_temperature)
        sums[row] = total


@kernel(fastmath=False)
def _insert_top_k(scores: np.ndarray, values: np.ndarray, columns: np.ndarray) -> None:
    for row in prange(len(scores)):
        top_values, top_columns = values[row], columns[row]
        for start in range(0, scores.shape[1], _BLOCK_SIZE):
            block, threshold, hit_count = (
                scores[row, start : start + _BLOCK_SIZE],
                top_values[-1],
                np.int32(0),
            )
            for i in range(len(block)):  # This loop vectorizes, and lets most blocks skip the insertion.
                hit_count = np.int32(hit_count + np.int32(block[i] > threshold))
            for i in range(len(block) if hit_count else 0):
                if block[i] > top_values[-1]:
                    index = len(top_values) - 1
                    while index and top_values[index - 1] < block[i]:
                        top_values[index], top_columns[index] = top_values[index - 1], top_columns[index - 1]
                        index -= 1
                    top_values[index], top_columns[index] = block[i], start + i
