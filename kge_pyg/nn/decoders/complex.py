"""The ComplEx decoder."""

import torch
from torch import Tensor

from kge_pyg.nn.decoder import Decoder
from kge_pyg.ops.complex import conjugate_complex, multiply_complex


class ComplExDecoder(Decoder, name="complex"):
    """The ComplEx decoder of "Complex Embeddings for Simple Link Prediction" (Trouillon et al. 2016).

        score(h, r, t) = Re(sum_i h_i r_i conj(t_i))

    A row of `z` or of `rel_emb` holds `hidden_channels / 2` real parts, then as many imaginary parts.

    Args:
        num_relations: The number of relations.
        hidden_channels: The size of each node embedding, which must be even.
        relation_channels: The size of a row of `rel_emb`, for a subclass that changes the formula.

    Shapes:
        - input: `z` [num_nodes, hidden_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_edges]
    """

    linear = True
    complex_valued = True

    def query(self, head: Tensor, rel: Tensor) -> Tensor:
        return multiply_complex(head, rel)

    def inverse(self, rel: Tensor) -> Tensor:
        return conjugate_complex(rel)

    def relation_query(self, head: Tensor, tail: Tensor) -> Tensor:
        return multiply_complex(tail, head, conjugate_b=True)

    def build_identity_row(self) -> Tensor:
        real = self.rel_emb.new_ones(self.hidden_channels // 2)
        return torch.cat([real, torch.zeros_like(real)])
