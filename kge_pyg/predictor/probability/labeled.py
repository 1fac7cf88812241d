"""Calibration on claims that the user has labeled."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from kge_pyg.evidence.constraints import split_triples
from kge_pyg.evidence.sorted_table import SortedTable
from kge_pyg.ops.calibration import fit_logistic
from kge_pyg.predictor.probability.estimator import ProbabilityEstimator, TripleEvidence
from kge_pyg.predictor.probability.reliability import hide_triples
from kge_pyg.predictor.scoring import RELATION

# The features are 1, the log-odds of a claim, and the standardized evidence.
_PRIOR = (0.0, 0.7)
_L2_STRENGTHS, _EVIDENCE_L2_STRENGTH = (0.01, 4.0), 20.0
_RELATION_L2_STRENGTHS, _RELATION_EVIDENCE_L2_STRENGTH = (1.0, 20.0), 30.0
_ANSWER_L2_STRENGTH = 3.0
_MAX_LOG_ODDS = 15.0


class LabeledCalibrator:
    """A logistic regression for each relation, shrunk to a shared one, with an offset for each answer.

    Args:
        positives: True triples that the model was not trained on. They are hidden from the constraints.
        negatives: False triples.
    """

    def __init__(self, estimator: ProbabilityEstimator, positives: Tensor, negatives: Tensor) -> None:
        # The positives may be validation triples, on which the correction was fitted.
        estimator = replace(estimator, calibrator=replace(estimator.calibrator, correction={}))
        triples = torch.cat([positives, negatives])
        hidden = hide_triples(estimator, triples, estimator.model.graph.triples)
        self._estimator = replace(estimator, out_of_fold=hidden.out_of_fold)
        evidence, labels = hidden.collect_evidence(triples)[0], torch.arange(len(triples)) < len(positives)
        self._mean, self._scale = evidence.features.mean(dim=0), evidence.features.std(dim=0) + 0.1
        features, width = self._build_features(evidence), evidence.features.size(1)
        prior = torch.tensor(_PRIOR + (0.0,) * width)
        shared = fit_logistic(
            features, labels, prior, torch.tensor(_L2_STRENGTHS + (_EVIDENCE_L2_STRENGTH,) * width)
        )
        self._coefficients = shared.repeat(estimator.model.graph.num_relations, 1)
        strengths = torch.tensor(_RELATION_L2_STRENGTHS + (_RELATION_EVIDENCE_L2_STRENGTH,) * width)
        relations, order = triples[:, RELATION].sort(stable=True)
        distinct, counts = relations.unique_consecutive(return_counts=True)
        for relation, rows in zip(distinct, order.split(counts.tolist()), strict=True):
            self._coefficients[relation] = fit_logistic(features[rows], labels[rows], shared, strengths)

        # One Newton step from 0 for each answer's offset.
        probabilities = (features * self._coefficients[triples[:, RELATION]]).sum(dim=1).sigmoid().numpy()
        keys, indices = np.unique(self._compute_answer_keys(triples), return_inverse=True)
        curvatures = np.bincount(indices, probabilities * (1 - probabilities)) + _ANSWER_L2_STRENGTH
        self._answer_offsets = SortedTable(
            keys, np.bincount(indices, labels.numpy() - probabilities) / curvatures
        )

    def estimate_claims(self, triples: Tensor) -> Tensor:
        """Return the probability of each triple, as a claim of the kind that the labeled ones are."""
        features = self._build_features(self._estimator.collect_evidence(triples)[0])
        offsets = torch.from_numpy(self._answer_offsets.get_values(self._compute_answer_keys(triples)))
        return ((features * self._coefficients[triples[:, RELATION]]).sum(dim=1) + offsets).sigmoid()

    def _compute_answer_keys(self, triples: Tensor) -> np.ndarray:
        asks_head = self._estimator.calibrator.asks_head
        _, types, answers = split_triples(triples.numpy(), asks_head[triples[:, RELATION]].numpy())
        return answers * 2 * len(asks_head) + types

    def _build_features(self, evidence: TripleEvidence) -> Tensor:
        log_odds = (
            self._estimator.compute_claim_probabilities(evidence).logit().clamp(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
        )
        standardized = ((evidence.features - self._mean) / self._scale).clamp(-4, 4)
        return torch.column_stack([torch.ones_like(log_odds), log_odds, standardized])
