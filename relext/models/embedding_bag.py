"""An embedding bag with sparse Adagrad updates."""

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn.functional import embedding_bag

from relext.matrix.sparse import get_row_indices


def _multiply_sparse(bags: csr_array, table: Tensor) -> Tensor:
    """Return `bags @ table`."""
    indices, offsets = (
        torch.from_numpy(bags.indices),
        torch.from_numpy(bags.indptr.astype(bags.indices.dtype)),
    )
    weights = torch.from_numpy(bags.data)
    return embedding_bag(
        indices, table, offsets, mode="sum", per_sample_weights=weights, include_last_offset=True
    )


def normalize_bags(bags: csr_array) -> csr_array:
    """Return the binary `bags` with rows scaled to unit L2 norm."""
    weights = np.diff(bags.indptr).astype(np.float32)[get_row_indices(bags)] ** -0.5
    return csr_array((weights, bags.indices, bags.indptr), shape=bags.shape)


class AdagradEmbeddingBag(torch.nn.Module):
    """Sums weighted embeddings. In training, call `apply_adagrad_step` after the backward pass."""

    weight: Tensor

    def __init__(self, num_embeddings: int, channels: int, init_std: float = 0.0) -> None:
        super().__init__()
        self.register_buffer("weight", torch.randn(max(num_embeddings, 1), channels) * init_std)
        self._accumulator: Tensor | None = None
        self._lookups: list[tuple[csr_array, Tensor]] = []

    def forward(self, bags: csr_array) -> Tensor:
        sums = _multiply_sparse(bags, self.weight)
        if torch.is_grad_enabled():
            self._lookups.append((bags, sums.requires_grad_()))
        return sums

    def apply_adagrad_step(self, lr: float, l2: float = 0.0, initial_accumulator: float = 0.0) -> None:
        """Update the rows looked up since the last step. `initial_accumulator` damps the first updates."""
        from kge_pyg.ops.row_updates import Penalty, apply_row_adagrad

        if self._accumulator is None:
            self._accumulator = torch.full_like(self.weight, initial_accumulator)
        learning_rates = torch.full(self.weight.shape[1:], lr)
        for bags, sums in self._lookups:
            if sums.grad is None or not bags.nnz:
                continue
            by_column = bags.tocsc()
            used_ids = np.flatnonzero(np.diff(by_column.indptr))
            offsets = np.append(by_column.indptr[used_ids], by_column.nnz)
            gradient = _multiply_sparse(
                csr_array((by_column.data, by_column.indices, offsets), shape=(len(used_ids), len(sums))),
                sums.grad,
            )
            ids, counts = torch.from_numpy(used_ids), torch.ones(len(used_ids))
            apply_row_adagrad(
                self.weight, self._accumulator, ids, gradient, counts, Penalty(l2=l2), learning_rates
            )
        self._lookups.clear()
