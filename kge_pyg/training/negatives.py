"""Sampling of the negatives that a batch shares."""

import numpy as np
import torch
from torch import Tensor

from kge_pyg.ops.workers import SINGLE_PROCESS, Workers


class NegativeSampler:
    """Systematic sampling of `count` distinct entities, in proportion to (degree + 1) ** `power`.

    Inclusion probabilities are capped at 1, so a `count` of all entities gives the exact softmax.

    Args:
        shards: The workers among which the entities are partitioned. Each samples from its own entities, and
            always includes `common`: the entities that are too frequent to be sampled by one worker only.
        device: Where the negatives are sampled.

    Attributes:
        log_weights: The negative log of each entity's inclusion probability, on `device`.
    """

    def __init__(
        self,
        triples: Tensor,
        num_entities: int,
        count: int,
        power: float,
        seed: int,
        shards: Workers = SINGLE_PROCESS,
        device: torch.device | str = "cpu",
    ) -> None:
        degree = np.add(*(np.bincount(triples[:, end].numpy(), minlength=num_entities) for end in (0, 2)))
        order = np.random.default_rng([seed, 1]).permutation(num_entities)
        weights, common = (degree + 1.0) ** power, order[:0]
        if shards.count > 1:
            probabilities = compute_inclusion_probabilities(weights, min(count, num_entities))
            likeliest = np.argsort(-probabilities, kind="stable")[: min(count, num_entities) // 2]
            common = likeliest[probabilities[likeliest] > 1 / shards.count]
        log_weights = torch.zeros(num_entities)
        own_entities, own_count, boundaries = order[:0], 0, weights[:0]
        for shard in range(shards.count):
            entities = order[(order % shards.count == shard) & ~np.isin(order, common)]
            if sample_count := min(count - len(common), len(entities)):
                probabilities = compute_inclusion_probabilities(weights[entities], sample_count)
                log_weights[entities] = -torch.from_numpy(probabilities / shards.count).log().float()
                if shard == shards.rank:
                    own_entities, own_count, boundaries = entities, sample_count, probabilities.cumsum()[:-1]
        self.common, self.log_weights = torch.from_numpy(common), log_weights.to(device)
        self._common, self._entities, self._boundaries, self._points = (
            torch.from_numpy(array).to(device)
            for array in (common, own_entities, boundaries, np.arange(own_count, dtype=np.float64))
        )

    def draw_negatives(self, random: np.random.Generator) -> Tensor:
        """Return the ids of one step's negatives."""
        indices = torch.searchsorted(self._boundaries, self._points + random.uniform(1e-6, 1 - 1e-6))
        return torch.cat([self._common, self._entities.index_select(0, indices)])


def compute_inclusion_probabilities(weights: np.ndarray, count: int) -> np.ndarray:
    """Return probabilities in proportion to `weights`, capped at 1, that sum to `count`.

    >>> compute_inclusion_probabilities(np.array([8.0, 1.0, 1.0]), 2).tolist()
    [1.0, 0.5, 0.5]
    """
    descending = np.sort(weights)[::-1]
    scales = (count - np.arange(count)) / descending[::-1].cumsum()[::-1][:count]
    return np.minimum(1.0, weights * scales[np.argmax(descending[:count] * scales <= 1 + 1e-12)])
