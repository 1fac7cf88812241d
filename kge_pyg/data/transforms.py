"""PyG transforms for graphs with typed edges: inverse edges, and the robustness experiments' operations.

The training edges of a `Data` are `train_edge_index`, those of an edge-level `train_mask`, or else all of
`edge_index`. Edge attributes follow their edges, and nodes and relations keep their ids.
"""

from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.transforms import BaseTransform

from kge_pyg.errors import InputError

from .corruption import CorruptionPlan, TripleCorruptor, check_fraction
from .from_pyg import convert_pyg_splits
from .pyg_edges import read_edge_masks, read_edges

_HELD_OUT_PREFIXES = ("valid_edge", "val_edge", "test_edge")


class AddInverseEdges(BaseTransform):
    """Adds each edge (h, r, t) of `edge_index` again as (t, r + num_relations, h), for message passing.

    Use it instead of `ToUndirected`, which sums the relation ids of parallel edges. The encoder then needs
    twice as many relations. Edge attributes are repeated. `num_relations` and split attributes such as
    `test_edge_index` are unchanged.

    >>> data = Data(edge_index=torch.tensor([[0], [1]]), edge_type=torch.tensor([2]), num_nodes=2)
    >>> AddInverseEdges(num_relations=3)(data).edge_type.tolist()
    [2, 5]

    Args:
        num_relations: By default `data.num_relations`, or else the maximum edge type plus one.
    """

    def __init__(self, num_relations: int | None = None) -> None:
        self.num_relations = num_relations

    def forward(self, data: Data) -> Data:
        if not isinstance(data, Data) or "edge_index" not in data:
            raise InputError(
                "AddInverseEdges needs a Data with an edge_index. For HeteroData, use ToUndirected."
            )
        edge_index = data.edge_index
        edge_type = data.edge_type if "edge_type" in data else edge_index.new_zeros(edge_index.size(1))
        min_relations = int(edge_type.max()) + 1 if len(edge_type) else 1
        num_relations = self.num_relations or getattr(data, "num_relations", min_relations)
        if num_relations < min_relations:
            raise InputError(
                f"An edge has type {min_relations - 1}, but num_relations is {num_relations}. "
                "Add inverses once."
            )
        for key in data.edge_attrs():
            is_split_key = key.startswith(("train_edge", *_HELD_OUT_PREFIXES))
            if not is_split_key and not key.endswith(("_index", "_type", "edge_label")):
                values = data[key]
                data[key] = torch.cat([values, values]) if torch.is_tensor(values) else [*values, *values]
        data.edge_index = torch.cat([edge_index, edge_index.flip(0)], dim=1)
        data.edge_type = torch.cat([edge_type, edge_type + num_relations])
        return data

    def __repr__(self) -> str:
        return f"AddInverseEdges(num_relations={self.num_relations})"


class _CorruptionTransform(BaseTransform):
    def __init__(self, share: float, seed: int = 0) -> None:
        self.share, self.seed = check_fraction("share", share), seed

    def forward(self, data: Data) -> Data:
        if not isinstance(data, Data):
            raise InputError(
                f"{type(self).__name__} needs a Data. Convert HeteroData with "
                "KnowledgeGraph.from_pyg(data).to_data()."
            )
        if unsupported := [key for key in data.to_dict() if key.endswith(("label_index", "pos_edge_index"))]:
            raise InputError(
                f"{type(self).__name__} cannot update {unsupported[0]}. Apply it before "
                "splitting, or to KnowledgeGraph.from_pyg(train, valid, test).to_data()."
            )
        graph = convert_pyg_splits(data)
        data.num_nodes, data.num_relations = graph.num_entities, graph.num_relations
        prefix = "train_edge" if "train_edge_index" in data else "edge"
        triples = _read_triples(data, prefix)
        masks = read_edge_masks(data, len(triples)) if prefix == "edge" else {}
        train_rows = np.flatnonzero(masks["train"]) if masks else np.arange(len(triples))
        corruptor = TripleCorruptor(
            triples[train_rows], graph.get_all_triples(), graph.num_entities, graph.num_relations, self.seed
        )
        self._update_edges(data, corruptor, prefix, train_rows, graph.splits["test"][:, 1])
        return data

    @abstractmethod
    def _update_edges(
        self,
        data: Data,
        corruptor: TripleCorruptor,
        prefix: str,
        rows: np.ndarray,
        test_relations: np.ndarray,
    ) -> None:
        """Change `data` in place. Its training edges are the `rows` of `{prefix}_index`."""

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{name}={value}' for name, value in vars(self).items())})"


class _PlannedTransform(_CorruptionTransform):
    @abstractmethod
    def _create_plan(self, corruptor: TripleCorruptor) -> CorruptionPlan: ...

    def _update_edges(
        self,
        data: Data,
        corruptor: TripleCorruptor,
        prefix: str,
        rows: np.ndarray,
        test_relations: np.ndarray,
    ) -> None:
        kept_rows, kept_triples = corruptor.apply_plan(self._create_plan(corruptor))
        triples = _read_triples(data, prefix)
        is_kept = np.ones(len(triples), dtype=bool)
        is_kept[rows] = False
        is_kept[rows[kept_rows]] = True
        triples[rows[kept_rows]] = kept_triples
        _replace_training_edges(data, prefix, is_kept, triples)


