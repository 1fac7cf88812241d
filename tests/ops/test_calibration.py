import pytest
import torch
from scipy.optimize import minimize

from kge_pyg.ops.calibration import fit_logistic, fit_softmax


def test_fit_logistic_matches_scipy_minimizer():
    features, weights = torch.randn(300, 3).double() * 5, torch.rand(300).double()
    labels = (torch.rand(300) < (features[:, 0] - 0.5 * features[:, 1]).sigmoid()).double()
    prior, l2_strength = torch.tensor([0.0, 1.0, -2.0]), torch.tensor([2.0, 0.5, 30.0])

    def compute_loss(coefficients):
        coefficients = torch.from_numpy(coefficients)
        loss = torch.nn.BCEWithLogitsLoss(weights, reduction="sum")(features @ coefficients, labels)
        return float(loss + (l2_strength * (coefficients - prior).square()).sum() / 2)

    actual = fit_logistic(features, labels, prior, l2_strength, weights)
    assert actual.tolist() == pytest.approx(minimize(compute_loss, [0.0] * 3).x.tolist(), abs=2e-3)


def test_fit_softmax_recovers_planted_weights():
    scores, candidate_mask = torch.randn(2, 4000, 12), torch.rand(4000, 12) < 0.8
    logits = (2.5 * scores[0] + 0.3 * scores[1]).masked_fill(~candidate_mask, -torch.inf)
    answers = logits.softmax(dim=1).multinomial(1)[:, 0]
    weights = fit_softmax(scores, candidate_mask, answers, torch.ones(2))
    assert weights.tolist() == pytest.approx([2.5, 0.3], abs=0.12)
