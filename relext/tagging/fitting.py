"""Fit the span classifier to dictionary matches, treating the unmatched spans as unlabelled.

A classifier would memorise the names that the dictionary lacks as negatives. So cross-fitting first scores
each phrase by a network that was not trained on it, and an unmatched span's target is its posterior
probability of being a name, following Elkan and Noto 2008, "Learning Classifiers from Only Positive and
Unlabeled Data".
"""

import math
import zlib
from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from kge_pyg.ops.devices import use_single_thread
from relext.tagging.features import STEM_LENGTH, EncodedChunk
from relext.tagging.network import SpanClassifier

ANY_TYPE = -1
_BATCH_TOKEN_COUNT = 1500
_PREDICTION_BATCH_SIZE = 8
_LEARNING_RATE, _WEIGHT_DECAY = 0.01, 0.1
_FOLD_COUNT = 2
# This many top-scoring phrases for each matched one are taken to be names, to estimate the share of all
# names that the dictionary covers.
_RELIABLE_SHARE = 0.3
_MIN_COVERAGE = 0.1


class _Schedule(NamedTuple):
    """A small corpus gets more epochs, to reach `min_step_count`."""

    epoch_count: int
    min_step_count: int


_FOLD_SCHEDULE, _FINAL_SCHEDULE = _Schedule(3, 50), _Schedule(4, 120)


class TrainingChunk(NamedTuple):
    """A chunk with its lowercase words, and the label of each matched span.

    A label is a type from 1, `ANY_TYPE`, or 0 for a type that is not learned.
    """

    encoded: EncodedChunk
    words: Sequence[str]
    labels: dict[tuple[int, int], int]


class _SpanTable:
    """The candidate spans of all chunks, as parallel arrays. Spans with equal words have the same phrase."""

    def __init__(self, chunks: list[TrainingChunk]) -> None:
        self._offsets = np.cumsum([0, *(len(chunk.encoded.spans) for chunk in chunks)])
        phrase_ids: dict[tuple[str, ...], int] = {}
        rows = []
        for encoded, words, labels in chunks:
            inner_boundaries = {index for start, end in labels for index in range(start + 1, end)}
            folds = [zlib.crc32(word[:STEM_LENGTH].encode()) % _FOLD_COUNT for word in words]
            for start, end in encoded.spans.tolist():
                is_unlabeled = (start, end) not in labels and inner_boundaries.isdisjoint((start, end))
                phrase = phrase_ids.setdefault(tuple(words[start:end]), len(phrase_ids))
                rows.append((labels.get((start, end), 0), is_unlabeled, phrase, folds[start], folds[end - 1]))
        self.labels, self.is_unlabeled, self.phrases, self.first_folds, self.last_folds = np.array(rows).T
        self._phrase_counts = np.bincount(self.phrases)
        # New names are rare ones, so the frequent phrases must not dominate.
        self.weights = self._phrase_counts[self.phrases] ** -0.5

    def get_rows(self, chunk_indices: np.ndarray) -> np.ndarray:
        return np.concatenate([np.arange(*self._offsets[index : index + 2]) for index in chunk_indices])

    def average_by_phrase(self, values: np.ndarray) -> np.ndarray:
        return np.bincount(self.phrases, values) / self._phrase_counts


def fit_network(
    chunks: list[TrainingChunk], is_general_feature: np.ndarray, num_types: int, seed: int
) -> dict[str, np.ndarray] | None:
    """Return the weights, or None if the matches cannot be told from other phrases.

    `is_general_feature` marks the features that do not identify one name, which cross-fitting uses.
    """
    rng = np.random.default_rng(seed)
    chunks = [chunk for chunk in chunks if len(chunk.encoded.spans)]
    encoded, table = [chunk.encoded for chunk in chunks], _SpanTable(chunks)
    general = [
        chunk._replace(word_features=[ids * is_general_feature[ids] for ids in chunk.word_features])
        for chunk in encoded
    ]
    is_name = table.labels != 0
    probabilities = np.zeros(len(is_name))
    with torch.random.fork_rng(devices=[]), torch.enable_grad(), use_single_thread():
        torch.manual_seed(seed)
        for fold in range(_FOLD_COUNT):
            network = SpanClassifier(len(is_general_feature), num_types)
            is_held_out = table.last_folds == fold
            weights = table.weights * (~is_held_out & (table.first_folds != fold))
            _train_network(network, general, table, is_name, weights, _FOLD_SCHEDULE, rng)
            probabilities[is_held_out] = _predict_probabilities(network, general)[is_held_out]
        scores, is_matched = table.average_by_phrase(probabilities), table.average_by_phrase(is_name) > 0
        coverage = is_matched[np.argsort(-scores)[: math.ceil(_RELIABLE_SHARE * is_matched.sum())]].mean()
        if coverage < _MIN_COVERAGE:
            return None
        odds = scores / np.maximum(1 - scores, 1e-6)
        posteriors = np.minimum((1 - coverage) / coverage * odds, 1)
        targets = np.where(table.is_unlabeled, posteriors[table.phrases], is_name)
        network = SpanClassifier(len(is_general_feature), num_types)
        _train_network(network, encoded, table, targets, table.weights, _FINAL_SCHEDULE, rng)
    return {name: value.numpy() for name, value in network.state_dict().items()}


def _train_network(
    network: SpanClassifier,
    chunks: list[EncodedChunk],
    table: _SpanTable,
    targets: np.ndarray,
    weights: np.ndarray,
    schedule: _Schedule,
    rng: np.random.Generator,
) -> None:
    """Train in place. `targets` are the spans' probabilities of being a name."""
    optimizer = torch.optim.AdamW(
        network.parameters(), _LEARNING_RATE, weight_decay=_WEIGHT_DECAY, fused=True
    )
    batches = list(_iterate_batches(chunks, schedule, rng))
    scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches))
    for batch in batches:
        rows = table.get_rows(batch)
        losses = _compute_losses(
            network([chunks[index] for index in batch]),
            torch.from_numpy(table.labels[rows]),
            torch.from_numpy(targets[rows]).float(),
        )
        optimizer.zero_grad()
        (losses * torch.from_numpy(weights[rows]).float()).mean().backward()
        optimizer.step()
        scheduler.step()


def _iterate_batches(
    chunks: list[EncodedChunk], schedule: _Schedule, rng: np.random.Generator
) -> Iterator[np.ndarray]:
    """Yield the chunk indices of each batch."""
    batch_count = min(math.ceil(sum(len(chunk.heads) for chunk in chunks) / _BATCH_TOKEN_COUNT), len(chunks))
    for _ in range(max(schedule.epoch_count, math.ceil(schedule.min_step_count / batch_count))):
        yield from np.array_split(rng.permutation(len(chunks)), batch_count)


def _compute_losses(log_probabilities: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
    """Return the cross-entropy of each span. A name without a type can have any."""
    typed = log_probabilities.gather(1, labels.clamp(min=0)[:, None])[:, 0]
    names = torch.where(labels > 0, typed, log_probabilities[:, 1:].logsumexp(dim=1))
    return -torch.lerp(log_probabilities[:, 0], names, targets)


@torch.no_grad()
def _predict_probabilities(network: SpanClassifier, chunks: list[EncodedChunk]) -> np.ndarray:
    """Return each span's probability of being a name."""
    batches = batched(chunks, _PREDICTION_BATCH_SIZE, strict=False)
    return 1 - torch.cat([network.eval()(batch)[:, 0] for batch in batches]).double().exp().numpy()
