"""Implications between the knowledge base's relations, applied to the cells of each document."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from kge_pyg.ops.ranges import find_ranges
from kge_pyg.quality.refinement.atoms import find_type_relation, locate_keys, reduce_by_max
from kge_pyg.quality.refinement.completeness import interpolate_fit_weight
from relext.cells import Cells, Support
from relext.knowledge_base import Fact

MIN_PREMISE_SCORE = 0.03
# A sentence that states the premise of such a rule is taken to state its conclusion.
_MIN_STATING_CONFIDENCE = 0.5
# A cell is stated if a statement gives it this share of its final score.
_MIN_SETTLED_SHARE = 0.8
_MIN_STRONG_CONFIDENCE = 0.25
_IS_INVERSE = {"subrelation": False, "implies inverse": True, "symmetric": True}


@dataclass
class Rules:
    """Rule `i` is `premises[i](x, y) -> conclusions[i](x, y)`, or `(y, x)` if `is_inverse[i]`.

    An incomplete knowledge base understates its rules. As in `refine`, a rule's odds are therefore multiplied
    by 1 + `fit_weight` * f, where f measures how well both entities fit the conclusion's relation.
    """

    premises: np.ndarray
    conclusions: np.ndarray
    is_inverse: np.ndarray
    confidences: np.ndarray
    fit_weight: np.ndarray

    @classmethod
    def mine(cls, facts: list[Fact], relations: list[str], missing_fraction: float) -> Rules:
        """Mine `facts`. `missing_fraction` is the estimated share of the stated facts that they lack."""
        from kge_pyg.quality.refinement.mining import mine_rules_from_facts

        frame = pl.DataFrame(facts, dict.fromkeys(("head", "relation", "tail"), pl.String), orient="row")
        mined = mine_rules_from_facts(frame, find_type_relation(None, frame["relation"]))
        ids = {relation: index for index, relation in enumerate(relations)}
        rules = sorted(
            (ids[first], ids[second or first], _IS_INVERSE[kind], confidence)
            for first, kind, second, confidence, _ in mined.rows()
            if kind in _IS_INVERSE
        )
        table = np.array(rules).reshape(-1, 4)
        premises, conclusions, is_inverse = table[:, :3].astype(np.int64).T
        fit_weight = np.array([interpolate_fit_weight(missing_fraction)])
        return cls(premises, conclusions, is_inverse, table[:, 3], fit_weight)

    @property
    def completeness(self) -> float:
        """A rough share of the true facts that are known: how often strong rules hold, or 1 with none."""
        strong = self.confidences[self.confidences >= _MIN_STRONG_CONFIDENCE]
        return float(strong.mean()) if len(strong) else 1.0

    def apply(self, cells: Cells, row_entities: np.ndarray, relation_count: int) -> Cells:
        """Raise the cells that others imply. `row_entities` [rows, 2] differ between documents."""
        sources = cells.select_cells(cells.scores >= MIN_PREMISE_SCORE)
        indices, rules = find_ranges(self.premises, sources.relations)
        rows, relations = sources.rows[indices] ^ self.is_inverse[rules], self.conclusions[rules]
        role_fit = np.ones(len(rows))
        for entities in row_entities.astype(np.int64).T * relation_count:
            roles, role_scores = reduce_by_max(entities[sources.rows] + sources.relations, sources.scores)
            matches = locate_keys(roles, entities[rows] + relations)
            role_fit *= np.where(matches < 0, 0, role_scores[matches])
        confidences = self.confidences[rules]
        odds = confidences / (1 - confidences) * (1 + self.fit_weight * np.sqrt(role_fit))
        derived_scores = sources.scores[indices] * odds / (1 + odds)
        is_stated = (sources.supports[indices] == Support.STATED) & (confidences >= _MIN_STATING_CONFIDENCE)

        stated_keys, derived_keys = (
            cells.rows * relation_count + cells.relations,
            rows * relation_count + relations,
        )
        keys, scores = reduce_by_max(np.r_[stated_keys, derived_keys], np.r_[cells.scores, derived_scores])
        rows, relations = np.divmod(keys, relation_count)
        result = Cells.make_unread(
            rows, relations, scores, np.zeros(len(keys)), np.full(len(keys), Support.CONTEXT)
        )
        originals, conclusions = np.searchsorted(keys, stated_keys), np.searchsorted(keys, derived_keys)
        is_unchanged = scores[originals] == cells.scores
        result.supports[originals[is_unchanged]] = cells.supports[is_unchanged]
        is_settled = (cells.supports == Support.STATED) & (
            cells.scores >= _MIN_SETTLED_SHARE * scores[originals]
        )
        result.supports[originals[is_settled]] = Support.STATED
        is_main_source = derived_scores >= _MIN_SETTLED_SHARE * scores[conclusions]
        result.supports[conclusions[is_stated & is_main_source]] = Support.STATED
        result.scores[originals[cells.scores == 0]] = 0
        return result
