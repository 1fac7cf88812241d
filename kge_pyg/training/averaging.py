"""Weight averaging over the end of a run, which gives a higher MRR than learning-rate decay."""

from collections.abc import Mapping

import torch
from torch import Tensor

AVERAGED_FRACTION = 0.4  # of the run
_SNAPSHOT_COUNT = 40


class WeightAverager:
    """Call `update_average` after each step. After the last, the module holds the mean of its snapshots."""

    def __init__(self, module: torch.nn.Module, steps: int) -> None:
        self._weights = [weight for weight in module.parameters() if weight.requires_grad]
        self._last_step = steps - 1
        snapshot_steps = sorted(
            {
                self._last_step - int(AVERAGED_FRACTION * steps * n / _SNAPSHOT_COUNT)
                for n in range(_SNAPSHOT_COUNT)
            }
        )
        self._counts = {step: count for count, step in enumerate(snapshot_steps, start=1)}
        self._means: list[Tensor] = []

    @torch.no_grad()
    def update_average(self, step: int) -> None:
        if step not in self._counts:
            return
        self._means = self._means or [weight.clone() for weight in self._weights]
        for mean, weight in zip(self._means, self._weights, strict=True):
            mean.lerp_(weight, 1 / self._counts[step])
            if step == self._last_step:
                weight.copy_(mean)

    def state_dict(self) -> dict[str, Tensor]:
        return {str(index): mean for index, mean in enumerate(self._means)}

    def load_state_dict(self, state: Mapping[str, Tensor]) -> None:
        self._means = [state[str(index)].to(self._weights[index], copy=True) for index in range(len(state))]
