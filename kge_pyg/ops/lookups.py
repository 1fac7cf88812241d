"""Gather and concatenate rows of several embedding tables, without intermediate copies in either pass."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kge_pyg.ops.checks import check_ids
from kge_pyg.ops.kernels import jit, supports_kernel

_MIN_GATHER_VALUES = 1 << 15


def supports_fused_gather(tables: Sequence[Tensor], ids: Tensor) -> bool:
    """Return whether `gather_concatenated_rows` applies, and is faster than torch for this size."""
    if not (torch.is_grad_enabled() and ids.is_cpu and supports_kernel(*tables)):
        return False  # Tested first: in a traced graph, a comparison would constrain the batch size.
    return ids.numel() * tables[0].size(1) >= _MIN_GATHER_VALUES and tables[0].shape == tables[-1].shape


def gather_concatenated_rows(tables: Sequence[Tensor], ids: Tensor) -> tuple[Tensor, ...]:
    """Return `torch.cat(tables, dim=1)[row]` for each row of `ids`. The tables have the same shape."""
    check_ids("ids", ids, len(tables[0]))
    return _FusedGather.apply(ids.long().contiguous(), *tables)


class _FusedGather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, ids: Tensor, *tables: Tensor) -> tuple[Tensor, ...]:
        ctx.ids, ctx.shape, ctx.table_count = ids, tables[0].shape, len(tables)
        outputs = tuple(tables[0].new_empty(ids.size(1), len(tables) * ctx.shape[1]) for _ in ids)
        for row_ids, output in zip(ids.numpy(), outputs, strict=True):
            for index, table in enumerate(tables):
                _copy_rows(table.detach().contiguous().numpy(), row_ids, index * ctx.shape[1], output.numpy())
        return outputs

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        table_grads, channels = [grads[0].new_zeros(ctx.shape) for _ in range(ctx.table_count)], ctx.shape[1]
        for row_ids, grad in zip(ctx.ids, grads, strict=True):
            for index, table_grad in enumerate(table_grads):
                offset = index * channels
                if torch.is_grad_enabled():  # The caller needs a second derivative.
                    table_grad.index_add_(0, row_ids, grad[:, offset : offset + channels])
                else:
                    _add_rows(grad.detach().contiguous().numpy(), row_ids.numpy(), offset, table_grad.numpy())
        return None, *table_grads


@jit()
def _copy_rows(table: np.ndarray, ids: np.ndarray, column_offset: int, rows: np.ndarray) -> None:
    for index in range(len(ids)):
        source, target = table[ids[index]], rows[index, column_offset:]
        for i in range(len(source)):
            target[i] = source[i]


@jit()
def _add_rows(rows: np.ndarray, ids: np.ndarray, column_offset: int, table: np.ndarray) -> None:
    for index in range(len(ids)):
        target, source = table[ids[index]], rows[index, column_offset:]
        for i in range(len(target)):
            target[i] += source[i]
