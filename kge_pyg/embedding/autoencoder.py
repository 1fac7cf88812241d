"""A deep denoising autoencoder of adjacency rows."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from sklearn.preprocessing import normalize
from torch import Tensor

from kge_pyg.ops.walks import RandomWalker
from kge_pyg.options import check_arguments

from .base import normalize_rows
from .network import Network
from .neural import NEGATIVE_COUNT, NeuralEmbedding, compute_contrastive_loss

_POSITIVE_COUNT = 8
_KEEP_PROBABILITY = 0.5
_BATCHES_PER_EPOCH = 10
_MIN_BATCH_SIZE = 1024
_DENSE_LR_SCALE = 0.1  # The dense layers must change more slowly than the rarely updated table rows.


@check_arguments
@dataclass(kw_only=True, eq=False)
class AutoEncoder(NeuralEmbedding):
    r"""A denoising autoencoder after SDNE, from "Structural Deep Network Embedding" (Wang et al. 2016).

    It encodes an adjacency row :math:`\tilde{\mathbf{a}}_u` of which half is dropped, and reconstructs the
    whole row by a sampled softmax over the columns :math:`v`, so that rows stay sparse:

    .. math::
        \mathbf{z}_u = \mathbf{W}_1 \tanh(\mathbf{C}^\top \tilde{\mathbf{a}}_u), \qquad
        P(v \mid u) \propto \exp(3 \cos(\tanh(\mathbf{W}_2 \mathbf{z}_u), \mathbf{c}_v))
    """

    def _resolve_dim(self, network: Network) -> int:
        return self._limit_dim(len(network), f"an adjacency row has {len(network):,} cells")

    def _estimate_memory(self, network: Network, dim: int) -> int:
        key_count = _POSITIVE_COUNT * _get_batch_size(len(network)) + NEGATIVE_COUNT
        return 4 * dim * (8 * len(network) + 6 * key_count + 8 * dim)

    def _compute_embedding(self, network: Network, dim: int) -> np.ndarray:
        adjacency = network.adjacency
        walker, sources = RandomWalker(adjacency), np.flatnonzero(np.diff(adjacency.indptr))
        # A self-loop makes a row overlap its neighbours' rows. At weight 1/2, a clique's rows still differ.
        rows = normalize(normalize(adjacency, "max") + sparse.eye_array(len(network)) / 2).astype(np.float32)
        with self._fork_rng() as rng:
            module = _TiedAutoEncoder(len(network), dim)

            def compute_loss() -> Tensor:
                batch = rng.choice(sources, _get_batch_size(len(sources)), replace=False)
                inputs = rows[batch]
                inputs.data *= (rng.random(inputs.nnz) < _KEEP_PROBABILITY) / np.float32(_KEEP_PROBABILITY)
                inputs.eliminate_zeros()
                walks = walker.sample_walks(batch.repeat(_POSITIVE_COUNT), 2, int(rng.integers(2**63)))
                # Negatives are sampled by in-degree, so that the degree alone does not reduce the loss.
                negatives = rng.choice(adjacency.indices, NEGATIVE_COUNT)
                queries = module.decoder(module.encode_rows(inputs))
                positives = walks[:, 1].reshape(-1, _POSITIVE_COUNT)
                return compute_contrastive_loss(queries, module.table, positives, negatives)

            lr_scales: dict[Tensor, float] = dict.fromkeys(module.parameters(), _DENSE_LR_SCALE)
            self._minimize_loss(lr_scales | {module.table: 1}, compute_loss)
        with torch.no_grad():
            return normalize_rows(module.encode_rows(rows).numpy() * network.has_edge[:, None])


class _TiedAutoEncoder(torch.nn.Module):
    """Four layers, of which the first and the last share the weights `table`."""

    def __init__(self, num_nodes: int, dim: int) -> None:
        super().__init__()
        self.table = torch.nn.Parameter(torch.randn(num_nodes, dim) * (0.3 / dim**0.5))
        self.encoder = torch.nn.Sequential(torch.nn.Tanh(), _create_identity_layer(dim))
        self.decoder = torch.nn.Sequential(_create_identity_layer(dim), torch.nn.Tanh())

    def encode_rows(self, rows: sparse.csr_array) -> Tensor:
        columns, offsets = (torch.from_numpy(ids).long() for ids in (rows.indices, rows.indptr[:-1]))
        weights = torch.from_numpy(rows.data)
        hidden = F.embedding_bag(columns, self.table, offsets, mode="sum", per_sample_weights=weights)
        return self.encoder(hidden - hidden.mean(dim=0))  # The mean, mostly from hubs, would saturate tanh.


def _create_identity_layer(dim: int) -> torch.nn.Linear:
    """Initialise a layer as the identity, so that the shared table gets useful gradients from the start."""
    layer = torch.nn.Linear(dim, dim, bias=False)
    torch.nn.init.eye_(layer.weight)
    return layer


def _get_batch_size(row_count: int) -> int:
    return min(row_count, max(_MIN_BATCH_SIZE, row_count // _BATCHES_PER_EPOCH))
