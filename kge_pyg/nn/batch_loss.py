"""The loss terms of one training batch, as functions of its scores."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import torch.nn.functional as F
from torch import Tensor

from kge_pyg.ops.losses import (
    ContrastiveScores,
    compute_custom_loss,
    compute_logistic_loss,
    compute_margin_loss,
    compute_softmax_loss,
)

type ScoreKind = Literal["dot", "distance", "logit"]


@dataclass
class BatchScores:
    """The scores of a batch's queries: first the tail query of each triple, then the head query of each."""

    positives: Tensor  # [queries]: the true answer
    anchors: Tensor  # [queries]: the query's anchor as the answer
    negatives: Tensor  # [queries, negatives]
    query_vectors: Tensor | None = None  # [queries, channels], if the model has them
    relation_logits: Tensor | None = None  # [queries, relations], if requested
    relation_targets: Tensor | None = None  # [queries]


@dataclass(frozen=True)
class LossConfig:
    """The inputs of a model's loss other than its batch. `Settings` documents the scalars."""

    log_weights: Tensor  # [entities]: the negative log-probability of being sampled as a negative
    triple_count: int  # in the training set
    name: str
    margin: float
    temperature: float
    dropout: float
    dura: float
    relation_loss: float
    function: Callable[[Tensor, Tensor], Tensor] | None = None  # a user's, which replaces the named loss
    negative_columns: Tensor | None = None  # [queries, k]: each query's own among the step's negatives


def compute_contrastive_loss(
    scores: BatchScores, triples: Tensor, negatives: Tensor, config: LossConfig, score_kind: ScoreKind
) -> Tensor:
    """Return the softmax, margin, logistic or user's loss, summed over the queries."""
    negative_scores, columns = scores.negatives, config.negative_columns
    if columns is not None:
        negative_scores, negatives = negative_scores.gather(1, columns), negatives[columns]
    anchor_ids = triples[:, ::2].T.flatten()
    contrastive_scores = ContrastiveScores(
        scores.positives.float(),
        scores.anchors.float(),
        negative_scores,
        anchor_ids.roll(len(triples)),
        anchor_ids,
        negatives,
        config.log_weights,
    )
    if config.function is not None:
        return compute_custom_loss(contrastive_scores, config.function)
    if config.name == "margin":
        return compute_margin_loss(contrastive_scores, config.margin)
    if config.name == "logistic":
        offset = config.margin if score_kind == "distance" else 0.0
        return compute_logistic_loss(contrastive_scores, config.temperature, offset)
    return compute_softmax_loss(contrastive_scores)


def add_auxiliary_losses(loss: Tensor, scores: BatchScores, config: LossConfig) -> Tensor:
    """Return `loss` plus the DURA penalty and the relation prediction loss, where the model has them."""
    if config.dura and scores.query_vectors is not None:
        values = scores.query_vectors.float().flatten()
        loss = loss + config.dura * values.dot(values)
    if scores.relation_logits is not None and scores.relation_targets is not None:
        cross_entropy = F.cross_entropy(scores.relation_logits, scores.relation_targets, reduction="sum")
        loss = loss + config.relation_loss * cross_entropy
    return loss


def convert_to_cell_values(scores: Tensor, score_kind: ScoreKind) -> Tensor:
    """Map scores to the values that the square loss compares with 1 and 0."""
    scores = scores.float()
    return scores if score_kind == "dot" else scores.exp() if score_kind == "distance" else scores.sigmoid()
