"""The TransR decoder."""

from typing import ClassVar

import torch
from torch import Tensor

from kge_pyg.errors import check_sizes
from kge_pyg.nn.decoder import DistanceDecoder


class TransRDecoder(DistanceDecoder, name="transr"):
    """The TransR decoder (Lin et al. 2015).

        score(h, r, t) = margin - ||h M_r + r - t M_r||_p

    The paper is "Learning Entity and Relation Embeddings for Knowledge Graph Completion". A row of `rel_emb`
    holds r, then M_r, `[hidden_channels, out_channels]` in row-major order.

    Args:
        num_relations: The number of relations.
        hidden_channels: The size of each node embedding.
        out_channels: The size of the relation space. The default is `hidden_channels`.
        p_norm: The order of the norm.
        squared: Use half the squared L2 distance.
        margin: The score at distance 0.

    Shapes:
        - input: `z` [num_nodes, hidden_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_edges]
    """

    grouped = True
    penalise_relations = False
    num_matrices: ClassVar[int] = 1

    def __init__(
        self,
        num_relations: int,
        hidden_channels: int,
        out_channels: int | None = None,
        *,
        p_norm: float = 2.0,
        squared: bool = False,
        margin: float = 0.0,
    ) -> None:
        self.out_channels = hidden_channels if out_channels is None else out_channels
        check_sizes(out_channels=self.out_channels)
        relation_channels = (1 + self.num_matrices * hidden_channels) * self.out_channels
        super().__init__(
            num_relations, hidden_channels, relation_channels, p_norm=p_norm, squared=squared, margin=margin
        )

    def query(self, head: Tensor, rel: Tensor) -> Tensor:
        translation, head_matrix, *_ = self._split_relation(rel)
        return head @ head_matrix + translation

    def project(self, tail: Tensor, rel: Tensor) -> Tensor:
        return tail @ self._split_relation(rel)[-1]

    def reset_relations(self, rel: Tensor) -> None:
        translation, *matrices = self._split_relation(rel)
        torch.nn.init.xavier_uniform_(translation[:, 0])
        for matrix in matrices:
            matrix.copy_(torch.eye(self.hidden_channels, self.out_channels))

    def build_identity_row(self) -> Tensor:
        matrix = torch.eye(self.hidden_channels, self.out_channels).to(self.rel_emb)
        return torch.cat([torch.zeros_like(matrix[:1]), *[matrix] * self.num_matrices]).flatten()

    def relation_rates(self) -> Tensor:
        rates = super().relation_rates()
        rates[self.out_channels :] *= 0.07  # Each output sums the updates of a whole column of M_r.
        return rates

    def _split_relation(self, rel: Tensor) -> tuple[Tensor, ...]:
        """Return views of the translation and of each matrix."""
        row_counts = [1] + [self.hidden_channels] * self.num_matrices
        return rel.view(rel.size(0), sum(row_counts), self.out_channels).split(row_counts, dim=1)
