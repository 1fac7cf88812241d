"""The factory of a decoder on a user's heterogeneous GNN."""

from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from kge_pyg.data.from_pyg import index_edge_types
from kge_pyg.data.pyg_detection import is_hetero_data
from kge_pyg.errors import InputError, format_option
from kge_pyg.nn.encoders.hetero_encoder import EdgeType, HeteroGraphEncoder, NodeType, takes_node_inputs
from kge_pyg.nn.encoders.inputs import InputEmbedding
from kge_pyg.ops.adjacency import Adjacency
from kge_pyg.predictor.encoder_factories import GNNModuleFactory
from kge_pyg.predictor.hetero_modules import count_layers, find_declared_edge_types, infer_in_channels
from kge_pyg.predictor.node_features import convert_to_typed_data
from kge_pyg.training.recipes import round_value
from kge_pyg.training.settings import Settings

_MAX_FULL_GRAPH_ROWS = 100_000


@dataclass
class HeteroModuleFactory(GNNModuleFactory):
    """A node type's input is its features as given. Types without features get the other kinds of input.

    Args:
        data: The source of `graph`.
        x_dict: The features by node type, if `options.features` was concatenated from them.
    """

    data: Any = None
    x_dict: dict[str, Tensor] = field(default_factory=dict)

    @cached_property
    def _typed_data(self) -> Any:
        return convert_to_typed_data(self.data, self.graph)

    @cached_property
    def _entity_types(self) -> dict[str, str]:
        """The entity type of each node type. `HeteroData` may have edges of a node type without a store."""
        names = {name: store.get("type_name", name) for name, store in self._typed_data.node_items()}
        return {name: name for key in self._typed_data.edge_types for name in key[::2]} | names

    def _adapt_defaults(self, settings: Settings) -> Settings:
        # These layers average over edge types and attenuate their input, so a table's defaults underfit.
        settings = replace(
            settings,
            layers=count_layers(self._gnn, list(self._edge_types)) or settings.layers,
            lr=0.8,
            relation_lr=min(0.3, round_value(3 * settings.relation_lr)),
            shared_lr=0.01,
            n3=min(0.01, settings.n3),
            dropout=settings.dropout / 2,
        )
        # A layer transforms a node once for each of its edge types, so the whole graph is costly sooner.
        node_counts = Counter(self.graph.entities.types or [None] * self.graph.num_entities)
        row_count = sum(node_counts[self._entity_types[key[0]] or None] for key in self._edge_types)
        if settings.neighbours < 0 and settings.loss != "square" and row_count > _MAX_FULL_GRAPH_ROWS:
            return replace(settings, neighbours=3, edge_dropout=0.0)
        return settings

    def _takes_inputs(self) -> bool:
        return takes_node_inputs(self._gnn)

    def _resolve_input_kinds(self, requested: str | None) -> list[str]:
        missing_types = [name for name in self._entity_types if self.x_dict and name not in self.x_dict]
        if requested is None and missing_types:
            requested = "structure+features" if self.options.inductive else "learned+features"
        kinds = super()._resolve_input_kinds(requested)
        if kinds == ["features"] and missing_types:
            raise InputError(
                f"The node types {missing_types} have no features. Add learned or structure to "
                f"{format_option('inputs')}."
            )
        return kinds

    def _create_gnn_encoder(self) -> HeteroGraphEncoder:
        graph, settings, kinds = self.graph, self.settings, self.settings.inputs.split("+")
        node_types = [self._describe_node_type(name) for name in self._entity_types]
        channels = max((item.shape[0] for item in node_types if item.first_column is None), default=0)
        learned = None
        if channels and "learned" in kinds:
            learned = torch.randn(graph.num_entities, channels) * settings.init_scale
        has_structure = channels > 0 and "structure" in kinds
        encoder = HeteroGraphEncoder(
            Adjacency(graph.train, graph.num_entities, graph.num_relations),
            InputEmbedding(channels, graph.num_relations, learned=learned, structure=has_structure),
            self._gnn,
            settings.dim,
            node_types=node_types,
            edge_types=self._edge_types,
            features=self.options.features if "features" in kinds else None,
            num_neighbors=self._list_neighbor_counts(),
        )
        encoder.set_entity_types(graph.entities.types)
        return encoder.to(next((weight.device for weight in self._gnn.parameters()), "cpu"))

    @cached_property
    def _edge_types(self) -> dict[EdgeType, list[int]]:
        """The edge types to pass, each with the edge types of `Adjacency` that it holds."""
        data, num_relations = self._typed_data, self.graph.num_relations
        relation_ids = index_edge_types(data, data.edge_types)[1]
        reverse_types = {key: (key[2], f"rev_{key[1]}", key[0]) for key in relation_ids}
        declared_types = find_declared_edge_types(self._gnn, [*relation_ids, *reverse_types.values()])
        edge_types = {key: [index] for key, index in relation_ids.items()}
        for key, reverse_key in reverse_types.items():
            if reverse_key in declared_types:
                edge_types.setdefault(reverse_key, [relation_ids[key] + num_relations])
            elif key[0] == key[2] and not is_hetero_data(self.data):
                edge_types[key].append(relation_ids[key] + num_relations)  # As `ToUndirected` does.
        # In any other order than its own, HGTConv would apply the wrong type's weights.
        return {key: edge_types[key] for key in declared_types or edge_types}

    def _describe_node_type(self, name: str) -> NodeType:
        entity_type, kinds = self._entity_types[name], self.settings.inputs.split("+")
        if "features" in kinds and not self.x_dict:
            return NodeType(name, entity_type, [self.options.features.size(1)], first_column=0)
        if "features" in kinds and name in self.x_dict:
            x, earlier = self.x_dict[name], list(self.x_dict.values())[: list(self.x_dict).index(name)]
            first_column = sum(other.shape[1:].numel() for other in earlier)
            return NodeType(name, entity_type, list(x.shape[1:]), first_column, x.dtype == torch.long)
        if kinds == ["none"]:
            return NodeType(name, entity_type, [0])
        channels = infer_in_channels(self._gnn, name, list(self._entity_types), list(self._edge_types))
        return NodeType(name, entity_type, [channels or self.settings.dim])
