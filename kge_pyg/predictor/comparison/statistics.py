"""The table of a comparison: means and deviations over the seeds, and paired intervals."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl
from scipy import stats

from kge_pyg.predictor.evaluation import Evaluation

type Run = dict[str, Any]

_RECIPROCAL_RANKS = "reciprocal_ranks"


def summarize_run(evaluation: Evaluation) -> Run:
    """Return the metrics of a run, with each triple's mean reciprocal rank, as a journal stores them."""
    metrics = {
        name: value for name, value in evaluation.items() if "@" in name or name in ("mrr", "mean_rank")
    }
    return metrics | {_RECIPROCAL_RANKS: _encode_values(1 / _get_ranks(evaluation))}


def compute_random_run(constant_evaluation: Evaluation) -> Run:
    """Return the expected metrics of random scores, from the ranks of a model whose scores all tie."""
    # A tie of n candidates has the rank (n + 1) / 2, and a random order gives each rank the chance 1 / n.
    counts = (2 * _get_ranks(constant_evaluation) - 1).round().astype(np.int64)
    reciprocal_ranks = np.cumsum(1 / np.arange(1, counts.max() + 1))[counts - 1] / counts
    hits = {
        name: float(np.minimum(1, int(name.removeprefix("hits@")) / counts).mean())
        for name in constant_evaluation
        if name.startswith("hits@")
    }
    return {
        "mrr": float(reciprocal_ranks.mean()),
        **hits,
        "mean_rank": constant_evaluation["mean_rank"],
        _RECIPROCAL_RANKS: _encode_values(reciprocal_ranks),
    }


def build_summary_table(runs_by_label: Mapping[str, Sequence[Run]]) -> pl.DataFrame:
    """Return a row for each label. The first is the reference, and a run without `seed` is a baseline."""
    reference_label, reference_runs = next(iter(runs_by_label.items()))
    metric_names = [name for name in reference_runs[0] if name not in (_RECIPROCAL_RANKS, "seed", "seconds")]
    reference, rows = _stack_reciprocal_ranks(reference_runs), []
    for label, runs in runs_by_label.items():
        row: dict[str, Any] = {"model": label, "seeds": len(runs) if "seed" in runs[0] else None}
        for name in metric_names:
            values = pl.Series([run.get(name) for run in runs], dtype=pl.Float64)
            row |= {name: values.mean(), f"{name}_sd": values.std()}
        interval = (None,) * 3
        if label != reference_label:
            interval = compute_paired_interval(_stack_reciprocal_ranks(runs), reference)
        row |= dict(zip(("mrr_difference", "difference_low", "difference_high"), interval, strict=True))
        # The first run of a process also imports modules and compiles kernels.
        rows.append(
            row | {"seconds": pl.Series([run.get("seconds") for run in runs], dtype=pl.Float64).median()}
        )
    return pl.DataFrame(
        rows, schema=dict.fromkeys(rows[0], pl.Float64) | {"model": pl.String, "seeds": pl.Int64}
    )


def build_run_table(runs_by_label: Mapping[str, Sequence[Run]]) -> pl.DataFrame:
    """Return a row for each training run."""
    rows = [{"model": label, "seed": None} | run for label, runs in runs_by_label.items() for run in runs]
    return pl.DataFrame([row for row in rows if row["seed"] is not None]).drop(_RECIPROCAL_RANKS)


def compute_paired_interval(values: np.ndarray, reference: np.ndarray) -> tuple[Any, Any, Any]:
    """Return the difference of the means of two [seeds, triples] arrays, and its 95% Welch t interval.

    The variance is that of the paired differences over the triples, plus that of each mean over the seeds.
    The bounds are None for a single triple.
    """
    differences = values.mean(axis=0) - reference.mean(axis=0)
    if len(differences) < 2:
        return float(differences.mean()), None, None
    samples = [part for part in (differences, values.mean(axis=1), reference.mean(axis=1)) if len(part) > 1]
    variances, sizes = np.array([[part.var(ddof=1) / len(part), len(part)] for part in samples]).T
    mean, radius = float(differences.mean()), 0.0
    if variance := variances.sum():
        degrees_of_freedom = 1 / ((variances / variance) ** 2 / (sizes - 1)).sum()
        radius = float(stats.t.ppf(0.975, degrees_of_freedom) * np.sqrt(variance))
    return mean, max(-1.0, mean - radius), min(1.0, mean + radius)


def _get_ranks(evaluation: Evaluation) -> np.ndarray:
    return evaluation.ranks.select("^(head|tail)_rank$").to_numpy()


def _encode_values(side_values: np.ndarray) -> str:
    return base64.b64encode(side_values.mean(axis=1).astype("<f4").tobytes()).decode()


def _stack_reciprocal_ranks(runs: Sequence[Run]) -> np.ndarray:
    return np.array([np.frombuffer(base64.b64decode(run[_RECIPROCAL_RANKS]), "<f4") for run in runs], float)
