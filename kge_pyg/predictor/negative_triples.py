"""How well a model separates the evaluated triples from given false ones."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kge_pyg.data.options import TableOptions
from kge_pyg.data.triple_rows import read_triple_rows
from kge_pyg.data.triple_sets import build_overlap_mask, build_resolved_mask
from kge_pyg.errors import InputError, format_option
from kge_pyg.ops.checks import check_ids, describe_value
from kge_pyg.ops.ranking import check_scores
from kge_pyg.ops.ranking_metrics import compute_pooled_hits
from kge_pyg.options import get_changed_options
from kge_pyg.predictor.calibration import build_estimator, has_probabilities
from kge_pyg.predictor.evaluate_options import EvaluateOptions
from kge_pyg.predictor.evaluation_set import EvaluationSet
from kge_pyg.predictor.negative_rows import convert_node_indices, convert_to_id_tensor, is_id_array
from kge_pyg.predictor.probability.estimator import ProbabilityEstimator
from kge_pyg.predictor.probability.negatives import sample_hard_negatives
from kge_pyg.predictor.probability.reliability import hide_triples
from kge_pyg.predictor.scoring import TrainedModel, sample_rows, score_triples

logger = logging.getLogger(__name__)

_MAX_CLAIMS, _MAX_SEARCH_CLAIMS = 1000, 300  # true ones; the second if each query is a search


@dataclass(frozen=True)
class LabeledScores:
    """The true triples, then the false ones, with their labels and scores."""

    triples: Tensor
    labels: np.ndarray
    scores: np.ndarray
    are_probabilities: bool

    def compute_metrics(self, hits: list[int]) -> dict[str, Any]:
        """Return the keys that `negatives` adds to the result of `evaluate`."""
        from sklearn.metrics import average_precision_score, roc_auc_score

        labels, scores = self.labels, np.nan_to_num(self.scores)  # scikit-learn rejects infinity.
        return {
            "auroc": float(roc_auc_score(labels, scores)),
            "average_precision": float(average_precision_score(labels, scores)),
            **{f"pooled_hits@{k}": compute_pooled_hits(scores[labels], scores[~labels], k) for k in hits},
            "negatives": int((~labels).sum()),
        }

    def describe_scores(self) -> str:
        """Return the clause that `negatives` adds to the key `protocol`."""
        kind = "the probabilities of classify" if self.are_probabilities else "raw scores"
        return f"{self.labels.sum()} true against {(~self.labels).sum()} false triples, by {kind}"


def read_negative_triples(evaluation_set: EvaluationSet, options: EvaluateOptions) -> Tensor:
    """Return the ids [n, 3] of `options.negatives`, of the relations that are evaluated."""
    if is_id_array(options.negatives):
        triples = _convert_id_array(evaluation_set, convert_to_id_tensor("negatives", options.negatives))
    else:
        triples = _read_false_rows(evaluation_set, options)
    known_count = int(build_overlap_mask(triples, evaluation_set.filter_triples).sum())
    if known_count and known_count == len(triples):
        raise InputError(f"Expected false triples as {format_option('negatives')}, but all are known facts.")
    if known_count:
        logger.warning("%d of the negatives are known facts. They count as false.", known_count)
    triples = evaluation_set.graph.on_targets(triples, evaluation_set.targets)
    return triples[build_resolved_mask(evaluation_set.map_relations(triples))]


def score_labeled_triples(
    evaluation_set: EvaluationSet, positives: Tensor, negatives: Tensor, *, raw_scores: bool
) -> LabeledScores:
    """Score by the model's calibrated probabilities if it has any, since those compare between queries."""
    positives, model = positives[build_resolved_mask(positives)], evaluation_set.model
    if not len(positives) or not len(negatives):
        raise InputError(
            f"Expected true and false triples of the evaluated relations and candidates, with names that "
            f"the model has, got {len(positives)} true and {len(negatives)} false ones."
        )
    triples, labels = (
        torch.cat([positives, negatives]),
        np.arange(len(positives) + len(negatives)) < len(positives),
    )
    if model is not None and not raw_scores and has_probabilities(model):
        probabilities = _build_held_out_estimator(model, triples).estimate_claims(triples)
        return LabeledScores(triples, labels, probabilities.numpy(), are_probabilities=True)
    scores = score_triples(evaluation_set.predictor, evaluation_set.map_relations(triples))
    check_scores(scores)
    return LabeledScores(triples, labels, scores.double().numpy(), are_probabilities=False)


