"""Ask a pretrained model whether a passage entails a relation's phrase."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from kge_pyg.errors import format_option
from kge_pyg.text.hub import ModelReference
from relext.entailment.phrases import fill_slots
from relext.entailment.premises import Premise

if TYPE_CHECKING:
    from kge_pyg.text.entailment import EntailmentModel

MAX_LOGIT = 5.0
_DIRECTION_MARGIN = 0.5


def get_download_advice() -> str:
    return f"An extractor trained with {format_option('preset', 'fast')} needs no pretrained model."


@lru_cache(maxsize=1)
def load_entailment_model(reference: ModelReference) -> EntailmentModel:
    from kge_pyg.text.entailment import EntailmentModel
    from kge_pyg.text.pretrained import load_pretrained

    advice = get_download_advice()
    return EntailmentModel(
        load_pretrained(reference.name, "classifier", revision=reference.revision, advice=advice)
    )


def compute_entailment_logits(
    reference: ModelReference, premises: Sequence[Premise], phrases: Sequence[str]
) -> np.ndarray:
    """Return the log-odds that each premise entails its phrase. No model is loaded for no premises."""
    if not premises:
        return np.zeros(0)
    hypotheses = [fill_slots(phrase, p.head, p.tail) for p, phrase in zip(premises, phrases, strict=True)]
    probabilities = load_entailment_model(reference).score([p.text for p in premises], hypotheses)
    # Rounding hides the last bits, which depend on padding and on the number of threads.
    return probabilities.double().logit(1e-4).numpy().round(1)


@dataclass
class EntailmentReader:
    """`phrases` has a list for each relation, which is empty if the relation cannot be put into words."""

    reference: ModelReference
    phrases: list[list[str]]

    @property
    def has_phrase(self) -> np.ndarray:
        return np.array([bool(phrases) for phrases in self.phrases])

    def compute_logits(
        self, premises: Sequence[Premise], relations: Sequence[int] | np.ndarray
    ) -> np.ndarray:
        """Return the log-odds of each premise for the best phrase of its relation."""
        indices = [index for index, relation in enumerate(relations) for _ in self.phrases[relation]]
        phrases = [phrase for relation in relations for phrase in self.phrases[relation]]
        logits = np.full(len(premises), -np.inf)
        np.maximum.at(
            logits,
            indices,
            compute_entailment_logits(self.reference, [premises[i] for i in indices], phrases),
        )
        return logits

    def compute_directed_logits(
        self, premises: Sequence[Premise], relations: np.ndarray, is_reversible: np.ndarray
    ) -> np.ndarray:
        """Also reject a cell whose reverse is more entailed, since the model often accepts both.

        The reverse is read only where `is_reversible`, which is false if the entities' types exclude it.
        """
        logits = self.compute_logits(premises, relations)
        indices = np.flatnonzero((logits > 0) & is_reversible)
        reverse = self.compute_logits(
            [premises[index].swap_names() for index in indices.tolist()], relations[indices]
        )
        logits[indices[reverse > logits[indices] + _DIRECTION_MARGIN]] = -MAX_LOGIT
        return logits
