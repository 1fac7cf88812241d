"""The Huffman tree of hierarchical softmax, in which frequent nodes have short paths."""

from typing import NamedTuple

import numpy as np


class HuffmanTree(NamedTuple):
    """Each vertex's parent, whether it is the right child, and the length of the longest path.

    Vertices 0 to n - 1 are the leaves, and n to 2n - 2 the inner nodes. The last is the root, with parent -1.
    """

    parents: np.ndarray
    is_right: np.ndarray
    depth: int


def build_huffman_tree(counts: np.ndarray) -> HuffmanTree:
    leaf_count, order = len(counts), np.argsort(counts, kind="stable").tolist()
    totals, heights = counts.tolist(), [0] * leaf_count
    parents, is_right = np.full(2 * leaf_count - 1, -1, np.int32), np.zeros(2 * leaf_count - 1, bool)
    # Inner nodes are created in ascending order of count, so two queues replace a heap.
    next_leaf, next_inner = 0, leaf_count
    for inner in range(leaf_count, 2 * leaf_count - 1):
        children = []
        for _ in range(2):
            if next_leaf < leaf_count and (
                next_inner == inner or totals[order[next_leaf]] <= totals[next_inner]
            ):
                children.append(order[next_leaf])
                next_leaf += 1
            else:
                children.append(next_inner)
                next_inner += 1
        left, right = children
        parents[left] = parents[right] = inner
        is_right[right] = True
        totals.append(totals[left] + totals[right])
        heights.append(1 + max(heights[left], heights[right]))
    return HuffmanTree(parents, is_right, heights[-1])
