"""The likelihoods of a pair's neighborhoods, learned from duplicates that are simulated in the graph."""

import numpy as np
from scipy.sparse import csr_array, vstack
from sklearn.ensemble import HistGradientBoostingClassifier

from .neighborhoods import Neighborhoods, list_row_indices, select_entries

# The hypotheses: one entity with disjoint or overlapping facts, or two that are unrelated, have a
# role in common, or are near each other.
SPLIT, OVERLAPPING, UNRELATED, SAME_KIND, NEARBY = HYPOTHESES = range(5)
_DEGREE_BINS = np.array([1, 2, 3, 4, 6, 9, 14, 24])
_MAX_SAMPLES, _SAMPLES_PER_ENTITY, _MIN_ENTITY_COUNT = 3000, 4, 20
_SHRINKAGE_ENTITY_COUNT = 50  # With this many entities to learn from, log-likelihoods are halved.
_SPLIT_BY_ROLE_FRACTION, _MAX_WALK_LENGTH, _MAX_SAMPLE_WEIGHT = 0.15, 4, 5


def compute_degree_cells(first_degrees: np.ndarray, second_degrees: np.ndarray) -> np.ndarray:
    """Return the index of each unordered pair of degrees in a logarithmic grid."""
    low, high = np.sort(np.digitize([first_degrees, second_degrees], _DEGREE_BINS), axis=0)
    return low * (len(_DEGREE_BINS) + 1) + high


def estimate_likelihoods(
    neighborhoods: Neighborhoods, type_ids: np.ndarray, pairs: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return [pairs, hypotheses]: the relative likelihoods of each pair's facts, given its two degrees."""
    rows, degrees = neighborhoods.rows, neighborhoods.degrees
    likelihoods, has_facts = np.ones((len(pairs), len(HYPOTHESES))), (degrees[pairs] > 0).all(axis=1)
    eligible = np.flatnonzero(degrees >= 2)
    if len(eligible) < _MIN_ENTITY_COUNT or not has_facts.any():
        return likelihoods
    sample = rng.choice(eligible, min(_MAX_SAMPLES, _SAMPLES_PER_ENTITY * len(eligible)))
    left, right, sample_pairs = _simulate_pairs(neighborhoods, type_ids, sample, rng)
    left_degrees, right_degrees = np.diff(left.indptr), np.diff(right.indptr)
    labels = np.repeat(HYPOTHESES, len(sample))
    is_valid = (left_degrees > 0) & (right_degrees > 0)
    is_valid &= (labels < UNRELATED) | (np.diff(neighborhoods.representatives[sample_pairs])[:, 0] != 0)
    labels, cells = labels[is_valid], compute_degree_cells(left_degrees, right_degrees)[is_valid]
    if len(np.unique(labels)) < len(HYPOTHESES):
        return likelihoods
    # The weights make the hypotheses equally frequent in each cell, so that degrees alone are no evidence.
    keys = cells * len(HYPOTHESES) + labels
    weights = np.bincount(cells)[cells] / len(HYPOTHESES) / np.bincount(keys)[keys]
    classifier = HistGradientBoostingClassifier(
        learning_rate=0.2,
        max_iter=30,
        max_leaf_nodes=12,
        min_samples_leaf=30,
        l2_regularization=5,
        max_bins=63,
        early_stopping=False,
        random_state=0,
    )
    features = neighborhoods.compute_features(left[is_valid], right[is_valid], sample_pairs[is_valid])
    classifier.fit(features, labels, sample_weight=np.minimum(weights, _MAX_SAMPLE_WEIGHT))
    pairs = pairs[has_facts]
    features = neighborhoods.compute_features(rows[pairs[:, 0]], rows[pairs[:, 1]], pairs)
    exponent = len(eligible) / (len(eligible) + _SHRINKAGE_ENTITY_COUNT)
    likelihoods[has_facts] = classifier.predict_proba(features) ** exponent
    return likelihoods


def _simulate_pairs(
    neighborhoods: Neighborhoods, type_ids: np.ndarray, sample: np.ndarray, rng: np.random.Generator
) -> tuple[csr_array, csr_array, np.ndarray]:
    """Return the left rows, the right rows and the entities of `len(sample)` pairs for each hypothesis."""
    rows = neighborhoods.rows[sample]
    owners = list_row_indices(rows)
    # Sources that record different relations split an entity by role.
    role_keys = (
        owners * (neighborhoods.attribute_roles.max() + 1) + neighborhoods.attribute_roles[rows.indices]
    )
    role_draws = rng.random(rows.nnz)[np.unique(role_keys, return_inverse=True)[1]]
    is_by_role = rng.random(len(sample)) < _SPLIT_BY_ROLE_FRACTION
    draws = np.where(is_by_role[owners], role_draws, rng.random(rows.nnz))
    is_left = draws < rng.beta(3, 3, len(sample))[owners]
    split = select_entries(rows, is_left), select_entries(rows, ~is_left)
    overlapping = [
        select_entries(rows, rng.random(rows.nnz) < rng.uniform(0.3, 1.2, len(sample))[owners])
        for _ in range(2)
    ]
    # The role of a random fact stands for an entity's kind, which its type may not give.
    all_rows, degrees = neighborhoods.rows, neighborhoods.degrees
    entries = np.minimum(all_rows.indptr[:-1] + rng.integers(np.maximum(degrees, 1)), all_rows.nnz - 1)
    kinds = neighborhoods.attribute_roles[all_rows.indices[entries]] * (type_ids.max() + 2) + type_ids
    unrelated, same_kind = (
        [_sample_by_degree(degrees, strata, strata[sample], np.diff(part.indptr), rng) for part in split]
        for strata in (type_ids, kinds)
    )
    distinct = [
        unrelated,
        same_kind,
        [unrelated[0], _sample_nearby(neighborhoods, type_ids, unrelated[0], rng)],
    ]
    left, right = (
        vstack([split[side], overlapping[side], *(all_rows[ends[side]] for ends in distinct)])
        for side in range(2)
    )
    return left, right, np.concatenate([[sample, sample], [sample, sample], *distinct], axis=1).T


def _sample_by_degree(
    degrees: np.ndarray,
    type_ids: np.ndarray,
    types: np.ndarray,
    targets: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return a random entity of each of `types`, with the least degree from its target that one has."""
    stride = degrees.max() + 1
    order = np.argsort(keys := type_ids * stride + degrees, kind="stable")
    keys = keys[order]
    starts = np.searchsorted(keys, types * stride + np.maximum(targets, 1))
    return order[rng.integers(starts, np.searchsorted(keys, keys[starts], side="right"))]


def _sample_nearby(
    neighborhoods: Neighborhoods, type_ids: np.ndarray, starts: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return another entity of the same type on a short random walk from each start, or else the start."""
    hops, ends = neighborhoods.second_hops, starts.copy()
    origins = neighborhoods.representatives[starts]
    for _ in range(_MAX_WALK_LENGTH):
        current, lengths = origins, rng.integers(1, _MAX_WALK_LENGTH + 1, len(starts))
        for step in range(_MAX_WALK_LENGTH):
            low, high = hops.indptr[current], hops.indptr[current + 1]
            following = hops.indices[np.minimum(rng.integers(low, np.maximum(high, low + 1)), hops.nnz - 1)]
            current = np.where((step < lengths) & (high > low), following, current)
        ends = np.where((current != origins) & (type_ids[current] == type_ids[starts]), current, ends)
    return ends
