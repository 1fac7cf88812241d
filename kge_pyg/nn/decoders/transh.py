"""The TransH decoder."""

import torch
from torch import Tensor

from kge_pyg.nn.decoder import DistanceDecoder
from kge_pyg.ops.products import compute_inner_products
from kge_pyg.ops.similarities import score_squared_distances


class TransHDecoder(DistanceDecoder, name="transh"):
    """The TransH decoder of "Knowledge Graph Embedding by Translating on Hyperplanes" (Wang et al. 2014).

        score(h, r, t) = margin - ||P_r(h) + r - P_r(t)||_p, with P_r(x) = x - (w_r . x) w_r

    A row of `rel_emb` holds r, then the hyperplane's normal w_r, which is scaled to unit length when used.

    Args:
        num_relations: The number of relations.
        hidden_channels: The size of each node embedding.
        p_norm: The order of the norm.
        squared: Use half the squared L2 distance.
        margin: The score at distance 0.

    Shapes:
        - input: `z` [num_nodes, hidden_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_edges]
    """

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
            num_relations, hidden_channels, 2 * hidden_channels, p_norm=p_norm, squared=squared, margin=margin
        )
        self.grouped = p_norm != 2

    def query(self, head: Tensor, rel: Tensor) -> Tensor:
        return self.project(head, rel) + rel.chunk(2, dim=-1)[0]

    def project(self, tail: Tensor, rel: Tensor) -> Tensor:
        normal = _compute_unit_normal(rel)
        return tail.addcmul((tail * normal).sum(dim=-1, keepdim=True), normal, value=-1)

    def inverse(self, rel: Tensor) -> Tensor:
        translation, normal = rel.chunk(2, dim=-1)
        return torch.cat([-translation, normal], dim=-1)

    def build_identity_row(self) -> Tensor:
        row = torch.zeros_like(self.rel_emb[0])
        row[-1] = 1  # The projection must drop one direction: a normal of 0 would get no gradient.
        return row

    def cross_projected(self, queries: Tensor, rel: Tensor, targets: Tensor) -> Tensor:
        # With a = w . t, |q - t + a w|^2 = |q - t|^2 + 2 a (q . w) - a^2: two products, and no projection.
        normal = _compute_unit_normal(rel)
        target_offsets = compute_inner_products(normal, targets)
        query_offsets = (queries * normal).sum(dim=-1, keepdim=True).to(target_offsets.dtype)
        scores = score_squared_distances(queries, targets)
        scores.addcmul_(target_offsets, target_offsets - 2 * query_offsets, value=0.5)
        return self.metric.convert_squared_scores(scores)


def _compute_unit_normal(rel: Tensor) -> Tensor:
    normal = rel.chunk(2, dim=-1)[1]
    return normal * (normal * normal).sum(dim=-1, keepdim=True).clamp(min=1e-24).rsqrt()
