"""Corrupted triples: noise for robustness experiments, and synthetic negatives for classifiers."""

from numbers import Real
from typing import NamedTuple

import numpy as np

from kge_pyg.errors import InputError, check_seed, format_option

from .split import find_required_triples
from .triples import build_membership_mask, compute_triple_keys

CORRUPTED_PARTS = ("head", "tail", "relation")
"""The parts of a triple that can be wrong."""

_PART_PROBABILITIES = (0.425, 0.425, 0.15)
_MAX_ROUNDS = 30
_MIN_SAMPLES_PER_ROUND = 10_000
_SAME_RELATION_ROUNDS, _ANY_RELATION_ROUNDS = 8, 4


class CorruptionPlan(NamedTuple):
    """The numbers of triples to keep unchanged, and to keep corrupted. The rest are removed."""

    clean_count: int
    corrupted_count: int = 0


def check_fraction(name: str, fraction: float) -> float:
    """Return `fraction` as a float, or raise `InputError` for the option `name` if it is outside [0, 1]."""
    if isinstance(fraction, bool) or not isinstance(fraction, Real) or not 0 <= fraction <= 1:
        raise InputError(f"Expected {format_option(name)} to be a fraction from 0 to 1, got {fraction!r}.")
    return float(fraction)


class TripleCorruptor:
    """Removes and corrupts training triples, as Pujara, Augustine and Getoor (2017) do.

    Every plan keeps a prefix of one seeded order, and corrupts the triples that follow it. So with the same
    seed and fraction, a removal and a corruption affect the same triples.

    >>> star = np.array([[0, 0, 1], [0, 0, 2], [0, 0, 3]])
    >>> TripleCorruptor(star, star, 4, 1, seed=0).plan_removal(0.5)  # Each leaf has only one triple.
    CorruptionPlan(clean_count=3, corrupted_count=0)

    Args:
        triples: The training triples.
        facts: All facts, held-out ones included. No corruption produces one of these.
        num_entities: The number of entities.
        num_relations: The number of relations.
        seed: Seed of the order and of the replacements.
    """

    def __init__(
        self, triples: np.ndarray, facts: np.ndarray, num_entities: int, num_relations: int, seed: int
    ) -> None:
        check_seed(seed)
        self._triples, self._facts, self._seed = triples, facts, seed
        self._id_bounds = np.array([num_entities, num_relations, num_entities])
        priority = np.random.default_rng([seed, 0]).random(len(triples))
        is_required = find_required_triples(triples, priority, num_entities, num_relations)
        self._order = np.lexsort((-priority, ~is_required))
        self._required_count = int(is_required.sum())

    def plan_removal(self, fraction: float) -> CorruptionPlan:
        """Remove up to `fraction` of the triples, leaving one for each entity and relation."""
        return self.plan_trade_off(1 - fraction, 0, 0)

    def plan_corruption(self, fraction: float) -> CorruptionPlan:
        clean_count = _round_count((1 - fraction) * len(self._triples))
        return CorruptionPlan(clean_count, len(self._triples) - clean_count)

    def plan_trade_off(self, start: float, added: float, noise: float) -> CorruptionPlan:
        """Keep the fraction `start`, and add the fraction `added` back, of which `noise` is corrupted."""
        start_count = max(start * len(self._triples), self._required_count)
        total_count = max(start_count, min(start + added, 1) * len(self._triples))
        clean_count = _round_count(total_count - noise * (total_count - start_count))
        return CorruptionPlan(clean_count, _round_count(total_count) - clean_count)

    def apply_plan(self, plan: CorruptionPlan) -> tuple[np.ndarray, np.ndarray]:
        """Return the kept rows in ascending order, and their triples after corruption."""
        triples = self._triples.copy()
        corrupted_rows = self._order[plan.clean_count : sum(plan)]
        triples[corrupted_rows] = self._corrupt_uniformly(triples[corrupted_rows])
        rows = np.sort(self._order[: sum(plan)])
        return rows, triples[rows]

    def select_relations(
        self, fraction: float, test_relations: np.ndarray, required: tuple[int, ...] = ()
    ) -> np.ndarray:
        """Return a mask of the relations to keep, so that about `fraction` of the triples are removed.

        The `required` relations are kept. If there are none, one of `test_relations` is.
        """
        order = np.random.default_rng([self._seed, 1]).permutation(self._id_bounds[1])
        kept = list(required) or order[np.isin(order, test_relations)][:1].tolist() or order[:1].tolist()
        order = np.concatenate([kept, order[~np.isin(order, kept)]])
        totals = np.bincount(self._triples[:, 1], minlength=len(order))[order].cumsum()
        errors = np.abs(totals - (1 - fraction) * len(self._triples))
        errors[: len(kept) - 1] = np.inf
        last_index = np.flatnonzero(errors == errors.min())[-1]
        return np.isin(np.arange(len(order)), order[: last_index + 1])

    def _corrupt_uniformly(self, triples: np.ndarray) -> np.ndarray:
        """Replace one part of each triple, so that the results are unique and none is a fact."""
        rng = np.random.default_rng([self._seed, 2])
        result = triples.copy()
        pending = np.arange(len(triples))
        for attempt in range(_MAX_ROUNDS):
            if not len(pending):
                break
            # Each round sorts all facts, so the last few triples get many samples per round.
            sample_count = min(2**attempt, max(len(triples), _MIN_SAMPLES_PER_ROUND) // len(pending))
            rows = np.repeat(pending, sample_count)
            samples = triples[rows]
            columns = rng.integers(3, size=len(rows))
            samples[np.arange(len(samples)), columns] = rng.integers(self._id_bounds[columns])
            accepted = np.flatnonzero(~build_membership_mask(samples, np.concatenate([self._facts, result])))
            accepted = accepted[np.unique(rows[accepted], return_index=True)[1]]
            accepted = _drop_duplicates(samples, accepted)
            result[rows[accepted]] = samples[accepted]
            pending = np.setdiff1d(pending, rows[accepted], assume_unique=True)
        if len(pending):
            raise InputError(
                f"The graph is too dense to corrupt: {len(pending):,} triples have no unused false variant. "
                "Corrupt a smaller fraction."
            )
        return result


def corrupt_within_relation(
    triples: np.ndarray, facts: np.ndarray, num_relations: int, rng: np.random.Generator
) -> np.ndarray:
    """Replace the head or tail of each triple by that of a random fact of the same relation.

    If that yields only facts, any relation supplies the entity. A triple with no false variant is omitted.
    """
    facts = facts[np.argsort(facts[:, 1], kind="stable")]
    offsets = np.searchsorted(facts[:, 1], np.arange(num_relations + 1))
    result, pending = triples.copy(), np.arange(len(triples))
    for attempt in range(_SAME_RELATION_ROUNDS + _ANY_RELATION_ROUNDS):
        if not len(pending):
            break
        relations = triples[pending, 1]
        columns = 2 * rng.integers(2, size=len(pending))
        if attempt < _SAME_RELATION_ROUNDS:
            sources = rng.integers(offsets[relations], offsets[relations + 1])
        else:
            sources = rng.integers(0, np.full(len(pending), len(facts)))
        result[pending] = triples[pending]
        result[pending, columns] = facts[sources, columns]
        pending = pending[build_membership_mask(result[pending], facts)]
    return np.delete(result, pending, axis=0)


def sample_synthetic_negatives(
    held_out: np.ndarray, facts: np.ndarray, num_entities: int, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Sample plausible errors: wrong entities of the right role, wrong relations, reversed facts and loops.

    Returns:
        Up to `count` unique triples that are not `facts`, and the fact that each was made from.
    """
    parts = rng.choice(len(CORRUPTED_PARTS), count, p=_PART_PROBABILITIES)
    is_relation_error = parts == CORRUPTED_PARTS.index("relation")
    # An error either coexists with its source fact or replaces it, which a held-out source simulates.
    is_source_visible = (rng.random(count) < 0.7) & ~is_relation_error
    sources = np.where(is_source_visible[:, None], rng.choice(facts, count), rng.choice(held_out, count))
    samples = sources.copy()
    for part, column in enumerate((0, 2)):
        relations = samples[parts == part, 1]
        role_keys = np.unique(facts[:, 1] * num_entities + facts[:, column])
        choices = [
            _sample_entities_by_relation(*np.divmod(role_keys, num_entities), relations, rng),
            # These are unseen in their role as often as true ones are, so that is no sign of an error.
            _sample_entities_by_relation(held_out[:, 1], held_out[:, column], relations, rng),
            rng.choice(held_out[:, ::2].ravel(), len(relations)),
        ]
        samples[parts == part, column] = np.choose(
            rng.choice(3, len(relations), p=(0.6, 0.28, 0.12)), choices
        )

    methods = np.where(is_relation_error, rng.choice(4, count, p=(0.35, 0.3, 0.25, 0.1)), -1)
    for method, pool in enumerate((held_out[:, 1], np.unique(facts[:, 1]))):
        samples[methods == method, 1] = rng.choice(pool, (methods == method).sum())
    samples[methods == 2] = samples[methods == 2, ::-1]
    samples[methods == 3, 2] = samples[methods == 3, 0]

    accepted = np.flatnonzero((samples >= 0).all(axis=1))
    accepted = _drop_duplicates(samples, accepted[~build_membership_mask(samples[accepted], facts)])
    return samples[accepted], sources[accepted]


def _sample_entities_by_relation(
    relations: np.ndarray, entities: np.ndarray, query_relations: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Sample for each query relation one of the `entities` that are listed with it, or -1."""
    order = np.argsort(relations, kind="stable")
    start, stop = (
        np.searchsorted(relations[order], query_relations, side=side) for side in ("left", "right")
    )
    rows = order.take(rng.integers(start, np.maximum(stop, start + 1)), mode="clip")
    return np.where(stop > start, entities[rows], -1)


def _drop_duplicates(triples: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the first of `rows` for each unique triple, in the sorted order of the triples."""
    return rows[np.unique(compute_triple_keys(triples[rows]), return_index=True)[1]]


def _round_count(count: float) -> int:
    """Round so that floating-point error cannot change the result at a half."""
    return round(round(count, 4))
