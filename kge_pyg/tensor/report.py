"""The HTML report: each component's members and activity over time, and the top anomalies."""

from pathlib import Path
from typing import Any

import numpy as np

from kge_pyg.files.pages import write_page

from .decomposition import Decomposition, Mode
from .time_bins import TimeAxis

_MAX_POINTS = 400
_TICK_COUNT = 5
_ANOMALY_COUNT = 50


def write_report(result: Decomposition, path: Path) -> None:
    members = result.groups.partition_by("component", "mode", as_dict=True)
    components: list[dict[str, Any]] = [
        {
            "weight": weight,
            "members": {mode.name: members[number, mode.name].to_dicts() for mode in result.modes},
            "plot": None,
        }
        for number, weight in enumerate(result.weights, start=1)
    ]
    unplotted = []
    for mode, matrix in zip(result.modes, result.matrices, strict=True):
        if axis := mode.time_axis:
            for component, activity in zip(components, matrix.T, strict=True):
                component["plot"] = _build_plot(axis, activity * component["weight"])
            unplotted = [*mode.members[: axis.inliers.start], *mode.members[axis.inliers.stop :]]
    anomalies = [
        {
            "members": list(map(_describe_member, result.modes, result.tensor.indices[:, cell].tolist())),
            "value": result.tensor.values[cell],
            "score": result.scores[cell],
        }
        for cell in result.rank_cells()[:_ANOMALY_COUNT]
    ]
    context = {"components": components, "anomalies": anomalies, "unplotted": unplotted}
    write_page(Path(__file__).with_name("report.html"), path, summary=result.build_summary(), **context)


def _describe_member(mode: Mode, index: int) -> dict[str, str | None]:
    return {"member": mode.members[index], "label": None if mode.labels is None else mode.labels[index]}


def _build_plot(axis: TimeAxis, activity: np.ndarray) -> dict[str, Any]:
    """Return a step plot of the mean activity per bin, as an SVG path in a 100 x 100 view box."""
    ordinals = axis.ordinals[axis.inliers]
    bins_per_point = 1 + (ordinals[-1] - ordinals[0]) // _MAX_POINTS
    heights = np.bincount((ordinals - ordinals[0]) // bins_per_point, activity[axis.inliers]) / bins_per_point
    maximum, minimum = heights.max(initial=0), heights.min(initial=0)
    baseline, *y_values = 100 * (maximum - np.append(0, heights)) / (maximum - minimum or 1)
    x_values = np.linspace(0, 100, len(heights) + 1)[1:]
    segments = "".join(f"V{y:.1f}H{x:.2f}" for y, x in zip(y_values, x_values, strict=True))
    ticks = np.unique(np.linspace(0, len(heights), _TICK_COUNT, endpoint=False).astype(int))
    tick_labels = axis.bin_width.format_bins(ordinals[0] + bins_per_point * ticks)
    return {
        "path": f"M0 {baseline:.1f}{segments}V{baseline:.1f}Z",
        "range": (minimum, maximum),
        "ticks": zip(100 * ticks / len(heights), tick_labels, strict=True),
    }
