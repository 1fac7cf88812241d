"""The RESCAL decoder."""

import torch
from torch import Tensor

from kge_pyg.nn.decoder import Decoder


class RESCALDecoder(Decoder, name="rescal"):
    """The RESCAL decoder (Nickel et al. 2011).

        score(h, r, t) = h W_r t

    The paper is "A Three-Way Model for Collective Learning on Multi-Relational Data". A row of `rel_emb`
    holds W_r, `[hidden_channels, hidden_channels]`, in row-major order.

    Args:
        num_relations: The number of relations.
        hidden_channels: The size of each node embedding.

    Shapes:
        - input: `z` [num_nodes, hidden_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_edges]
    """

    grouped = True
    linear = True
    penalise_relations = False

    def __init__(self, num_relations: int, hidden_channels: int) -> None:
        super().__init__(num_relations, hidden_channels, hidden_channels**2)

    def query(self, head: Tensor, rel: Tensor) -> Tensor:
        return head @ self._view_matrices(rel)

    def inverse(self, rel: Tensor) -> Tensor:
        return self._view_matrices(rel).mT.reshape(rel.shape)

    def reset_relations(self, rel: Tensor) -> None:
        rel.normal_(std=0.1 * self.hidden_channels**-0.5)

    def build_identity_row(self) -> Tensor:
        return torch.eye(self.hidden_channels).flatten().to(self.rel_emb)

    def _view_matrices(self, rel: Tensor) -> Tensor:
        return rel.view(rel.size(0), self.hidden_channels, self.hidden_channels)
