"""Target-edge masking: the edges that carry no messages while a triple is predicted in training.

A training triple should resemble a held-out one: without its own edge, and without the related edges that
the validation triples lack.
"""

from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from kge_pyg.data.leaks import SharedPairIndex, compute_pair_keys
from kge_pyg.data.triples import compute_triple_keys
from kge_pyg.ops.adjacency import Adjacency
from kge_pyg.training.settings import MASKING_MODES, Settings

_MIN_EXPECTED_COUNT = 10  # Below this, the validation split may lack shared groups by chance.
_MAX_OBSERVED_RATIO = 0.05


class EdgeMasker:
    """Masks the triples of each step in `adjacency`, which is None for a model without messages."""

    def __init__(self, adjacency: Adjacency | None, settings: Settings) -> None:
        self._adjacency, self._edge_dropout = adjacency, settings.edge_dropout
        if adjacency is not None:
            self._group_ids = compute_mask_groups(adjacency.triples, adjacency.num_relations, settings.hiding)

    def mask_batch(self, rows: Tensor, rng: np.random.Generator) -> AbstractContextManager[None]:
        """Mask the groups of the triples `rows` and of a random sample for the duration of the context."""
        if self._adjacency is None:
            return nullcontext()
        triple_count = len(self._group_ids)
        dropped = rng.choice(
            triple_count, int(self._edge_dropout * triple_count), replace=False, shuffle=False
        )
        return self._adjacency.mask_triples(np.concatenate([rows.numpy(), dropped]), self._group_ids)


def compute_mask_groups(triples: Tensor, num_relations: int, mode: str) -> np.ndarray:
    """Return a group id for each triple. Triples with the same id are masked together."""
    keys = compute_triple_keys(triples.numpy())
    _, first_rows, inverse = np.unique(keys, return_index=True, return_inverse=True)
    unique_triples = triples.numpy()[first_rows]
    if mode == "pair":
        group_ids = compute_pair_keys(unique_triples, int(unique_triples.max()) + 1)
    elif mode == "twins":
        pair_index = SharedPairIndex(unique_triples, num_relations)
        group_ids = pair_index.group_triples(pair_index.find_redundant_relations())
    else:
        group_ids = np.arange(len(unique_triples))
    return group_ids[inverse]


def choose_masking_mode(train: Tensor, valid: Tensor, num_relations: int) -> str:
    """Return the widest mode whose groups the triples `valid` almost never share with `train`."""
    triples = torch.cat([train, valid])
    for mode in MASKING_MODES[:-1]:
        group_ids = np.unique(compute_mask_groups(triples, num_relations, mode), return_inverse=True)[1]
        train_counts = np.bincount(group_ids[: len(train)], minlength=group_ids.max() + 1)
        expected_count = len(valid) * (train_counts[group_ids[: len(train)]] > 1).mean()
        observed_count = (train_counts[group_ids[len(train) :]] > 0).sum()
        is_significant = expected_count >= _MIN_EXPECTED_COUNT
        if observed_count <= _MAX_OBSERVED_RATIO * expected_count and (is_significant or mode == "twins"):
            return mode
    return "own"
