"""Calibrate a model's signals to the probability that a fact is true, from positive and unlabeled cells.

    P(true) = sigmoid(weights . signals + bias[relation])
    P(known | true) = coverage[relation] * sqrt(P(true))

Held-out cells reveal only P(known), and `coverage` is its asymptote for large signals. The square root is an
assumption: a knowledge base is more likely to contain a clearly stated fact than a weakly stated one.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

if TYPE_CHECKING:
    from torch import Tensor

_KNOWN_EXPONENT = 1.5
# Prior standard deviations: a weight, the shared bias and coverage logit, and those of each relation.
_PRIOR_STDS = (0.5, 2.0, 0.5, 0.3, 0.3)
_TARGET_PRECISION, _MIN_RECALL = 0.75, 0.2
_MAX_THRESHOLD, _THRESHOLD_STEP = 0.75, 0.05
# The prior means and standard deviations of `EntailmentCheck.weights`.
_ENTAILMENT_PRIOR = ((0.8, 0.4, 0.0), (0.2, 0.2, 0.5))


@dataclass
class HeldOutCells:
    """A weighted sample of cells. `signals` is [signals, cells]; all the other arrays are [cells]."""

    signals: np.ndarray
    rows: np.ndarray
    relations: np.ndarray
    is_known: np.ndarray
    weights: np.ndarray

    @classmethod
    def concatenate_samples(cls, samples: list[HeldOutCells]) -> HeldOutCells:
        columns = zip(*(vars(sample).values() for sample in samples), strict=True)
        return cls(*(np.concatenate(column, axis=-1) for column in columns))

    def select_cells(self, mask: np.ndarray) -> HeldOutCells:
        return HeldOutCells(*(column[..., mask] for column in vars(self).values()))


@dataclass
class Calibrator:
    """The parameters of the calibration model. The field names are stored keys."""

    weights: np.ndarray
    bias: np.ndarray
    coverage: np.ndarray

    @classmethod
    def make_identity(cls, num_relations: int) -> Calibrator:
        """Return the calibrator that leaves a single signal unchanged."""
        return cls(np.ones(1), np.zeros(num_relations), np.ones(num_relations))

    @classmethod
    def fit(cls, cells: HeldOutCells, num_relations: int) -> Calibrator:
        from scipy.optimize import minimize

        sizes = [len(cells.signals), 1, 1, num_relations, num_relations]
        stds, boundaries = np.repeat(_PRIOR_STDS, sizes), np.cumsum(sizes)[:-1]
        prior = np.eye(len(stds))[0]

        def unpack_parameters(values: np.ndarray) -> Calibrator:
            weights, bias, coverage, relation_bias, relation_coverage = np.split(values, boundaries)
            return cls(weights, bias + relation_bias, expit(coverage + relation_coverage))

        def compute_loss_and_gradient(standardized: np.ndarray) -> tuple[float, np.ndarray]:
            calibrator = unpack_parameters(prior + standardized * stds)
            p_true, coverage = calibrator.predict_probabilities(cells), calibrator.coverage[cells.relations]
            p_known = _compute_known_probabilities(p_true, coverage)
            loss = -cells.weights @ np.log(np.where(cells.is_known, p_known, 1 - p_known))
            grad_log_known = cells.weights * np.where(cells.is_known, -1, p_known / (1 - p_known))
            grad_bias, grad_coverage = (
                grad_log_known * _KNOWN_EXPONENT * (1 - p_true),
                grad_log_known * (1 - coverage),
            )
            relation_grads = [
                np.bincount(cells.relations, grad, num_relations) for grad in (grad_bias, grad_coverage)
            ]
            gradient = np.concatenate(
                [cells.signals @ grad_bias, [grad_bias.sum(), grad_coverage.sum()], *relation_grads]
            )
            return loss + standardized @ standardized / 2, gradient * stds + standardized

        # Weights stay positive, or a vetoed fact would get probability 1.
        bounds = [(-prior[i] / stds[i] + 0.01 if i < sizes[0] else None, None) for i in range(len(prior))]
        solution = minimize(
            compute_loss_and_gradient,
            np.zeros(len(prior)),
            jac=True,
            method="L-BFGS-B",
            bounds=bounds,
            tol=1e-7,
        )
        return unpack_parameters(prior + solution.x * stds)

    def predict_probabilities(self, cells: HeldOutCells) -> np.ndarray:
        return expit(self.weights @ cells.signals + self.bias[cells.relations])

    def compute_logits(self, signals: Tensor) -> Tensor:
        """Map [signals, rows, relations] signals to [rows, relations] logits."""
        import torch

        weights, bias = torch.tensor(self.weights).float(), torch.tensor(self.bias).float()
        return torch.tensordot(weights, signals, dims=1).add_(bias)


def fit_entailment_weights(inputs: np.ndarray, is_known: np.ndarray, coverage: np.ndarray) -> list[float]:
    """Fit P(true) = sigmoid(weights . inputs) for [3, cells] `inputs`, with each cell's `coverage` fixed."""
    from scipy.optimize import minimize

    means, stds = np.array(_ENTAILMENT_PRIOR)

    def compute_loss(weights: np.ndarray) -> float:
        p_known = _compute_known_probabilities(expit(weights @ inputs), coverage)
        return (
            -np.log(np.where(is_known, p_known, 1 - p_known)).sum()
            + np.square((weights - means) / stds).sum() / 2
        )

    return minimize(compute_loss, means, bounds=[(0, None), (0, None), (None, None)]).x.round(3).tolist()


def find_threshold(scores: np.ndarray, is_known: np.ndarray, coverage: np.ndarray, minimum: float) -> float:
    """Raise the threshold from `minimum` until the listed cells are precise enough, or too few.

    `coverage` is the probability that each cell is known if it is true.
    """
    threshold = minimum
    while threshold < _MAX_THRESHOLD:
        is_listed, higher = scores >= threshold, round(threshold + _THRESHOLD_STEP, 2)
        is_precise = is_known[is_listed].sum() >= _TARGET_PRECISION * coverage[is_listed].sum()
        if is_precise or is_known[scores >= higher].sum() < _MIN_RECALL * is_known.sum():
            break
        threshold = higher
    return threshold


def _compute_known_probabilities(p_true: np.ndarray, coverage: np.ndarray) -> np.ndarray:
    return (p_true**_KNOWN_EXPONENT * coverage).clip(1e-12, 1 - 1e-12)
