"""Inspection of a user's heterogeneous GNN: the edge types that it is built for, and its input sizes.

PyG has no common attribute for either. But `to_hetero`, `HeteroConv`, `HGTConv` and `HANConv` all name their
submodules or parameters after the types.
"""

import inspect
import re
from collections.abc import Iterable, Sequence

import torch
from torch_geometric.nn import HANConv, HeteroConv, HGTConv, MessagePassing

from kge_pyg.nn.encoders.hetero_encoder import EdgeType


def is_hetero_module(gnn: torch.nn.Module) -> bool:
    """Return whether `gnn` takes dicts by node type and by edge type."""
    if any(name.endswith("_dict") for name in inspect.signature(gnn.forward).parameters):
        return True
    traced_modules = (module for module in gnn.modules() if isinstance(module, torch.fx.GraphModule))
    return any(isinstance(module, HANConv | HeteroConv | HGTConv) for module in gnn.modules()) or any(
        "to_hetero" in getattr(node.target, "__module__", "")
        for module in traced_modules
        for node in module.graph.nodes
    )


def find_declared_edge_types(gnn: torch.nn.Module, candidates: Iterable[EdgeType]) -> list[EdgeType]:
    """Return those of `candidates` after which a submodule or a parameter of `gnn` is named, in its order."""
    paths = [path for path, _ in (*gnn.named_modules(remove_duplicate=False), *gnn.named_parameters())]
    names = dict.fromkeys(_normalize_name(name) for path in paths for name in path.split("."))
    indices = {name: index for index, name in enumerate(names)}
    matches = {key: indices.get(_normalize_name("_".join(key)), -1) for key in candidates}
    return sorted((key for key, index in matches.items() if index >= 0), key=matches.__getitem__)


def count_layers(gnn: torch.nn.Module, edge_types: Sequence[EdgeType]) -> int:
    """Return the number of message passing layers. A layer's copies for the edge types count as one."""
    type_names = {_normalize_name("_".join(edge_type)) for edge_type in edge_types}
    paths = (path for path, module in gnn.named_modules() if isinstance(module, MessagePassing))
    return len(
        {tuple(name for name in path.split(".") if _normalize_name(name) not in type_names) for path in paths}
    )


def infer_in_channels(
    gnn: torch.nn.Module, node_type: str, node_types: Sequence[str], edge_types: Sequence[EdgeType]
) -> int | None:
    """Return the input size of the first layer that can receive `node_type`, or None if it is lazy."""
    endpoints_by_name = {_normalize_name(name): (name, name) for name in node_types}
    endpoints_by_name |= {_normalize_name("_".join(key)): (key[0], key[2]) for key in edge_types}
    for path, module in gnn.named_modules():
        size = getattr(module, "in_channels", getattr(module, "in_features", None))
        if isinstance(size, dict):
            size = size.get(node_type)
        elif endpoints := _find_endpoints(path, endpoints_by_name, node_types):
            if node_type not in endpoints:
                continue
            size = size[endpoints.index(node_type)] if isinstance(size, tuple) else size
        if isinstance(size, int):
            return size if size > 0 else None
    return None


def _find_endpoints(
    path: str, endpoints_by_name: dict[str, tuple[str, str]], node_types: Sequence[str]
) -> tuple[str, ...]:
    """Return the node types that a submodule is named after, as in `lins.user` or `user_lin`."""
    for name in map(_normalize_name, path.split(".")):
        if name in endpoints_by_name:
            return endpoints_by_name[name]
    words = f"_{_normalize_name(path)}_"
    return next(((name, name) for name in node_types if f"_{_normalize_name(name)}_" in words), ())


def _normalize_name(name: str) -> str:
    """Reduce each run of separators to one underscore, since PyG's layers join types in different ways."""
    return re.sub(r"[\W_]+", "_", name).strip("_")
