"""The report that `fit` passes to its callbacks after each epoch."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from kge_pyg.predictor.model import Model


@dataclass(frozen=True)
class EpochReport:
    """The state of a run after an epoch. A callback that returns True stops the phase.

    Args:
        epoch: The number of the epoch, from 1. The last one may be partial.
        progress: The completed fraction of the phase.
        loss: The mean loss of the epoch's queries, without the N3 and L2 penalties.
        validation: The metrics of the validation sample, as from `evaluate`; None without that split.
        best_epoch: The epoch with the highest validation MRR so far; without that split, `epoch`.
        phase: "first", or "second" for the table that is added to a path model.
        model: The current state, in evaluation mode and without a re-ranker. Its torch module,
            `model.predictor`, is the one in training, so copy or save what you want to keep.
    """

    epoch: int
    progress: float
    loss: float
    validation: dict[str, Any] | None
    best_epoch: int
    phase: str
    model: Model


def run_callbacks(
    callbacks: Sequence[Callable[[EpochReport], Any]],
    phase: str,
    build_model: Callable[[], Model],
    **values: Any,
) -> bool:
    """Call every callback with the report of `values`, and return whether any returned True."""
    report = EpochReport(phase=phase, model=build_model(), **values)
    results = [callback(report) for callback in callbacks]
    # Other true values, such as the result of `file.write`, are no request to stop.
    return any(
        (result.item() if getattr(result, "ndim", None) == 0 else result) is True for result in results
    )
