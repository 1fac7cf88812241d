"""The points of the four experiments, and the graphs that each trains and tests on."""

from dataclasses import dataclass, replace

import numpy as np

from kge_pyg.data.corruption import CorruptionPlan, TripleCorruptor
from kge_pyg.data.graph import KnowledgeGraph

EXPERIMENTS = ("sparse", "stable", "corrupt", "trade-off")
_MAX_VALIDATION_TRIPLES = 500  # They are used only for early stopping.
_MAX_TEST_TRIPLES = 5000


@dataclass(frozen=True)
class ExperimentPoint:
    """One point of a curve. Points with the same training graph share a run.

    Attributes:
        share: The fraction of the training triples that is removed or corrupted; in the trade-off, added.
        noise: In the trade-off, the fraction of the added triples that is corrupted.
        relations: The remaining relations, if any are removed.
    """

    experiment: str
    share: float
    noise: float | None
    plan: CorruptionPlan
    relations: tuple[int, ...] | None = None

    @property
    def graph_name(self) -> str:
        """Identifies the training graph among those of one seed."""
        name = f"{self.plan.clean_count} clean, {self.plan.corrupted_count} corrupted"
        return name if self.relations is None else f"{name}, {len(self.relations)} relations"


class ExperimentDesign:
    """The points of one seed, for `shares` in ascending order. The first point has the unmodified graph."""

    def __init__(self, graph: KnowledgeGraph, shares: list[float], seed: int) -> None:
        self._graph, self._train, self.seed = graph, graph.splits["train"], seed
        self._corruptor = corruptor = TripleCorruptor(
            self._train, graph.get_all_triples(), graph.num_entities, graph.num_relations, seed
        )
        levels, max_share = [0.0, *shares], shares[-1]
        self.points = [
            ExperimentPoint("sparse", share, None, corruptor.plan_removal(share)) for share in levels
        ]
        self.points += map(self._create_stable_point, levels)
        self.points += [
            ExperimentPoint("corrupt", share, None, corruptor.plan_corruption(share)) for share in levels
        ]
        # With these noise levels, adding all triples back gives the graphs of the corrupt experiment.
        for noise in (share / max_share for share in levels):
            for added in levels if noise == 0 else sorted({0.0, shares[0], max_share}):
                plan = corruptor.plan_trade_off(1 - max_share, added, noise)
                self.points.append(ExperimentPoint("trade-off", added, noise, plan))

    def build_training_graph(self, point: ExperimentPoint) -> KnowledgeGraph:
        if point.relations is None:
            train = self._corruptor.apply_plan(point.plan)[1]
        else:
            train = self._train[np.isin(self._train[:, 1], point.relations)]
        valid = self._sample_split("valid", point, _MAX_VALIDATION_TRIPLES)
        return self._replace_splits(train, valid, valid[:0])

    def build_test_graph(self, point: ExperimentPoint) -> KnowledgeGraph:
        """Return the point's test triples, with all true facts and no corrupted ones to filter ranks by."""
        held_out = np.concatenate([self._graph.splits["valid"], self._graph.splits["test"]])
        return self._replace_splits(
            self._train, held_out, self._sample_split("test", point, _MAX_TEST_TRIPLES)
        )

    def _create_stable_point(self, share: float) -> ExperimentPoint:
        test_relations = self._graph.on_targets(self._graph.test)[:, 1].numpy()
        is_kept = self._corruptor.select_relations(share, test_relations, self._graph.targets)
        relations = None if is_kept.all() else tuple(np.flatnonzero(is_kept).tolist())
        plan = CorruptionPlan(int(is_kept[self._train[:, 1]].sum()))
        return ExperimentPoint("stable", share, None, plan, relations)

    def _sample_split(self, split: str, point: ExperimentPoint, max_count: int) -> np.ndarray:
        """Return the same sample at every point, without the triples of removed relations."""
        triples = self._graph.on_targets(self._graph.get_split(split)).numpy()
        triples = triples[np.random.default_rng([self.seed, 3]).permutation(len(triples))]
        if point.relations is None:
            return triples[:max_count]
        is_kept = np.isin(triples[:, 1], point.relations)
        sample = triples[:max_count][is_kept[:max_count]]
        return sample if len(sample) else triples[is_kept][:max_count]

    def _replace_splits(self, train: np.ndarray, valid: np.ndarray, test: np.ndarray) -> KnowledgeGraph:
        splits = {"train": train, "valid": valid, "test": test}
        return replace(self._graph, splits=splits, split_weights=None, false_triples={})
