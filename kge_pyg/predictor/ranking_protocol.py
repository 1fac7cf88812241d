"""Which sides of an evaluation set are ranked, among which entities, and with which filter."""

from functools import partial

import numpy as np
import torch
from torch import Tensor

from kge_pyg.data.triple_sets import build_resolved_mask
from kge_pyg.errors import InputError, format_option
from kge_pyg.files import is_path
from kge_pyg.nn import Popularity, Predictor
from kge_pyg.ops.filter_index import SIDES, FilterIndex, Side, convert_to_queries
from kge_pyg.ops.ranking import ScoreFunction, rank_among_negatives
from kge_pyg.predictor.candidates import resolve_candidates
from kge_pyg.predictor.evaluate_options import EvaluateOptions
from kge_pyg.predictor.evaluation_set import EvaluationSet
from kge_pyg.predictor.negative_rows import resolve_negative_rows


class RankingProtocol:
    """The options of `evaluate`, resolved for one evaluation set.

    Attributes:
        triples: The triples to rank: those of the set whose answers are among the candidates.
        sides: The sides to rank, which are the columns of `compute_ranks`.
        is_filtered: Whether the other true answers are left out.
    """

    def __init__(self, evaluation_set: EvaluationSet, options: EvaluateOptions) -> None:
        self._set, self._requested = evaluation_set, {side: options.get_candidates(side) for side in SIDES}
        row_sides = options.list_sides_with_negatives()
        self.sides: list[Side] = (
            [side for side in SIDES if options.side in (side, "both")] or row_sides or [*SIDES]
        )
        self.is_filtered = not row_sides if options.filtered is None else options.filtered
        if unranked := [side for side in row_sides if side not in self.sides]:
            raise InputError(
                f"'{unranked[0]}_candidates' has negatives for a side that "
                f"{format_option('side', options.side)} does not rank."
            )
        shared = {side: value for side, value in self._requested.items() if side not in row_sides}
        if evaluation_set.within_types and any(isinstance(value, Tensor) for value in shared.values()):
            raise InputError(
                "Ids are ambiguous across node types: give a node type, or names such as 'movie::7'."
            )
        entities = evaluation_set.graph.entities
        self._pools = {
            side: indices
            for side, value in shared.items()
            if (indices := resolve_candidates(entities, value, options.encoding)) is not None
        }
        if not (is_ranked := self.build_candidate_mask(evaluation_set.triples)).any():
            raise InputError("No triple of this split has its head and tail among the candidates.")
        self.triples = evaluation_set.triples[is_ranked]
        self._negatives = {
            side: resolve_negative_rows(evaluation_set, side, self._requested[side])[is_ranked]
            for side in row_sides
        }

    @property
    def lists_all_tails(self) -> bool:
        """Whether the ranks give each query's list of new tails, which recall and NDCG need."""
        return self.is_filtered and "tail" in self.sides and "tail" not in self._negatives

    def build_candidate_mask(self, triples: Tensor) -> Tensor:
        """Mark the triples inside the candidate sets. A gene among diseases would be trivial to rank."""
        mask = torch.ones(len(triples), dtype=torch.bool)
        for side, indices in self._pools.items():
            mask &= torch.isin(convert_to_queries(triples, side)[2], indices)
        return mask

    def compute_ranks(self, baseline: Popularity | None = None) -> np.ndarray:
        """Return the ranks [triples, sides] by `baseline`, or by the predictor of the set.

        A triple with an unknown name gets the expected random rank.
        """
        triples, filter_triples = self.triples, self._set.filter_triples[: None if self.is_filtered else 0]
        predictor, is_resolved = baseline or self._set.predictor, build_resolved_mask(triples)
        if baseline is None:
            triples, filter_triples = map(self._set.map_relations, (triples, filter_triples))
            filter_triples = filter_triples[build_resolved_mask(filter_triples)]
        ranks = torch.empty(len(triples), len(self.sides), dtype=torch.float64)
        for column, side in enumerate(self.sides):
            filter_index = FilterIndex(filter_triples, side, predictor.num_entities, triples[is_resolved])
            if (negatives := self._negatives.get(side)) is not None:
                ranks[:, column] = 1 + (negatives >= 0).sum(dim=1) / 2
                queries = convert_to_queries(triples[is_resolved], side)
                ranks[is_resolved, column] = _rank_rows(
                    predictor, side, queries, negatives[is_resolved], filter_index
                )
                continue
            indices, answers = self._pools.get(side), convert_to_queries(triples, side)[2]
            ranks[:, column] = ((predictor.num_entities if indices is None else len(indices)) + 1) / 2
            for pool in self._build_pools(answers[is_resolved], indices):
                rows = is_resolved if pool is None else is_resolved & torch.isin(answers, pool)
                queries = convert_to_queries(triples[rows], side)
                ranks[rows, column] = predictor.compute_ranks(side, queries, filter_index, pool)
        return ranks.numpy()

    def describe_ranking(self) -> str:
        """Return the value of the key `protocol`."""
        kind = "filtered" if self.is_filtered else "unfiltered"
        side_names = " and ".join(f"{side}s" for side in self.sides)
        parts = [f"{kind} ranks of {side_names}, ties at their mean rank, {self._set.source}"]
        parts += [f"{side}s among {self._describe_pool(side)}" for side in self.sides]
        if excluded_count := len(self._set.triples) - len(self.triples):
            parts.append(f"{excluded_count} triples outside the candidates left out")
        return "; ".join(parts)

    def _describe_pool(self, side: Side) -> str:
        if side in self._negatives:
            fewest, most = map(int, (self._negatives[side] >= 0).sum(dim=1).aminmax())
            return f"{most if fewest == most else f'{fewest} to {most}'} given negatives for each triple"
        if side in self._pools:
            requested = self._requested[side]
            return f"{len(self._pools[side])} candidates ({requested if is_path(requested) else 'given'})"
        return (
            "their node type"
            if self._set.within_types
            else f"all {self._set.predictor.num_entities} entities"
        )

    def _build_pools(self, answers: Tensor, candidates: Tensor | None) -> list[Tensor | None]:
        """Return the sets of entities within which `answers` are ranked. None is all entities."""
        entities = self._set.graph.entities
        if not self._set.within_types or entities.types is None or candidates is not None:
            return [candidates]
        type_ids = torch.from_numpy(entities.type_ids)
        return [(type_ids == type_id).nonzero()[:, 0] for type_id in type_ids[answers].unique()]


def _rank_rows(
    predictor: Predictor,
    side: Side,
    queries: tuple[Tensor, Tensor, Tensor],
    negatives: Tensor,
    filter_index: FilterIndex,
) -> Tensor:
    if not (predictor.uses_graph_search or isinstance(predictor, Popularity)):
        return rank_among_negatives(
            partial(predictor.build_score_fn, side), *queries, negatives, filter_index
        )
    # These score all entities in any case, and index the graph for each new score function.
    score_all = predictor.build_score_fn(side)

    def build_score_fn(candidates: Tensor) -> ScoreFunction:
        return lambda anchor, relation: score_all(anchor, relation)[:, candidates]

    return rank_among_negatives(build_score_fn, *queries, negatives, filter_index)
