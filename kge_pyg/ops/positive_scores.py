"""Score a batch's queries against both endpoints of their triples, in one fused pass over memory."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from kge_pyg.ops.kernels import kernel, supports_kernel
from kge_pyg.ops.similarities import Distance, Similarity


def score_positives(similarity: Similarity, queries: Tensor, endpoints: Tensor) -> tuple[Tensor, Tensor]:
    """Return each query's score against its answer, and against its anchor.

    Args:
        similarity: The score of a query and a candidate.
        queries: `[2 * n, channels]`. Row i has `endpoints[i]` as its anchor.
        endpoints: The head vectors of n triples, then their tail vectors.
    """
    if (isinstance(similarity, Distance) and not similarity.squared) or not supports_kernel(endpoints):
        return score_positives_with_torch(similarity, queries, endpoints)
    norm_weight = np.float32(isinstance(similarity, Distance))
    scores = _FusedScores.apply(queries.float().contiguous(), endpoints.contiguous(), norm_weight)
    answer_scores, anchor_scores = scores + similarity.margin if isinstance(similarity, Distance) else scores
    return answer_scores, anchor_scores


def score_positives_with_torch(
    similarity: Similarity, queries: Tensor, endpoints: Tensor
) -> tuple[Tensor, Tensor]:
    """Compute `score_positives` without the kernel."""
    answers = endpoints.roll(len(endpoints) // 2, dims=0)
    return similarity.score_pairs(queries, answers), similarity.score_pairs(queries, endpoints)


class _FusedScores(torch.autograd.Function):
    """q . e - norm_weight * (q . q + e . e) / 2: the dot product for 0, the squared distance score for 1."""

    @staticmethod
    def forward(ctx: Any, queries: Tensor, endpoints: Tensor, norm_weight: np.float32) -> Tensor:
        ctx.save_for_backward(queries, endpoints)
        ctx.norm_weight = norm_weight
        scores = queries.new_empty(2, len(queries))
        _compute_scores(queries, endpoints, norm_weight, scores)
        return scores

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        queries, endpoints = ctx.saved_tensors
        grad_queries, grad_endpoints = torch.empty_like(queries), torch.empty_like(endpoints)
        _compute_gradients(
            queries, endpoints, ctx.norm_weight, grad.contiguous(), grad_queries, grad_endpoints
        )
        return grad_queries, grad_endpoints, None


@kernel(fastmath=True)
def _compute_scores(
    queries: np.ndarray, endpoints: np.ndarray, norm_weight: np.float32, scores: np.ndarray
) -> None:
    triple_count, weight = len(endpoints) // 2, norm_weight * np.float32(0.5)
    for triple in prange(triple_count):
        for side in range(2):
            row, opposite_row = triple + side * triple_count, triple + (1 - side) * triple_count
            query, anchor, answer = queries[row], endpoints[row], endpoints[opposite_row]
            answer_score = anchor_score = np.float32(0)
            for i in range(len(query)):
                answer_score += query[i] * answer[i] - weight * (query[i] * query[i] + answer[i] * answer[i])
                anchor_score += query[i] * anchor[i] - weight * (query[i] * query[i] + anchor[i] * anchor[i])
            scores[0, row], scores[1, row] = answer_score, anchor_score


@kernel(fastmath=True)
def _compute_gradients(
    queries: np.ndarray,
    endpoints: np.ndarray,
    norm_weight: np.float32,
    grad: np.ndarray,
    grad_queries: np.ndarray,
    grad_endpoints: np.ndarray,
) -> None:
    triple_count = len(endpoints) // 2
    for triple in prange(triple_count):
        for side in range(2):
            row, opposite_row = triple + side * triple_count, triple + (1 - side) * triple_count
            query, opposite_query = queries[row], queries[opposite_row]
            anchor, answer = endpoints[row], endpoints[opposite_row]
            grad_answer, grad_anchor, grad_opposite = grad[0, row], grad[1, row], grad[0, opposite_row]
            grad_query, grad_endpoint = grad_queries[row], grad_endpoints[row]
            for i in range(len(query)):
                grad_query[i] = (
                    grad_answer * answer[i]
                    + grad_anchor * anchor[i]
                    - norm_weight * (grad_answer + grad_anchor) * query[i]
                )
            for i in range(len(query)):
                grad_endpoint[i] = (
                    grad_opposite * opposite_query[i]
                    + grad_anchor * query[i]
                    - norm_weight * (grad_opposite + grad_anchor) * anchor[i]
                )
