from functools import reduce
from itertools import islice

import numpy as np
import pytest

from kge_pyg.tensor.parafac import (
    fit_parafac,
    iterate_least_squares,
    iterate_poisson_updates,
    normalize_factors,
)
from kge_pyg.tensor.sparse import SparseTensor, group_cells


def convert_to_sparse(array):
    is_nonzero = np.nan_to_num(array) != 0
    indices, missing = (np.array(mask.nonzero(), dtype=np.int32) for mask in (is_nonzero, np.isnan(array)))
    return SparseTensor(indices, array[is_nonzero], array.shape, missing)


def reconstruct_dense(matrices, weights=1):
    return (reduce(lambda block, matrix: block[..., None, :] * matrix, matrices) * weights).sum(axis=-1)


def make_random_problem(shape, rank):
    rng = np.random.default_rng(0)
    array = rng.poisson(0.4, shape).astype(float)
    array[-1] = 0
    return array, [rng.random((size, rank)) for size in shape]


@pytest.mark.parametrize("shape", [(70, 5), (4, 90, 3), (3, 4, 5, 2)])
@pytest.mark.parametrize("relative", [False, True])
def test_mttkrp_matches_einsum(shape, relative, threads):
    array, matrices = make_random_problem(shape, 5)
    tensor, factors = convert_to_sparse(array), np.concatenate(matrices)
    assert np.allclose(tensor.reconstruct_cells(factors), reconstruct_dense(matrices)[array != 0])
    values, rank = array / reconstruct_dense(matrices) if relative else array, len(shape)
    for mode, matrix in enumerate(matrices):
        others = [part for axis in range(rank) if axis != mode for part in (matrices[axis], [axis, rank])]
        actual = tensor.compute_mttkrp(factors, mode, np.full(matrix.shape, np.nan), relative=relative)
        assert np.allclose(actual, np.einsum(values, range(rank), *others, [mode, rank]))


def test_least_squares_matches_pyttb():
    pyttb = pytest.importorskip("pyttb")
    array, initial = make_random_problem((9, 8, 7), 3)
    tensor, factors = convert_to_sparse(array), np.concatenate(initial)
    *_, fit = islice(iterate_least_squares(tensor, factors), 6)
    model, _, run = pyttb.cp_als(
        pyttb.tensor(array), 3, init=pyttb.ktensor(initial), maxiters=6, printitn=0, stoptol=0
    )
    assert fit == pytest.approx(run["fit"])
    assert np.allclose(reconstruct_dense(tensor.split_factors(factors)), model.full().data)


def test_poisson_fit_is_monotone_explained_deviance():
    array, initial = make_random_problem((9, 8, 7), 3)
    tensor, factors = convert_to_sparse(array), np.concatenate(initial)
    fits = list(islice(iterate_poisson_updates(tensor, factors), 10))

    def compute_deviance(model):
        return (array * np.log(array.clip(1e-9) / model) - array + model).sum()

    model = reconstruct_dense(tensor.split_factors(factors)).clip(1e-99)
    assert fits == sorted(fits) and fits[-1] == pytest.approx(
        1 - compute_deviance(model) / compute_deviance(array.mean())
    )


@pytest.mark.parametrize("shape", [(30, 25, 20), (12, 11, 10, 9)])
@pytest.mark.parametrize("nonnegative", [False, True])
def test_planted_factors_are_recovered(shape, nonnegative):
    rng = np.random.default_rng(1)
    planted = [rng.normal(size=(size, 4)) * (rng.random((size, 4)) < 0.5) for size in shape]
    planted = [np.abs(matrix) for matrix in planted] if nonnegative else planted
    array = reconstruct_dense(planted)
    tensor = convert_to_sparse(array * rng.normal(1, 0.02, shape))
    fit = fit_parafac(tensor, 4, nonnegative=nonnegative)
    weights, actual = normalize_factors(tensor, fit.factors, nonnegative=nonnegative)
    cosines = [
        (a / np.linalg.norm(a, axis=0)).T @ (b / np.linalg.norm(b, axis=0))
        for a, b in zip(planted, actual, strict=True)
    ]
    assert np.prod(cosines, axis=0).max(axis=1).min() > 0.99
    assert np.linalg.norm(reconstruct_dense(actual, weights) - array) < 0.02 * np.linalg.norm(array)
    assert (np.diff(weights) <= 0).all() and (not nonnegative or min(map(np.min, actual)) >= 0)


