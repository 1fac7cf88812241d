"""The TuckER decoder."""

import torch
from torch import Tensor

from kge_pyg.nn.decoder import Decoder


class TuckERDecoder(Decoder, name="tucker"):
    """The TuckER decoder (Balazevic et al. 2019).

        score(h, r, t) = sum_ijk W_ijk r_i h_j t_k

    The paper is "TuckER: Tensor Factorization for Knowledge Graph Completion". All relations share the tensor
    W: the parameter `core`, `[relation_channels, hidden_channels, hidden_channels]`.

    Args:
        num_relations: The number of relations.
        hidden_channels: The size of each node embedding.
        relation_channels: The size of each relation embedding. The default is `min(hidden_channels, 64)`.

    Shapes:
        - input: `z` [num_nodes, hidden_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_edges]
    """

    grouped = True
    linear = True
    penalise_relations = False

    def __init__(
        self, num_relations: int, hidden_channels: int, relation_channels: int | None = None
    ) -> None:
        relation_channels = relation_channels or min(hidden_channels, 64)
        super().__init__(num_relations, hidden_channels, relation_channels)
        self.core = torch.nn.Parameter(torch.empty(relation_channels, hidden_channels, hidden_channels))
        self.reset_parameters()

    def query(self, head: Tensor, rel: Tensor) -> Tensor:
        return head @ (rel[:, 0] @ self.core.flatten(1)).unflatten(1, self.core.shape[1:])

    def reset_relations(self, rel: Tensor) -> None:
        rel.normal_(std=rel.size(1) ** -0.5)

    def build_identity_row(self) -> Tensor:
        return torch.eye(1, self.rel_emb.size(1))[0].to(self.rel_emb)  # It selects `core[0]`.

    def reset_parameters(self) -> None:
        super().reset_parameters()
        core = self.core.detach()
        has_identity = self.starts_near_identity and self.build_identity_row is not None
        if has_identity and self.num_relations == 1:
            core.zero_()
        else:
            core.normal_(std=0.1 * self.hidden_channels**-0.5)
        if has_identity:
            core[0].diagonal().add_(1)
