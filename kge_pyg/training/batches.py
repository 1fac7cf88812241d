"""Batch sampling. A batch depends only on the seed and the step."""

import numpy as np
import torch
from torch import Tensor


class BatchSampler:
    """Shuffled batches of `triples`, which cover each triple once in every epoch.

    Args:
        run_length: Keep this many triples of one relation together, so that a batch holds few relations.
        weights: With these, an epoch holds each triple a number of times in proportion to its weight.
        device: Where the row indices are returned. They are copied there once per epoch.
    """

    def __init__(
        self,
        triples: Tensor,
        batch_size: int,
        seed: int,
        run_length: int = 1,
        weights: Tensor | None = None,
        device: torch.device | str = "cpu",
    ) -> None:
        self._triples, self._seed, self._run_length, self._weights = triples, seed, run_length, weights
        self.steps_per_epoch = -(-len(triples) // batch_size)
        self._epoch, self._order, self._device = -1, torch.empty(0), device

    def get_batch_rows(self, step: int) -> Tensor:
        """Return the indices of the triples in the batch of `step`."""
        epoch, index = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            del self._order  # Frees it before the next is allocated.
            self._epoch, self._order = (
                epoch,
                self._shuffle_rows(np.random.default_rng([self._seed, 0, epoch])),
            )
        start, stop = (len(self._triples) * end // self.steps_per_epoch for end in (index, index + 1))
        return self._order[start:stop]

    def _shuffle_rows(self, random: np.random.Generator) -> Tensor:
        order: np.ndarray = np.arange(len(self._triples), dtype="i4" if len(self._triples) < 2**31 else "i8")
        random.shuffle(order)
        if self._weights is not None:
            boundaries = self._weights.numpy()[order].cumsum(dtype=np.float64)
            points = (np.arange(len(order)) + random.uniform(1e-6, 1 - 1e-6)) * (boundaries[-1] / len(order))
            order = random.permutation(order[np.searchsorted(boundaries, points)])
        if self._run_length > 1:
            relation = self._triples[:, 1].numpy()
            order = order[np.argsort(relation[order], kind="stable")]
            counts = np.bincount(relation)
            index = np.arange(len(order)) - np.repeat(counts.cumsum() - counts, counts)
            run = np.cumsum(index % self._run_length == 0) - 1
            order = order[np.argsort(random.permutation(run[-1] + 1)[run], kind="stable")]
        return torch.from_numpy(order).to(self._device)
