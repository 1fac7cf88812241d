"""A predictor for a user's model that defines only `forward`."""

from typing import Any

import torch
from torch import Tensor

from kge_pyg.errors import InputError
from kge_pyg.nn.batch_loss import BatchScores
from kge_pyg.nn.parameters import FetchFn, LoadContext, fetch_rows
from kge_pyg.nn.predictor import Predictor
from kge_pyg.ops.checks import describe_value
from kge_pyg.ops.filter_index import Side
from kge_pyg.ops.ranking import ScoreFunction

_TRIPLE_BATCH_SIZE = 1 << 13


class ModulePredictor(Predictor, config_key="scorer"):
    """Adapts a model whose formula is unknown, so that each candidate costs one triple of `forward`.

    Args:
        module: A PyG `KGEModel`.
    """

    def __init__(self, module: Any) -> None:
        super().__init__(module.num_nodes, module.num_relations)
        self.module = module

    @property
    def decoder_name(self) -> str:
        return type(self.module).__name__

    @classmethod
    def from_config(cls, config: dict[str, Any], context: LoadContext) -> Predictor:
        module = context.require_module(config["scorer"])
        return module if isinstance(module, Predictor) else cls(module)

    def forward(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        """Return the module's score of each triple."""
        scores = self.module(head, relation, tail)
        if scores.shape != head.shape:
            raise InputError(
                f"Expected {self.decoder_name}.forward to give one score for each of "
                f"{len(head)} triples, got {describe_value(scores)}."
            )
        return scores

    def build_score_fn(self, side: Side, candidates: Tensor | None = None) -> ScoreFunction:
        candidate_ids = (torch.arange(self.num_entities) if candidates is None else candidates).to(
            self.device
        )

        def score_queries(anchor: Tensor, relation: Tensor) -> Tensor:
            count = len(candidate_ids)
            anchors, relations = (ids.to(self.device).repeat_interleave(count) for ids in (anchor, relation))
            endpoints = (anchors, candidate_ids.repeat(len(anchor)))
            heads, tails = endpoints if side == "tail" else endpoints[::-1]
            batches = zip(*(ids.split(_TRIPLE_BATCH_SIZE) for ids in (heads, relations, tails)), strict=True)
            return torch.cat([self(*batch) for batch in batches]).view(len(anchor), count)

        return score_queries

    def score_batch(
        self,
        triples: Tensor,
        negatives: Tensor,
        fetch: FetchFn = fetch_rows,
        *,
        dropout: float = 0.0,
        score_relations: bool = False,
    ) -> BatchScores:
        head, relation, tail = triples.unbind(dim=1)
        anchors = torch.cat([head, tail])
        negative_scores = [
            self.build_score_fn("tail", negatives)(head, relation),
            self.build_score_fn("head", negatives)(tail, relation),
        ]
        return BatchScores(
            self(head, relation, tail).repeat(2),
            self(anchors, relation.repeat(2), anchors),
            torch.cat(negative_scores),
        )
