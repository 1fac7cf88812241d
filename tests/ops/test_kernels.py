"""Each kernel against its torch form or a direct reference implementation."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from kge_pyg.ops.blocks import RowBlocks
from kge_pyg.ops.complex import multiply_complex
from kge_pyg.ops.dropout import apply_dropout
from kge_pyg.ops.positive_scores import score_positives, score_positives_with_torch
from kge_pyg.ops.products import compute_inner_products
from kge_pyg.ops.reductions import compute_logsumexp, find_top_k
from kge_pyg.ops.row_updates import Penalty, apply_row_adagrad, apply_row_adagrad_with_torch
from kge_pyg.ops.similarities import Distance, DotProduct
from kge_pyg.ops.small_matmul import allocate_aligned_zeros, multiply_matrices


@pytest.mark.parametrize("conjugate_b", [False, True])
@pytest.mark.parametrize("row_count", [3, 700])
def test_multiply_complex_matches_complex_dtype(row_count, conjugate_b, threads):
    inputs = [torch.randn(row_count, 50, requires_grad=True) for _ in range(2)]
    left, right = (torch.complex(*x.chunk(2, dim=1)) for x in inputs)
    product = left * (right.conj() if conjugate_b else right)
    expected = torch.cat([product.real, product.imag], dim=1)
    actual, grad = multiply_complex(*inputs, conjugate_b=conjugate_b), torch.randn(row_count, 50)
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, inputs, grad), torch.autograd.grad(expected, inputs, grad))


@pytest.mark.parametrize("complex_valued", [False, True])
def test_row_adagrad_matches_dense_adagrad_with_penalty(complex_valued, threads):
    dense = torch.randn(30, 10, requires_grad=True)
    optimizer, penalty = (
        torch.optim.Adagrad([dense], lr=0.3, eps=1e-8),
        Penalty(0.1, 0.2, complex_valued, 0.5),
    )
    updates = (apply_row_adagrad, apply_row_adagrad_with_torch)
    states = {update: (dense.detach().clone(), torch.zeros(30, 10)) for update in updates}
    for _ in range(3):
        ids, grad, use_counts = torch.randint(25, (40,)), torch.randn(40, 10), torch.randint(3, (40,)).float()
        rows = dense[ids]
        moduli = torch.complex(*rows.chunk(2, dim=1)).abs() if complex_valued else rows.abs()
        penalties = 0.1 * moduli.pow(3).sum(dim=1) + 0.2 * (rows - 0.5).square().sum(dim=1)
        optimizer.zero_grad()
        ((rows * grad).sum() + use_counts @ penalties).backward()
        optimizer.step()
        for update, (table, squared_sums) in states.items():
            update(table, squared_sums, ids, grad, use_counts, penalty, torch.full((10,), 0.3))
            assert_close(table, dense.detach())


@pytest.mark.parametrize(
    "distance", [Distance(1), Distance(2), Distance(3), Distance(2, squared=True), Distance(2, margin=4)]
)
@torch.no_grad()
def test_score_all_matches_score_pairs(distance, threads):
    queries, targets = torch.randn(9, 13), torch.randn(1100, 13)
    expected = distance.score_pairs(queries[:, None], targets)
    assert_close(distance.score_all(queries, targets), expected, atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize("batch_shape", [(), (1,), (2,)])
@torch.no_grad()
def test_large_inner_products_match_double_precision(batch_shape):
    left, right = torch.randn(*batch_shape, 100, 128)[..., :64], torch.randn(*batch_shape, 900, 128)[..., 64:]
    expected = (left.double() @ right.double().mT).float()
    assert_close(compute_inner_products(left, right), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("row_count", "key_count"), [(0, 1), (1, 1), (500, 1), (500, 7), (500, 5000)])
def test_row_blocks_group_by_key_and_restore_order(row_count, key_count):
    keys, values = (torch.rand(row_count) ** 3 * key_count).long(), torch.randn(row_count, 2)
    blocks = RowBlocks(keys)
    assert torch.equal(blocks.unpack_rows(blocks.pack_rows(values)), values)
    assert torch.equal(blocks.unpack_rows(blocks.keys[:, None].expand(-1, blocks.size)), keys)
    assert len(blocks.keys) <= 2 * len(keys.unique()) + row_count // 8


def test_dropout_preserves_mean():
    output = apply_dropout(torch.ones(301, 333), 0.25)
    assert (output == 0).float().mean() == pytest.approx(0.25, abs=0.01)
    assert output.mean() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("similarity", [DotProduct(), Distance(squared=True, margin=2)])
def test_fused_positive_scores_match_autograd(similarity, threads):
    inputs, grad = [torch.randn(14, 19, requires_grad=True) for _ in range(2)], torch.randn(2, 14)
    actual = torch.stack(score_positives(similarity, *inputs))
    expected = torch.stack(score_positives_with_torch(similarity, *inputs))
    assert_close(actual, expected)
    assert_close(torch.autograd.grad(actual, inputs, grad), torch.autograd.grad(expected, inputs, grad))


@pytest.mark.parametrize("column_count", [7, 200])
def test_logsumexp_and_top_k_match_torch(column_count, threads):
    scores = torch.randn(9, column_count) * 30
    scores[0, 1:] = -1e30
    assert_close(compute_logsumexp(scores, 0.7), (0.7 * scores).logsumexp(dim=1))
    scores[1, 2:] = -torch.inf
    values, columns = find_top_k(scores, 5)
    assert torch.equal(values, scores.topk(5).values)
    assert torch.equal(scores.gather(1, columns)[values.isfinite()], values[values.isfinite()])


@pytest.mark.parametrize("row_count", [1, 6, 13])
def test_small_matmul_matches_numpy(row_count):
    rng = np.random.default_rng(0)
    left = rng.random((9, 20), dtype=np.float32).T
    right, out = allocate_aligned_zeros(9, 32), allocate_aligned_zeros(20, 32)
    right[:] = rng.random(right.shape)
    multiply_matrices(left, right, out, row_count, 7)
    assert np.allclose(out[:row_count], left[:row_count, :7] @ right[:7]) and not out[row_count:].any()
