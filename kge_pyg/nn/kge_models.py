"""Each decoder as a PyG `KGEModel`. The decoders are separate, so that using one does not import PyG."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from kge_pyg.nn import decoders
from kge_pyg.nn.kge_base import KGEModel


class _OptionlessKGEModel(KGEModel):
    """The constructor of the models whose decoder has no options."""

    def __init__(
        self, num_nodes: int, num_relations: int, hidden_channels: int, sparse: bool = False
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels, sparse)


class ComplEx(_OptionlessKGEModel):
    """The ComplEx model of "Complex Embeddings for Simple Link Prediction" (Trouillon et al. 2016).

        score(h, r, t) = Re(sum_i h_i r_i conj(t_i))

    It replaces `torch_geometric.nn.ComplEx`. The loss is binary cross-entropy.

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations.
        hidden_channels: The size of the real part, and of the imaginary part, of each entity embedding.
        sparse: Give the embeddings sparse gradients.

    Shapes:
        - input: `head_index`, `rel_type` and `tail_index` [num_triples]
        - output: [num_triples]
    """

    decoder_class = decoders.ComplExDecoder
    imaginary_parts = ("node_emb", "rel_emb")


class ConvE(KGEModel):
    """The ConvE model of "Convolutional 2D Knowledge Graph Embeddings" (Dettmers et al. 2018).

        score(h, r, t) = linear(gelu(conv2d(h, r))) . t

    `ConvEDecoder` describes the differences from the paper. The loss is binary cross-entropy.

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations.
        hidden_channels: The size of each entity embedding.
        sparse: Give the embeddings sparse gradients.
        filters: The number of 3 x 3 convolution filters.

    Shapes:
        - input: `head_index`, `rel_type` and `tail_index` [num_triples]
        - output: [num_triples]
    """

    decoder_class = decoders.ConvEDecoder

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        sparse: bool = False,
        *,
        filters: int = 4,
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels, sparse, filters=filters)


class CP(_OptionlessKGEModel):
    """The CP model of "Canonical Tensor Decomposition for Knowledge Base Completion" (Lacroix et al. 2018).

        score(h, r, t) = sum_i subject(h)_i r_i object(t)_i

    The loss is binary cross-entropy.

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations.
        hidden_channels: The size of an entity's subject and object embeddings together, which must be even.
        sparse: Give the embeddings sparse gradients.

    Shapes:
        - input: `head_index`, `rel_type` and `tail_index` [num_triples]
        - output: [num_triples]
    """

    decoder_class = decoders.CPDecoder


class DistMult(KGEModel):
    """The DistMult model (Yang et al. 2015).

        score(h, r, t) = sum_i h_i r_i t_i

    The paper is "Embedding Entities and Relations for Learning and Inference in Knowledge Bases". It replaces
    `torch_geometric.nn.DistMult`.

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations.
        hidden_channels: The size of each entity embedding.
        margin: The margin of the ranking loss.
        sparse: Give the embeddings sparse gradients.

    Shapes:
        - input: `head_index`, `rel_type` and `tail_index` [num_triples]
        - output: [num_triples]
    """

    decoder_class = decoders.DistMultDecoder

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        margin: float = 1.0,
        sparse: bool = False,
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels, sparse)
        self.margin = margin


class HolE(_OptionlessKGEModel):
    """The HolE model of "Holographic Embeddings of Knowledge Graphs" (Nickel et al. 2016).

        score(h, r, t) = sum_k r_k sum_i h_i t_((i + k) mod d)

    The loss is binary cross-entropy.

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations.
        hidden_channels: The size of each entity embedding.
        sparse: Give the embeddings sparse gradients.

    Shapes:
        - input: `head_index`, `rel_type` and `tail_index` [num_triples]
        - output: [num_triples]
    """

    decoder_class = decoders.HolEDecoder


class RESCAL(_OptionlessKGEModel):
    """The RESCAL model (Nickel et al. 2011).

        score(h, r, t) = h W_r t

    The paper is "A Three-Way Model for Collective Learning on Multi-Relational Data". The loss is binary
    cross-entropy.

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations.
        hidden_channels: The size of each entity embedding.
        sparse: Give the embeddings sparse gradients.

    Shapes:
        - input: `head_index`, `rel_type` and `tail_index` [num_triples]
        - output: [num_triples]
    """

    decoder_class = decoders.RESCALDecoder


class RotatE(KGEModel):
    """The RotatE model (Sun et al. 2019).

        score(h, r, t) = margin - ||h * exp(i r) - t||_2

    The paper is "RotatE: Knowledge Graph Embedding by Relational Rotation in Complex Space". It replaces
    `torch_geometric.nn.RotatE`. The loss is binary cross-entropy.

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations.
        hidden_channels: The size of the real part, and of the imaginary part, of each entity embedding.
        margin: The score at distance 0.
        sparse: Give the embeddings sparse gradients.

    Shapes:
        - input: `head_index`, `rel_type` and `tail_index` [num_triples]
        - output: [num_triples]
    """

    decoder_class = decoders.RotatEDecoder
    imaginary_parts = ("node_emb",)

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        margin: float = 1.0,
        sparse: bool = False,
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels, sparse, margin=margin)
        self.margin = margin

    def get_distance_options(self) -> dict[str, Any]:
        return {"margin": self.margin or 0.0}

    def reset_parameters(self) -> None:
        for embedding in self.get_embeddings("node_emb"):
            torch.nn.init.xavier_uniform_(embedding.weight)
        torch.nn.init.uniform_(self.rel_emb.weight, 0, 2 * math.pi)

    def compute_contrastive_loss(self, pos_score: Tensor, neg_score: Tensor) -> Tensor:
        return self.compute_cross_entropy(pos_score, neg_score)  # The scores already include the margin.


class TransE(KGEModel):
    """The TransE model of "Translating Embeddings for Modeling Multi-relational Data" (Bordes et al. 2013).

        score(h, r, t) = -||h + r - t||_p

    It replaces `torch_geometric.nn.TransE`. h and t are scaled to unit p-norm.

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations.
        hidden_channels: The size of each entity embedding.
        margin: The margin of the ranking loss.
        p_norm: The order of the norm.
        sparse: Give the embeddings sparse gradients.

    Shapes:
        - input: `head_index`, `rel_type` and `tail_index` [num_triples]
        - output: [num_triples]
    """

    decoder_class = decoders.TransEDecoder

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        margin: float = 1.0,
        p_norm: float = 1.0,
        sparse: bool = False,
    ) -> None:
        self.p_norm = p_norm
        super().__init__(num_nodes, num_relations, hidden_channels, sparse, p_norm=p_norm, normalize=True)
        self.margin = margin

    def get_distance_options(self) -> dict[str, Any]:
        return {"p_norm": self.p_norm}

    def reset_parameters(self) -> None:
        bound = 6 / math.sqrt(self.hidden_channels)
        torch.nn.init.uniform_(self.node_emb.weight, -bound, bound)
        rel = self.rel_emb.weight.detach().uniform_(-bound, bound)
        rel.copy_(F.normalize(rel, p=self.p_norm, dim=-1))


class TransH(KGEModel):
    """The TransH model of "Knowledge Graph Embedding by Translating on Hyperplanes" (Wang et al. 2014).

        score(h, r, t) = -||P_r(h) + r - P_r(t)||_p, with P_r(x) = x - (w_r . x) w_r

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations.
        hidden_channels: The size of each entity embedding.
        margin: The margin of the ranking loss.
        sparse: Give the embeddings sparse gradients.
        p_norm: The order of the norm.
        squared: Use half the squared L2 distance.

    Shapes:
        - input: `head_index`, `rel_type` and `tail_index` [num_triples]
        - output: [num_triples]
    """

    decoder_class = decoders.TransHDecoder

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        margin: float = 1.0,
        sparse: bool = False,
        *,
        p_norm: float = 2.0,
        squared: bool = False,
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels, sparse, p_norm=p_norm, squared=squared)
        self.margin = margin


class TransR(KGEModel):
    """The TransR model (Lin et al. 2015).

        score(h, r, t) = -||h M_r + r - t M_r||_p

    The paper is "Learning Entity and Relation Embeddings for Knowledge Graph Completion".

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations.
        hidden_channels: The size of each entity embedding.
        margin: The margin of the ranking loss.
        sparse: Give the embeddings sparse gradients.
        out_channels: The size of the relation space. The default is `hidden_channels`.
        p_norm: The order of the norm.
        squared: Use half the squared L2 distance.

    Shapes:
        - input: `head_index`, `rel_type` and `tail_index` [num_triples]
        - output: [num_triples]
    """

    decoder_class = decoders.TransRDecoder

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        margin: float = 1.0,
        sparse: bool = False,
        *,
        out_channels: int | None = None,
        p_norm: float = 2.0,
        squared: bool = False,
    ) -> None:
        options: dict[str, Any] = {"out_channels": out_channels, "p_norm": p_norm, "squared": squared}
        super().__init__(num_nodes, num_relations, hidden_channels, sparse, **options)
        self.margin = margin


class STransE(TransR):
    """The STransE model (Nguyen et al. 2016).

        score(h, r, t) = -||h A_r + r - t B_r||_p

    The paper is "STransE: a novel embedding model of entities and relationships in knowledge bases".

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations.
        hidden_channels: The size of each entity embedding.
        margin: The margin of the ranking loss.
        sparse: Give the embeddings sparse gradients.
        out_channels: The size of the relation space. The default is `hidden_channels`.
        p_norm: The order of the norm.
        squared: Use half the squared L2 distance.

    Shapes:
        - input: `head_index`, `rel_type` and `tail_index` [num_triples]
        - output: [num_triples]
    """

    decoder_class = decoders.STransEDecoder


class TuckER(KGEModel):
    """The TuckER model (Balazevic et al. 2019).

        score(h, r, t) = sum_ijk W_ijk r_i h_j t_k

    The paper is "TuckER: Tensor Factorization for Knowledge Graph Completion". The loss is binary cross-
    entropy.

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations.
        hidden_channels: The size of each entity embedding.
        sparse: Give the embeddings sparse gradients.
        relation_channels: The size of each relation embedding. The default is `min(hidden_channels, 64)`.

    Shapes:
        - input: `head_index`, `rel_type` and `tail_index` [num_triples]
        - output: [num_triples]
    """

    decoder_class = decoders.TuckERDecoder

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        sparse: bool = False,
        *,
        relation_channels: int | None = None,
    ) -> None:
        super().__init__(
            num_nodes, num_relations, hidden_channels, sparse, relation_channels=relation_channels
        )
