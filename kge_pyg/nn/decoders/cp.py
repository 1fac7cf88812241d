"""The CP decoder."""

import torch
from torch import Tensor

from kge_pyg.nn.decoder import Decoder


class CPDecoder(Decoder, name="cp"):
    """The CP decoder of "Canonical Tensor Decomposition for Knowledge Base Completion" (Lacroix et al. 2018).

        score(h, r, t) = sum_i subject(h)_i r_i object(t)_i

    A row of `z` holds the subject embedding, then the object embedding. A row of `rel_emb` has the size of
    one of them.

    Args:
        num_relations: The number of relations.
        hidden_channels: The size of each node embedding, which must be even.

    Shapes:
        - input: `z` [num_nodes, hidden_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_edges]
    """

    linear = True

    def __init__(self, num_relations: int, hidden_channels: int) -> None:
        self.check_even_channels(hidden_channels, "a head and a tail part")
        super().__init__(num_relations, hidden_channels, hidden_channels // 2)

    def query(self, head: Tensor, rel: Tensor) -> Tensor:
        return head[..., : self.hidden_channels // 2] * rel

    def target(self, tail: Tensor) -> Tensor:
        return tail[..., self.hidden_channels // 2 :]

    def start_entities(self, noise: Tensor) -> Tensor:
        # The formula does not tie an entity's two embeddings, so they are initialized equal.
        return self.target(noise).repeat(1, 2)

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        return self.query(head, self.target(tail))

    def build_identity_row(self) -> Tensor:
        return torch.ones_like(self.rel_emb[0])
