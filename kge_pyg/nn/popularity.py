"""The popularity baseline."""

import torch
from torch import Tensor

from kge_pyg.nn.predictor import Predictor
from kge_pyg.ops.filter_index import FilterIndex, Side
from kge_pyg.ops.ranking import ScoreFunction


class Popularity(Predictor):
    """Ranks entities by their frequency on the queried side of the relation, then by their degree.

    Args:
        triples: The triples to count, [n, 3].
        num_entities: The number of entities.
        num_relations: The number of relations.
    """

    def __init__(self, triples: Tensor, num_entities: int, num_relations: int) -> None:
        super().__init__(num_entities, num_relations)
        self._triples = triples
        degree = torch.bincount(triples[:, ::2].flatten(), minlength=num_entities)
        self._tie_breakers = degree / (degree.max() + 1)

    def build_score_fn(self, side: Side, candidates: Tensor | None = None) -> ScoreFunction:
        # With every anchor set to 0, the index lists all answers of a relation.
        triples = self._triples.clone()
        triples[:, 0 if side == "tail" else 2] = 0
        answer_index = FilterIndex(triples, side, self.num_entities)

        def score_queries(anchor: Tensor, relation: Tensor) -> Tensor:
            relation_ids, row_index = relation.unique(return_inverse=True)
            counts = self._tie_breakers.repeat(len(relation_ids), 1)
            answers = answer_index.find_answers(torch.zeros_like(relation_ids), relation_ids)
            counts.index_put_(answers, torch.ones(()), accumulate=True)
            return (counts if candidates is None else counts[:, candidates])[row_index]

        return score_queries
