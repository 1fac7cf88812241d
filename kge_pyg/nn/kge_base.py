"""The base class that gives a decoder the interface of PyG's `KGEModel`."""

from dataclasses import replace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Embedding
from torch_geometric.nn import kge
from tqdm import tqdm

from kge_pyg.errors import InputError
from kge_pyg.nn.decoder import Decoder
from kge_pyg.nn.queries import Queries
from kge_pyg.ops.checks import check_ids
from kge_pyg.ops.lookups import gather_concatenated_rows, supports_fused_gather
from kge_pyg.ops.ranking import build_candidate_columns, rank_answers
from kge_pyg.ops.similarities import Distance


class KGEModel(kge.KGEModel):
    """Entity and relation embeddings scored by a decoder, with PyG's methods and `state_dict` keys.

    A subclass sets `decoder_class`. As in PyG, it may instead define `forward` and `loss`.

    Args:
        num_nodes: The number of entities.
        num_relations: The number of relations.
        hidden_channels: The size of each entity embedding.
        sparse: Give the embeddings sparse gradients.
        **decoder_options: Further arguments of `decoder_class`.

    Shapes:
        - input: `head_index`, `rel_type` and `tail_index` [num_triples]
        - output: [num_triples]
    """

    decoder_class: ClassVar[type[Decoder] | None] = None
    imaginary_parts: ClassVar[tuple[str, ...]] = ()
    """The names of the embeddings whose imaginary part is a second embedding, `NAME_im`."""
    margin: float | None = None
    """The margin of the ranking loss. With `None`, `loss` is binary cross-entropy."""

    def __init__(
        self,
        num_nodes: int,
        num_relations: int,
        hidden_channels: int,
        sparse: bool = False,
        **decoder_options: Any,
    ) -> None:
        super().__init__(num_nodes, num_relations, hidden_channels, sparse)
        if self.decoder_class is None:
            return
        for name in self.imaginary_parts:
            row_count = getattr(self, name).num_embeddings
            self.add_module(f"{name}_im", Embedding(row_count, hidden_channels, sparse=sparse))
        node_channels = hidden_channels * len(self.get_embeddings("node_emb"))
        with torch.random.fork_rng(devices=[]):  # A seed must give the same initialization as in PyG.
            self.decoder = self.decoder_class.create_for_table(
                num_relations, node_channels, **decoder_options
            )
        relation_channels = self.decoder.rel_emb.size(1) // len(self.get_embeddings("rel_emb"))
        if relation_channels != hidden_channels:
            self.rel_emb = Embedding(num_relations, relation_channels, sparse=sparse)
        self.decoder.register_parameter("rel_emb", None)
        self.reset_parameters()

    def get_embeddings(self, name: str) -> list[Embedding]:
        """Return the embedding `name`, `node_emb` or `rel_emb`, followed by any imaginary part."""
        return [getattr(self, name + suffix) for suffix in ("", "_im")[: 1 + (name in self.imaginary_parts)]]

    def get_distance_options(self) -> dict[str, Any]:
        """Return the attributes that PyG's model reads on each call, which a script may therefore change."""
        return {}

    def synchronize_decoder(self) -> Decoder:
        """Apply `get_distance_options()` to the decoder, and return it."""
        options, metric = self.get_distance_options(), self.decoder.metric
        if isinstance(metric, Distance) and any(getattr(metric, name) != options[name] for name in options):
            self.decoder.metric = replace(metric, **options)
            self.decoder.arguments["kwargs"] |= options
        return self.decoder

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        if self.decoder_class is None:
            return super().reset_parameters()
        for embedding in self.get_embeddings("node_emb"):
            torch.nn.init.xavier_uniform_(embedding.weight)
        for embedding in self.get_embeddings("rel_emb"):
            self.decoder.reset_relations(embedding.weight.detach())
        return self.decoder.reset_parameters()

    def forward(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """Score triples.

        Args:
            head_index: The heads.
            rel_type: The relations.
            tail_index: The tails. The three arguments are broadcast to one shape.

        Returns:
            One score per triple. Higher is more plausible.
        """
        if self.decoder_class is None:
            raise NotImplementedError(f"{type(self).__name__} must define forward or a decoder_class")
        head_index, rel_type, tail_index = self._broadcast_triples(head_index, rel_type, tail_index)
        head, tail = self._gather_rows("node_emb", head_index.flatten(), tail_index.flatten())
        return self._build_queries(head, rel_type.flatten()).score_pairs(tail).view(head_index.shape)

    def loss(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> Tensor:
        """Compute the loss of true triples against one random corruption each.

        Args:
            head_index: The heads.
            rel_type: The relations.
            tail_index: The tails.

        Returns:
            The mean margin ranking loss or, without a `margin`, the mean binary cross-entropy.
        """
        positives = (head_index, rel_type, tail_index)
        scores = self(*map(torch.cat, zip(positives, self.random_sample(*positives), strict=True)))
        return self.compute_contrastive_loss(*scores.split([len(head_index)] * 2))

    def compute_contrastive_loss(self, pos_score: Tensor, neg_score: Tensor) -> Tensor:
        """Return the loss, given the scores of true triples and of their corruptions."""
        if self.margin is None:
            return self.compute_cross_entropy(pos_score, neg_score)
        return F.margin_ranking_loss(pos_score, neg_score, torch.ones_like(pos_score), margin=self.margin)

    def compute_cross_entropy(self, pos_score: Tensor, neg_score: Tensor) -> Tensor:
        """Return the mean binary cross-entropy of the scores, taken as logits."""
        return F.softplus(torch.cat([-pos_score, neg_score])).mean()

    @torch.no_grad()
    def test(
        self,
        head_index: Tensor,
        rel_type: Tensor,
        tail_index: Tensor,
        batch_size: int,
        k: int = 10,
        log: bool = True,
    ) -> tuple[float, float, float]:
        """Rank each tail among all entities, unfiltered, as in PyG. Tied scores get their mean rank.

        For the filtered, two-sided metrics that papers report, use `kge_pyg.evaluate`.

        Args:
            head_index: The heads.
            rel_type: The relations.
            tail_index: The tails.
            batch_size: The number of triples per call of `forward`, if a subclass overrides that.
            k: The k of Hits@k.
            log: Show a progress bar.

        Returns:
            The mean 0-based rank, the MRR and Hits@k.
        """
        if type(self).forward is not KGEModel.forward:
            return super().test(head_index, rel_type, tail_index, batch_size, k, log)
        head, relation, tail = (
            ids.cpu().long() for ids in self._broadcast_triples(head_index, rel_type, tail_index)
        )
        if not head_index.numel():
            raise InputError("Expected at least one triple to test, got none.")
        (z,) = self._gather_rows(
            "node_emb", torch.arange(self.num_nodes, device=next(self.parameters()).device)
        )
        with tqdm(unit=" queries", disable=not log) as progress:

            def score_queries(anchor: Tensor, relation: Tensor) -> Tensor:
                progress.update(len(anchor))
                return self._build_queries(z[anchor], relation.to(z.device)).score_all(z)

            ranks = rank_answers(score_queries, head, relation, tail, build_candidate_columns(None, len(z)))
        return float(ranks.mean() - 1), float((1 / ranks).mean()), float((ranks <= k).double().mean())

    def _broadcast_triples(self, head_index: Tensor, rel_type: Tensor, tail_index: Tensor) -> list[Tensor]:
        check_ids("head_index", head_index, self.num_nodes)
        check_ids("rel_type", rel_type, self.num_relations)
        check_ids("tail_index", tail_index, self.num_nodes)
        try:
            return list(torch.broadcast_tensors(head_index, rel_type, tail_index))
        except RuntimeError:
            shapes = [list(ids.shape) for ids in (head_index, rel_type, tail_index)]
            raise InputError(
                f"Expected 'head_index', 'rel_type' and 'tail_index' to broadcast to one shape, got {shapes}."
            ) from None

    def _gather_rows(self, name: str, *indices: Tensor) -> tuple[Tensor, ...]:
        """Return the rows for each of `indices`. One joint lookup allocates only one dense gradient."""
        embeddings, ids = self.get_embeddings(name), torch.stack(indices)
        if all(map(_is_plain_lookup, embeddings)):
            tables = [embedding.weight for embedding in embeddings]
            if supports_fused_gather(tables, ids):
                return gather_concatenated_rows(tables, ids)
        rows = [embedding(ids) for embedding in embeddings]
        return (rows[0] if len(rows) == 1 else torch.cat(rows, dim=-1)).unbind()

    def _build_queries(self, head: Tensor, relation: Tensor) -> Queries:
        return Queries(
            self.synchronize_decoder(),
            head,
            relation,
            "tail",
            lambda ids: self._gather_rows("rel_emb", ids)[0],
        )


def _is_plain_lookup(embedding: Embedding) -> bool:
    """Return whether calling `embedding` only indexes its weight."""
    return type(embedding) is Embedding and not (
        embedding.sparse
        or embedding.max_norm is not None
        or embedding.padding_idx is not None
        or embedding.scale_grad_by_freq
        or embedding._forward_hooks
        or embedding._forward_pre_hooks
    )
