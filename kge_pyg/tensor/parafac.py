"""PARAFAC (Harshman 1970): a sparse tensor as a sum of `rank` outer products. Missing cells are masked."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from .sparse import SparseTensor, copy_aligned

_TOLERANCE = 1e-5
_MAX_SWEEPS = 300
_TRIAL_SWEEPS = 25
_MAX_STARTS = 12
_START_BUDGET = 3e7  # In cells x rank x starts.
_UPDATES_PER_SWEEP = 3  # Evaluating the Poisson loss costs as much as an update.
_MIN_FACTOR_VALUE = 1e-14  # A multiplicative update cannot change a zero.
_RELATIVE_CUTOFF = 1e-12


@dataclass
class ParafacResult:
    """The stacked `factors`, their `fit`, which is 1 if exact, and the number of sweeps that were run."""

    factors: np.ndarray
    fit: float = -math.inf
    sweep_count: int = 0


def compute_max_rank(tensor: SparseTensor) -> int:
    """Return a rank that fits `tensor` exactly: the number of cells, or of fibres along its longest mode."""
    return min(len(tensor.values), math.prod(tensor.shape) // max(tensor.shape))


def estimate_parafac_memory(tensor: SparseTensor, rank: int) -> int:
    """Return the bytes of the factors of two starts, their copies, the Gram matrices and the cell layouts."""
    factor_values = rank * (4 * sum(tensor.shape) + 2 * max(tensor.shape))
    gram_values = rank**2 * (3 * tensor.order + 6 + 2 * min(tensor.num_missing, max(tensor.shape)))
    cell_values = len(tensor.values) * tensor.order * (tensor.order + 1) // 2 + 3 * rank * tensor.num_missing
    return 8 * (factor_values + gram_values + cell_values)


def fit_parafac(
    tensor: SparseTensor,
    rank: int,
    *,
    nonnegative: bool = False,
    seed: int = 0,
    max_sweeps: int = _MAX_SWEEPS,
    progress: bool | None = None,
) -> ParafacResult:
    """Try as many random starts as the budget allows, and run the best one to convergence."""
    rng = np.random.default_rng(seed)
    iterate_sweeps = iterate_poisson_updates if nonnegative else iterate_least_squares

    def run_trial() -> tuple[ParafacResult, Iterator[float]]:
        result = ParafacResult(copy_aligned(rng.random((sum(tensor.shape), rank))))
        sweeps = iterate_sweeps(tensor, result.factors)
        run_sweeps(result, sweeps, _TRIAL_SWEEPS)
        return result, sweeps

    def run_sweeps(result: ParafacResult, sweeps: Iterator[float], count: int) -> None:
        for fit in islice(sweeps, min(count, max_sweeps - result.sweep_count)):
            gain, result.fit = fit - result.fit, fit
            result.sweep_count += 1
            progress_bar.update()
            # A random start is near a saddle point, where the first sweeps gain little.
            if result.sweep_count >= _TRIAL_SWEEPS and gain < _TOLERANCE:
                break

    sweep_cost = (len(tensor.values) + sum(tensor.shape) + rank * tensor.num_missing) * rank
    start_count = min(_MAX_STARTS, max(1, int(_START_BUDGET / sweep_cost)))
    disable = None if progress is None else not progress
    progress_bar = tqdm(desc="decomposing", unit=" sweeps", disable=disable)
    with progress_bar, threadpool_limits(1, "blas"):  # Idle BLAS threads would spin while the kernels run.
        result, sweeps = max((run_trial() for _ in range(start_count)), key=lambda trial: trial[0].fit)
        run_sweeps(result, sweeps, max_sweeps)
    return result


def iterate_least_squares(tensor: SparseTensor, factors: np.ndarray) -> Iterator[float]:
    """Run alternating least squares in place. After each sweep, yield 1 - |tensor - model| / |tensor|."""
    matrices, buffers = tensor.split_factors(factors), _allocate_buffers(tensor, factors)
    grams = np.stack([matrix.T @ matrix for matrix in matrices])
    squared_norm = float(tensor.values @ tensor.values)
    while True:
        for mode, matrix in enumerate(matrices):
            other_gram = np.delete(grams, mode, axis=0).prod(axis=0)
            mttkrp = tensor.compute_mttkrp(factors, mode, buffers[mode])
            np.matmul(mttkrp, np.linalg.pinv(other_gram, _RELATIVE_CUTOFF, hermitian=True), out=matrix)
            if tensor.num_missing:
                _solve_masked_rows(tensor, factors, mode, other_gram, mttkrp)
            grams[mode] = matrix.T @ matrix
            if mode < tensor.order - 1:  # The last mode has the scale.
                scale = grams[mode].diagonal().clip(min=1e-200) ** -0.5
                matrix *= scale
                grams[mode] *= np.outer(scale, scale)
        # The residual is orthogonal to the model, so the model's squared norm equals <tensor, model>.
        explained = (matrix * mttkrp).sum() if tensor.num_missing else (other_gram * grams[-1]).sum()
        yield 1 - math.sqrt(max(0.0, squared_norm - float(explained)) / squared_norm)


def _solve_masked_rows(
    tensor: SparseTensor, factors: np.ndarray, mode: int, other_gram: np.ndarray, mttkrp: np.ndarray
) -> None:
    """Solve the rows of `mode` that have missing cells, with those cells removed from the Gram matrix."""
    products = tensor.gather_missing_products(factors, mode)
    rows, groups = np.unique(tensor.missing_indices[mode], return_inverse=True)
    grams = np.stack([_sum_rows(groups, products * column[:, None], len(rows)) for column in products.T], 1)
    eigenvalues, bases = np.linalg.eigh(other_gram - grams)
    # The cutoff refers to the full Gram matrix, since the subtraction leaves rounding errors of its scale.
    eigenvalues[eigenvalues <= _RELATIVE_CUTOFF * other_gram.trace()] = np.inf
    coefficients = np.vecmat(mttkrp[rows], bases) / eigenvalues
    tensor.split_factors(factors)[mode][rows] = np.matvec(bases, coefficients)


def iterate_poisson_updates(tensor: SparseTensor, factors: np.ndarray) -> Iterator[float]:
    """Run multiplicative updates under a Poisson loss in place (Chi and Kolda 2012).

    After each sweep, yield the fraction of a constant model's deviance that is explained.
    """
    matrices, buffers = tensor.split_factors(factors), _allocate_buffers(tensor, factors)
    values, total = tensor.values, tensor.values.sum()
    saturated_likelihood = values @ np.log(values)
    missing_fraction = tensor.num_missing / math.prod(tensor.shape)
    log_observed_count = sum(map(math.log, tensor.shape)) + math.log1p(-missing_fraction)
    null_deviance = saturated_likelihood - total * (math.log(total) - log_observed_count)
    for matrix in matrices:
        matrix /= matrix.sum(axis=0)
    matrices[-1] *= total / factors.shape[1]
    while True:
        for _ in range(_UPDATES_PER_SWEEP):
            for mode, matrix in enumerate(matrices):
                # The updated mode takes the scale, so that the columns of all other modes sum to 1.
                previous = matrices[mode - 1]
                weights = np.ones(len(previous)) @ previous  # Several times faster than sum(axis=0).
                previous /= weights
                np.maximum(previous, _MIN_FACTOR_VALUE, out=previous)
                matrix *= weights
                matrix *= tensor.compute_mttkrp(factors, mode, buffers[mode], relative=True)
                if tensor.num_missing:
                    products = tensor.gather_missing_products(factors, mode)
                    missing_mass = _sum_rows(tensor.missing_indices[mode], products, len(matrix))
                    matrix /= np.maximum(1 - missing_mass, _RELATIVE_CUTOFF)
        # The linear terms of the deviance cancel, because the model's total equals the tensor's.
        deviance = saturated_likelihood - values @ np.log(tensor.reconstruct_cells(factors))
        yield float(1 - deviance / null_deviance) if null_deviance > 1e-9 * total else 1.0


def _sum_rows(groups: np.ndarray, matrix: np.ndarray, group_count: int) -> np.ndarray:
    return np.stack([np.bincount(groups, column, group_count) for column in matrix.T], axis=1)


def _allocate_buffers(tensor: SparseTensor, factors: np.ndarray) -> list[np.ndarray]:
    """Return a matrix for each mode. They are used one at a time, and share their memory."""
    largest = copy_aligned(factors[: max(tensor.shape)])
    return [largest[:size] for size in tensor.shape]


def normalize_factors(
    tensor: SparseTensor, factors: np.ndarray, *, nonnegative: bool
) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the descending weights, and the factors with columns of L2 norm 1, or sum 1 if `nonnegative`."""
    matrices = tensor.split_factors(factors)
    if tensor.order == 2 and not nonnegative:
        # Matrix factors are determined only up to a rotation, and the SVD selects one.
        (left_q, left_r), (right_q, right_r) = map(np.linalg.qr, matrices)
        left_rotation, singular_values, right_rotation = np.linalg.svd(left_r @ right_r.T)
        matrices = [left_q @ left_rotation, right_q @ right_rotation.T * singular_values]
    norms = np.stack([np.linalg.norm(matrix, ord=1 if nonnegative else 2, axis=0) for matrix in matrices])
    signs = np.stack([np.where(matrix.max(axis=0) >= -matrix.min(axis=0), 1, -1) for matrix in matrices])
    signs[-1] = signs[:-1].prod(axis=0)
    weights = norms.prod(axis=0)
    order = np.argsort(-weights, kind="stable")
    scales = signs / np.where(norms > 0, norms, 1)
    return weights[order], [
        (matrix * scale)[:, order] for matrix, scale in zip(matrices, scales, strict=True)
    ]
