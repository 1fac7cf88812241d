"""The result of `decompose`: named factors, their groups, and the anomalies."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from .sparse import SparseTensor
from .time_bins import TimeAxis

_MIN_RELATIVE_WEIGHT = 0.01  # Relative to the component's largest weight in the same mode.


@dataclass(frozen=True)
class Mode:
    """One axis of a tensor: its column name, its members' names and labels in index order, and any bins."""

    name: str
    members: pl.Series
    time_axis: TimeAxis | None = None
    labels: pl.Series | None = None


@dataclass(frozen=True, repr=False)
class Decomposition:
    r"""The PARAFAC decomposition of a table, as returned by `decompose`.

    .. math::
        x_{i_1 \ldots i_N} \approx \sum_{r=1}^{R} \lambda_r \prod_{n=1}^{N} A^{(n)}_{i_n r}

    Components are numbered from 1, by descending weight.

    Args:
        tensor: The decomposed tensor.
        modes: The name and the members of each mode.
        weights: The component weights :math:`\lambda`.
        matrices: The factors :math:`A^{(n)}`. Columns have L2 norm 1, or sum 1 if `nonnegative`.
        nonnegative: Whether the loss is Poisson rather than least squares.
        fit: The goodness of fit on the observed cells, which is 1 if exact.
        scores: The anomaly score of each nonzero cell.
        top: The maximum number of members in `groups` per component and mode.

    Shapes:
        - weights: [rank]
        - matrices: [mode size, rank] each
        - scores: [num_cells]
    """

    tensor: SparseTensor
    modes: list[Mode]
    weights: np.ndarray
    matrices: list[np.ndarray]
    nonnegative: bool
    fit: float
    scores: np.ndarray
    top: int

    def __repr__(self) -> str:
        return f"Decomposition(shape={self.tensor.shape}, rank={len(self.weights)}, fit={self.fit:.4f})"

    @property
    def factors(self) -> dict[str, pl.DataFrame]:
        """For each mode, a frame with a row per `member` and a column per component."""
        columns = [f"component_{index + 1}" for index in range(len(self.weights))]
        return {
            mode.name: pl.DataFrame({"member": mode.members} | dict(zip(columns, matrix.T, strict=True)))
            for mode, matrix in zip(self.modes, self.matrices, strict=True)
        }

    @property
    def groups(self) -> pl.DataFrame:
        """The `top` members of each component in each mode, by descending absolute weight."""
        frames = []
        for component in range(len(self.weights)):
            for mode, matrix in zip(self.modes, self.matrices, strict=True):
                magnitudes = np.abs(matrix[:, component])
                rows = np.flatnonzero(magnitudes >= _MIN_RELATIVE_WEIGHT * magnitudes.max())
                rows = rows[np.argsort(-magnitudes[rows], kind="stable")[: self.top]]
                keys = {"component": component + 1, "mode": mode.name, "member": mode.members.gather(rows)}
                labels = {} if mode.labels is None else {"label": mode.labels.gather(rows)}
                frames.append(pl.DataFrame(keys | {"weight": matrix[rows, component]} | labels))
        return pl.concat(frames, how="diagonal")

    @property
    def anomalies(self) -> pl.DataFrame:
        """The members and the `score` of every nonzero cell, by descending score."""
        cells = self.rank_cells()
        columns = {
            "score (mode)" if mode.name == "score" else mode.name: mode.members.gather(index[cells])
            for mode, index in zip(self.modes, self.tensor.indices, strict=True)
        }
        return pl.DataFrame(columns | {"score": self.scores[cells].round(6)})

    def rank_cells(self) -> np.ndarray:
        """Return the indices of the tensor's cells in the order of `anomalies`."""
        return np.argsort(-self.scores, kind="stable")

    def build_summary(self) -> dict[str, Any]:
        """Return the sizes, the fit, and the weight and the top three members of each component."""
        top = self.groups.group_by("component", "mode", maintain_order=True).agg(pl.col("member").head(3))
        components = [
            {"component": number, "weight": float(weight)} for number, weight in enumerate(self.weights, 1)
        ]
        for number, mode_name, members in top.rows():
            components[number - 1][f"top {mode_name}"] = members
        return {
            "cells": len(self.scores),
            "rank": len(self.weights),
            "loss": "poisson" if self.nonnegative else "squares",
            "fit": self.fit,
            "time_bin": next((str(mode.time_axis.bin_width) for mode in self.modes if mode.time_axis), None),
            "modes": {mode.name: len(mode.members) for mode in self.modes},
            "components": components,
        }
