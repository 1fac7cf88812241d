"""The TransE decoder."""

import torch
import torch.nn.functional as F
from torch import Tensor

from kge_pyg.nn.decoder import DistanceDecoder


class TransEDecoder(DistanceDecoder, name="transe"):
    """The TransE decoder of "Translating Embeddings for Modeling Multi-relational Data" (Bordes et al. 2013).

        score(h, r, t) = margin - ||h + r - t||_p

    Args:
        num_relations: The number of relations.
        hidden_channels: The size of each node embedding.
        normalize: Scale node embeddings to unit p-norm first, as PyG's `TransE` does.
        p_norm: The order of the norm.
        squared: Use half the squared L2 distance.
        margin: The score at distance 0.

    Shapes:
        - input: `z` [num_nodes, hidden_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_edges]
    """

    def __init__(
        self,
        num_relations: int,
        hidden_channels: int,
        *,
        normalize: bool = False,
        p_norm: float = 2.0,
        squared: bool = False,
        margin: float = 0.0,
    ) -> None:
        super().__init__(num_relations, hidden_channels, p_norm=p_norm, squared=squared, margin=margin)
        self.normalize = normalize

    def query(self, head: Tensor, rel: Tensor) -> Tensor:
        return self.target(head) + rel

    def target(self, tail: Tensor) -> Tensor:
        return F.normalize(tail, p=self.metric.p_norm, dim=-1) if self.normalize else tail

    def inverse(self, rel: Tensor) -> Tensor:
        return -rel

    def build_identity_row(self) -> Tensor:
        return torch.zeros_like(self.rel_emb[0])
