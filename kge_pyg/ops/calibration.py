"""Small L2-regularized maximum-likelihood fits that calibrate scores, by Newton's method.

`scipy.optimize` is not used: its import takes longer than these fits.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

type _Objective = Callable[[Tensor], tuple[Tensor, Tensor, Tensor]]
"""Maps parameters to the loss, its gradient and its Hessian."""

_MAX_ITERATIONS = 60
_TOLERANCE = 1e-2  # On the squared Newton decrement.


def fit_softmax(scores: Tensor, candidate_mask: Tensor, answers: Tensor, prior: Tensor) -> Tensor:
    """Return the weights for which the softmax of the weighted sum of `scores` best predicts `answers`.

    Args:
        scores: `[num_features, num_queries, num_candidates]`.
        candidate_mask: The candidates of each query, `[num_queries, num_candidates]`.
        answers: The column of each query's answer.
        prior: The mean of the Gaussian prior on the weights. Its standard deviation is `3 * prior`.
    """
    rows, is_excluded = torch.arange(len(answers)), ~candidate_mask
    scores = scores - scores[:, rows, answers, None]

    def evaluate_objective(weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits = torch.tensordot(weights.to(scores), scores, 1).masked_fill_(is_excluded, -torch.inf)
        log_probabilities = logits.log_softmax(dim=1)
        loss = -log_probabilities[rows, answers].sum()
        weighted = log_probabilities.clamp_(min=-60).exp_() * scores  # The clamp avoids slow denormals.
        means = weighted.sum(dim=2)
        return loss, means.sum(dim=1), weighted.flatten(1) @ scores.flatten(1).T - means @ means.T

    return _minimize_objective(evaluate_objective, prior, (3 * prior.double()).square().reciprocal())


def fit_logistic(
    features: Tensor, labels: Tensor, prior: Tensor, l2_strength: Tensor, weights: Tensor | None = None
) -> Tensor:
    """Return the coefficients of a logistic regression without an intercept.

    Args:
        features: `[num_rows, num_features]`.
        labels: 0 or 1 for each row.
        prior: The coefficients toward which the L2 penalty shrinks.
        l2_strength: The penalty's weight for each coefficient.
        weights: A weight for each row. The default is 1.
    """
    features, labels = features.double(), labels.double()
    row_weights = torch.ones_like(labels) if weights is None else weights.double()

    def evaluate_objective(coefficients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits = features @ coefficients
        probabilities = logits.sigmoid()
        return (
            row_weights @ (F.softplus(logits) - labels * logits),
            (row_weights * (probabilities - labels)) @ features,
            features.T * (row_weights * probabilities * (1 - probabilities)) @ features,
        )

    return _minimize_objective(evaluate_objective, prior, l2_strength.double())


def _minimize_objective(objective: _Objective, prior: Tensor, l2_strength: Tensor) -> Tensor:
    """Run Newton's method from `prior`, halving any step that does not decrease the penalized loss."""
    prior = prior.double()
    parameters, step, best_value = prior, torch.zeros_like(prior), torch.inf
    for _ in range(_MAX_ITERATIONS):
        trial = parameters - step
        loss, gradient, hessian = (term.double() for term in objective(trial))
        value = float(loss + l2_strength @ (trial - prior).square() / 2)
        if not value <= best_value:  # Also true for NaN.
            step = step / 2
            continue
        parameters, best_value, gradient = trial, value, gradient + l2_strength * (trial - prior)
        step = torch.linalg.solve(hessian + l2_strength.diag(), gradient)
        if gradient @ step < _TOLERANCE:
            return parameters - step
    return parameters
