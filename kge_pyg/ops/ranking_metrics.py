"""Evaluation metrics computed from ranks."""

from collections.abc import Iterable
from typing import Any

import numpy as np

_Z_95 = 1.96
_DEFAULT_HITS = (1, 3, 10)


def compute_rank_metrics(ranks: np.ndarray, hits: Iterable[int] = ()) -> dict[str, Any]:
    """Return the MRR, Hits@k and mean rank of `ranks`, whose shape is `[num_triples, num_sides]`.

    Hits@k is given for k of 1, 3 and 10, and for each of `hits`.

    >>> metrics = compute_rank_metrics(np.array([[1.0, 2.0], [4.0, 4.0]]))
    >>> metrics["mrr"], metrics["hits@3"], metrics["mean_rank"], metrics["triples"]
    (0.5, 0.5, 2.75, 2)
    """
    reciprocal_ranks = (1 / ranks).mean(axis=1)
    return {
        "mrr": float(reciprocal_ranks.mean()),
        "mrr_interval": compute_mean_interval(reciprocal_ranks),
        **{f"hits@{k}": float((ranks <= k).mean()) for k in sorted({*_DEFAULT_HITS, *hits})},
        "mean_rank": float(ranks.mean()),
        "triples": len(ranks),
    }


def compute_pooled_hits(positive_scores: np.ndarray, negative_scores: np.ndarray, k: int) -> float:
    """Return the fraction of positives above the `k`-th highest of all negatives: OGB's Hits@k for edges.

    >>> compute_pooled_hits(np.array([1.0, 2.0, 3.0, 4.0]), np.array([0.0, 2.0, 5.0]), 2)
    0.5
    """
    if len(negative_scores) < k:
        return 1.0
    return float((positive_scores > np.partition(negative_scores, -k)[-k]).mean())


def compute_mean_interval(values: np.ndarray) -> list[float]:
    """Return a 95% confidence interval for the mean of `values`, which are in [0, 1].

    Two pseudo-observations at each bound, as in the Agresti-Coull interval, keep the interval of a small
    constant sample from having zero width.
    """
    padded = np.concatenate([values, [0, 0, 1, 1]])
    center, radius, mean = padded.mean(), _Z_95 * padded.std() / np.sqrt(len(padded)), values.mean()
    return [float(max(0, min(mean, center - radius))), float(min(1, max(mean, center + radius)))]


def compute_top_k_metrics(queries: np.ndarray, ranks: np.ndarray, k: int) -> dict[str, float]:
    """Return recall@k and NDCG@k, averaged over queries.

    Args:
        queries: The query key of each answer.
        ranks: Each answer's rank, with the query's other answers filtered out.
        k: The length of each query's list.
    """
    order = np.lexsort((ranks, queries))
    _, starts, query_index, answer_counts = np.unique(
        queries[order], return_index=True, return_inverse=True, return_counts=True
    )
    preceding_answers = np.arange(len(order)) - starts[query_index]
    list_ranks = ranks[order] + preceding_answers
    gains = np.bincount(query_index, (list_ranks <= k) / np.log2(1 + list_ranks))
    ideal_gains = np.bincount(query_index, (preceding_answers < k) / np.log2(2 + preceding_answers))
    return {
        f"recall@{k}": float((np.bincount(query_index, list_ranks <= k) / answer_counts).mean()),
        f"ndcg@{k}": float((gains / ideal_gains).mean()),
    }
