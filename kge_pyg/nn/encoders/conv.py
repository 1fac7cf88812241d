"""GCN and GraphSAGE layers whose message is the source's features times an edge type embedding."""

import platform
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch_geometric
from torch import Tensor
from torch.utils.hooks import RemovableHandle
from torch_geometric.nn import MessagePassing
from torch_geometric.nn.dense import Linear

from kge_pyg.errors import InputError, check_choice, check_sizes
from kge_pyg.ops.checks import describe_value
from kge_pyg.ops.messages import (
    MessageEdges,
    NodeFeatures,
    build_message_edges,
    count_ids,
    max_pool_messages,
    sum_messages,
)


class RelationalConv(MessagePassing):
    """The base class of layers whose messages depend on the edge type, as in CompGCN (Vashishth et al. 2020).

    Args:
        in_channels: The size of each input vector, or -1 to infer it on the first call.
        out_channels: The size of each output vector.
        num_relations: The number of values of `edge_type`, or 0 for untyped edges.
        aggr: "sum" or "max".
    """

    _has_message_hook = False

    def __init__(
        self, in_channels: int, out_channels: int, num_relations: int = 0, aggr: str = "sum"
    ) -> None:
        try:
            super().__init__(aggr=aggr)
        except TypeError as error:
            if "_eval_type" not in str(error):  # The private function of `typing` that Python 3.15 changed.
                raise
            raise InputError(
                f"PyG {torch_geometric.__version__} cannot build message passing layers on Python "
                f"{platform.python_version()}, and GCN and GraphSAGE need them. Use Python 3.14, or a "
                "release of PyG that supports this Python."
            ) from error
        check_sizes(in_channels=1 if in_channels == -1 else in_channels, out_channels=out_channels)
        self.in_channels, self.out_channels, self.num_relations = in_channels, out_channels, num_relations
        self.lin = Linear(in_channels, out_channels, bias=False, weight_initializer="glorot")
        self.bias = torch.nn.Parameter(torch.empty(out_channels))
        self.rel_emb = torch.nn.Parameter(torch.empty(num_relations, out_channels)) if num_relations else None
        RelationalConv.reset_parameters(self)

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        self.lin.reset_parameters()
        torch.nn.init.zeros_(self.bias)
        if self.rel_emb is not None:
            torch.nn.init.normal_(self.rel_emb, mean=0.5, std=1.0)

    def register_message_forward_hook(self, hook: Callable[..., Any]) -> RemovableHandle:
        """Register `hook` as PyG does, and call `message` from now on. `to_hetero_with_bases` needs that."""
        self._has_message_hook = True
        return super().register_message_forward_hook(hook)

    def forward(
        self, x: NodeFeatures, edge_index: Tensor | MessageEdges, edge_type: Tensor | None = None
    ) -> Tensor:
        """Pass messages from `edge_index[0]` to `edge_index[1]`.

        Args:
            x: The node features, `[num_nodes, in_channels]`, or a (source, target) pair of them.
            edge_index: The edges, `[2, num_edges]`, or the `MessageEdges` that an encoder has validated.
            edge_type: Their types, `[num_edges]`. It is required if `num_relations` is above 1.

        Returns:
            The new features of the target nodes, `[num_nodes, out_channels]`.
        """
        if not isinstance(edge_index, MessageEdges):
            edge_index = build_message_edges(x, edge_index, edge_type, self.num_relations)
        return self.propagate_messages(x, edge_index)

    def propagate_messages(self, x: NodeFeatures, edges: MessageEdges) -> Tensor:
        """Return the output for the first `edges.num_targets` target nodes."""
        raise NotImplementedError

    def aggregate_messages(self, x: Tensor, edges: MessageEdges, weight: Tensor | None) -> Tensor:
        """Return each target's sum or maximum of `weight * x[source] * rel_emb[edge_type]`."""
        rel = self.bias.new_ones(1, self.out_channels) if self.rel_emb is None else self.rel_emb
        if not (self.explain or self._has_message_hook):
            aggregate = max_pool_messages if self.aggr == "max" else sum_messages
            return aggregate(x, rel, replace(edges, weight=weight))
        # An explainer's mask has one value per input edge, so each direction is propagated separately.
        factors = rel[edges.edge_type] if weight is None else rel[edges.edge_type] * weight[:, None]
        direction_count = 1 + edges.is_bidirectional
        edge_indices = torch.stack([edges.source, edges.target]).chunk(direction_count, dim=1)
        pair = (x, x.new_zeros(edges.num_targets, x.size(1)))
        outputs = torch.stack(
            [
                self.propagate(edge_index, x=pair, factor=factor)
                for edge_index, factor in zip(edge_indices, factors.chunk(direction_count), strict=True)
            ]
        )
        if self.aggr != "max":
            return outputs.sum(dim=0)
        is_empty = torch.stack(
            [count_ids(index[1], edges.num_targets)[:, None] == 0 for index in edge_indices]
        )
        return outputs.masked_fill(is_empty, -torch.inf).amax(dim=0).masked_fill(is_empty.all(dim=0), 0)

    def message(self, x_j: Tensor, factor: Tensor) -> Tensor:
        """Return the message of each edge. Only PyG's explainers and message hooks use this path."""
        return x_j * factor


