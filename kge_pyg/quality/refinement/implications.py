"""Instances of the rules by which one fact implies another, and the closure of facts under them."""

from typing import NamedTuple

import numpy as np
import polars as pl

from kge_pyg.errors import format_option
from kge_pyg.memory import require_memory
from kge_pyg.ops.ranges import expand_ranges

from .atoms import AtomIndex, locate_keys, reduce_by_max
from .weights import Weights

_MIN_DERIVED_TRUTH = 0.01  # A fact is derived only if a rule gives it a greater truth value.
_MIN_IMPROVEMENT = 1.02  # A fact is expanded again if its truth value grows by this factor.
_BYTES_PER_INSTANCE = 160


class Implications(NamedTuple):
    """Rule instances. Each requires the truth value of its conclusion to be at least that of its premise."""

    premise: np.ndarray  # An index into the queried facts.
    conclusion: np.ndarray  # A key.
    rule: np.ndarray  # A row of the ontology.
    weight: np.ndarray
    is_inverted: np.ndarray  # Whether the premise's tail is the conclusion's head.

    def select_rows(self, rows: np.ndarray) -> Implications:
        return Implications(*(column[rows] for column in self))


class _RuleTable(NamedTuple):
    """Directed rules from a relation or class `source` to a relation or class `target`, sorted by source."""

    source: np.ndarray
    target: np.ndarray
    rule: np.ndarray
    confidence: np.ndarray
    is_inverted: np.ndarray

    def match_sources(self, sources: np.ndarray) -> tuple[np.ndarray, _RuleTable]:
        """Return every match of `sources` with a rule, as its index in `sources` and the rule's row."""
        starts = np.searchsorted(self.source, sources)
        counts = np.searchsorted(self.source, sources, side="right") - starts
        require_memory(
            _BYTES_PER_INSTANCE * int(counts.sum()),
            f"Grounding {counts.sum():,} rule instances",
            f"Refine fewer candidates at a time, or pass fewer rules with {format_option('ontology')}.",
        )
        indices, rows = expand_ranges(starts, counts)
        return indices, _RuleTable(*(column[rows] for column in self))


