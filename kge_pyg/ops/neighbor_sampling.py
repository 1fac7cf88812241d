"""Sample the incoming edges of a set of nodes, hop by hop. The cost does not depend on their degrees."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from kge_pyg.ops.ranges import expand_ranges, find_ranges


@dataclass
class IncomingEdges:
    """The edges of one type. Those into node v come from `sources[indptr[v] : indptr[v + 1]]`."""

    indptr: np.ndarray
    sources: np.ndarray
    num_neighbors: Sequence[int]  # The maximum number of edges per node at each hop; -1 takes all.
    source_type: Hashable = None
    target_type: Hashable = None


@dataclass
class Neighborhood:
    """A sampled subgraph. Local node ids follow the order of discovery, with the seeds first.

    Attributes:
        nodes: For each node type, the seeds and then the new nodes of each hop.
        edges: For each edge type and hop, a `[3, n]` array of local source ids, local target ids and
            indices into `IncomingEdges.sources`.
        seed_indices: If each seed has its own subgraph: for each node type, the index of each node's seed,
            with the seeds of all types concatenated.
    """

    nodes: dict[Hashable, list[np.ndarray]]
    edges: list[list[np.ndarray]]
    seed_indices: dict[Hashable, np.ndarray] | None = None


class _SampledNodes:
    """The sampled nodes of one type. A node's key is `subgraph index * node_count + node id`."""

    def __init__(self, seed_keys: np.ndarray, node_count: int, *, disjoint: bool) -> None:
        self.keys_by_hop, self.node_count = [seed_keys], max(1, node_count)
        # Local ids plus one, so that zero-initialized memory means "not sampled". With `disjoint`, a table
        # over all keys would be too large.
        self._table = None if disjoint else np.zeros(node_count, np.int64)
        if self._table is not None:
            self._table[seed_keys] = 1 + np.arange(len(seed_keys))

    def find_local_ids(self, keys: np.ndarray) -> np.ndarray:
        """Return the local id of each of `keys`, or -1 if it is not sampled."""
        if self._table is not None:
            return self._table[keys] - 1
        sampled_keys, local_ids = np.concatenate(self.keys_by_hop), np.full(len(keys), -1)
        order = sampled_keys.argsort()
        key_index, sorted_index = find_ranges(sampled_keys[order], keys)
        local_ids[key_index] = order[sorted_index]
        return local_ids

    def add_nodes(self, keys: np.ndarray) -> None:
        """Append those of `keys` that are not sampled yet to the last hop."""
        new_keys = np.unique(keys[self.find_local_ids(keys) < 0])
        if self._table is not None:
            self._table[new_keys] = 1 + sum(map(len, self.keys_by_hop)) + np.arange(len(new_keys))
        self.keys_by_hop[-1] = np.concatenate([self.keys_by_hop[-1], new_keys])


def sample_neighborhood(
    edge_sets: Sequence[IncomingEdges],
    seeds: Mapping[Hashable, np.ndarray],
    num_nodes: Mapping[Hashable, int],
    *,
    replace: bool = False,
    disjoint: bool = False,
    induced: bool = False,
) -> Neighborhood:
    """Sample around `seeds`. It is seeded from torch's generator, so DataLoader workers differ.

    Args:
        replace: Sample with replacement.
        disjoint: Give each seed its own subgraph.
        induced: Return all edges among the sampled nodes, as one hop.
    """
    rng = np.random.default_rng(int(torch.randint(2**62, ())))
    nodes, seed_count = {}, 0
    for node_type in dict.fromkeys([*seeds, *num_nodes]):
        keys = seeds.get(node_type, np.zeros(0, np.int64))
        if disjoint:
            keys = keys + (seed_count + np.arange(len(keys))) * num_nodes[node_type]
        nodes[node_type] = _SampledNodes(keys, num_nodes[node_type], disjoint=disjoint)
        seed_count += len(keys)

    def sample_sources(edge_set: IncomingEdges, keys: np.ndarray, max_edges: int) -> tuple[np.ndarray, ...]:
        """Return the source key, the index in `keys` and the id of each sampled edge."""
        subgraph, node_ids = np.divmod(keys, nodes[edge_set.target_type].node_count)
        target, edge_ids = _sample_edges(edge_set.indptr, node_ids, max_edges, rng, replace=replace)
        offsets = subgraph[target] * nodes[edge_set.source_type].node_count
        return offsets + edge_set.sources[edge_ids], target, edge_ids

    edges: list[list[np.ndarray]] = [[] for _ in edge_sets]
    for hop in range(max((len(edge_set.num_neighbors) for edge_set in edge_sets), default=0)):
        for sampled in nodes.values():
            sampled.keys_by_hop.append(np.zeros(0, np.int64))
        for edge_set, sampled_edges in zip(edge_sets, edges, strict=True):
            sources, hops = nodes[edge_set.source_type], nodes[edge_set.target_type].keys_by_hop
            keys, target, edge_ids = sample_sources(edge_set, hops[hop], edge_set.num_neighbors[hop])
            sources.add_nodes(keys)
            target += sum(map(len, hops[:hop]))
            sampled_edges.append(np.stack([sources.find_local_ids(keys), target, edge_ids]))
    all_keys = {node_type: np.concatenate(sampled.keys_by_hop) for node_type, sampled in nodes.items()}
    for index, edge_set in enumerate(edge_sets if induced else ()):
        keys, target, edge_ids = sample_sources(edge_set, all_keys[edge_set.target_type], -1)
        source = nodes[edge_set.source_type].find_local_ids(keys)
        edges[index] = [np.stack([source, target, edge_ids])[:, source >= 0]]
    return Neighborhood(
        {name: [keys % nodes[name].node_count for keys in nodes[name].keys_by_hop] for name in num_nodes},
        edges,
        {name: all_keys[name] // nodes[name].node_count for name in num_nodes} if disjoint else None,
    )


def _sample_edges(
    indptr: np.ndarray, nodes: np.ndarray, max_edges: int, rng: np.random.Generator, *, replace: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return equally likely edges of each node, as (index in `nodes`, edge id).

    Without `replace`, a node's edge list is rotated at random and cut into `max_edges` strata, each of which
    gives one edge.
    """
    degrees = indptr[nodes + 1] - indptr[nodes]
    if replace and max_edges >= 0:
        node_index = np.flatnonzero(degrees).repeat(max_edges)
        return node_index, indptr[nodes][node_index] + rng.integers(degrees[node_index])
    counts = degrees if max_edges < 0 else np.minimum(degrees, max_edges)
    node_index, stratum = expand_ranges(np.zeros_like(counts), counts)
    degree, count = degrees[node_index], counts[node_index]
    offset = rng.integers(stratum * degree // count, (stratum + 1) * degree // count)
    rotation = rng.integers(np.maximum(degrees, 1))[node_index]
    return node_index, indptr[nodes][node_index] + (offset + rotation) % degree