def score_hard_claims(evaluation_set: EvaluationSet, positives: Tensor) -> LabeledScores:
    """Return the probabilities of a sample of `positives`, and of as many hard negatives."""
    model, positives = evaluation_set.model, positives[build_resolved_mask(positives)]
    if model is None or not len(positives) or not has_probabilities(model):
        raise InputError(
            f"{format_option('calibration')} and {format_option('plot')} need a model that was trained with "
            "validation triples, and test triples whose names it has."
        )
    estimator, rng = _build_held_out_estimator(model, positives), np.random.default_rng([model.seed, 9])
    sample = sample_rows(
        positives, _MAX_SEARCH_CLAIMS if model.predictor.uses_graph_search else _MAX_CLAIMS, model.seed
    )
    negatives = sample_hard_negatives(estimator, sample, torch.cat([model.graph.triples, positives]), rng)
    triples = torch.cat([sample, negatives])
    probabilities = estimator.estimate_claims(triples).numpy()
    return LabeledScores(
        triples, np.arange(len(triples)) < len(sample), probabilities, are_probabilities=True
    )


def _build_held_out_estimator(model: TrainedModel, triples: Tensor) -> ProbabilityEstimator:
    """Know only the trained facts, since another held-out fact, such as an inverse, may imply `triples`."""
    return hide_triples(build_estimator(model), triples, model.trained_triples)


def _read_false_rows(evaluation_set: EvaluationSet, options: EvaluateOptions) -> Tensor:
    table_options = TableOptions(**get_changed_options(options, TableOptions))
    if options.data is not None:  # The other reading options describe the data.
        table_options = TableOptions(encoding=options.encoding)
    rows = read_triple_rows(evaluation_set.graph, options.negatives, table_options)
    triples = rows.ids
    if rows.is_false.any() and not rows.is_false.all():
        triples = triples[rows.is_false]
        logger.info("The negatives are the %d rows that %s marks as false.", len(triples), rows.source)
    if not (is_resolved := build_resolved_mask(triples)).all():
        logger.warning(
            "%d of the %d negatives have an unknown or ambiguous name, and are left out.",
            int((~is_resolved).sum()),
            len(triples),
        )
    return triples[is_resolved]


def _convert_id_array(evaluation_set: EvaluationSet, ids: Tensor) -> Tensor:
    """Accept triples [n, 3], or the `edge_index` [2, n] of the only relation that is evaluated."""
    graph, positives = evaluation_set.graph, evaluation_set.triples
    positives = positives[build_resolved_mask(positives)]
    relations = positives[:, 1].unique()
    could_be_triples = ids.size(1) == 3 and not evaluation_set.within_types
    if len(ids) == 2 and len(relations) == 1 and not (could_be_triples and (ids[:, 1] == relations).all()):
        if evaluation_set.within_types:
            ids = convert_node_indices("negatives", graph.entities, ids, positives[0, ::2])
        ids = torch.stack([ids[0], relations.expand(ids.size(1)), ids[1]], dim=1)
    elif not could_be_triples:
        raise InputError(
            "Expected 'negatives' to be triples [n, 3] of a graph without node types, or an edge_index "
            f"[2, n] if one relation is evaluated, got {describe_value(ids)} for {len(relations)} relations."
        )
    check_ids("negatives", ids[:, ::2], graph.num_entities)
    check_ids("the relations of negatives", ids[:, 1], graph.num_relations)
    return ids
