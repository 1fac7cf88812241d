"""A weighted sum of several models' scores."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from kge_pyg.nn.decoder import Decoder
from kge_pyg.nn.parameters import LoadContext
from kge_pyg.nn.predictor import Predictor, find_predictor_class
from kge_pyg.ops.filter_index import Side
from kge_pyg.ops.ranking import ScoreFunction


class Ensemble(Predictor, config_key="parts"):
    """Adds the scores of models that were trained separately.

    Joint training would fail: a table fits its training triples so well that no gradient is left for others.

    Args:
        components: The models. The first names the encoder, and the last provides the vectors.
        weights: The factor on the scores of each.
    """

    weights: Tensor

    def __init__(self, components: Sequence[Predictor], weights: Sequence[float]) -> None:
        super().__init__(max(component.num_entities for component in components), components[0].num_relations)
        self.workers = components[0].workers
        self.modules_of_parts = torch.nn.ModuleList(components)  # The name is a stored key.
        self.register_buffer("weights", torch.tensor(weights, dtype=torch.float32))

    @property
    def components(self) -> list[Predictor]:
        return cast(list[Predictor], list(self.modules_of_parts))

    @property
    def decoder_name(self) -> str:
        return "+".join(component.decoder_name for component in self.components)

    @property
    def encoder_name(self) -> str:
        return self.components[0].encoder_name

    @property
    def uses_graph_search(self) -> bool:
        return any(component.uses_graph_search for component in self.components)

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {"parts": [component.get_config() for component in self.components]}

    @classmethod
    def from_config(cls, config: dict[str, Any], context: LoadContext) -> Predictor:
        components = [
            find_predictor_class(part).from_config(
                part, context.select_submodule(f"modules_of_parts.{index}")
            )
            for index, part in enumerate(config["parts"])
        ]
        return cls(components, [1.0] * len(components))

    def replace_components(self, components: Sequence[Predictor]) -> Predictor:
        return Ensemble(components, self.weights.tolist())

    def get_decoder(self) -> Decoder | None:
        return self.components[-1].get_decoder()

    def get_entity_vectors(self) -> Tensor:
        return self.components[-1].get_entity_vectors()

    def forward(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        """Return the weighted sum of the components' scores of each triple."""
        scores = [component(head, relation, tail) for component in self.components]
        return torch.stack(scores, dim=-1) @ self.weights

    def build_score_fn(self, side: Side, candidates: Tensor | None = None) -> ScoreFunction:
        first_fn, *other_fns = (component.build_score_fn(side, candidates) for component in self.components)

        def score_queries(anchor: Tensor, relation: Tensor) -> Tensor:
            total = first_fn(anchor, relation).mul_(self.weights[0])
            for score_fn, weight in zip(other_fns, self.weights[1:], strict=True):
                total.addcmul_(score_fn(anchor, relation), weight)
            return total

        return score_queries
