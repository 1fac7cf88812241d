"""Candidate rule bodies: the sequences of edge types that connect the two entities of a known triple."""

import numpy as np

from kge_pyg.evidence.typed_graph import TypedGraph, compute_stride, inner_kernel, outer_kernel

MAX_PATHS_PER_PAIR = 96
_LEVEL_CAPACITY = 512  # paths of one length from one entity
_ENTITY, _PARENT, _TYPE, _LENGTH, _NEXT = range(5)


@inner_kernel
def _grow_path_tree(
    graph: TypedGraph, root: int, target: int, depth: int, tree: np.ndarray, mass: np.ndarray
) -> int:
    """List a sample of the paths from `root`, by length, and return their number. A path ends at `target`.

    `mass` receives each path's probability under a random walk, and that of its reverse.
    """
    tree[0, _ENTITY], tree[0, _PARENT], tree[0, _LENGTH], mass[0, 0], mass[0, 1] = root, 0, 0, 1.0, 1.0
    first, size = 0, 1
    for length in range(1, depth + 1):
        last, group_count = size, 0
        for path in range(first, last):
            entity = tree[path, _ENTITY]
            group_count += graph.entity_groups[entity + 1] - graph.entity_groups[entity]
        group_stride = compute_stride(group_count, _LEVEL_CAPACITY)
        edge_limit = max(1, _LEVEL_CAPACITY // max(1, group_count))
        for path in range(first, last):
            entity, previous = tree[path, _ENTITY], tree[tree[path, _PARENT], _ENTITY]
            if entity == target:
                continue
            first_group = graph.entity_groups[entity] + (path + target) % group_stride
            for group in range(first_group, graph.entity_groups[entity + 1], group_stride):
                start, stop = graph.group_edges[group], graph.group_edges[group + 1]
                stride = compute_stride(stop - start, edge_limit)
                for edge in range(start + target % stride, stop, stride):
                    neighbor, inverse = graph.neighbor[edge], graph.inverse_group[edge]
                    is_new = neighbor != root and neighbor != previous and neighbor != entity
                    if is_new and size < last + _LEVEL_CAPACITY:
                        tree[size, _ENTITY], tree[size, _PARENT] = neighbor, path
                        tree[size, _TYPE], tree[size, _LENGTH] = graph.group_type[group], length
                        inverse_size = graph.group_edges[inverse + 1] - graph.group_edges[inverse]
                        mass[size, 0] = mass[path, 0] / (stop - start)
                        mass[size, 1] = mass[path, 1] / inverse_size
                        size += 1
        first = last
    return size


@outer_kernel
def discover_bodies(
    graph: TypedGraph, pairs: np.ndarray, max_length: int, found: np.ndarray, masses: np.ndarray
) -> int:
    """Find paths between each (head, tail) of `pairs` by a search from both ends, and return their number.

    Args:
        found: Receives the index of the pair, the path's length and its edge types, for each path.
        masses: Receives each path's probability under a random walk from the head, and from the tail.
    """
    row_count = 1 + max_length * _LEVEL_CAPACITY
    forward, backward = np.empty((row_count, 5), np.int32), np.empty((row_count, 5), np.int32)
    forward_mass, backward_mass = np.empty((row_count, 2), np.float32), np.empty((row_count, 2), np.float32)
    first_path = np.zeros(len(graph.type_mask), np.int32)  # 1 + the first backward path to each entity
    count = 0
    for pair in range(len(pairs)):
        head, tail, capacity = pairs[pair, 0], pairs[pair, 1], count + MAX_PATHS_PER_PAIR
        forward_size = _grow_path_tree(graph, head, tail, (max_length + 1) // 2, forward, forward_mass)
        backward_size = _grow_path_tree(graph, tail, head, max_length // 2, backward, backward_mass)
        for path in range(backward_size):
            entity = backward[path, _ENTITY]
            backward[path, _NEXT], first_path[entity] = first_path[entity], path + 1
        for prefix in range(1, forward_size):
            middle, prefix_length = forward[prefix, _ENTITY], forward[prefix, _LENGTH]
            suffix = first_path[middle] - 1
            while suffix >= 0 and count < capacity:
                suffix_length = backward[suffix, _LENGTH]
                before, after = forward[prefix, _PARENT], backward[suffix, _PARENT]
                is_simple = (middle == tail) == (suffix == 0) and forward[before, _ENTITY] != backward[
                    after, _ENTITY
                ]
                if is_simple and 0 <= prefix_length - suffix_length <= 1:
                    found[count, 0], found[count, 1] = pair, prefix_length + suffix_length
                    before, after = prefix, suffix
                    for step in range(prefix_length):
                        found[count, 1 + prefix_length - step] = forward[before, _TYPE]
                        before = forward[before, _PARENT]
                    for step in range(suffix_length):
                        found[count, 2 + prefix_length + step] = backward[after, _TYPE] ^ 1
                        after = backward[after, _PARENT]
                    masses[count, 0] = forward_mass[prefix, 0] * backward_mass[suffix, 1]
                    masses[count, 1] = forward_mass[prefix, 1] * backward_mass[suffix, 0]
                    count += 1
                suffix = backward[suffix, _NEXT] - 1
        for path in range(backward_size):
            first_path[backward[path, _ENTITY]] = 0
    return count
