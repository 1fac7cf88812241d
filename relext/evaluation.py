"""Precision, recall and average precision on held-out facts."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kge_pyg.files.atomic import PathLike
from kge_pyg.files.plots import write_figure
from relext.calibration import HeldOutCells
from relext.knowledge_base import Fact, normalize_fact

MIN_EVALUATED_SCORE = 0.01
_MAX_CURVE_POINTS = 100


@dataclass
class Evaluation:
    """The metrics of an extractor. Any fact but a gold one counts as wrong, so precision is a lower bound.

    Args:
        summary: The overall metrics.
        relations: The metrics of each relation.
        curve: [recall, precision] points.
    """

    summary: dict[str, Any]
    relations: list[dict[str, Any]]
    curve: list[list[float]]

    def to_dict(self) -> dict[str, Any]:
        """Return `summary`, with `relations` as one more key."""
        return {**self.summary, "relations": self.relations}

    def plot(self, path: PathLike) -> None:
        """Plot the precision-recall curve.

        Args:
            path: A .png, .svg or .pdf file.
        """
        label = f"threshold {self.summary['threshold']:.2f}"
        with write_figure(path, 5.5, 4) as figure:
            axes = figure.subplots()
            axes.plot(*np.reshape(self.curve, (-1, 2)).T, label="all relations")
            axes.plot(self.summary["recall"], self.summary["precision"], "o", label=label)
            axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="Recall", ylabel="Precision (a lower bound)")
            axes.legend()


class Ranking(NamedTuple):
    """Candidate facts. A gold fact that was not predicted has the score 0."""

    scores: np.ndarray
    is_correct: np.ndarray
    weights: np.ndarray

    def select_candidates(self, mask: np.ndarray) -> Ranking:
        return Ranking(*(column[mask] for column in self))

    def compute_curve(self) -> tuple[np.ndarray, np.ndarray]:
        """Return recall and precision at each correct fact. Among equal scores, wrong facts rank first."""
        predicted = self.select_candidates(self.scores > 0)
        ranked = predicted.select_candidates(np.lexsort((predicted.is_correct, -predicted.scores)))
        correct = np.cumsum(ranked.is_correct)[ranked.is_correct]
        return correct / max(self.is_correct.sum(), 1), correct / np.cumsum(ranked.weights)[ranked.is_correct]

    def compute_metrics(self, threshold: float) -> dict[str, Any]:
        facts, mask = int(self.is_correct.sum()), self.scores >= threshold
        correct, predicted = int(self.is_correct[mask].sum()), float(self.weights[mask].sum())
        return {
            "facts": facts,
            "precision": correct / max(predicted, 1),
            "recall": correct / max(facts, 1),
            "f1": 2 * correct / max(predicted + facts, 1),
            "average_precision": float(self.compute_curve()[1].sum() / max(facts, 1)),
        }


def evaluate_ranking(
    ranking: Ranking, relation_ids: np.ndarray, relations: list[str], threshold: float
) -> Evaluation:
    relation_metrics = [
        {
            "relation": relations[relation_id],
            **ranking.select_candidates(relation_ids == relation_id).compute_metrics(threshold),
        }
        for relation_id in np.unique(relation_ids[ranking.is_correct])
    ]
    summary = ranking.compute_metrics(threshold)
    if relation_metrics:
        precisions, facts = ([row[key] for row in relation_metrics] for key in ("average_precision", "facts"))
        summary["map"] = float(np.mean(precisions))
        summary["weighted_map"] = float(np.average(precisions, weights=facts))
    relation_metrics.sort(key=lambda row: -row["facts"])
    curve = np.stack(ranking.compute_curve(), axis=1)
    points = curve[:: len(curve) // _MAX_CURVE_POINTS + 1].round(4).tolist()
    return Evaluation({**summary, "threshold": threshold}, relation_metrics, points)


def evaluate_facts(extracted: pl.DataFrame, gold_facts: list[Fact], threshold: float) -> Evaluation:
    rows = extracted.select("head", "relation", "tail", "score").rows()
    gold = {normalize_fact(fact): fact[1] for fact in gold_facts}
    predicted = {
        normalize_fact((head, relation, tail)): (relation, score)
        for head, relation, tail, score in reversed(rows)
    }
    candidates = {fact: (relation, 0.0) for fact, relation in gold.items()} | predicted
    names, scores = zip(*candidates.values(), strict=True)
    relations, relation_ids = np.unique(names, return_inverse=True)
    ranking = Ranking(np.array(scores), np.array([fact in gold for fact in candidates]), np.ones(len(scores)))
    return evaluate_ranking(ranking, relation_ids, relations.tolist(), threshold)


def evaluate_cells(
    cells: HeldOutCells, scores: np.ndarray, relations: list[str], threshold: float
) -> Evaluation:
    """Evaluate each fact once, at the maximum score of its instances."""
    order = np.argsort(-scores, kind="stable")
    keys = (cells.rows.astype(np.int64) * len(relations) + cells.relations)[order]
    best = order[np.unique(keys, return_index=True)[1]]
    ranking = Ranking(scores[best], cells.is_known[best], np.maximum(cells.weights[best], 1))
    return evaluate_ranking(ranking, cells.relations[best], relations, threshold)
