"""Entity vectors from a GNN over the training graph."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from kge_pyg.errors import InputError
from kge_pyg.nn.encoder import ENCODERS
from kge_pyg.nn.encoders.gnn import GNNEncoder
from kge_pyg.nn.encoders.inputs import InputEmbedding
from kge_pyg.nn.entity_table import EntityEncoder
from kge_pyg.nn.parameters import (
    FetchFn,
    LoadContext,
    RowLayout,
    SparseTable,
    add_key_prefix,
    fetch_rows,
    infer_row_layouts,
)
from kge_pyg.ops.adjacency import Adjacency
from kge_pyg.ops.checks import describe_value
from kge_pyg.ops.messages import MessageEdges
from kge_pyg.ops.neighbor_sampling import IncomingEdges, Neighborhood, sample_neighborhood

MODULE_ERRORS = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)
"""The exceptions with which a user's module rejects inputs of an unexpected type or size."""


class GraphEncoder(EntityEncoder):
    """Runs `gnn` on `inputs`, with every triple as an edge in both directions.

    Args:
        adjacency: The edges that carry messages.
        inputs: Computes the `x` of `gnn`.
        gnn: A module whose `forward` takes some of `x`, `edge_index` and `edge_type`.
        out_channels: The size of each entity vector.
        residual: Whether the result is the input plus a linear map of the GNN's output.
        num_neighbors: The maximum number of edges sampled for a node at each hop in training. If it is
            empty, messages pass over the whole graph.
    """

    adjacency: Adjacency

    def __init__(
        self,
        adjacency: Adjacency,
        inputs: InputEmbedding,
        gnn: Any,
        out_channels: int,
        *,
        residual: bool,
        num_neighbors: Sequence[int] = (),
    ) -> None:
        super().__init__()
        self.inputs, self.gnn = inputs, gnn
        self.out_channels, self.num_neighbors = out_channels, list(num_neighbors)
        # The output projection. Its name is a stored key.
        self.widen = torch.nn.Linear(gnn.out_channels, out_channels, bias=False) if residual else None
        if self.widen is not None:
            torch.nn.init.zeros_(self.widen.weight)
        self.adjacency, self.num_entities = adjacency, adjacency.num_entities
        self._is_registered = type(gnn) in ENCODERS.values()
        self.name = gnn.name if self._is_registered else type(gnn).__name__
        self.is_inductive = inputs.table is None and inputs.channels > 0
        self._cache: tuple[list[tuple[int, int]], Tensor] | None = None

    def get_config(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "arguments": self.gnn.arguments if self._is_registered else None,
            "inputs": self.inputs.get_config(),
            "residual": self.widen is not None,
            "fanouts": self.num_neighbors,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], context: LoadContext, out_channels: int) -> Self:
        """Build the encoder that `config` describes, ready for `load_state_dict(context.state)`."""
        name = config["name"]
        if config["arguments"] is None:
            gnn = context.require_module(name)
        elif name in ENCODERS:
            gnn = ENCODERS[name](**config["arguments"])
        else:
            raise InputError(
                f"This model needs the encoder {name}. In Python, import its class before loading."
            )
        inputs = InputEmbedding.from_config(config["inputs"], context.select_submodule("inputs"))
        adjacency = Adjacency(context.triples, context.num_entities, context.num_relations)
        return cls(
            adjacency, inputs, gnn, out_channels, residual=config["residual"], num_neighbors=config["fanouts"]
        )

    def get_sparse_tables(self) -> list[SparseTable]:
        return [] if self.inputs.table is None else self.inputs.table.get_sparse_tables()

    def get_row_layouts(self) -> dict[str, RowLayout]:
        layouts = add_key_prefix("inputs", self.inputs.get_row_layouts())
        return layouts | add_key_prefix("gnn", infer_row_layouts(self.gnn))

    def get_features(self) -> Tensor | None:
        return self.inputs.features

    def set_features(self, features: Tensor) -> None:
        self.inputs.set_features(features)

    def set_graph(self, triples: Tensor, num_entities: int) -> None:
        self.adjacency = Adjacency(triples, num_entities, self.adjacency.num_relations)
        self.num_entities, self._cache = num_entities, None

    def train(self, mode: bool = True) -> Self:
        if mode:
            self._cache = None
        return super().train(mode)

    def forward(
        self, ids: Tensor | None, fetch: FetchFn = fetch_rows, penalty_counts: Tensor | float = 0.0
    ) -> Tensor:
        """Return the vectors of `ids`, or of all entities. In inference, those of all entities are cached."""
        if ids is not None:
            unique_ids, inverse = ids.unique(return_inverse=True)
            # bfloat16 loses precision in a hub's sum, and oneDNN would cache a kernel for each sample size.
            with torch.autocast(ids.device.type, enabled=False):
                return fetch(self._encode_entities(unique_ids, fetch), inverse, penalty_counts)
        if self.training or torch.is_grad_enabled():
            return self._encode_entities(None, fetch)
        versions = [(tensor.data_ptr(), tensor._version) for tensor in (*self.parameters(), *self.buffers())]
        if self._cache is None or self._cache[0] != versions:
            self._cache = (versions, self._encode_entities(None, fetch))
        return self._cache[1]

    @torch.no_grad()
    def infer_out_channels(self) -> None:
        """Set `out_channels` from one call of `gnn`, which also initializes its lazy layers."""
        self.out_channels = self.eval()(torch.zeros(1, dtype=torch.long, device=self.inputs.device)).size(1)

    def _encode_entities(self, ids: Tensor | None, fetch: FetchFn) -> Tensor:
        nodes, layer_edges = self._select_subgraph(None if ids is None else ids.cpu().numpy())
        if ids is not None and self.num_neighbors:
            ids = torch.arange(len(ids), device=self.inputs.device)
        x, z = self._run_gnn(nodes, layer_edges, fetch)
        if ids is not None:
            x, z = x.index_select(0, ids) if self.widen else x, z.index_select(0, ids)
        return z if self.widen is None else x + self.widen(z.tanh())

    def _run_gnn(
        self, nodes: np.ndarray, layer_edges: list[MessageEdges], fetch: FetchFn
    ) -> tuple[Tensor, Tensor]:
        """Return the input and the output of `gnn` for the entities `nodes`."""
        graph = self.adjacency
        x = self.inputs(graph, nodes, fetch)
        if not (isinstance(self.gnn, GNNEncoder) and self.gnn.num_relations in (0, graph.num_relations)):
            return x, self._call_forward(x, layer_edges[0])
        if not self.gnn.num_relations:
            layer_edges = [
                replace(edges, edge_type=torch.zeros_like(edges.edge_type)) for edges in layer_edges
            ]
        degree = torch.from_numpy(graph.degree[nodes]).to(x.device)
        return x, self.gnn.propagate_messages(x, [replace(edges, degree=degree) for edges in layer_edges])

    def _select_subgraph(self, seeds: np.ndarray | None) -> tuple[np.ndarray, list[MessageEdges]]:
        """Return the nodes and each layer's edges: a sample around `seeds`, or the whole graph."""
        if seeds is not None and self.num_neighbors:
            return self._sample_subgraph(seeds)
        graph = self.adjacency
        mask = slice(None) if graph.is_visible.all() else graph.is_visible
        edges = self._build_edges(
            graph.neighbor[mask], graph.source[mask], graph.edge_type[mask], graph.num_entities
        )
        layer_count = self.gnn.num_layers if isinstance(self.gnn, GNNEncoder) else 1
        return np.arange(graph.num_entities), [edges] * layer_count

    def _sample_subgraph(self, seeds: np.ndarray) -> tuple[np.ndarray, list[MessageEdges]]:
        """Return the sampled nodes and each layer's edges. Later layers update fewer hops."""
        graph = self.adjacency
        sample = self._sample_neighborhood(seeds)
        layer_edges = []
        for hop_count in range(len(self.num_neighbors), 0, -1):
            edges = np.concatenate(sample.edges[0][:hop_count], axis=1)
            source, target, edge_id = edges[:, graph.is_visible[edges[2]]]
            target_count = sum(map(len, sample.nodes[None][:hop_count]))
            layer_edges.append(self._build_edges(source, target, graph.edge_type[edge_id], target_count))
        return np.concatenate(sample.nodes[None]), layer_edges

    def _sample_neighborhood(self, seeds: np.ndarray) -> Neighborhood:
        """Return a sample with one edge set, whose edge ids are those of `adjacency`."""
        graph = self.adjacency
        incoming = IncomingEdges(graph.indptr, graph.neighbor, self.num_neighbors)
        return sample_neighborhood([incoming], {None: seeds}, {None: graph.num_entities})

    def _build_edges(
        self, source: np.ndarray, target: np.ndarray, reverse_type: np.ndarray, target_count: int
    ) -> MessageEdges:
        edge_type = self.adjacency.invert_edge_types(np.arange(2 * self.adjacency.num_relations))[
            reverse_type
        ]
        return MessageEdges.from_arrays((source, edge_type, target), target_count, self.inputs.device)

    def _call_forward(self, x: Tensor, edges: MessageEdges) -> Tensor:
        """Call a module that takes PyG's arguments."""
        num_relations, class_name = self.adjacency.num_relations, type(self.gnn).__name__
        declared_counts = {getattr(module, "num_relations", None) or 0 for module in self.gnn.modules()} - {0}
        type_count = min(declared_counts, default=2 * num_relations)
        if type_count < num_relations:
            raise InputError(
                f"{class_name} is built for {type_count} relations, but the graph has {num_relations}."
            )
        # With too few types for both directions, PyG's RGCNConv would silently drop the reverse edges.
        edge_type = edges.edge_type % num_relations if type_count < 2 * num_relations else edges.edge_type
        inputs = {"x": x, "edge_index": torch.stack([edges.source, edges.target]), "edge_type": edge_type}
        try:
            z = self.gnn(**{name: inputs[role] for role, name in map_forward_parameters(self.gnn).items()})
        except MODULE_ERRORS as error:
            raise InputError(
                f"{class_name} failed on 'x' of shape {list(x.shape)}: {error}. If it takes dicts by type, "
                "name its parameters x_dict and edge_index_dict."
            ) from error
        if not isinstance(z, Tensor) or z.dim() != 2 or len(z) != len(x):
            raise InputError(
                f"Expected {class_name} to give a vector for each of {len(x)} nodes, got {describe_value(z)}."
            )
        return z


def map_forward_parameters(gnn: torch.nn.Module) -> dict[str, str]:
    """Map `x`, `edge_index` and `edge_type` to the parameters of `gnn.forward` that receive them.

    Required parameters are filled in that order, whatever their names. An optional one receives edge types
    only under the name `edge_type`: the third parameter of PyG's `GraphSAGE` is an edge weight.
    """
    parameters = inspect.signature(gnn.forward).parameters
    roles = ("x", "edge_index", "edge_type")
    names = {role: role for role in roles if role in parameters}
    required_names = [
        name
        for name, item in parameters.items()
        if item.default is item.empty and item.kind is item.POSITIONAL_OR_KEYWORD and name not in roles
    ]
    names |= dict(zip((role for role in roles if role not in names), required_names, strict=False))
    if not names:
        raise InputError(
            f"Expected {type(gnn).__name__}.forward to take (x, edge_index), and optionally edge_type."
        )
    return names
