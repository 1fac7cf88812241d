import copy

import pytest
import torch
from torch.testing import assert_close

from kge_pyg import nn
from kge_pyg.nn import exact_square_loss
from kge_pyg.nn.batch_loss import LossConfig
from kge_pyg.training.averaging import WeightAverager
from kge_pyg.training.spectral import compute_spectrum_size, convert_to_hole, convert_to_spectral
from kge_pyg.training.validation import Validator


def build_predictor(decoder_class, reciprocal):
    table = nn.EntityTable(torch.randn(9, 6))
    return nn.LinkPredictor(table, decoder_class(3 * (1 + reciprocal), 6), reciprocal=reciprocal)


def score_all_cells(predictor, side):
    queries = torch.cartesian_prod(torch.arange(9), torch.arange(3))
    return predictor.build_score_fn(side)(*queries.T).view(9, 3, 9)


def assert_loss_equals(predictor, triples, loss_name, expected):
    """Compare the value and the gradients, with every entity as a negative."""
    config = LossConfig(torch.zeros(9), len(triples), loss_name, 1, 1, dropout=0, dura=0, relation_loss=0)
    loss, parameters = (
        predictor.compute_loss(triples, torch.randperm(9), config),
        list(predictor.parameters()),
    )
    assert_close(loss, expected, rtol=1e-4, atol=0)
    gradients = [torch.autograd.grad(value, parameters) for value in (loss, expected)]
    assert_close(*gradients, atol=2e-3, rtol=1e-3)


@pytest.mark.parametrize("reciprocal", [False, True])
@pytest.mark.parametrize(
    "decoder_class", [nn.ComplExDecoder, nn.CPDecoder, nn.TransRDecoder, nn.ConvEDecoder, nn.RESCALDecoder]
)
def test_loss_with_all_negatives_equals_full_softmax(decoder_class, reciprocal):
    predictor, triples = build_predictor(decoder_class, reciprocal), (torch.rand(9, 3, 9) < 0.1).nonzero()
    head, relation, tail = triples.T
    tails, heads = (score_all_cells(predictor, side).log_softmax(dim=2) for side in ("tail", "head"))
    expected = -(tails[head, relation, tail] + heads[tail, relation, head]).sum()
    assert_loss_equals(predictor, triples, "softmax", expected)


@pytest.mark.parametrize("reciprocal", [False, True])
@pytest.mark.parametrize(
    "decoder_class", [nn.ComplExDecoder, nn.CPDecoder, nn.TuckERDecoder, nn.ConvEDecoder]
)
def test_square_loss_equals_sum_over_all_cells(decoder_class, reciprocal, monkeypatch):
    monkeypatch.setattr(exact_square_loss, "_MAX_CHUNK_VALUES", 80)
    predictor, labels = build_predictor(decoder_class, reciprocal), (torch.rand(9, 3, 9) < 0.1).float()
    scores = torch.stack(
        [score_all_cells(predictor, "tail"), score_all_cells(predictor, "head").transpose(0, 2)]
    )
    assert_loss_equals(predictor, labels.nonzero(), "square", (scores - labels).square().sum())


@pytest.mark.parametrize("dim", [7, 8])
def test_conversion_between_complex_and_hole_preserves_scores(dim):
    predictor = build_predictor(nn.ComplExDecoder, reciprocal=True)
    hole = convert_to_hole(predictor, dim)
    assert compute_spectrum_size(dim) == 6 and hole.decoder_name == "hole"
    assert_close(score_all_cells(hole, "head"), score_all_cells(predictor, "head"))
    assert_close(convert_to_spectral(hole).state_dict(), predictor.state_dict())


def test_validator_restores_best_state(planted, planted_model):
    predictor = copy.deepcopy(planted_model.predictor)
    validator = Validator(planted.valid, planted.triples, planted.num_entities)
    validator.select_state(predictor, validator.rank_triples(predictor), 0.5)
    best_mrr = validator.best_metrics["mrr"]
    predictor.encoder.weight.data.normal_()
    validator.select_state(predictor, ranks := validator.rank_triples(predictor))
    assert (1 / ranks).mean() < best_mrr == validator.best_metrics["mrr"]
    assert torch.equal(predictor.encoder.weight, planted_model.predictor.encoder.weight)


def test_averager_loads_mean_of_last_snapshots():
    module = torch.nn.Linear(1, 1)
    averager = WeightAverager(module, 10)
    for step in range(10):
        module.bias.data.fill_(step)
        averager.update_average(step)
    assert module.bias.item() == pytest.approx((6 + 7 + 8 + 9) / 4)
