import numpy as np
import pytest
import torch
from torch.testing import assert_close

from kge_pyg.training.batches import BatchSampler
from kge_pyg.training.edge_masking import choose_masking_mode
from kge_pyg.training.negatives import NegativeSampler


def make_skewed_triples():
    return (torch.rand(500, 3) ** 3 * torch.tensor([40, 6, 40])).long()


@pytest.mark.parametrize("run_length", [1, 16])
def test_epoch_covers_each_triple_once_in_seeded_order(run_length):
    triples = make_skewed_triples()
    sampler = BatchSampler(triples, 64, seed=3, run_length=run_length)
    epochs = [
        torch.cat([triples[sampler.get_batch_rows(8 * epoch + step)] for step in range(8)])
        for epoch in range(2)
    ]
    assert sorted(epochs[0].tolist()) == sorted(epochs[1].tolist()) == sorted(triples.tolist())
    assert not torch.equal(*epochs)
    assert torch.equal(
        BatchSampler(triples, 64, 3, run_length).get_batch_rows(11), sampler.get_batch_rows(11)
    )
    assert len(epochs[0][:, 1].unique_consecutive()) <= 500 // run_length + 6


def test_negatives_are_distinct_and_match_inclusion_probabilities():
    sampler, rng = NegativeSampler(make_skewed_triples(), 50, 12, 1.0, seed=0), np.random.default_rng(0)
    samples = torch.stack([sampler.draw_negatives(rng) for _ in range(4000)])
    assert (samples.sort(dim=1).values.diff() > 0).all()
    frequencies = torch.bincount(samples.flatten(), minlength=50) / 4000
    assert_close(frequencies, (-sampler.log_weights).exp(), atol=0.03, rtol=0)
    assert sampler.log_weights[0] == 0  # The hub is always sampled.


def test_masking_mode_matches_edges_absent_from_validation():
    triples = torch.stack([torch.randint(size, (600,)) for size in (999, 1, 999)], dim=1)
    reverse_triples = triples.flip(1)
    parallel_triples = triples + torch.arange(1, 601)[:, None] * torch.tensor([0, 1, 0])
    assert choose_masking_mode(torch.cat([triples, reverse_triples[100:]]), reverse_triples[:100], 1) == "own"
    assert (
        choose_masking_mode(torch.cat([triples[100:], parallel_triples[100:]]), triples[:100], 601) == "pair"
    )
    train = torch.cat([triples[100:], reverse_triples[100:], parallel_triples])
    assert choose_masking_mode(train, triples[:100], 601) == "twins"
