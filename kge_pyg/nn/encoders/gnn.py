"""Multi-layer GCN and GraphSAGE encoders, for `fit` and for any PyG model."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from kge_pyg.errors import InputError, check_sizes
from kge_pyg.nn.encoder import Encoder
from kge_pyg.ops.messages import MessageEdges, build_message_edges


class GNNEncoder(Encoder):
    """The base class of a stack of `RelationalConv` layers, with ReLU and dropout between them.

    A subclass defines `build_layer`, and documents the constructor's arguments.
    """

    adds_reverse_edges = True

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int = 2,
        out_channels: int | None = None,
        num_relations: int = 0,
        dropout: float = 0.0,
    ) -> None:
        super().__init__(in_channels, hidden_channels, num_layers, num_relations)
        check_sizes(num_layers=num_layers, num_relations=num_relations or 1)
        if not 0 <= dropout < 1:
            raise InputError(f"Expected 'dropout' to be at least 0 and below 1, got {dropout!r}.")
        self.out_channels, self.dropout = out_channels or hidden_channels, dropout
        self.dropout_layer = torch.nn.Dropout(dropout)  # Under `to_hetero`, only a module follows `eval()`.
        channels = [in_channels, *[hidden_channels] * (num_layers - 1), self.out_channels]
        self.convs = torch.nn.ModuleList(
            self.build_layer(*sizes, 2 * num_relations) for sizes in pairwise(channels)
        )

    def build_layer(self, in_channels: int, out_channels: int, num_relations: int) -> torch.nn.Module:
        """Return one layer. Its module is imported here, so that table models do not import PyG."""
        raise NotImplementedError

    @property
    def arguments(self) -> dict[str, Any]:
        """The constructor arguments by keyword, with a lazy `in_channels` resolved."""
        names = ("hidden_channels", "num_layers", "out_channels", "num_relations", "dropout")
        resolved = {"in_channels": self.convs[0].get_parameter("lin.weight").size(1)}
        resolved |= {name: getattr(self, name) for name in names}
        return resolved | {name: value for name, value in super().arguments.items() if name not in resolved}

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        for conv in self.convs:
            conv.reset_parameters()  # type: ignore[operator]

    def forward(self, x: Tensor, edge_index: Tensor, edge_type: Tensor | None = None) -> Tensor:
        """Encode the nodes.

        Args:
            x: The node features, `[num_nodes, in_channels]`.
            edge_index: The edges, `[2, num_edges]`.
            edge_type: Their relations, `[num_edges]`. It is required if `num_relations` is above 1.

        Returns:
            The node embeddings, `[num_nodes, out_channels]`.
        """
        if isinstance(x, torch.fx.Proxy):  # `to_hetero` replaces each layer by one for each edge type.
            if self.num_relations:
                raise InputError(
                    f"Expected num_relations=0 under to_hetero, got {self.num_relations}: each edge type "
                    "gets its own layers. For reverse edges, apply ToUndirected to the data."
                )
            return self.propagate_messages(x, [edge_index] * self.num_layers)
        if isinstance(x, tuple):
            raise InputError("Expected one tensor as 'x', got a tuple. For a bipartite graph, use to_hetero.")
        edges = build_message_edges(x, edge_index, edge_type, self.num_relations)
        if self.num_relations:
            endpoints = torch.stack([edges.source, edges.target])
            types = torch.cat([edges.edge_type, edges.edge_type + self.num_relations])
            edges = MessageEdges(
                endpoints.flatten(), types, endpoints.flip(0).flatten(), x.size(0), is_bidirectional=True
            )
        return self.propagate_messages(x, [edges] * self.num_layers)

    def propagate_messages(self, x: Tensor, layer_edges: Sequence[MessageEdges | Tensor]) -> Tensor:
        """Run layer i on `layer_edges[i]`, which already includes the reverse edges."""
        for depth, (conv, edges) in enumerate(zip(self.convs, layer_edges, strict=True)):
            x = conv(self.dropout_layer(x.relu()) if depth else x, edges)
        return x


class GCNEncoder(GNNEncoder, name="gcn"):
    """A graph convolutional network (Kipf and Welling 2017) whose messages can depend on relations.

        x <- GCNLayer(dropout(relu(x))) for each layer, with no activation before the first

    With `num_relations`, each edge also carries a message in reverse, with a separate edge type, so list
    each triple once. Without it, messages follow `edge_index`, as in PyG.

    >>> encoder = GCNEncoder(8, 16, num_relations=3)
    >>> encoder(torch.randn(4, 8), torch.tensor([[0, 1], [2, 3]]), torch.tensor([0, 2])).shape
    torch.Size([4, 16])

    Args:
        in_channels: The size of each input vector, or -1 to infer it on the first call.
        hidden_channels: The size of each hidden vector.
        num_layers: The number of layers.
        out_channels: The size of each output vector. The default is `hidden_channels`.
        num_relations: The number of values of `edge_type`, or 0 for untyped edges.
        dropout: The dropout probability between layers.

    Shapes:
        - input: `x` [num_nodes, in_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_nodes, out_channels]
    """

    def build_layer(self, in_channels: int, out_channels: int, num_relations: int) -> torch.nn.Module:
        from kge_pyg.nn.encoders.conv import GCNLayer

        return GCNLayer(in_channels, out_channels, num_relations)


class SAGEEncoder(GNNEncoder, name="sage"):
    """GraphSAGE (Hamilton et al. 2017) whose messages can depend on relations.

        x <- SAGELayer(dropout(relu(x))) for each layer, with no activation before the first

    With `num_relations`, each edge also carries a message in reverse, with a separate edge type, so list
    each triple once. Without it, messages follow `edge_index`, as in PyG.

    Args:
        in_channels: The size of each input vector, or -1 to infer it on the first call.
        hidden_channels: The size of each hidden vector.
        num_layers: The number of layers.
        out_channels: The size of each output vector. The default is `hidden_channels`.
        num_relations: The number of values of `edge_type`, or 0 for untyped edges.
        dropout: The dropout probability between layers.
        aggr: "mean" or "max".

    Shapes:
        - input: `x` [num_nodes, in_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_nodes, out_channels]
    """

    setting_names = ("aggr",)

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int = 2,
        out_channels: int | None = None,
        num_relations: int = 0,
        dropout: float = 0.0,
        *,
        aggr: str = "mean",
    ) -> None:
        self.aggr = aggr
        super().__init__(in_channels, hidden_channels, num_layers, out_channels, num_relations, dropout)

    def build_layer(self, in_channels: int, out_channels: int, num_relations: int) -> torch.nn.Module:
        from kge_pyg.nn.encoders.conv import SAGELayer

        return SAGELayer(in_channels, out_channels, num_relations, self.aggr)
