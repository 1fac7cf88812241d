"""Build the convex problem over the atoms that are candidates, follow from one or constrain one."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from kge_pyg.data.triples import find_run_starts
from kge_pyg.errors import format_option
from kge_pyg.memory import require_memory

from . import solver
from .atoms import AtomIndex, locate_keys, reduce_by_max
from .exclusions import ground_exclusions
from .implications import ImplicationIndex, Implications
from .solver import Hinges, concatenate_hinges
from .weights import Weights

SOURCE_RULE = -1
"""The rule index of the hinge for a source's confidence."""
_BYTES_PER_ATOM, _BYTES_PER_HINGE = 400, 250
_MAX_ENTAILED_PRIORS = 5


@dataclass(frozen=True)
class Grounding:
    """The problem of minimizing `hinges` plus `priors` times the squared truth values over `free_atoms`.

    Attributes:
        atoms: Sorted merged keys.
        stated_keys: Each atom under the names of its best candidate, or else of its best derivation.
        initial_truths: Known facts are fixed at 1, and false ones at 0.
        implications: The first rows of `hinges`. Premises and conclusions are indices into `atoms`.
    """

    atoms: np.ndarray
    stated_keys: np.ndarray
    initial_truths: np.ndarray
    free_atoms: np.ndarray
    hinges: Hinges
    priors: np.ndarray
    implications: Implications

    def infer_truths(self) -> tuple[np.ndarray, np.ndarray]:
        """Return each atom's optimal truth value and each hinge's dual."""
        truths, duals, free = self.initial_truths.copy(), np.zeros(len(self.hinges.weight)), self.free_atoms
        problem, rows = self.hinges.restrict_to_atoms(free, truths)
        truths[free], duals[rows] = solver.minimize_hinge_loss(problem, self.priors[free], truths[free])
        return truths, duals


def ground_rules(index: AtomIndex, claims: pl.DataFrame, weights: Weights) -> Grounding:
    """Ground the problem for `claims`: the columns confidence, source and weight of `index.claim_keys`."""
    claim_atoms = index.merge_keys(index.claim_keys)
    is_rejected = locate_keys(index.false_atoms, claim_atoms) >= 0
    confidences = np.where(is_rejected, 0, claims["confidence"].to_numpy())
    claim_keys, claim_truths = reduce_by_max(index.claim_keys, confidences)
    stated_atoms = np.concatenate([claim_atoms, index.known_atoms])
    stated_truths = np.concatenate([confidences, np.ones(len(index.known_atoms))])
    rule_index = ImplicationIndex(index, weights, stated_atoms, stated_truths)

    # Closures are computed on stated keys, so that a derived fact keeps the names of its premise.
    is_known_claim = locate_keys(index.known_atoms, index.merge_keys(claim_keys)) >= 0
    result_keys, result_truths = rule_index.compute_closure(
        claim_keys, np.maximum(claim_truths, is_known_claim)
    )
    known_keys = _find_adjacent_known_keys(index)
    context = rule_index.compute_closure(known_keys, np.ones(len(known_keys)), from_known=True)
    atoms, stated_keys = _merge_variants(
        index, (claim_keys, claim_truths + 2), (result_keys, result_truths), context
    )
    is_result = np.zeros(len(atoms), dtype=bool)
    is_result[locate_keys(atoms, index.merge_keys(result_keys))] = True
    is_known, is_false = (locate_keys(keys, atoms) >= 0 for keys in (index.known_atoms, index.false_atoms))

    implications = rule_index.find_instances(atoms, is_result & ~is_known)
    conclusions = locate_keys(atoms, index.merge_keys(implications.conclusion))
    implications = implications._replace(conclusion=conclusions)
    implications = implications.select_rows((conclusions >= 0) & ~is_known[conclusions])
    require_memory(
        _BYTES_PER_ATOM * len(atoms) + _BYTES_PER_HINGE * (len(implications.rule) + len(claims)),
        f"Refining {len(atoms):,} facts",
        f"Refine fewer candidates at a time, or pass fewer rules with {format_option('ontology')}.",
    )

    # A source that repeats a fact counts once, with its highest confidence.
    claims = claims.with_columns(confidence=confidences, atom=locate_keys(atoms, claim_atoms))
    claims = (
        claims.group_by("atom", "source").agg(pl.col("confidence", "weight").max()).sort("atom", "source")
    )
    claimed, confidences, source_weights = (
        claims[name].to_numpy() for name in ("atom", "confidence", "weight")
    )
    upper_bounds = is_known.astype(float)
    np.maximum.at(upper_bounds, claimed, confidences)
    initial_truths = np.where(is_known, 1, upper_bounds * weights.source / (weights.source + weights.prior))
    raising = implications.select_rows(~is_false[implications.conclusion])
    _propagate_truths(upper_bounds, raising, np.ones(len(raising.weight)))
    _propagate_truths(initial_truths, raising, raising.weight / (raising.weight + weights.prior))

    terms = [(implications.premise, 1.0), (implications.conclusion, -1.0)]
    source_rules = np.full(len(claims), SOURCE_RULE)
    hinges = concatenate_hinges(
        [
            Hinges.from_terms(terms, len(atoms), 0.0, implications.weight, implications.rule),
            Hinges.from_terms([(claimed, -1.0)], len(atoms), confidences, source_weights, source_rules),
            ground_exclusions(index, weights, stated_keys, upper_bounds),
        ]
    )
    free_atoms = _select_connected_atoms(np.flatnonzero(~is_known & ~is_false), is_result, hinges)
    priors = _compute_priors(index, atoms, implications, claimed, weights)
    return Grounding(atoms, stated_keys, initial_truths, free_atoms, hinges, priors, implications)