class RemoveTriples(_PlannedTransform):
    """Removes random training edges, but never the last one of an entity or a relation.

    >>> data = Data(edge_index=torch.cartesian_prod(torch.arange(10), torch.arange(10)).T, num_nodes=10)
    >>> RemoveTriples(0.75)(data).num_edges
    25

    Args:
        share: The fraction of the training edges to remove.
        seed: Seed of the selection.
    """

    def _create_plan(self, corruptor: TripleCorruptor) -> CorruptionPlan:
        return corruptor.plan_removal(self.share)


class RemoveRelations(_CorruptionTransform):
    """Removes whole relations from every split.

    Args:
        share: The approximate fraction of the training edges to remove.
        seed: Seed of the selection.
    """

    def _update_edges(
        self,
        data: Data,
        corruptor: TripleCorruptor,
        prefix: str,
        rows: np.ndarray,
        test_relations: np.ndarray,
    ) -> None:
        is_kept = corruptor.select_relations(self.share, test_relations)
        triples = _read_triples(data, prefix)
        for held_out_prefix in _HELD_OUT_PREFIXES:
            if f"{held_out_prefix}_index" in data:
                held_out = _read_triples(data, held_out_prefix)
                _replace_edges(data, held_out_prefix, np.flatnonzero(is_kept[held_out[:, 1]]), held_out)
        _replace_training_edges(data, prefix, is_kept[triples[:, 1]], triples)


class CorruptTriples(_PlannedTransform):
    """Replaces the head, relation or tail of random training edges. No result is a true edge.

    Args:
        share: The fraction of the training edges to corrupt.
        seed: Seed of the selection and the replacements.
    """

    def _create_plan(self, corruptor: TripleCorruptor) -> CorruptionPlan:
        return corruptor.plan_corruption(self.share)


class AddBackNoisyTriples(_PlannedTransform):
    """Removes training edges, then adds some of them back with noise.

    Args:
        start: The fraction of the training edges to keep.
        added: The fraction of the training edges to add back.
        noise: The fraction of the added edges to corrupt.
        seed: Seed of the selection and the replacements.
    """

    def __init__(self, start: float, added: float, noise: float, seed: int = 0) -> None:
        self.start, self.added = check_fraction("start", start), check_fraction("added", added)
        if self.start + self.added > 1 + 1e-9:
            raise InputError(f"Expected 'start' and 'added' to sum to at most 1, got {start} and {added}.")
        self.noise, self.seed = check_fraction("noise", noise), seed

    def _create_plan(self, corruptor: TripleCorruptor) -> CorruptionPlan:
        return corruptor.plan_trade_off(self.start, self.added, self.noise)


def _read_triples(data: Data, prefix: str) -> np.ndarray:
    edges = read_edges(data, prefix)
    if edges is None:
        raise InputError(f"Expected training edges in {prefix}_index, but the data has none.")
    return edges.triples


def _replace_training_edges(data: Data, prefix: str, is_kept: np.ndarray, triples: np.ndarray) -> None:
    """Update `edge_index` together with `train_edge_index`, so that no message crosses a removed edge."""
    rows = np.flatnonzero(is_kept)
    if prefix != "edge" and "edge_index" in data:
        original, messages = _read_triples(data, prefix), _read_triples(data, "edge")
        offset = int(messages[-1, 1] - original[-1, 1]) if len(messages) and len(original) else 0
        if np.array_equal(messages, original):
            _replace_edges(data, "edge", rows, triples)
        elif np.array_equal(messages, _append_inverses(original, offset)):
            message_rows = np.concatenate([rows, rows + len(original)])
            _replace_edges(data, "edge", message_rows, _append_inverses(triples, offset))
        else:
            raise InputError(
                "Expected edge_index to hold the edges of train_edge_index, with or without their inverses. "
                "Apply this transform first, or to KnowledgeGraph.from_pyg(data).to_data()."
            )
    _replace_edges(data, prefix, rows, triples)


def _append_inverses(triples: np.ndarray, relation_offset: int) -> np.ndarray:
    return np.concatenate([triples, triples[:, ::-1] + [0, relation_offset, 0]])


def _replace_edges(data: Data, prefix: str, rows: np.ndarray, triples: np.ndarray) -> None:
    """Set the edges of `prefix` to these `rows` of `triples`, and select the rows of their attributes."""
    edge_index = data[f"{prefix}_index"]
    keys = [key for key in data.to_dict() if key.startswith(f"{prefix}_")]
    if prefix == "edge":
        if read_edge_masks(data, len(triples)):
            keys += [key for key in data.to_dict() if key.endswith("_mask")]
        keys += [key for key in data.edge_attrs() if not key.startswith(("train_edge_", *_HELD_OUT_PREFIXES))]
    for key in dict.fromkeys(keys):
        values: Any = data[key]
        if not key.endswith("_index") and _get_length(values) == len(triples):
            data[key] = [values[row] for row in rows] if isinstance(values, list | tuple) else values[rows]
    data[f"{prefix}_index"] = torch.from_numpy(triples[rows, ::2].T.copy()).to(edge_index)
    if f"{prefix}_type" in data:
        data[f"{prefix}_type"] = torch.from_numpy(triples[rows, 1]).to(data[f"{prefix}_type"])


def _get_length(values: Any) -> int | None:
    return len(values) if isinstance(values, list | tuple) or getattr(values, "shape", None) else None
