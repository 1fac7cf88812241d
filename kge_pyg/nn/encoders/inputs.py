"""The input vectors of a GNN: learned vectors, the user's features, structure, or their sum."""

from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from kge_pyg.errors import InputError
from kge_pyg.nn.encoders.structure import StructureEmbedding
from kge_pyg.nn.entity_table import EntityTable
from kge_pyg.nn.parameters import FetchFn, LoadContext, RowLayout
from kge_pyg.ops.adjacency import Adjacency


class InputEmbedding(torch.nn.Module):
    """Computes the sum of the enabled inputs for each entity.

    Args:
        channels: The size of each output vector; 0 for a GNN that takes no `x`.
        num_relations: The number of relations of the graph.
        learned: The initial values of one learned vector for each entity, [num_entities, channels].
        features: One row for each entity. They are centered, scaled and projected to `channels`.
        structure: Whether to add an embedding of each entity's edge type counts.
        raw_features: Whether to return `features` unchanged, as the only input.
    """

    features: Tensor | None
    centre: Tensor
    scale: Tensor

    def __init__(
        self,
        channels: int,
        num_relations: int,
        *,
        learned: Tensor | None = None,
        features: Tensor | None = None,
        structure: bool = False,
        raw_features: bool = False,
    ) -> None:
        super().__init__()
        self.channels, self.raw_features = channels, raw_features
        self.table = None if learned is None else EntityTable(learned)
        self.structure = StructureEmbedding(num_relations, channels) if structure else None
        self.register_buffer("features", features)
        self.register_buffer("empty", torch.zeros(0), persistent=False)
        if features is not None and not raw_features:
            # Scaling by the range weighs a column of years like a binary one, without amplifying a rare flag.
            ranges = features.amax(dim=0) - features.amin(dim=0)
            scale = ranges.reciprocal().where(ranges > 0, 0)
            rms_norm = (features.var(dim=0, correction=0) * scale.square()).sum().sqrt()
            self.register_buffer("centre", features.mean(dim=0))
            self.register_buffer("scale", scale / rms_norm.clamp(min=1e-12))
            self.project = torch.nn.Linear(features.size(1), channels)
            torch.nn.init.normal_(self.project.weight, std=0.2)

    @property
    def device(self) -> torch.device:
        return self.get_buffer("empty").device

    def get_config(self) -> dict[str, Any]:
        return {"width": self.channels, "as_given": self.raw_features}

    @classmethod
    def from_config(cls, config: dict[str, Any], context: LoadContext) -> Self:
        return cls(
            config["width"],
            context.num_relations,
            learned=context.state.get("table.weight"),
            features=context.state.get("features"),
            structure="structure.roles" in context.state,
            raw_features=config["as_given"],
        )

    def get_row_layouts(self) -> dict[str, RowLayout]:
        layouts = {
            "table.weight": RowLayout("entity"),
            "structure.roles": RowLayout("relation"),
            "features": RowLayout("feature"),
        }
        return {key: layouts[key] for key in self.state_dict() if key in layouts}

    def set_features(self, features: Tensor) -> None:
        """Replace the features by those of another graph's entities."""
        self.features = match_feature_matrix(features, self.get_buffer("features"))

    def forward(self, graph: Adjacency, entities: np.ndarray, fetch: FetchFn) -> Tensor:
        """Return the input vectors of `entities`, [len(entities), channels]."""
        ids, terms = torch.from_numpy(entities).to(self.device), []
        if self.table is not None:
            terms.append(self.table(ids, fetch))
        if self.features is not None:
            rows = self.features.index_select(0, ids)
            terms.append(rows if self.raw_features else self.project(rows.sub_(self.centre).mul_(self.scale)))
        if self.structure is not None:
            terms.append(0.3 * self.structure(graph, entities))
        return sum(terms[1:], terms[0]) if terms else self.get_buffer("empty").view(len(ids), 0)


def match_feature_matrix(features: Tensor, current: Tensor) -> Tensor:
    """Return `features` on the device of `current`, whose number of columns they must have."""
    if features.size(1) != current.size(1):
        raise InputError(
            f"Expected {current.size(1)} features per entity, as in training, got {features.size(1)}."
        )
    return features.to(current)