def _compute_priors(
    index: AtomIndex, atoms: np.ndarray, implications: Implications, claimed: np.ndarray, weights: Weights
) -> np.ndarray:
    """Return each atom's prior. The atoms that hard rules entail of one entity or pair share a bounded total.

    Otherwise each superclass would lower its premise, and 50 of them would halve it.
    """
    is_entailed = np.zeros(len(atoms), dtype=bool)
    is_entailed[implications.conclusion] = True
    is_entailed[implications.conclusion[implications.weight < weights.ontology]] = False
    is_entailed[claimed] = False
    head, relation, tail = index.decode_keys(atoms[is_entailed])
    subjects = index.encode_keys(head, 0, np.where(relation == index.type_relation, head, tail))
    _, groups, counts = np.unique(subjects, return_inverse=True, return_counts=True)
    priors = np.full(len(atoms), weights.prior, dtype=float)
    priors[is_entailed] *= np.minimum(1, _MAX_ENTAILED_PRIORS / counts[groups])
    return priors


def _find_adjacent_known_keys(index: AtomIndex) -> np.ndarray:
    """Return the stated keys of the known facts that share an entity with a candidate."""
    groups, is_mentioned = index.representatives, np.zeros(len(index.entities), dtype=bool)
    head, _, tail = index.decode_keys(index.claim_keys)
    is_mentioned[groups[head]] = is_mentioned[groups[tail]] = True
    head, relation, tail = index.decode_keys(index.known_keys)
    is_adjacent = is_mentioned[groups[head]] | (
        is_mentioned[groups[tail]] & (relation != index.type_relation)
    )
    return index.known_keys[is_adjacent]


def _merge_variants(index: AtomIndex, *parts: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Return the sorted atoms of (stated keys, priorities) pairs, and each one's key of highest priority."""
    keys, priorities = map(np.concatenate, zip(*parts, strict=True))
    atoms = index.merge_keys(keys)
    order = np.lexsort((-priorities, atoms)) if index.has_groups else np.argsort(atoms, kind="stable")
    best = order[find_run_starts(atoms[order])]
    return atoms[best], keys[best]


def _propagate_truths(truths: np.ndarray, implications: Implications, gains: np.ndarray) -> None:
    """Increase each conclusion in `truths`, in place, to its premise times its gain.

    With gains of 1 the result is an upper bound of the solution: clipping to it increases no hinge.
    """
    active = np.arange(len(gains))
    while len(active):
        implied = truths[implications.premise[active]] * gains[active]
        is_increase = implied > truths[implications.conclusion[active]]
        updated = implications.conclusion[active[is_increase]]
        np.maximum.at(truths, updated, implied[is_increase])
        is_updated = np.zeros(len(truths), dtype=bool)
        is_updated[updated] = True
        active = np.flatnonzero(is_updated[implications.premise])


def _select_connected_atoms(atoms: np.ndarray, is_result: np.ndarray, hinges: Hinges) -> np.ndarray:
    """Return those of `atoms` whose connected component contains a result."""
    if is_result[atoms].all():
        return atoms
    components = hinges.restrict_to_atoms(atoms, np.zeros(len(is_result)))[0].label_components()
    return atoms[np.isin(components, components[is_result[atoms]])]
