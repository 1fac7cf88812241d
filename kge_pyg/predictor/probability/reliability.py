"""How well the probabilities of claims match the frequency of true ones."""

from dataclasses import replace

import numpy as np
from torch import Tensor

from kge_pyg.data.triple_sets import build_overlap_mask
from kge_pyg.files import PathLike, write_figure
from kge_pyg.predictor.probability.estimator import ProbabilityEstimator
from kge_pyg.predictor.scoring import add_omitted_mirrors, build_constraints

_BIN_COUNT = 10


def hide_triples(estimator: ProbabilityEstimator, triples: Tensor, facts: Tensor) -> ProbabilityEstimator:
    """Return an estimator that knows `facts` except `triples`, which the model was not trained on."""
    model = estimator.model
    is_hidden = build_overlap_mask(facts, add_omitted_mirrors(model.graph, triples))
    constraints = build_constraints(model, facts[~is_hidden])
    is_validation = bool(build_overlap_mask(triples, model.graph.valid).float().mean() > 0.25)
    return replace(estimator, constraints=constraints, out_of_fold=is_validation)


def compute_calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """Return the expected calibration error, over ten bins of equal width.

    >>> compute_calibration_error(np.array([0.25, 0.25, 1.0, 1.0]), np.array([0, 1, 1, 1]))
    0.125
    """
    return float(np.abs(np.bincount(_assign_bins(probabilities), probabilities - labels)).sum() / len(labels))


def write_reliability_diagram(probabilities: np.ndarray, labels: np.ndarray, path: PathLike) -> None:
    """Plot each bin's fraction of true claims against its mean probability, above the bins' sizes."""
    bins = _assign_bins(probabilities)
    counts = np.bincount(bins, minlength=_BIN_COUNT)
    means, fractions = (
        np.bincount(bins, values, _BIN_COUNT)[counts > 0] / counts[counts > 0]
        for values in (probabilities, labels)
    )
    with write_figure(path, 4.8, 5.6) as figure:
        curve, histogram = figure.subplots(2, sharex=True, height_ratios=[4, 1])
        curve.plot([0, 1], [0, 1], ":", color="gray", label="calibrated")
        curve.plot(means, fractions, "o-", label="this model")
        curve.set(
            ylabel="Fraction of true claims",
            title=f"Calibration error {compute_calibration_error(probabilities, labels):.3f}",
        )
        curve.legend(loc="upper left")
        histogram.bar(
            np.arange(_BIN_COUNT) / _BIN_COUNT, counts, 1 / _BIN_COUNT, align="edge", edgecolor="white"
        )
        histogram.set(xlabel="Probability from classify", ylabel="Claims")


def _assign_bins(probabilities: np.ndarray) -> np.ndarray:
    return np.minimum(_BIN_COUNT * probabilities, _BIN_COUNT - 1).astype(int)
