"""One plot for each experiment. A band is one standard deviation over the seeds."""

import math
from pathlib import Path
from typing import Any

import polars as pl

from kge_pyg.files import write_figure

_TITLES = {
    "sparse": "Sparse: triples removed at random",
    "stable": "Stable: whole relations removed (dotted: sparse)",
    "corrupt": "Corrupt: triples made false (dotted: sparse)",
}
_METRIC_LABELS = {"mrr": "MRR", "mrr_kept": "Share of the clean model's MRR\non the same test triples"}
_MAX_PANELS_PER_ROW = 3


def plot_experiment(table: pl.DataFrame, experiment: str, path: Path) -> None:
    """Plot one `experiment` of the table that `robustness` returns."""
    clean_fraction = (pl.col("triples") - pl.col("corrupted")) / pl.col("triples").max()
    table = table.with_columns(modified_percent=100 * (1 - clean_fraction))
    scorer_tables = table.partition_by("scorer", maintain_order=True)
    if experiment == "trade-off":
        _plot_trade_off(scorer_tables, path)
    else:
        _plot_degradation(scorer_tables, experiment, path)


def _plot_degradation(scorer_tables: list[pl.DataFrame], experiment: str, path: Path) -> None:
    operation = "corrupted" if experiment == "corrupt" else "removed"
    with write_figure(path, 9, 3.6) as figure:
        figure.suptitle(_TITLES[experiment])
        for axes, (metric, label) in zip(figure.subplots(1, 2), _METRIC_LABELS.items(), strict=True):
            for index, table in enumerate(scorer_tables):
                curve, baseline = table.filter(experiment=experiment), table.filter(experiment="sparse")
                _plot_curve(axes, curve, "modified_percent", metric, f"C{index}", table["scorer"][0])
                if experiment != "sparse":
                    axes.plot(baseline["modified_percent"], baseline[metric], ":", color=f"C{index}")
            axes.set(xlabel=f"Training triples {operation}, %", ylabel=label, ylim=(0, None))
        axes.legend(loc="lower left")


def _plot_trade_off(scorer_tables: list[pl.DataFrame], path: Path) -> None:
    column_count = min(len(scorer_tables), _MAX_PANELS_PER_ROW)
    row_count = math.ceil(len(scorer_tables) / _MAX_PANELS_PER_ROW)
    with write_figure(path, 2 + 2.6 * column_count, 0.8 + 2.4 * row_count) as figure:
        figure.suptitle("Trade-off: triples added back")
        panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
        for axes, table in zip(panels, scorer_tables, strict=False):
            curves = table.filter(experiment="trade-off").partition_by("noise", maintain_order=True)
            for index, curve in enumerate(curves):
                _plot_curve(axes, curve, "triples", "mrr", f"C{index}", f"{curve['noise'][0]:.0%}")
            axes.axhline(curves[0]["mrr"][0], color="black", linewidth=0.8)
            axes.set_title(table["scorer"][0])
            axes.locator_params("x", nbins=3)
        for axes in panels[len(scorer_tables) :]:
            axes.remove()
        figure.supxlabel("Training triples", fontsize="medium")
        figure.supylabel("MRR", fontsize="medium")
        figure.legend(*panels[0].get_legend_handles_labels(), title="Noise", loc="outside right center")


def _plot_curve(axes: Any, curve: pl.DataFrame, x: str, y: str, color: str, label: str) -> None:
    deviation = curve[f"{y}_sd"].fill_null(0)
    axes.plot(curve[x], curve[y], "o-", color=color, label=label, markersize=4)
    axes.fill_between(
        curve[x], curve[y] - deviation, curve[y] + deviation, color=color, alpha=0.15, linewidth=0
    )
