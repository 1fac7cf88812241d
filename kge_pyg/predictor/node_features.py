"""Conversion of the entity features that users pass to one matrix."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kge_pyg.data.graph import KnowledgeGraph
from kge_pyg.data.inputs import group_entities_by_node_type
from kge_pyg.data.pyg_detection import get_pyg_splits, is_hetero_data
from kge_pyg.data.vectors import Vectors
from kge_pyg.errors import InputError, check_choice
from kge_pyg.memory import require_memory
from kge_pyg.ops.checks import describe_value

type Features = str | os.PathLike[str] | Vectors | Tensor | np.ndarray | Mapping[str, Any] | None
"""A file or `Vectors`, matched by name; a matrix with a row for each entity id; or one for each node type."""


def build_feature_matrix(features: Features, graph: KnowledgeGraph, data: Any = None) -> Tensor | None:
    """Return a float32 row for each entity, from `features` or else from the `x` of PyG `data`."""
    if x_dict := collect_type_features(features, data):
        features = _concatenate_type_features(x_dict, data, graph)
    elif features is None and get_pyg_splits(data) and not is_hetero_data(data):
        features = get_pyg_splits(data)[0].x
    if features is None:
        return None
    if isinstance(features, str | os.PathLike):
        features = Vectors.read(features)
    if isinstance(features, Vectors):
        if len(missing_ids := np.flatnonzero(features.find_rows(graph.entities) < 0)):
            examples = "; ".join(map(graph.entities.describe_item, missing_ids[:3]))
            raise InputError(
                f"The features miss {len(missing_ids):,} of the graph's {graph.num_entities:,} entities, "
                f"such as {examples}. Add a row for each, of zeros if nothing is known. The features' "
                f"names include {', '.join(map(repr, features.names[:3]))}."
            )
        return features.aligned(graph.entities)
    matrix = torch.as_tensor(features) if isinstance(features, Tensor | np.ndarray) else None
    if matrix is None or matrix.dim() != 2 or len(matrix) != graph.num_entities or not matrix.size(1):
        raise InputError(
            f"Expected features as a file, Vectors, or a matrix with a row for each of the "
            f"{graph.num_entities:,} entities, got {describe_value(features if matrix is None else matrix)}."
        )
    matrix = matrix.detach().to_dense().float().cpu().contiguous()
    if len(invalid_ids := (~matrix.isfinite()).any(dim=1).nonzero()[:, 0]):
        raise InputError(
            f"The features of {len(invalid_ids):,} entities hold NaN or infinity, such as those of "
            f"{graph.entities.describe_item(int(invalid_ids[0]))}. Impute them, such as by column means."
        )
    return matrix


def convert_to_typed_data(data: Any, graph: KnowledgeGraph) -> Any:
    """Return a `HeteroData` with the node and edge types of `graph`, which was read from `data`."""
    return get_pyg_splits(data)[0] if is_hetero_data(data) else graph.to_hetero_data("valid")


def collect_type_features(features: Features, data: Any) -> dict[str, Tensor]:
    """Return the features by node type, in the order of their columns, or {} if they are not by type."""
    if features is None and is_hetero_data(data):
        features = {name: store.x for name, store in get_pyg_splits(data)[0].node_items() if "x" in store}
    if not isinstance(features, Mapping):
        return {}
    for name, x in features.items():
        if not isinstance(x, Tensor | np.ndarray) or not x.ndim:
            raise InputError(
                f"Expected a matrix as the features of node type {name!r}, got {describe_value(x)}."
            )
    return {name: torch.as_tensor(features[name]) for name in sorted(features)}


def _concatenate_type_features(x_dict: dict[str, Tensor], data: Any, graph: KnowledgeGraph) -> Tensor:
    """Give the features of each node type their own columns."""
    entity_ids = group_entities_by_node_type(convert_to_typed_data(data, graph), graph)
    widths = [x.shape[1:].numel() for x in x_dict.values()]
    byte_count = 4 * graph.num_entities * sum(widths)
    require_memory(byte_count, "The feature matrix", "Use fewer features, and omit one-hot ids.")
    matrix = torch.zeros(graph.num_entities, sum(widths))
    for (name, x), columns in zip(x_dict.items(), matrix.split(widths, dim=1), strict=True):
        check_choice("node type", name, list(entity_ids))
        if len(x) != len(entity_ids[name]):
            raise InputError(
                f"Expected features for the {len(entity_ids[name]):,} nodes of type {name!r}, got "
                f"{describe_value(x)}."
            )
        columns[entity_ids[name]] = x.detach().to_dense().float().cpu().reshape(len(x), columns.size(1))
    return matrix
