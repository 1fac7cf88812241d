"""Anomaly scores of the cells of a tensor.

Residuals do not detect a large burst, which gets a component of its own and is fitted exactly. Cells are
therefore compared with a background model that excludes bursts and is independent of the requested rank.
"""

import numpy as np

from .parafac import compute_max_rank, estimate_parafac_memory, fit_parafac
from .sparse import SparseTensor, group_cells

_BACKGROUND_RANK = 16
_BACKGROUND_SWEEPS = 12
_WINDOW_FRACTION = 0.01  # The half-width of the window around a cell, as a fraction of all bins.
_PRIOR_EVENT_COUNT = 5  # Added to each actor's total, so that a single event is not a burst.
_SIGNIFICANT_DEVIANCE, _LARGE_DEVIANCE = 100, 300  # A single rare event has a deviance of about 10.


def compute_anomaly_scores(tensor: SparseTensor, time_mode: int | None, seed: int = 0) -> np.ndarray:
    """Return a score for each nonzero cell, which is higher for anomalies. Signs of values are ignored."""
    magnitudes = np.abs(tensor.values)
    counts = magnitudes / np.quantile(magnitudes, 0.1, method="lower")  # Removes the unit of the values.
    if time_mode is not None:
        return _compute_temporal_scores(tensor, counts, time_mode, seed)
    count_tensor = SparseTensor(tensor.indices, counts, tensor.shape, tensor.missing_indices)
    low_rank, independent = _fit_background(count_tensor, seed)
    # A component can fit an isolated cell exactly. With the geometric mean, that only halves its score.
    return np.log1p(counts) * np.log(counts / np.sqrt(low_rank * independent))


def estimate_anomaly_memory(tensor: SparseTensor) -> int:
    """Return the bytes of the background model and of the per-cell arrays."""
    return estimate_parafac_memory(tensor, _BACKGROUND_RANK) + 8 * len(tensor.values) * (2 * tensor.order + 8)


def _compute_temporal_scores(
    tensor: SparseTensor, counts: np.ndarray, time_mode: int, seed: int
) -> np.ndarray:
    time_index, bin_count = tensor.indices[time_mode], tensor.shape[time_mode]
    indices, shape = np.delete(tensor.indices, time_mode, axis=0), np.delete(tensor.shape, time_mode)
    deviances = []  # From the baseline per bin: of each member's total, then of the cell.
    for index in indices:
        first, groups = group_cells([index, time_index])
        totals = np.bincount(groups, counts)
        baseline = _compute_winsorized_totals(index[first], totals, bin_count)[index] / bin_count
        deviances.append(_compute_excess_deviance(totals[groups], baseline))
    if len(indices) > 1:
        first, fibres = group_cells(list(indices))
        totals = _compute_winsorized_totals(fibres, counts, bin_count)
        background, _ = _fit_background(SparseTensor(indices[:, first], totals, shape.tolist()), seed)
        deviances.append(_compute_excess_deviance(counts, background[fibres] / bin_count))
    # A burst can be negligible in an active actor's total, but not in its partner's or in the cell.
    salience = np.maximum(
        _compute_concentration(indices[0], time_index, counts, bin_count),
        np.max(deviances[1:], axis=0, initial=0) / _SIGNIFICANT_DEVIANCE,
    )
    return np.log(salience) + 1.5 * np.log1p(np.array(deviances) / _LARGE_DEVIANCE).mean(axis=0)


def _compute_concentration(
    actors: np.ndarray, time_index: np.ndarray, counts: np.ndarray, bin_count: int
) -> np.ndarray:
    """Return the actor's rate in and around each cell's bin, relative to the actor's mean rate."""
    keys = actors.astype(np.int64) * 2 * bin_count + time_index  # No window spans the gap between actors.
    order = np.argsort(keys, kind="stable")
    keys, cumulative = keys[order], np.concatenate([[0], counts[order].cumsum()])

    def compute_rates(radius: int) -> np.ndarray:
        start, stop = np.searchsorted(keys, keys - radius), np.searchsorted(keys, keys + radius, side="right")
        return np.maximum(cumulative[stop] - cumulative[start], counts[order]) / (2 * radius + 1)

    rates = np.empty(len(keys))
    rates[order] = compute_rates(int(_WINDOW_FRACTION * bin_count)) ** 0.8 * compute_rates(0) ** 0.2
    return rates * bin_count / (np.bincount(actors, counts)[actors] + _PRIOR_EVENT_COUNT)


def _compute_winsorized_totals(groups: np.ndarray, counts: np.ndarray, bin_count: int) -> np.ndarray:
    """Return each group's total, with its top 10% of all bins clipped to the next largest count, or to 1."""
    sizes = np.bincount(groups)
    clipped_count = max(1, bin_count // 10)
    descending = counts[np.lexsort((-counts, groups))]
    limits = descending.take(sizes.cumsum() - sizes + clipped_count, mode="clip")
    return np.bincount(groups, np.minimum(counts, np.where(sizes > clipped_count, limits, 1)[groups]))


def _fit_background(tensor: SparseTensor, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's expected value under a smoothed Poisson PARAFAC, and under independent modes."""
    total = tensor.values.sum()
    marginals = [np.bincount(index, tensor.values)[index] / total for index in tensor.indices]
    independent = total * np.prod(marginals, axis=0)
    rank = max(1, min(_BACKGROUND_RANK, compute_max_rank(tensor) // 2))
    result = fit_parafac(
        tensor, rank, nonnegative=True, seed=seed, max_sweeps=_BACKGROUND_SWEEPS, progress=False
    )
    return 0.9 * tensor.reconstruct_cells(result.factors) + 0.1 * independent, independent


def _compute_excess_deviance(observed: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Return half the Poisson deviance where `observed` exceeds `expected`, and 0 elsewhere."""
    return np.where(observed > expected, observed * np.log(observed / expected) - observed + expected, 0)