class GCNLayer(RelationalConv):
    """The layer of "Semi-Supervised Classification with Graph Convolutional Networks" (Kipf, Welling 2017).

        out_i = W x_i / d_i + sum over edges (j, r, i) of (W x_j) * e_r / sqrt(d_i d_j) + b

    d_i is the in-degree of node i plus 1, and e_r is the embedding of edge type r. For untyped edges e_r is
    1, and on a graph without self-loops the layer then equals PyG's `GCNConv`. A bipartite graph has no
    self-loops: the first term is dropped, d_i is the in-degree of i, and d_j is the out-degree of j.

    Args:
        in_channels: The size of each input vector, or -1 to infer it on the first call.
        out_channels: The size of each output vector.
        num_relations: The number of values of `edge_type`, or 0 for untyped edges.

    Shapes:
        - input: `x` [num_nodes, in_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_nodes, out_channels]
    """

    def __init__(self, in_channels: int, out_channels: int, num_relations: int = 0) -> None:
        super().__init__(in_channels, out_channels, num_relations)

    def propagate_messages(self, x: NodeFeatures, edges: MessageEdges) -> Tensor:
        target_count = edges.num_targets
        if isinstance(x, tuple):
            source_degree = count_ids(edges.source, x[0].size(0))[edges.source]
            degree_product = source_degree * count_ids(edges.target, target_count)[edges.target]
            weight = degree_product.float().rsqrt().to(self.bias.dtype)
            return self.aggregate_messages(_apply_linear(self.lin, x[0]), edges, weight) + self.bias
        x = _apply_linear(self.lin, x)
        sampled_degree = count_ids(edges.target, x.size(0))
        degree = sampled_degree if edges.degree is None else edges.degree[: x.size(0)]
        scale = (degree + 1).to(self.bias.dtype).rsqrt()
        weight = scale[edges.source] * (scale * degree / sampled_degree.clamp(min=1))[edges.target]
        aggregated = self.aggregate_messages(x, edges, weight)
        return aggregated.addcmul(x[:target_count], scale[:target_count, None].square()) + self.bias


class SAGELayer(RelationalConv):
    """The GraphSAGE layer of "Inductive Representation Learning on Large Graphs" (Hamilton et al. 2017).

        out_i = W_root x_i + aggr over edges (j, r, i) of (W x_j) * e_r + b

    e_r is the embedding of edge type r. For untyped edges it is 1, and with `aggr="mean"` the layer then
    equals PyG's `SAGEConv`.

    Args:
        in_channels: The size of each input vector, or -1 to infer it on the first call.
        out_channels: The size of each output vector.
        num_relations: The number of values of `edge_type`, or 0 for untyped edges.
        aggr: "mean" or "max". It is applied after the linear map.

    Shapes:
        - input: `x` [num_nodes, in_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_nodes, out_channels]
    """

    def __init__(
        self, in_channels: int, out_channels: int, num_relations: int = 0, aggr: str = "mean"
    ) -> None:
        check_choice("aggr", aggr, ("mean", "max"))
        super().__init__(in_channels, out_channels, num_relations, "sum" if aggr == "mean" else aggr)
        self.lin_root = Linear(in_channels, out_channels, bias=False, weight_initializer="glorot")

    def reset_parameters(self) -> None:
        super().reset_parameters()
        self.lin_root.reset_parameters()

    def propagate_messages(self, x: NodeFeatures, edges: MessageEdges) -> Tensor:
        source_x, target_x = x if isinstance(x, tuple) else (x, x[: edges.num_targets])
        weight = None
        if self.aggr != "max":
            weight = count_ids(edges.target, edges.num_targets).to(self.bias.dtype).reciprocal()[edges.target]
        aggregated = self.aggregate_messages(_apply_linear(self.lin, source_x), edges, weight)
        return aggregated + _apply_linear(self.lin_root, target_x) + self.bias


def _apply_linear(linear: Linear, x: Tensor) -> Tensor:
    if linear.in_channels not in (-1, x.size(1)):
        raise InputError(
            f"Expected 'x' of shape [num_nodes, {linear.in_channels}], got {describe_value(x)}. With "
            "in_channels=-1, each layer infers the size."
        )
    return linear(x)
