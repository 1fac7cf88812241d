"""Duplicates among entities without readable names: pairs that share far more facts than any alternative.

If an entity has no duplicate, the gap between the log-scores of its best and second-best partners is
distributed about as twice the gap between the second and third (Rényi 1953). The latter gaps are decoys,
and their frequency gives the false discovery rate of a gap.
"""

import numpy as np
from scipy.sparse import csr_array
from sklearn.isotonic import IsotonicRegression

from .entities import EntityTable
from .neighborhoods import (
    Neighborhoods,
    compute_cosines,
    keep_largest,
    list_row_indices,
    scale_columns,
    select_entries,
)

_MAX_HOLDERS = 50  # A more frequent attribute proposes no pair.
_PARTNER_COUNT, _ENTITIES_PER_BATCH = 5, 4096
_MIN_COSINE = 0.5
_PSEUDO_DECOY_COUNT, _DECOY_TAIL_FACTOR, _MIN_DECOY_TAIL = 8, 1.25, np.log(3)


def match_by_shared_facts(
    entities: EntityTable, neighborhoods: Neighborhoods
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mutually best pairs [n, 2] that have an opaque name, and their probabilities."""
    is_opaque = entities.frame["is_opaque"].to_numpy()
    if not is_opaque.any() or not neighborhoods.rows.nnz:
        return np.zeros((0, 2), np.int64), np.zeros(0)
    rows = scale_columns(neighborhoods.rows, np.sqrt(neighborhoods.attribute_weights))
    rare = select_entries(rows, neighborhoods.holder_counts[rows.indices] <= _MAX_HOLDERS)
    rare_columns, norms = rare.T.tocsr(), np.sqrt(rows.power(2).sum(axis=1))
    partners, scores = np.full((len(entities), 3), -1), np.zeros((len(entities), 3))
    for start in range(0, len(entities), _ENTITIES_PER_BATCH):
        overlaps = rare[start : start + _ENTITIES_PER_BATCH] @ rare_columns
        first, second = start + list_row_indices(overlaps), overlaps.indices
        overlaps = select_entries(overlaps, (first != second) & entities.build_comparable_mask(first, second))
        overlaps = keep_largest(overlaps, overlaps.data / norms[overlaps.indices], _PARTNER_COUNT)
        owners = list_row_indices(overlaps)
        first, second = start + owners, overlaps.indices
        similarities = rows[first].multiply(rows[second]).sum(axis=1) ** 2 / (norms[first] * norms[second])
        order, ranks = np.lexsort([-similarities, owners]), np.arange(len(owners)) - overlaps.indptr[owners]
        index, is_top = (first[ranks < 3], ranks[ranks < 3]), order[ranks < 3]
        partners[index], scores[index] = second[is_top], similarities[is_top]

    best = partners[:, 0]
    first = np.flatnonzero((best > np.arange(len(best))) & (best[best] == np.arange(len(best))))
    first = first[is_opaque[first] | is_opaque[best[first]]]
    pairs = np.stack([first, best[first]], axis=1)
    if not len(pairs):
        return pairs, np.zeros(0)
    # An entity whose two best partners are a much closer pair has a large decoy gap because of that pair.
    is_bystander = (best[best] == partners[:, 1]) & (scores[best, 0] > 2 * scores[:, 0])
    log_scores = np.log(scores + np.log(len(entities)))
    probabilities = _calibrate_gaps(log_scores, (best >= 0) & ~is_bystander)[pairs].min(axis=1)
    left, right = rows[pairs[:, 0]], rows[pairs[:, 1]]
    probabilities *= (compute_cosines(left, right) >= _MIN_COSINE) * _limit_by_count(
        left, right, neighborhoods
    )
    weighted = probabilities * neighborhoods.compute_consistency(pairs)
    return pairs, weighted / (weighted + 1 - probabilities)


def _calibrate_gaps(log_scores: np.ndarray, is_sampled: np.ndarray) -> np.ndarray:
    """Return, for each entity, 1 minus the local false discovery rate of its best partner."""
    gaps, decoys = log_scores[:, 0] - log_scores[:, 1], 2 * (log_scores[:, 1] - log_scores[:, 2])
    # The largest gap exceeds every decoy half of the time, so pseudo-decoys extend their tail.
    tail = min(gaps.max(), max(_DECOY_TAIL_FACTOR * decoys[is_sampled].max(), _MIN_DECOY_TAIL))
    values = np.concatenate([gaps[is_sampled], decoys[is_sampled], [tail] * _PSEUDO_DECOY_COUNT])
    is_target = np.arange(len(values)) < is_sampled.sum()
    fractions = IsotonicRegression(out_of_bounds="clip").fit(values, is_target.astype(float)).predict(gaps)
    return 2 - 1 / np.maximum(fractions, 0.5)


def _limit_by_count(left: csr_array, right: csr_array, neighborhoods: Neighborhoods) -> np.ndarray:
    """Return a factor below 1 that grows with the number of neighbors in shared facts, from 0 for one."""
    shared = left.multiply(right).tocsr()
    keys = np.stack([list_row_indices(shared), neighborhoods.attribute_neighbors[shared.indices]])
    counts = np.bincount(np.unique(keys, axis=1)[0], minlength=left.shape[0])
    return 1 - 0.5 ** np.clip(counts - 1, 0, 8)
