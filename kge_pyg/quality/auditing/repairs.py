"""Decide which part of a wrong triple to change, and to what."""

import numpy as np

from kge_pyg.data.corruption import CORRUPTED_PARTS
from kge_pyg.data.triples import compute_triple_keys
from kge_pyg.evidence.constraints import Constraints
from kge_pyg.ops.ranges import expand_ranges

from .classifier import ErrorClassifier
from .features import FeatureExtractor, TripleFeatures

_HEAD, _TAIL, _RELATION = map(CORRUPTED_PARTS.index, ("head", "tail", "relation"))
_MAX_MISMATCH_LOG_FIT = np.log(0.03)
_MAX_ROLES, _MAX_ALTERNATIVES = 32, 3
# The log-odds of being wrong under which another relation is the repair; the second if neither end fits.
_MAX_LOG_ODDS, _MAX_LOG_ODDS_IF_MISMATCHED = -0.5, 1.5


def find_type_mismatches(features: TripleFeatures, asks_head: np.ndarray) -> np.ndarray:
    """Return [n, 2]: whether entities of the head's kind, and the tail's, almost never have this role."""
    is_mismatch = (
        np.stack([features.columns[f"{end}_log_kind_fit"] for end in ("anchor", "answer")], axis=1)
        < _MAX_MISMATCH_LOG_FIT
    )
    return np.where(asks_head[:, None], is_mismatch[:, ::-1], is_mismatch)


def propose_repairs(
    extractor: FeatureExtractor,
    classifier: ErrorClassifier,
    triples: np.ndarray,
    mismatches: np.ndarray,
    conflicts: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the part and the replacement of each triple, as `AuditResults` has them."""
    has_conflict = conflicts[:, 0] >= 0
    is_same_pair = has_conflict & (np.sort(conflicts[:, ::2]) == np.sort(triples[:, ::2])).all(axis=1)
    # An end of the wrong kind is the wrong one. Else it is a second value, or the forward query's answer.
    asks_head = np.where(
        has_conflict & ~is_same_pair, conflicts[:, 0] != triples[:, 0], extractor.asks_head[triples[:, 1]]
    )
    asks_head = np.where(mismatches[:, 0] != mismatches[:, 1], mismatches[:, 0], asks_head)
    parts, replacements = np.where(asks_head, _HEAD, _TAIL), extractor.propose_answers(triples, asks_head)
    cells = np.arange(len(triples)), np.where(asks_head, 0, 2)
    replacements = np.where(
        has_conflict & (conflicts[cells] != triples[cells]), conflicts[cells], replacements
    )
    replacements[replacements == triples[cells]] = -1

    rows, types = _list_other_relations(extractor.constraints, triples)
    alternatives = np.where((types & 1)[:, None], triples[rows, ::-1], triples[rows])
    alternatives[:, 1] = types // 2
    if len(rows):
        _, first, inverse = np.unique(
            compute_triple_keys(alternatives), return_index=True, return_inverse=True
        )
        # The wrong triple would be gone, so it is no evidence against its replacement.
        links = extractor.constraints.links.check_links(alternatives[first])
        log_odds = classifier.compute_log_odds(extractor.extract_features(alternatives[first], links))[
            inverse
        ]
        limits = np.where(mismatches.all(axis=1), _MAX_LOG_ODDS_IF_MISMATCHED, _MAX_LOG_ODDS)
        order = np.argsort(-log_odds)
        order = order[(log_odds < limits[rows])[order]]  # The best one of each triple is assigned last.
        parts[rows[order]], replacements[rows[order]] = _RELATION, types[order]
    parts[is_same_pair] = _RELATION
    replacements[is_same_pair] = (2 * conflicts[:, 1] + (conflicts[:, 0] != triples[:, 0]))[is_same_pair]
    return parts, replacements


def _list_other_relations(constraints: Constraints, triples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return (row, query type from the head) for the other roles that best fit both ends of each triple."""
    graph, keys, type_count = constraints.graph, [], len(constraints.graph.type_indptr) - 1
    for column in (0, 2):
        starts = graph.entity_groups[triples[:, column]].astype(np.int64)
        rows, groups = expand_ranges(
            starts, np.minimum(graph.entity_groups[triples[:, column] + 1] - starts, _MAX_ROLES)
        )
        keys.append(rows * type_count + (graph.group_type[groups] ^ column // 2))
    keys.append(np.arange(len(triples)) * type_count + 2 * triples[:, 1] + 1)
    rows, types = np.divmod(np.unique(np.concatenate(keys)), type_count)
    is_other = (types != 2 * triples[rows, 1]) & (triples[rows, 0] != triples[rows, 2])
    rows, types = rows[is_other], types[is_other]
    estimate_counts = constraints.cardinalities.estimate_counts
    fit = (
        estimate_counts(triples[rows, 0], types).missing_count
        * estimate_counts(triples[rows, 2], types ^ 1).missing_count
    )
    order = np.lexsort([-fit, rows])
    order = order[np.arange(len(rows)) - np.searchsorted(rows, rows) < _MAX_ALTERNATIVES]
    return rows[order], types[order]
