"""The training loop for a module that contains a pretrained model."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import Parameter
from tqdm import tqdm

from kge_pyg.errors import InputError
from kge_pyg.ops.devices import use_device
from kge_pyg.text.pretrained import use_fast_precision

_WARMUP_FRACTION = 0.06
_MAX_GRADIENT_NORM = 1.0


def fine_tune(
    module: torch.nn.Module,
    parameter_groups: Sequence[tuple[Sequence[Parameter], float]],
    compute_loss: Callable[[int], Tensor],
    step_count: int,
    *,
    seed: int,
    device: torch.device | None = None,
    description: str = "Fine-tuning",
) -> list[float]:
    """Train with AdamW, clipped gradients, a linear warm-up and a linear decay.

    Args:
        module: All that is trained. It ends on its own device, in evaluation mode.
        parameter_groups: Pairs of parameters and their peak learning rate.
        compute_loss: Gives the loss of a step from its index.
        step_count: The number of steps.
        seed: The seed of dropout.
        device: The device to train on.
        description: The label of the progress bar.

    Returns:
        The loss of each step.
    """
    losses = []
    with use_device(module, device), torch.enable_grad():
        device = next(module.parameters()).device
        groups = [{"params": list(parameters), "lr": lr} for parameters, lr in parameter_groups]
        optimizer = torch.optim.AdamW(groups, fused=True)
        trained = [parameter for group in optimizer.param_groups for parameter in group["params"]]
        warmup_steps = max(1.0, _WARMUP_FRACTION * step_count)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / warmup_steps, 1 - step / max(step_count, 1))
        )
        with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
            torch.manual_seed(seed)
            module.train()
            try:
                for step in tqdm(range(step_count), description, unit=" steps", disable=None, leave=False):
                    with use_fast_precision(device):
                        loss = compute_loss(step)
                    loss.backward()
                    torch.nn.utils.clip_grad_norm_(trained, _MAX_GRADIENT_NORM)
                    optimizer.step()
                    optimizer.zero_grad()
                    schedule.step()
                    losses.append(loss.detach())
            finally:
                module.eval()
    if not all(torch.isfinite(loss) for loss in losses):
        raise InputError(f"{description} gave a non-finite loss. Use another pretrained model or preset.")
    return [float(loss) for loss in losses]
