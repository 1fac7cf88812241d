"""The RotatE decoder."""

import torch
from torch import Tensor

from kge_pyg.errors import InputError
from kge_pyg.nn.decoder import DistanceDecoder
from kge_pyg.ops.complex import multiply_complex


class RotatEDecoder(DistanceDecoder, name="rotate"):
    """The RotatE decoder (Sun et al. 2019).

        score(h, r, t) = margin - ||h * exp(i r) - t||_2

    The paper is "RotatE: Knowledge Graph Embedding by Relational Rotation in Complex Space". The norm is L2,
    as in PyG. A row of `z` holds real parts, then imaginary parts, and a row of `rel_emb` holds
    `hidden_channels / 2` angles.

    Args:
        num_relations: The number of relations.
        hidden_channels: The size of each node embedding, which must be even.
        p_norm: The order of the norm, which must be 2.
        squared: Use half the squared L2 distance.
        margin: The score at distance 0.

    Shapes:
        - input: `z` [num_nodes, hidden_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_edges]
    """

    complex_valued = True
    penalise_relations = False

    def __init__(
        self,
        num_relations: int,
        hidden_channels: int,
        *,
        p_norm: float = 2.0,
        squared: bool = False,
        margin: float = 0.0,
    ) -> None:
        super().__init__(
            num_relations,
            hidden_channels,
            hidden_channels // 2,
            p_norm=p_norm,
            squared=squared,
            margin=margin,
        )
        if p_norm != 2:
            raise InputError(f"RotatE uses the L2 distance: expected p_norm=2, got {p_norm}.")

    def query(self, head: Tensor, rel: Tensor) -> Tensor:
        return multiply_complex(head, torch.cat([rel.cos(), rel.sin()], dim=-1))

    def inverse(self, rel: Tensor) -> Tensor:
        return -rel

    def reset_relations(self, rel: Tensor) -> None:
        rel.normal_(std=0.1)

    def build_identity_row(self) -> Tensor:
        return torch.zeros_like(self.rel_emb[0])
