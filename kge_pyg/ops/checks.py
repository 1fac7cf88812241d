"""Validation of user tensors. Kernels do not check bounds, so every id is checked here first."""

import torch
from torch import Tensor

from kge_pyg.errors import InputError


def describe_value(value: object) -> str:
    """Return the type of `value` for an error message, with a tensor's dtype and shape."""
    if isinstance(value, Tensor):
        return f"a {value.dtype} tensor of shape {list(value.shape)}"
    return "None" if value is None else f"a {type(value).__name__}"


def check_ids(name: str, ids: Tensor, count: int) -> None:
    """Raise an `InputError` unless `ids` is an integer tensor with values from 0 to `count - 1`."""
    if not isinstance(ids, Tensor) or ids.dtype not in (torch.int64, torch.int32):
        raise InputError(f"Expected '{name}' to be a tensor of torch.long ids, got {describe_value(ids)}.")
    if torch.compiler.is_compiling():
        torch._assert_async(((ids >= 0) & (ids < count)).all(), f"An id in '{name}' is out of range.")
    elif ids.numel():
        minimum, maximum = (int(bound) for bound in torch.aminmax(ids))
        if minimum < 0 or maximum >= count:
            invalid_id = minimum if minimum < 0 else maximum
            raise InputError(f"Expected ids from 0 to {count - 1} in '{name}', got {invalid_id}.")


def check_edge_index(edge_index: Tensor) -> None:
    """Raise an `InputError` unless `edge_index` has shape `[2, num_edges]`."""
    if not isinstance(edge_index, Tensor) or edge_index.dim() != 2 or edge_index.size(0) != 2:
        raise InputError(f"Expected 'edge_index' of shape [2, num_edges], got {describe_value(edge_index)}.")


def check_vectors(name: str, vectors: Tensor, channels: int) -> None:
    """Raise an `InputError` unless `vectors` is a floating-point matrix with `channels` columns."""
    if not (isinstance(vectors, Tensor) and vectors.is_floating_point() and vectors.shape[1:] == (channels,)):
        raise InputError(
            f"Expected '{name}' to be a floating-point tensor of shape [num_nodes, {channels}], got "
            f"{describe_value(vectors)}. Its second dimension must equal the decoder's hidden_channels."
        )
