"""Complex vectors stored as real tensors: all real parts, then all imaginary parts."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from kge_pyg.ops.kernels import exceeds_kernel_threshold, kernel, supports_kernel

_MIN_TRAINING_VALUES = 1 << 15  # Training repeats the product, so the kernel is faster from a smaller size.


def conjugate_complex(x: Tensor) -> Tensor:
    """Return the complex conjugate of `x`."""
    real, imaginary = x.chunk(2, dim=-1)
    return torch.cat([real, -imaginary], dim=-1)


def multiply_complex(a: Tensor, b: Tensor, *, conjugate_b: bool = False) -> Tensor:
    """Return the element-wise product of `a` with `b`, or with the conjugate of `b`."""
    if supports_kernel(a, b) and a.dim() == 2 and a.shape == b.shape:
        is_training = a.requires_grad or b.requires_grad
        if a.numel() >= _MIN_TRAINING_VALUES if is_training else exceeds_kernel_threshold(a.numel()):
            return _ComplexProduct.apply(a, b, conjugate_b)
    a_real, a_imaginary = a.chunk(2, dim=-1)
    b_real, b_imaginary = (conjugate_complex(b) if conjugate_b else b).chunk(2, dim=-1)
    real = a_real * b_real - a_imaginary * b_imaginary
    return torch.cat([real, a_real * b_imaginary + a_imaginary * b_real], dim=-1)


class _ComplexProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor, conjugate_b: bool) -> Tensor:
        ctx.save_for_backward(a, b)
        ctx.conjugate_b = conjugate_b
        product = a.new_empty(a.shape)
        _multiply_rows(a.contiguous(), b.contiguous(), np.float32(-1 if conjugate_b else 1), product)
        return product

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor, None]:
        a, b = ctx.saved_tensors
        grad_a = multiply_complex(grad, b, conjugate_b=not ctx.conjugate_b)
        left, right = (a, grad) if ctx.conjugate_b else (grad, a)
        return grad_a, multiply_complex(left, right, conjugate_b=True), None


@kernel(fastmath=False)
def _multiply_rows(a: np.ndarray, b: np.ndarray, sign: np.float32, product: np.ndarray) -> None:
    half = a.shape[1] // 2
    for row in prange(a.shape[0]):
        a_real, a_imaginary = a[row, :half], a[row, half:]
        b_real, b_imaginary = b[row, :half], b[row, half:]
        real, imaginary = product[row, :half], product[row, half:]
        for i in range(half):
            real[i] = a_real[i] * b_real[i] - sign * a_imaginary[i] * b_imaginary[i]
        for i in range(half):
            imaginary[i] = sign * a_real[i] * b_imaginary[i] + a_imaginary[i] * b_real[i]
