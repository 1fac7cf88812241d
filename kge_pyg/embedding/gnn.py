"""GraphSAGE and GCN, trained without labels to give similar vectors to the nodes of a short walk."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from kge_pyg.data.vectors import Vectors
from kge_pyg.files import is_path
from kge_pyg.nn.encoders.gnn import GCNEncoder, GNNEncoder, SAGEEncoder
from kge_pyg.ops.walks import WALK_PADDING, RandomWalker
from kge_pyg.options import check_arguments

from .base import normalize_rows
from .network import Network
from .neural import NEGATIVE_COUNT, NeuralEmbedding, compute_contrastive_loss, gather_rows
from .options import GNNOptions
from .ultimatewalk import UltimateWalk

_WALK_STEPS = 2
_MAX_ANCHORS = 20_000
_BYTES_PER_LAYER = 20_000  # The Python objects of a layer.


@dataclass(kw_only=True, eq=False)
class GNNEmbedding(GNNOptions, NeuralEmbedding):
    """The base class of full-graph encoders. Edge weights affect the walks, but not the messages."""

    encoder_class: ClassVar[type[GNNEncoder]]

    def _estimate_memory(self, network: Network, dim: int) -> int:
        layer_bytes = 4 * dim * (4 * len(network) + 8 * dim) + _BYTES_PER_LAYER
        loss_values = min(len(network), _MAX_ANCHORS) * (16 * dim + 3 * NEGATIVE_COUNT)
        return int(self.layers) * layer_bytes + 4 * (4 * dim * len(network) + loss_values)

    def _compute_embedding(self, network: Network, dim: int) -> np.ndarray:
        adjacency, x = network.adjacency, self._load_features(network, dim)
        walker, sources = RandomWalker(adjacency), np.flatnonzero(np.diff(adjacency.indptr))
        edge_index = torch.from_numpy(np.stack(adjacency.nonzero())).long()
        endpoints = edge_index.numpy().ravel()
        with self._fork_rng() as rng:
            encoder = self.encoder_class(x.size(1), dim, self.layers)

            def compute_loss() -> Tensor:
                z = encoder(x, edge_index)
                z = z - z.mean(dim=0)  # After aggregation over many neighbours, the mean dominates.
                anchors = rng.permutation(sources)[:_MAX_ANCHORS]
                positives = walker.sample_walks(anchors, 1 + _WALK_STEPS, int(rng.integers(2**63)))[:, 1:]
                positives = np.where(positives == WALK_PADDING, positives[:, :1], positives)
                negatives = rng.choice(endpoints, NEGATIVE_COUNT)
                return compute_contrastive_loss(gather_rows(z, anchors), z, positives, negatives)

            self._minimize_loss(dict.fromkeys(encoder.parameters(), 1), compute_loss)
        with torch.no_grad():
            values = encoder(x, edge_index).numpy()
        values[~network.has_edge & ~x.numpy().any(axis=1)] = 0
        return normalize_rows(values)

    def _load_features(self, network: Network, dim: int) -> Tensor:
        features = network.x if self.features is None else self.features
        if features is None:
            features = UltimateWalk(dim=min(dim, len(network)), progress=self.progress).fit(network).vectors_
        if is_path(features):
            features = Vectors.read(features)
        if not isinstance(features, Vectors):
            output_nodes = network.build_vectors(np.zeros((len(network), 1))).vocabulary
            features = Vectors(output_nodes, features)
        return features.aligned(network.nodes)


@check_arguments
@dataclass(kw_only=True, eq=False)
class GraphSAGE(GNNEmbedding):
    r"""Unsupervised GraphSAGE, from "Inductive Representation Learning on Large Graphs"
    (Hamilton et al. 2017), with all neighbours and a contrastive loss on walks of two steps.

    .. math::
        \mathbf{x}'_u = \mathbf{W}_1 \mathbf{x}_u + \mathbf{W}_2 \, \mathrm{mean}_{v \in N(u)} \mathbf{x}_v
    """

    encoder_class: ClassVar[type[GNNEncoder]] = SAGEEncoder


@check_arguments
@dataclass(kw_only=True, eq=False)
class GCN(GNNEmbedding):
    r"""The GCN from "Semi-Supervised Classification with Graph Convolutional Networks"
    (Kipf and Welling 2017), with the loss of `GraphSAGE`.

    .. math::
        \mathbf{X}' = \hat{\mathbf{D}}^{-1/2} \hat{\mathbf{A}} \hat{\mathbf{D}}^{-1/2} \mathbf{X} \mathbf{W}
    """

    encoder_class: ClassVar[type[GNNEncoder]] = GCNEncoder