def test_matrix_weights_equal_singular_values():
    tensor = convert_to_sparse(
        np.block([[np.outer([1, 2, 1, 5], [1, 1, 1, 0, 0])], [np.outer([2, 3, 1], [0, 0, 0, 1, 1])]])
    )
    for rank in (2, 4):
        weights, _ = normalize_factors(tensor, fit_parafac(tensor, rank).factors, nonnegative=False)
        assert weights.round(2).tolist() == [9.64, 5.29, 0, 0][:rank]


def test_group_cells_handles_keys_beyond_63_bits():
    indices = np.array([[0, 1, 0], *[[2**16 - 1] * 3] * 4])
    assert group_cells(list(indices))[1].tolist() == [0, 1, 0]


def test_out_of_range_index_raises():
    with pytest.raises(ValueError, match="outside"):
        SparseTensor(np.array([[0, 2], [0, 1]]), np.ones(2), (2, 2))


@pytest.mark.parametrize("seed", range(3))
def test_masked_sweep_matches_row_wise_lstsq(seed):
    array, matrices = make_random_problem((7, 6, 5), 3)
    array[np.random.default_rng(seed).random(array.shape) < 0.3] = np.nan
    array[0] = np.nan
    tensor, factors = convert_to_sparse(array), np.concatenate(matrices)
    fit = next(iterate_least_squares(tensor, factors))
    for mode, matrix in enumerate(matrices):
        first, second = (other for other in matrices if other is not matrix)
        design = (first[:, None] * second).reshape(-1, 3)
        for row, values in enumerate(np.moveaxis(array, mode, 0).reshape(len(matrix), -1)):
            matrix[row] = np.linalg.lstsq(design[~np.isnan(values)], values[~np.isnan(values)])[0]
    expected = reconstruct_dense(matrices)
    assert np.allclose(reconstruct_dense(tensor.split_factors(factors)), expected)
    assert fit == pytest.approx(1 - np.sqrt(np.nansum((array - expected) ** 2) / np.nansum(array**2)))


def test_masked_poisson_fit_ignores_missing_cells():
    array, initial = make_random_problem((7, 6, 5), 3)
    array[np.random.default_rng(0).random(array.shape) < 0.3] = np.nan
    tensor, factors = convert_to_sparse(array), np.concatenate(initial)
    fits = list(islice(iterate_poisson_updates(tensor, factors), 10))
    model = reconstruct_dense(tensor.split_factors(factors)).clip(1e-99)
    deviance, null_deviance = (
        np.nansum(array * np.log(array.clip(1e-9) / mean) - array + mean)
        for mean in (model, np.nanmean(array))
    )
    assert fits == sorted(fits) and fits[-1] == pytest.approx(1 - deviance / null_deviance)


@pytest.mark.parametrize("nonnegative", [False, True])
def test_masked_parafac_imputes_planted_values(nonnegative):
    rng = np.random.default_rng(2)
    expected = reconstruct_dense([rng.random((size, 2)) ** 2 for size in (9, 8, 7)])
    tensor = convert_to_sparse(np.where(rng.random(expected.shape) < 0.4, np.nan, expected))
    result = fit_parafac(tensor, 2, nonnegative=nonnegative)
    assert result.fit > 0.999
    assert np.allclose(reconstruct_dense(tensor.split_factors(result.factors)), expected, atol=0.02)
