"""The training history of a model, as a table and as a plot."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from kge_pyg.errors import InputError
from kge_pyg.files import PathLike, write_figure
from kge_pyg.training.monitor import HISTORY_METRICS

if TYPE_CHECKING:
    import polars as pl
    from matplotlib.figure import Figure

_FIGURE_SIZE = (9, 3.4)
_AXIS_LABELS = {"loss": "Training loss per query", "mrr": "Validation MRR"}


def build_history_frame(records: Sequence[dict[str, Any]]) -> pl.DataFrame:
    """Implement `Model.history`."""
    import polars as pl

    numeric_columns = dict.fromkeys(("epoch", "progress", "loss", *HISTORY_METRICS), pl.Float64)
    return pl.DataFrame(records, schema={"phase": pl.String, **numeric_columns})


def plot_history(records: Sequence[dict[str, Any]], path: PathLike | None) -> Figure:
    """Implement `Model.plot_history`."""
    if not records:
        raise InputError("This model has no training history. Train it again to record one.")
    history = build_history_frame(records)
    if path is None:
        from matplotlib import pyplot

        return _draw_history(history, pyplot.figure(figsize=_FIGURE_SIZE, layout="constrained"))
    with write_figure(path, *_FIGURE_SIZE) as figure:
        return _draw_history(history, figure)


def _draw_history(history: pl.DataFrame, figure: Figure) -> Figure:
    columns = [name for name in _AXIS_LABELS if history[name].count()]
    phases = history.partition_by("phase", maintain_order=True)
    for axes, column in zip(figure.subplots(1, len(columns), squeeze=False)[0], columns, strict=True):
        for index, rows in enumerate(phases):
            if len(curve := rows.drop_nulls(column)):
                axes.plot(curve["epoch"], curve[column], ".-", color=f"C{index}", label=rows["phase"][0])
        axes.set(xlabel="Epoch", ylabel=_AXIS_LABELS[column])
        if len(phases) > 1:
            axes.legend(title="Phase")
    return figure
