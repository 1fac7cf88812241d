import math

import pytest
import torch
from torch.testing import assert_close

from kge_pyg.ops.losses import (
    ContrastiveScores,
    compute_logistic_loss,
    compute_margin_loss,
    compute_softmax_loss,
    compute_softmax_loss_with_torch,
)


def make_query_scores(anchor=1):
    """The answer, entity 0, scores 2; entities 1, 2 and 3 score 1.5, 0 and 3."""
    scores = torch.tensor([2.0, 1.5, 0.0, 3.0])
    ids = (torch.tensor([0]), torch.tensor([anchor]), torch.arange(4))
    return ContrastiveScores(scores[:1], scores[anchor, None], scores[None], *ids, torch.zeros(4))


@pytest.mark.parametrize("anchor", [0, 1])
@pytest.mark.parametrize("loss", [compute_softmax_loss, compute_softmax_loss_with_torch])
def test_softmax_over_all_entities_is_exact(loss, anchor):
    assert loss(make_query_scores(anchor)) == pytest.approx(
        math.log(sum(map(math.exp, (2, 1.5, 0, 3)))) - 2, abs=1e-5
    )


def test_margin_loss_matches_worked_value():
    assert compute_margin_loss(make_query_scores(), margin=1.0) == pytest.approx((0.5 + 0 + 2) / 5)


def test_logistic_loss_matches_worked_value():
    negatives = torch.tensor([1.5, 0.0, 3.0])
    expected = math.log1p(math.exp(-3)) + (2 * negatives).softmax(0) @ (negatives + 1).exp().log1p()
    assert compute_logistic_loss(make_query_scores(), temperature=2.0, offset=1.0) == pytest.approx(expected)


@pytest.mark.parametrize("spread", [0.01, 3, 200])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 1e-4), (torch.bfloat16, 1e-2)])
def test_fused_softmax_matches_autograd(dtype, tolerance, spread, threads):
    scores = [torch.randn(40) * spread, torch.randn(40) * spread, (torch.randn(40, 37) * spread).to(dtype)]
    scores = [part.requires_grad_() for part in scores]
    ids = (torch.randint(50, (40,)), torch.randint(50, (40,)), torch.randperm(50)[:37])
    contrast = ContrastiveScores(*scores, *ids, torch.rand(50))
    fused, plain = 2 * compute_softmax_loss(contrast), 2 * compute_softmax_loss_with_torch(contrast)
    assert_close(fused, plain)
    assert_close(
        torch.autograd.grad(fused, scores), torch.autograd.grad(plain, scores), atol=tolerance, rtol=0
    )
