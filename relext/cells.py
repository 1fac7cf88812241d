"""The candidate cells of a batch of documents, as sparse columns."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from relext.matrix.pairs import DocumentPairs, Pair

MASKED_LOGIT = -1e4
# From this score, a learned pattern states a relation, whatever its form.
STATING_PATTERN_SCORE = 1 / 3

type PairBatch = list[tuple[DocumentPairs, Pair]]
"""Row `2i` of a batch is its pair `i` in order of first mention, and row `2i + 1` the reverse."""


class Support(IntEnum):
    """What the document says of a cell."""

    OTHER_STATEMENT = 0  # a sentence relates the two entities, but in another way
    CONTEXT = 1
    STATED = 2


@dataclass
class Cells:
    """All arrays are [cells], in ascending order of (row, relation). A vetoed cell has the score 0.

    `entailment_logits` is NaN where the entailment model did not read the cell. `is_plain` marks the read
    cells whose sentence is short and has no third entity.
    """

    rows: np.ndarray
    relations: np.ndarray
    scores: np.ndarray
    pattern_scores: np.ndarray
    supports: np.ndarray
    entailment_logits: np.ndarray
    is_plain: np.ndarray

    @classmethod
    def make_unread(
        cls,
        rows: np.ndarray,
        relations: np.ndarray,
        scores: np.ndarray,
        pattern_scores: np.ndarray,
        supports: np.ndarray,
    ) -> Cells:
        """Return cells that the entailment model has not read."""
        return cls(
            rows,
            relations,
            scores,
            pattern_scores,
            supports,
            np.full(len(rows), np.nan),
            np.zeros(len(rows), bool),
        )

    @classmethod
    def concatenate_parts(cls, parts: list[Cells]) -> Cells:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))

    def select_cells(self, mask: np.ndarray) -> Cells:
        return Cells(*(column[mask] for column in vars(self).values()))


def get_row_entities(batch: PairBatch, row: int) -> tuple[DocumentPairs, int, int]:
    """Return the document of `row`, and the indices of its head and tail."""
    document, pair = batch[row // 2]
    return (document, pair.second, pair.first) if row % 2 else (document, pair.first, pair.second)
