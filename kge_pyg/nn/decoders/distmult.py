"""The DistMult decoder."""

import torch
from torch import Tensor

from kge_pyg.nn.decoder import Decoder


class DistMultDecoder(Decoder, name="distmult"):
    """The DistMult decoder (Yang et al. 2015).

        score(h, r, t) = sum_i h_i r_i t_i

    The paper is "Embedding Entities and Relations for Learning and Inference in Knowledge Bases". The score
    is symmetric in h and t.

    Args:
        num_relations: The number of relations.
        hidden_channels: The size of each node embedding.
        relation_channels: The size of a row of `rel_emb`, for a subclass that changes the formula.

    Shapes:
        - input: `z` [num_nodes, hidden_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_edges]
    """

    linear = True

    def query(self, head: Tensor, rel: Tensor) -> Tensor:
        return head * rel

    def inverse(self, rel: Tensor) -> Tensor:
        return rel

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        return head * tail

    def build_identity_row(self) -> Tensor:
        return torch.ones_like(self.rel_emb[0])
