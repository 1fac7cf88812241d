"""The fitted parameters of a model's probabilities, and their stored form."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from torch import Tensor

_DEFAULT_CLAIM_LOG_ODDS = 3.0  # typical of the fitted values


@dataclass
class Calibrator:
    """Each tensor has a value for each relation.

    Args:
        asks_head: Whether a triple is scored as the answer to its head query, instead of its tail query.
        inverse_temperatures: The factor on the scores in the softmax.
        claim_log_odds: What `classify` adds to a triple's log-odds, for the higher prior of a claim.
        held_out_fraction: The validation triples, as a fraction of the facts that the training split lacks.
        implication_weight: The factor on the probability of a triple that another fact of its pair implies.
        correction: The weights of `compute_correction`. Without enough validation triples, there are none.
    """

    asks_head: Tensor
    inverse_temperatures: Tensor
    claim_log_odds: Tensor
    held_out_fraction: float = 1.0
    implication_weight: float = 1.0
    correction: dict[str, Tensor] = field(default_factory=dict)

    @classmethod
    def create_unfitted(cls, asks_head: Tensor, inverse_temperature: float = 1.0) -> Calibrator:
        """Return the calibrator that relies on the constraints and the plain softmax."""
        ones = torch.ones(len(asks_head))
        return cls(asks_head, inverse_temperature * ones, _DEFAULT_CLAIM_LOG_ODDS * ones)


def serialize_calibrators(calibrators: Mapping[str, Any]) -> dict[str, Any]:
    """Convert `Model.calibrators` to the JSON that a model directory stores."""
    return {kind: _convert_to_json(value) for kind, value in calibrators.items()}


def deserialize_calibrators(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Invert `serialize_calibrators`. Of the calibrators of format 2, only the temperature still applies."""
    if values := stored.get("probability"):
        tensors = {name: torch.tensor(value) for name, value in values.items() if isinstance(value, list)}
        correction = {name: torch.tensor(value) for name, value in values["correction"].items()}
        return {"probability": Calibrator(**{**values, **tensors, "correction": correction})}
    return {"entities": stored["entities"]} if "entities" in stored else {}


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, Calibrator):
        value = {item.name: getattr(value, item.name) for item in fields(value)}
    if isinstance(value, dict):
        return {name: _convert_to_json(item) for name, item in value.items()}
    return value.tolist() if isinstance(value, Tensor) else value
