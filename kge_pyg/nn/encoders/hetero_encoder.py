"""Entity vectors from a user's GNN that takes `x_dict` and `edge_index_dict`."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from kge_pyg.errors import InputError
from kge_pyg.nn.encoders.graph_encoder import MODULE_ERRORS, GraphEncoder
from kge_pyg.nn.encoders.inputs import InputEmbedding, match_feature_matrix
from kge_pyg.nn.parameters import FetchFn, LoadContext, RowLayout, fetch_rows
from kge_pyg.ops.adjacency import Adjacency
from kge_pyg.ops.checks import describe_value
from kge_pyg.ops.messages import MessageEdges
from kge_pyg.ops.neighbor_sampling import IncomingEdges, Neighborhood, sample_neighborhood
from kge_pyg.ops.ranges import build_indptr

type EdgeType = tuple[str, str, str]


@dataclass
class NodeType:
    """One key of `x_dict`.

    Args:
        name: The key.
        entity_type: The type of its entities in the graph, or "" if they have none.
        shape: The shape of one node's input.
        first_column: The index of its first column in the feature matrix, or None if it has no features.
        is_integer: Whether its features are ids, which the module embeds.
        is_bypassed: Whether the module returns no vectors for it, so that a linear map of its input is used.
    """

    name: str
    entity_type: str
    shape: list[int]
    first_column: int | None = None
    is_integer: bool = False
    is_bypassed: bool = False


def takes_node_inputs(gnn: torch.nn.Module) -> bool:
    """Return whether `gnn.forward` takes `x_dict`, as opposed to only `edge_index_dict`."""
    return not next(iter(inspect.signature(gnn.forward).parameters), "").startswith("edge")


@contextmanager
def use_split_products(gnn: torch.nn.Module) -> Iterator[None]:
    """Replace the fallback of PyG's `HeteroLinear`, which HGT uses, by an equal one within the context.

    PyG's slices its input and output for each type, so its backward pass costs types x rows.
    """
    from torch_geometric.nn import HeteroLinear  # Table models do not import PyG.

    layers = [module for module in gnn.modules() if type(module) is HeteroLinear]
    for layer in layers:
        vars(layer)["forward_naive"] = partial(_multiply_segments, layer)
    try:
        yield
    finally:
        for layer in layers:
            del vars(layer)["forward_naive"]


def _multiply_segments(layer: Any, x: Tensor, type_ptr: Tensor) -> Tensor:
    segments = x.split(type_ptr.diff().tolist())
    return torch.cat([rows @ weight for rows, weight in zip(segments, layer.weight.unbind(), strict=True)])


class HeteroGraphEncoder(GraphEncoder):
    """Runs `gnn` on the graph's nodes and edges, grouped by type.

    Args:
        adjacency, gnn, out_channels, num_neighbors: As for `GraphEncoder`.
        inputs: Computes the input of the node types without features.
        node_types: The keys of `x_dict`.
        edge_types: The keys of `edge_index_dict`, each with the edge types of `adjacency` that it holds.
        features: One row for each entity, with separate columns for each node type.
    """

    features: Tensor | None
    node_type_ids: Tensor

    def __init__(
        self,
        adjacency: Adjacency,
        inputs: InputEmbedding,
        gnn: torch.nn.Module,
        out_channels: int,
        *,
        node_types: Sequence[NodeType],
        edge_types: Mapping[EdgeType, list[int]],
        features: Tensor | None,
        num_neighbors: Sequence[int] = (),
    ) -> None:
        super().__init__(adjacency, inputs, gnn, out_channels, residual=False, num_neighbors=num_neighbors)
        self.node_types, self.edge_types = list(node_types), dict(edge_types)
        self.register_buffer("features", features)
        self.register_buffer("node_type_ids", torch.zeros(self.num_entities, dtype=torch.long))
        self._edges_by_type: list[tuple[IncomingEdges, np.ndarray]] = []
        self._build_bypasses()
        if isinstance(gnn, torch.fx.GraphModule):
            self.name = "to_hetero"
        has_node_table = inputs.table is not None or any(item.is_integer for item in node_types)
        self.is_inductive = takes_node_inputs(gnn) and not has_node_table

    def get_config(self) -> dict[str, Any]:
        return super().get_config() | {
            "node_types": list(map(asdict, self.node_types)),
            "edge_types": list(self.edge_types.items()),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], context: LoadContext, out_channels: int) -> Self:
        gnn = context.require_module(config["name"])
        return cls(
            Adjacency(context.triples, context.num_entities, context.num_relations),
            InputEmbedding.from_config(config["inputs"], context.select_submodule("inputs")),
            gnn,
            out_channels,
            node_types=[NodeType(**fields) for fields in config["node_types"]],
            edge_types={tuple(key): ids for key, ids in config["edge_types"]},
            features=context.state.get("features"),
            num_neighbors=config["fanouts"],
        )

    def get_row_layouts(self) -> dict[str, RowLayout]:
        data_keys = ("node_type_ids",) if self.features is None else ("node_type_ids", "features")
        return super().get_row_layouts() | dict.fromkeys(data_keys, RowLayout("feature"))

    def get_features(self) -> Tensor | None:
        return self.features

    def set_features(self, features: Tensor) -> None:
        self.features = match_feature_matrix(features, self.get_buffer("features"))

    def set_graph(self, triples: Tensor, num_entities: int) -> None:
        super().set_graph(triples, num_entities)
        self._edges_by_type = []

    def set_entity_types(self, types: Sequence[str | None] | None) -> None:
        indices = {item.entity_type: index for index, item in enumerate(self.node_types)}
        names = [name or "" for name in types or [None] * self.num_entities]
        if unknown_names := set(names) - indices.keys():
            raise InputError(f"Expected entities of the types {list(indices)}, got {sorted(unknown_names)}.")
        self.node_type_ids = self.node_type_ids.new_tensor([indices[name] for name in names])

    @torch.no_grad()
    def infer_out_channels(self) -> None:
        """Also find the node types for which the module has no output: those that receive no messages."""
        self.eval()
        nodes, layer_edges = self._select_subgraph(np.zeros(1, np.int64))
        x_dict, z_dict, _ = self._call_module(nodes, layer_edges[0], fetch_rows)
        outputs = [z for z in z_dict.values() if isinstance(z, Tensor) and z.dim() == 2]
        self.out_channels = outputs[0].size(1) if outputs else 0
        for item in self.node_types:
            is_projectable = bool(outputs) and len(item.shape) == 1 and x_dict[item.name].is_floating_point()
            item.is_bypassed = z_dict.get(item.name) is None and is_projectable and item.shape[0] > 0
        self._build_bypasses()
        self._collect_outputs(x_dict, z_dict)

    def _build_bypasses(self) -> None:
        self.bypasses = torch.nn.ModuleDict(
            {
                str(index): torch.nn.Linear(item.shape[0], self.out_channels, device=self.inputs.device)
                for index, item in enumerate(self.node_types)
                if item.is_bypassed
            }
        )

    def _sample_neighborhood(self, seeds: np.ndarray) -> Neighborhood:
        """Sample each edge type separately, as PyG does: a layer expects to see a node's rare types too."""
        graph = self.adjacency
        if not self._edges_by_type:
            message_types = graph.invert_edge_types(graph.edge_type)
            for index in sorted({index for ids in self.edge_types.values() for index in ids}):
                edge_ids = np.flatnonzero(message_types == index)
                indptr = build_indptr(graph.source[edge_ids], graph.num_entities)
                incoming = IncomingEdges(indptr, graph.neighbor[edge_ids], self.num_neighbors)
                self._edges_by_type.append((incoming, edge_ids))
        edge_sets, id_maps = zip(*self._edges_by_type, strict=True)
        sample = sample_neighborhood(edge_sets, {None: seeds}, {None: graph.num_entities})
        for hops, edge_ids in zip(sample.edges, id_maps, strict=True):
            for edges in hops:
                edges[2] = edge_ids[edges[2]]
        return Neighborhood(sample.nodes, [[np.hstack(parts) for parts in zip(*sample.edges, strict=True)]])

    def _run_gnn(
        self, nodes: np.ndarray, layer_edges: list[MessageEdges], fetch: FetchFn
    ) -> tuple[Tensor, Tensor]:
        x_dict, z_dict, row_indices = self._call_module(nodes, layer_edges[0], fetch)
        z = self._collect_outputs(x_dict, z_dict).index_select(0, row_indices)
        return z, z  # The input is used only by a residual encoder.

    def _call_module(
        self, nodes: np.ndarray, edges: MessageEdges, fetch: FetchFn
    ) -> tuple[dict[str, Tensor], Mapping[str, Any], Tensor]:
        """Return the inputs and outputs by type, and the row of each of `nodes` in their concatenation."""
        ids = torch.from_numpy(nodes).to(self.node_type_ids.device)
        type_ids = self.node_type_ids[ids]
        order, node_counts = type_ids.argsort(stable=True), type_ids.bincount(minlength=len(self.node_types))
        row_indices = order.argsort()
        x_dict = {
            item.name: self._compute_inputs(item, members, fetch)
            for item, members in zip(self.node_types, ids[order].split(node_counts.tolist()), strict=True)
        }
        local_ids = row_indices - (node_counts.cumsum(0) - node_counts)[type_ids]
        arguments = (dict(x_dict), self._group_edges(edges, type_ids, local_ids))  # A module may alter them.
        try:
            with use_split_products(self.gnn):
                z_dict = self.gnn(*arguments[not takes_node_inputs(self.gnn) :])
        except MODULE_ERRORS as error:
            shapes = {name: list(x.shape) for name, x in x_dict.items()}
            raise InputError(
                f"{self.name} failed with {type(error).__name__}: {error}. Its x_dict had the shapes "
                f"{shapes}, and its edge_index_dict the keys {list(self.edge_types)}. Build it for these "
                "types and sizes."
            ) from error
        if not isinstance(z_dict, Mapping):
            raise InputError(
                f"Expected {self.name} to return a dict by node type, got {describe_value(z_dict)}."
            )
        return x_dict, z_dict, row_indices

    def _compute_inputs(self, item: NodeType, ids: Tensor, fetch: FetchFn) -> Tensor:
        if item.first_column is None or self.features is None:
            return self.inputs(self.adjacency, ids.cpu().numpy(), fetch)[:, : item.shape[0]]
        columns = self.features.narrow(1, item.first_column, torch.Size(item.shape).numel())
        x = columns.index_select(0, ids).view(len(ids), *item.shape)
        return x.long() if item.is_integer else x

    def _group_edges(
        self, edges: MessageEdges, type_ids: Tensor, local_ids: Tensor
    ) -> dict[EdgeType, Tensor]:
        """Return `edge_index_dict`. An edge that belongs to none of `edge_types` is dropped."""
        indices, count = (
            {item.name: index for index, item in enumerate(self.node_types)},
            len(self.node_types),
        )

        def combine_ids(edge_type: Any, source_type: Any, target_type: Any) -> Any:
            return (edge_type * count + source_type) * count + target_type

        keys = combine_ids(edges.edge_type, type_ids[edges.source], type_ids[edges.target])
        sorted_keys, order = keys.sort(stable=True)
        unique_keys, edge_counts = sorted_keys.unique_consecutive(return_counts=True)
        edge_index = local_ids[torch.stack([edges.source, edges.target])[:, order]]
        groups = dict(zip(unique_keys.tolist(), edge_index.split(edge_counts.tolist(), dim=1), strict=True))
        edge_index_dict = {}
        for edge_type, ids in self.edge_types.items():
            own_keys = (combine_ids(index, indices[edge_type[0]], indices[edge_type[2]]) for index in ids)
            parts = [groups.get(key, edge_index[:, :0]) for key in own_keys]
            edge_index_dict[edge_type] = torch.cat(parts, dim=1)
        return edge_index_dict

    def _collect_outputs(self, x_dict: Mapping[str, Tensor], z_dict: Mapping[str, Any]) -> Tensor:
        """Return the vectors of all node types, concatenated."""
        outputs = []
        for index, item in enumerate(self.node_types):
            x = x_dict[item.name]
            z = self.bypasses[str(index)](x) if item.is_bypassed else z_dict.get(item.name)
            if not isinstance(z, Tensor) or z.shape != (len(x), self.out_channels):
                advice = " If it holds its own node table, pass neighbours=-1." if self.num_neighbors else ""
                raise InputError(
                    f"Expected {self.name} to return a vector for each of the {len(x)} nodes of type "
                    f"{item.name!r}, of one size for all types, got {describe_value(z)}.{advice}"
                )
            outputs.append(z)
        return torch.cat(outputs)