class ImplicationIndex:
    """The ontology's implications, indexed by premise.

    Args:
        facts: The merged keys of the candidates and the known facts.
        truths: Their confidences.
    """

    def __init__(self, index: AtomIndex, weights: Weights, facts: np.ndarray, truths: np.ndarray) -> None:
        self._index, self._weights = index, weights
        rules = index.rules.with_row_index("row").filter(pl.col("confidence") > 0)

        def build_table(*directions: tuple[list[str], str | pl.Expr, str, bool]) -> _RuleTable:
            table = pl.concat(
                rules.filter(pl.col("rule").is_in(kinds)).select(
                    "confidence", source=source, target=target, rule="row", is_inverted=is_inverted
                )
                for kinds, source, target, is_inverted in directions
            )
            return _RuleTable(**{column.name: column.to_numpy() for column in table.sort("source", "rule")})

        self._relation_rules = build_table(
            (["subrelation", "equivalent relation"], "first_relation", "second_relation", False),
            (["equivalent relation"], "second_relation", "first_relation", False),
            (["inverse", "implies inverse"], "first_relation", "second_relation", True),
            (["inverse"], "second_relation", "first_relation", True),
            (["symmetric"], "first_relation", "first_relation", True),
        )
        self._signature_rules = build_table(
            (["domain"], "first_relation", "second_entity", False),
            (["range"], "first_relation", "second_entity", True),
        )
        representatives = pl.lit(pl.Series(index.representatives))
        self._class_rules = build_table(
            (
                ["subclass", "equivalent class"],
                representatives.gather("first_entity"),
                "second_entity",
                False,
            ),
            (["equivalent class"], representatives.gather("second_entity"), "first_entity", False),
        )

        # For heads and for tails: the highest truth value of each (entity, relation) pair.
        self._role_truths = []
        if weights.fit and (self._relation_rules.confidence < 1).any():
            head, relation, tail = index.decode_keys(facts)
            role_keys = (entity * len(index.relations) + relation for entity in (head, tail))
            self._role_truths = [reduce_by_max(keys, truths) for keys in role_keys]

    def find_instances(self, facts: np.ndarray, is_candidate: np.ndarray | bool = True) -> Implications:
        """Return every rule instance whose premise is one of `facts`. Conclusions keep the premise's names.

        Args:
            is_candidate: Whether each fact is a candidate or follows from one. The weight `fit` applies only
                to those: a known premise without its conclusion is a counterexample of the rule.
        """
        index, parts = self._index, []
        head, relation, tail = index.decode_keys(facts)

        def add_instances(
            premises: np.ndarray, rules: _RuleTable, keys: np.ndarray, role_fit: np.ndarray | float = 0.0
        ) -> None:
            weight = self._weights.compute_implication_weight(rules.confidence, role_fit)
            parts.append(Implications(premises, keys, rules.rule, weight, rules.is_inverted))

        premises, rules = self._relation_rules.match_sources(relation)
        new_head = np.where(rules.is_inverted, tail[premises], head[premises])
        new_tail = np.where(rules.is_inverted, head[premises], tail[premises])
        role_fit = self._compute_role_fit(new_head, rules.target, new_tail)
        role_fit *= np.broadcast_to(is_candidate, len(facts))[premises]
        add_instances(premises, rules, index.encode_keys(new_head, rules.target, new_tail), role_fit)

        premises, rules = self._signature_rules.match_sources(relation)
        entity = np.where(rules.is_inverted, tail[premises], head[premises])
        add_instances(premises, rules, index.encode_keys(entity, index.type_relation, rules.target))

        classes = np.where(relation == index.type_relation, index.representatives[tail], -1)
        premises, rules = self._class_rules.match_sources(classes)
        add_instances(premises, rules, index.encode_keys(head[premises], index.type_relation, rules.target))

        instances = Implications(*map(np.concatenate, zip(*parts, strict=True)))
        is_trivial = index.merge_keys(instances.conclusion) == index.merge_keys(facts)[instances.premise]
        return instances.select_rows(~is_trivial & (instances.weight > 0))

    def compute_closure(
        self, facts: np.ndarray, truths: np.ndarray, *, from_known: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Extend the sorted stated keys `facts` by all that they imply, with estimated truth values.

        The closure stops at known facts. With `from_known`, it follows only rules of confidence 1.
        """
        index = self._index
        is_followed = (index.rules["confidence"].to_numpy() == 1) | (not from_known)
        frontier, frontier_truths, truths = facts, truths, truths.copy()
        while len(frontier):
            instances = self.find_instances(frontier, not from_known)
            implied_truths = frontier_truths[instances.premise] * instances.weight
            implied_truths /= instances.weight + self._weights.prior
            is_kept = (implied_truths > _MIN_DERIVED_TRUTH) & is_followed[instances.rule]
            frontier, frontier_truths = reduce_by_max(instances.conclusion[is_kept], implied_truths[is_kept])
            indices = locate_keys(facts, frontier)
            is_improved = (indices < 0) | (frontier_truths > _MIN_IMPROVEMENT * truths[indices])
            is_improved &= locate_keys(index.known_atoms, index.merge_keys(frontier)) < 0
            frontier, frontier_truths = frontier[is_improved], frontier_truths[is_improved]
            indices = indices[is_improved]
            is_new = indices < 0
            truths[indices[~is_new]] = frontier_truths[~is_new]
            insertion_points = np.searchsorted(facts, frontier[is_new])
            facts = np.insert(facts, insertion_points, frontier[is_new])
            truths = np.insert(truths, insertion_points, frontier_truths[is_new])
        return facts, truths

    def _compute_role_fit(self, head: np.ndarray, relation: np.ndarray, tail: np.ndarray) -> np.ndarray:
        """Return the geometric mean of the highest truth values of `head` and of `tail` in `relation`."""
        index, product = self._index, np.ones(len(relation))
        for entity, (role_keys, truths) in zip((head, tail), self._role_truths, strict=False):
            indices = locate_keys(role_keys, index.representatives[entity] * len(index.relations) + relation)
            product *= np.where(indices < 0, 0, truths[indices])
        return np.sqrt(product)
