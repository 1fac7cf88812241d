"""The square loss over the whole entity x relation x entity tensor, without enumerating its cells."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from kge_pyg.errors import InputError
from kge_pyg.nn.decoder import Decoder
from kge_pyg.nn.queries import Queries
from kge_pyg.ops.similarities import DotProduct

_MAX_CHUNK_VALUES = 1 << 22


def has_exact_square_loss(decoder: Decoder) -> bool:
    """Return whether `square_loss` supports `decoder`."""
    return isinstance(decoder.metric, DotProduct) and decoder.project is None


def square_loss(decoder: Decoder, z: Tensor, edge_index: Tensor, edge_type: Tensor | None = None) -> Tensor:
    """Compute the reconstruction loss of RESCAL (Nickel et al. 2011) for any dot-product decoder.

        loss = sum over all (h, r, t) of (score(h, r, t) - y(h, r, t))^2

    y is 1 for the given edges, and 0 for every other triple (the closed-world assumption).

    Args:
        decoder: A decoder that scores by dot product and has no `project` hook.
        z: The node embeddings.
        edge_index: The heads and tails of the true triples, which must be distinct.
        edge_type: Their relations. It is optional if the decoder has one relation.

    Returns:
        The loss, as a scalar.

    Shapes:
        - input: `z` [num_nodes, hidden_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: []
    """
    if not has_exact_square_loss(decoder):
        raise InputError(f"Expected a dot-product decoder for the exact square loss, got {decoder.name}.")
    positive_scores = decoder(z, edge_index, edge_type)
    return sum_squared_scores(decoder, z) - 2 * positive_scores.sum() + len(positive_scores)


def sum_squared_scores(
    decoder: Decoder,
    z: Tensor,
    heads: Tensor | None = None,
    get_relation_rows: Callable[[Tensor], Tensor] | None = None,
) -> Tensor:
    """Return the sum of score^2 over `heads` (by default `z`), all relations, and all tails in `z`.

    A query q contributes q G q, where G is the Gram matrix of the tails. If q = h A is linear in the head,
    the sum over heads is <H A, A G> with their Gram matrix H, at a cost independent of the entity count.
    """
    heads = z if heads is None else heads
    targets = decoder.target(z)
    tail_gram = targets.T @ targets
    if decoder.linear:
        left, right = heads.T @ heads, torch.eye(z.size(1), dtype=z.dtype, device=z.device)
    else:
        left = right = heads
    rel = (get_relation_rows or decoder.get_relation_rows)(
        torch.arange(decoder.num_relations, device=z.device)
    )

    def sum_over_relations(rows: Tensor) -> Tensor:
        relation = torch.arange(len(rows), device=z.device).repeat_interleave(len(left))

        def encode_queries(anchors: Tensor) -> Tensor:
            get_rows = partial(rows.index_select, 0)
            return Queries(decoder, anchors.repeat(len(rows), 1), relation, "tail", get_rows).vectors

        queries = encode_queries(right)
        return ((queries if left is right else encode_queries(left)) * (queries @ tail_gram)).sum()

    chunks = rel.split(max(1, _MAX_CHUNK_VALUES // left.numel()))
    if len(chunks) == 1:
        return sum_over_relations(rel)
    return torch.stack([checkpoint(sum_over_relations, chunk, use_reentrant=False) for chunk in chunks]).sum()
