"""The weights of the loss terms."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields
from numbers import Real

import numpy as np

from kge_pyg.errors import InputError, check_choice


@dataclass(frozen=True)
class Weights:
    """The weights by name. The defaults of `ontology`, `same` and `source` follow Pujara et al. (2013).

    Attributes:
        same: The maximum weight of a conflict between facts about two names of one entity. With 0, names are
            not merged.
        fit: The gain of an uncertain implication whose conclusion's entities already occur in its relation.
            With None, it is estimated from the data.
    """

    ontology: float = 100.0
    same: float = 25.0
    source: float = 1.0
    prior: float = 0.02
    fit: float | None = None
    embedding: float = 0.25

    @classmethod
    def from_mapping(cls, overrides: Mapping[str, float] | None) -> Weights:
        for name, weight in (overrides or {}).items():
            check_choice("weight", name, [field.name for field in fields(cls)])
            check_weight(name, weight, allow_zero=name not in ("prior", "source"))
        return cls(**overrides or {})

    def compute_implication_weight(self, confidence: np.ndarray, role_fit: np.ndarray | float) -> np.ndarray:
        """With `role_fit` 0, return the weight at which a true premise gives its conclusion `confidence`."""
        return self._scale_by_odds(confidence, self.prior * (1 + (self.fit or 0) * role_fit))

    def compute_exclusion_weight(self, confidence: np.ndarray) -> np.ndarray:
        """Return the weight at which a conflicting known fact scales a score by `1 - confidence`."""
        return self._scale_by_odds(confidence, self.source)

    def _scale_by_odds(self, confidence: np.ndarray, opposing_weight: np.ndarray | float) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.minimum(self.ontology, opposing_weight * confidence / (1 - confidence))


def check_weight(name: str, weight: float, *, allow_zero: bool) -> None:
    is_number = isinstance(weight, Real) and math.isfinite(weight)
    if not is_number or weight < 0 or (weight == 0 and not allow_zero):
        bound = "at least 0" if allow_zero else "greater than 0"
        raise InputError(f"Expected the weight of {name!r} to be {bound}, got {weight!r}.")
