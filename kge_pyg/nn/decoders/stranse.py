"""The STransE decoder."""

from kge_pyg.nn.decoders.transr import TransRDecoder


class STransEDecoder(TransRDecoder, name="stranse"):
    """The STransE decoder (Nguyen et al. 2016).

        score(h, r, t) = margin - ||h A_r + r - t B_r||_p

    The paper is "STransE: a novel embedding model of entities and relationships in knowledge bases". A row of
    `rel_emb` holds r, then A_r and B_r, each `[hidden_channels, out_channels]` in row-major order.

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

    num_matrices = 2
