"""The training loop and the contrastive loss of the autoencoder and the GNNs."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from .base import NodeEmbedding
from .options import NeuralOptions

NEGATIVE_COUNT = 256
_INVERSE_TEMPERATURE = 3


@dataclass(kw_only=True, eq=False)
class NeuralEmbedding(NeuralOptions, NodeEmbedding):
    """The base class of methods that train a torch module with Adam."""

    @contextmanager
    def _fork_rng(self) -> Iterator[np.random.Generator]:
        rng = np.random.default_rng(self.seed)
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(int(rng.integers(2**63)))
            yield rng

    def _minimize_loss(self, lr_scales: dict[Tensor, float], compute_loss: Callable[[], Tensor]) -> None:
        """Train each parameter in `lr_scales` at that multiple of the learning rate."""
        groups = [{"params": [parameter], "lr_scale": scale} for parameter, scale in lr_scales.items()]
        optimizer = torch.optim.Adam(groups, fused=True)
        for step in self._track_progress(range(self.steps)):
            for group in optimizer.param_groups:
                group["lr"] = self.lr * group["lr_scale"] * (1 - step / self.steps)
            optimizer.zero_grad()
            compute_loss().backward()
            optimizer.step()


def compute_contrastive_loss(
    queries: Tensor, table: Tensor, positives: np.ndarray, negatives: np.ndarray
) -> Tensor:
    """Return the cross-entropy of cosines of the rows `positives[query]` against the shared `negatives`."""
    queries = _INVERSE_TEMPERATURE * F.normalize(queries)
    keys = F.normalize(gather_rows(table, np.concatenate([positives.ravel(), negatives])))
    positive_keys, negative_keys = keys.split([positives.size, len(negatives)])
    positive_logits = (positive_keys.view(*positives.shape, -1) * queries[:, None]).sum(dim=2)
    return F.softplus((queries @ negative_keys.T).logsumexp(dim=1, keepdim=True) - positive_logits).mean()


def gather_rows(table: Tensor, ids: np.ndarray) -> Tensor:
    """Return `table[ids]`. Unlike indexing, this sums its gradient in a deterministic order."""
    return F.embedding(torch.from_numpy(ids).long(), table)
