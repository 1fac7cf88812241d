"""Skip-gram on random walks: DeepWalk and node2vec."""

from dataclasses import dataclass

import numpy as np

from kge_pyg.ops.walks import RandomWalker
from kge_pyg.options import check_arguments

from .base import choose_window_size, normalize_rows
from .network import Network
from .options import Node2VecOptions, WalkOptions
from .skipgram import BATCH_TOKENS, SkipGram, WalkCorpus, compute_segment_length, compute_window_weights

_DEFAULT_WALKS_PER_NODE = 40  # Many short walks train low-degree nodes better than a few long ones.
_MIN_WALK_COUNT = 10_000
_BYTES_PER_TOKEN = 24


@dataclass(kw_only=True, eq=False)
class WalkEmbedding(WalkOptions, SkipGram):
    """The base class of methods that train skip-gram on random walks."""

    def check_settings(self) -> None:
        """Raise `InputError` for settings that are invalid for every graph."""
        super().check_settings()
        tokens_per_node = int(self.walks_per_node or _DEFAULT_WALKS_PER_NODE) * int(self.walk_length)
        self._check_corpus_size(tokens_per_node, "walks_per_node", "walk_length")

    def _get_segment_length(self) -> int:
        return compute_segment_length(int(min(self.window or 1, self.walk_length - 1)))

    def _estimate_memory(self, network: Network, dim: int) -> int:
        return super()._estimate_memory(network, dim) + _BYTES_PER_TOKEN * max(BATCH_TOKENS, self.walk_length)

    def _embed_walks(
        self,
        walker: RandomWalker,
        shape: tuple[int, int],
        default_window: int,
        negatives: float | None,
        node_types: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return vectors of `shape`. `walker` may run on several consecutive copies of the nodes."""
        num_nodes, length = shape[0], self.walk_length
        out_degrees = np.diff(walker.indptr)
        source_count = int(out_degrees.reshape(-1, num_nodes).any(axis=0).sum())
        walks_per_node = int(
            self.walks_per_node or max(_DEFAULT_WALKS_PER_NODE, _MIN_WALK_COUNT // source_count)
        )
        window = int(min(self.window or default_window, length - 1))
        self.settings_ |= {"walks_per_node": walks_per_node, "walk_length": length, "window": window}
        origins = np.random.default_rng([self.seed, 0]).permutation(np.flatnonzero(out_degrees))

        def sample_walks(indices: np.ndarray, seed: int) -> np.ndarray:
            walks = walker.sample_walks(origins[indices % len(origins)], length, seed)
            return walks if walker.num_nodes == num_nodes else np.fmod(walks, num_nodes)

        size = walks_per_node * source_count
        corpus = WalkCorpus(size, length, min(size, max(len(origins), BATCH_TOKENS // length)), sample_walks)
        pair_weights = compute_window_weights(window)
        inputs, outputs = self._train_tables(corpus, pair_weights, shape, negatives, node_types=node_types)
        if negatives is not None:
            inputs += outputs  # Both estimate the same vector, with independent noise.
        return normalize_rows(inputs)


@check_arguments
@dataclass(kw_only=True, eq=False)
class DeepWalk(WalkEmbedding):
    r"""DeepWalk, from "DeepWalk: Online Learning of Social Representations" (Perozzi et al. 2014).

    It maximises the likelihood of the nodes :math:`v` near each node :math:`u` on unbiased random walks,
    under a hierarchical softmax over the inner nodes :math:`b` on the Huffman path of :math:`v`:

    .. math::
        P(v \mid u) = \prod_{b \in \mathrm{path}(v)} \sigma(\pm \mathbf{z}_u^\top \mathbf{w}_b)
    """

    def _compute_embedding(self, network: Network, dim: int) -> np.ndarray:
        walker = RandomWalker(network.adjacency)
        return self._embed_walks(walker, (len(network), dim), choose_window_size(network), negatives=None)


@check_arguments
@dataclass(kw_only=True, eq=False)
class Node2Vec(Node2VecOptions, WalkEmbedding):
    r"""node2vec, from "node2vec: Scalable Feature Learning for Networks" (Grover and Leskovec 2016).

    A step is weighted by 1/p, 1 or 1/q if it ends 0, 1 or 2 hops from the previous node. For nearby nodes
    :math:`u, v` of a walk, skip-gram with negative sampling maximises

    .. math::
        \log \sigma(\mathbf{z}_u^\top \mathbf{c}_v)
        + k \, \mathbb{E}_{n \sim P_n} \log \sigma(-\mathbf{z}_u^\top \mathbf{c}_n)

    >>> triangles = [(0, 1), (1, 2), (2, 0), (2, 3), (3, 4), (4, 5), (5, 3)]
    >>> Node2Vec(dim=8).fit(triangles).vectors_.similar("0", top=1)["name"].to_list()
    ['1']
    """

    def _compute_embedding(self, network: Network, dim: int) -> np.ndarray:
        walker = RandomWalker(network.adjacency, self.p, self.q)
        return self._embed_walks(walker, (len(network), dim), choose_window_size(network), self.negatives)
