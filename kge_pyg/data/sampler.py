"""A neighbor sampler for PyG's loaders that needs neither pyg-lib nor torch-sparse."""

import copy
import inspect
import math
from collections.abc import Hashable, Mapping, Sequence
from functools import wraps
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader
from torch_geometric.sampler import (
    BaseSampler,
    EdgeSamplerInput,
    HeteroSamplerOutput,
    NegativeSampling,
    NodeSamplerInput,
    SamplerOutput,
)

from kge_pyg.errors import InputError, check_choice
from kge_pyg.ops.checks import check_ids, describe_value
from kge_pyg.ops.neighbor_sampling import IncomingEdges, sample_neighborhood
from kge_pyg.ops.ranges import build_indptr

_SUBGRAPH_TYPES = ("directional", "bidirectional", "induced")


class NeighborSampler(BaseSampler):
    """The neighbor sampler of "Inductive Representation Learning on Large Graphs" (Hamilton et al. 2017).

    Pass it as `neighbor_sampler=` to `NeighborLoader` or `LinkNeighborLoader`. It samples incoming edges
    uniformly. The loader's `replace`, `disjoint` and `subgraph_type` apply, and its `time_attr` and
    `weight_attr` are rejected.

    Args:
        data: The graph.
        num_neighbors: The maximum number of edges per node at each hop, where -1 takes all; or a dict with
            such a list for each edge type.
        replace: Sample with replacement.
        disjoint: Give each seed node its own subgraph, which `batch` identifies.
        subgraph_type: "directional" for the sampled edges, "bidirectional" to add their reverses, or
            "induced" for all edges among the sampled nodes.
    """

    def __init__(
        self,
        data: Data | HeteroData,
        num_neighbors: Sequence[int] | Mapping[Any, Sequence[int]],
        *,
        replace: bool = False,
        disjoint: bool = False,
        subgraph_type: str = "directional",
    ) -> None:
        self.replace, self.disjoint = replace, disjoint
        self.subgraph_type = _resolve_subgraph_type(subgraph_type)
        self._num_nodes: dict[Hashable, int]
        if isinstance(data, HeteroData):
            self._num_nodes = {node_type: store.num_nodes or 0 for node_type, store in data.node_items()}
            edge_indices = {
                key: store.edge_index for key, store in data.edge_items() if "edge_index" in store
            }
        elif isinstance(data, Data) and data.edge_index is not None:
            self._num_nodes = {None: data.num_nodes or 0}
            edge_indices = {(None, None, None): data.edge_index}
        else:
            raise InputError(
                f"Expected 'data' to be Data with an edge_index, or HeteroData, got {describe_value(data)}."
            )
        self._edge_sets, self._edge_ids = {}, {}
        for edge_type, counts in _resolve_num_neighbors(num_neighbors, list(edge_indices)).items():
            (source_type, _, target_type), edge_index = edge_type, edge_indices[edge_type]
            check_ids("edge_index[0]", edge_index[0], self._num_nodes[source_type])
            check_ids("edge_index[1]", edge_index[1], self._num_nodes[target_type])
            source, target = edge_index.cpu().long().numpy()
            self._edge_ids[edge_type] = order = np.argsort(target, kind="stable")
            indptr = build_indptr(target, self._num_nodes[target_type])
            self._edge_sets[edge_type] = IncomingEdges(
                indptr, source[order], counts, source_type, target_type
            )

    def sample_from_nodes(
        self, index: NodeSamplerInput, **kwargs: Any
    ) -> SamplerOutput | HeteroSamplerOutput:
        """Sample a subgraph around seed nodes.

        Args:
            index: The seed nodes, without times.
            **kwargs: Ignored. `BaseSampler` declares them.

        Returns:
            The subgraph, with the seeds as its first nodes.
        """
        _reject_time(index.time)
        batch = torch.arange(len(index.node))
        return self._sample_subgraph({index.input_type: index.node}, batch, (index.input_id, None))

    def sample_from_edges(
        self, index: EdgeSamplerInput, neg_sampling: NegativeSampling | None = None
    ) -> SamplerOutput | HeteroSamplerOutput:
        """Sample a subgraph around the endpoints of seed edges.

        Args:
            index: The seed edges, without times.
            neg_sampling: The binary or triplet negatives to add to the seeds.

        Returns:
            The subgraph, whose `metadata` holds the seed edges in local node ids.
        """
        _reject_time(index.time)
        source_type, _, target_type = index.input_type or (None, None, None)
        source, target, label = index.row, index.col, index.label
        positive_count = len(source)
        if neg_sampling is not None:
            negative_count = math.ceil(positive_count * neg_sampling.amount)
            target = torch.cat(
                [target, neg_sampling.sample(negative_count, "dst", self._num_nodes[target_type])]
            )
            if neg_sampling.is_binary():
                negative_sources = neg_sampling.sample(negative_count, "src", self._num_nodes[source_type])
                source = torch.cat([source, negative_sources])
                label = torch.ones(positive_count) if label is None else label
                label = torch.cat([label, label.new_zeros(negative_count, *label.shape[1:])])
        batch = torch.cat([torch.arange(len(source)), torch.arange(len(target))]) % positive_count
        if source_type == target_type:
            seed_nodes, local_ids = self._index_seeds(torch.cat([source, target]))
            seeds = {source_type: seed_nodes}
            source, target = local_ids.split([len(source), len(target)])
        else:
            source_seeds, source = self._index_seeds(source)
            target_seeds, target = self._index_seeds(target)
            seeds = {source_type: source_seeds, target_type: target_seeds}
        if neg_sampling is None or neg_sampling.is_binary():
            metadata: tuple[Any, ...] = (torch.stack([source, target]), label)
        else:
            negatives = target[positive_count:].view(-1, positive_count).T.contiguous().squeeze(-1)
            metadata = (source, target[:positive_count], negatives)
        return self._sample_subgraph(seeds, batch, (index.input_id, *metadata, None))

    def _apply_loader_arguments(self, arguments: Mapping[str, Any]) -> NeighborSampler:
        """Return a copy with the sampling options among the `arguments` of a loader's constructor."""
        for name in ("time_attr", "weight_attr"):
            if arguments.get(name) is not None:
                raise InputError(
                    f"NeighborSampler does not support '{name}', got {name}={arguments[name]!r}. Use PyG's "
                    "sampler, which needs pyg-lib."
                )
        counts_by_type = _resolve_num_neighbors(arguments["num_neighbors"], list(self._edge_sets))
        for edge_type, counts in counts_by_type.items():
            if list(counts) != list(own_counts := self._edge_sets[edge_type].num_neighbors):
                raise InputError(
                    f"Expected the same 'num_neighbors' for the loader and for its NeighborSampler, got "
                    f"{counts} and {own_counts}."
                )
        sampler = copy.copy(self)
        sampler.replace = arguments.get("replace", self.replace)
        sampler.disjoint = arguments.get("disjoint", self.disjoint)
        subgraph_type = arguments.get("subgraph_type", self.subgraph_type)
        sampler.subgraph_type = _resolve_subgraph_type(
            subgraph_type if arguments.get("directed", True) else "induced"
        )
        return sampler

    def _index_seeds(self, nodes: Tensor) -> tuple[Tensor, Tensor]:
        """Return the seed nodes, and the local id of each of `nodes`."""
        return (nodes, torch.arange(len(nodes))) if self.disjoint else nodes.unique(return_inverse=True)

    def _sample_subgraph(
        self, seeds: dict[Any, Tensor], batch: Tensor, metadata: tuple[Any, ...]
    ) -> SamplerOutput | HeteroSamplerOutput:
        """With `disjoint`, `batch` holds the index of each seed's example."""
        for node_type, ids in seeds.items():
            check_ids("seed nodes", ids, self._num_nodes[node_type])
        seed_arrays = {node_type: ids.cpu().long().numpy() for node_type, ids in seeds.items()}
        sample = sample_neighborhood(
            list(self._edge_sets.values()),
            seed_arrays,
            self._num_nodes,
            replace=self.replace,
            disjoint=self.disjoint,
            induced=self.subgraph_type == "induced",
        )
        fields: dict[str, dict[Any, Any]] = {"row": {}, "col": {}, "edge": {}, "num_sampled_edges": {}}
        for edge_type, hops in zip(self._edge_sets, sample.edges, strict=True):
            row, col, sorted_ids = np.concatenate(hops, axis=1)
            for field, array in (("row", row), ("col", col), ("edge", self._edge_ids[edge_type][sorted_ids])):
                fields[field][edge_type] = torch.from_numpy(array)
            fields["num_sampled_edges"][edge_type] = [hop.shape[1] for hop in hops]
        fields["node"] = {key: torch.from_numpy(np.concatenate(hops)) for key, hops in sample.nodes.items()}
        fields["num_sampled_nodes"] = {key: list(map(len, hops)) for key, hops in sample.nodes.items()}
        if sample.seed_indices is not None:
            fields["batch"] = {key: batch[indices] for key, indices in sample.seed_indices.items()}
        if self.subgraph_type == "induced":  # Its edges have no hop.
            del fields["num_sampled_nodes"], fields["num_sampled_edges"]
        if None in self._num_nodes:  # A homogeneous graph has one value in each field.
            values = {field: by_type.popitem()[1] for field, by_type in fields.items()}
            output = SamplerOutput(**values, metadata=metadata)
        else:
            output = HeteroSamplerOutput(**fields, metadata=metadata)
        return output.to_bidirectional() if self.subgraph_type == "bidirectional" else output


