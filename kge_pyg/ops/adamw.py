"""torch's functional AdamW with its state. The `Optimizer` class imports `torch._dynamo`, for seconds."""

from collections.abc import Callable
from typing import Any

import torch
from torch.optim.adamw import adamw

_DEFAULTS: dict[str, Any] = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "amsgrad": False, "maximize": False}


def compute_schedule_factor(step: int, step_count: int) -> float:
    """Return the factor on the learning rate: it rises over a tenth of the steps, then falls linearly."""
    progress = (step + 0.5) / step_count
    return min(progress / 0.1, (1 - progress) / 0.9)


def make_adamw_step(parameters: list[Any], weight_decay: float = 0.01) -> Callable[[float], None]:
    """Return a function of the learning rate that applies and clears the gradients of `parameters`."""
    first_moments, second_moments = ([torch.zeros_like(value) for value in parameters] for _ in range(2))
    step_counts = [torch.zeros(()) for _ in parameters]

    @torch.no_grad()
    def apply_step(lr: float) -> None:
        gradients = [parameter.grad for parameter in parameters]
        adamw(
            parameters,
            gradients,
            first_moments,
            second_moments,
            [],
            step_counts,
            lr=lr,
            weight_decay=weight_decay,
            fused=True,
            **_DEFAULTS,
        )
        for parameter in parameters:
            parameter.grad = None

    return apply_step
