"""LINE: skip-gram on sampled edges, for first-order and second-order proximity."""

from dataclasses import dataclass

import numpy as np

from kge_pyg.errors import InputError, format_option
from kge_pyg.ops.small_matmul import SIMD_LANES
from kge_pyg.ops.walks import RandomWalker
from kge_pyg.options import check_arguments

from .base import normalize_rows
from .network import Network
from .options import LINEOptions
from .skipgram import SkipGram, WalkCorpus, normalize_pair_weights

_DEFAULT_SAMPLES_PER_NODE = 300
_MIN_SAMPLE_COUNT = 80_000
_EDGES_PER_SEGMENT = SIMD_LANES // 2


@check_arguments
@dataclass(kw_only=True, eq=False)
class LINE(LINEOptions, SkipGram):
    r"""LINE, from "LINE: Large-scale Information Network Embedding" (Tang et al. 2015).

    Each vector concatenates two halves, which are trained by negative sampling on the objectives

    .. math::
        O_1 = \sum_{(u, v)} w_{uv} \log \sigma(\mathbf{z}_u^\top \mathbf{z}_v), \qquad
        O_2 = \sum_{(u, v)} w_{uv} \log \sigma(\mathbf{z}_u^\top \mathbf{c}_v)

    The first half is similar for adjacent nodes, and the second for nodes with the same neighbours.
    """

    def check_settings(self) -> None:
        """Raise `InputError` for settings that are invalid for every graph."""
        super().check_settings()
        if self.dim == 1:
            raise InputError(f"LINE concatenates two vectors, so it needs {format_option('dim', 2)} or more.")
        self._check_corpus_size(4 * int(self.samples_per_node or 1), "samples_per_node")

    def _compute_embedding(self, network: Network, dim: int) -> np.ndarray:
        walker, num_nodes = RandomWalker(network.adjacency), len(network)
        degrees = network.adjacency.sum(axis=1, dtype=np.float64)
        sample_count = int(
            self.samples_per_node or max(_DEFAULT_SAMPLES_PER_NODE, _MIN_SAMPLE_COUNT // num_nodes)
        )
        self.settings_["samples_per_node"] = sample_count

        def sample_edges(indices: np.ndarray, seed: int) -> np.ndarray:
            """Sample edges by weight, as a source by weighted degree and one step, and concatenate them."""
            rng = np.random.default_rng(seed)
            counts = rng.multinomial(len(indices) * _EDGES_PER_SEGMENT, degrees / degrees.sum())
            sources = rng.permutation(np.repeat(np.arange(num_nodes), counts))
            return walker.sample_walks(sources, 2, seed).reshape(-1, SIMD_LANES)

        size = -(-sample_count * num_nodes // _EDGES_PER_SEGMENT)
        corpus = WalkCorpus(size, SIMD_LANES, max(1, size // 10), sample_edges)
        forward_pairs = np.kron(np.eye(_EDGES_PER_SEGMENT), [[0, 0], [1, 0]])
        symmetric_pairs = normalize_pair_weights(forward_pairs + forward_pairs.T)
        first, _ = self._train_tables(
            corpus, symmetric_pairs, (num_nodes, dim // 2), self.negatives, tied=True
        )
        context_pairs = normalize_pair_weights(forward_pairs) if network.directed else symmetric_pairs
        second, _ = self._train_tables(corpus, context_pairs, (num_nodes, dim - dim // 2), self.negatives)
        return normalize_rows(np.hstack([normalize_rows(first), normalize_rows(second)]))