def _forward_sampling_options(loader_class: Any) -> None:
    """Make `loader_class` apply its options to a `NeighborSampler`. Any other call is passed on unchanged.

    PyG drops these options when it is given a sampler, and neither stores them nor calls the sampler, so only
    its constructor can see them.
    """
    initialize = loader_class.__init__
    signature = inspect.signature(initialize)

    @wraps(initialize)
    def initialize_with_options(*args: Any, **kwargs: Any) -> None:
        if any(isinstance(value, NeighborSampler) for value in (*args, *kwargs.values())):
            call = signature.bind(*args, **kwargs)
            if isinstance(sampler := call.arguments.get("neighbor_sampler"), NeighborSampler):
                call.arguments["neighbor_sampler"] = sampler._apply_loader_arguments(call.arguments)
            args, kwargs = call.args, call.kwargs
        initialize(*args, **kwargs)

    # `inspect.getfullargspec` reads this attribute, but does not follow `__wrapped__`.
    vars(initialize_with_options)["__signature__"] = signature
    loader_class.__init__ = initialize_with_options


_forward_sampling_options(NeighborLoader)
_forward_sampling_options(LinkNeighborLoader)


def _resolve_subgraph_type(subgraph_type: Any) -> str:
    name = getattr(subgraph_type, "value", subgraph_type)  # PyG also takes a member of `SubgraphType`.
    check_choice("subgraph_type", name, _SUBGRAPH_TYPES)
    return name


def _resolve_num_neighbors(num_neighbors: Any, edge_types: list[Any]) -> dict[Any, list[int]]:
    """Validate `num_neighbors`, and return its list for each edge type."""
    counts_by_type: dict[Any, Any] = {
        edge_type: num_neighbors.get(edge_type) if isinstance(num_neighbors, Mapping) else num_neighbors
        for edge_type in edge_types
    }
    for edge_type, counts in counts_by_type.items():
        is_list = isinstance(counts, Sequence) and len(counts) > 0
        if not (is_list and all(isinstance(count, Integral) and int(count) >= -1 for count in counts)):
            suffix = f" for {edge_type}" if edge_type[0] is not None else ""
            raise InputError(f"Expected 'num_neighbors'{suffix} to be like [10, 5] or [-1], got {counts!r}.")
    if len(set(map(len, counts_by_type.values()))) > 1:
        raise InputError("Expected 'num_neighbors' to have the same number of hops for every edge type.")
    return counts_by_type


def _reject_time(time: Tensor | None) -> None:
    if time is not None:
        raise InputError(
            "NeighborSampler does not support temporal sampling, so edges after the seed time would leak. "
            "Use PyG's sampler."
        )
