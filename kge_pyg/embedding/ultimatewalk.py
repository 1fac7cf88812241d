"""UltimateWalk: the SVD of the logarithm of summed transition probabilities."""

from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from scipy.sparse.csgraph import connected_components, dijkstra
from torch import Tensor

from kge_pyg.errors import InputError, format_option
from kge_pyg.options import check_arguments

from .base import NodeEmbedding, choose_window_size, normalize_rows
from .network import Network
from .options import UltimateWalkOptions

_BLOCK_SIZE = 256
_MULTIPLICATION_BUDGET = 2e11  # Beyond this, destinations are pooled into regions.
_MIN_REGIONS = 1024
_MAX_WINDOW = 10_000
_RELATIVE_CUTOFF = 1e-6  # Smaller squared singular values are float32 rounding errors.


@check_arguments
@dataclass(kw_only=True, eq=False)
class UltimateWalk(UltimateWalkOptions, NodeEmbedding):
    r"""UltimateWalk, from "Fast, Warped Graph Embedding: Unifying Framework and One-Click Algorithm"
    (Chen et al. 2017).

    For the transition matrix :math:`\mathbf{T}`, the vectors are :math:`\mathbf{U} \sqrt{\mathbf{S}}` of

    .. math::
        \log(1 + \mathbf{P} / \mathbf{c}), \qquad \mathbf{P} = \sum_{k=1}^{\mathrm{window}} \mathbf{T}^k

    where :math:`\mathbf{c}` holds the column means. The SVD is updated with one block of columns at a time,
    so the matrix is never stored. On a large graph, nearby destinations share a column.
    """

    def check_settings(self) -> None:
        """Raise `InputError` for settings that are invalid for every graph."""
        super().check_settings()
        if (self.window or 0) > _MAX_WINDOW:
            raise InputError(
                f"Expected {format_option('window')} to be at most {_MAX_WINDOW}, got {self.window}."
            )

    def _resolve_dim(self, network: Network) -> int:
        return self._limit_dim(len(network), f"the graph has {len(network):,} nodes")

    def _estimate_memory(self, network: Network, dim: int) -> int:
        width = min(len(network), dim + dim // 2) + _BLOCK_SIZE
        return 4 * len(network) * (3 * width + 2 * _BLOCK_SIZE) + 40 * width**2

    def _compute_embedding(self, network: Network, dim: int) -> np.ndarray:
        adjacency, num_nodes = network.adjacency, len(network)
        window = int(self.window or choose_window_size(network))
        column_cost = window * adjacency.nnz + 4 * (dim + _BLOCK_SIZE) * num_nodes
        default_count = max(_MULTIPLICATION_BUDGET / column_cost, _MIN_REGIONS)
        region_count = min(num_nodes, max(dim, int(self.regions or default_count)))
        self.settings_ |= {"window": window, "regions": region_count}
        regions = torch.from_numpy(assign_regions(adjacency, region_count))
        degrees = adjacency.sum(axis=1, dtype=np.float64)
        transitions = sparse.csr_array(adjacency.multiply(1 / np.where(degrees > 0, degrees, 1)[:, None]))
        # A sink gets a self-loop, or its row would be empty.
        transitions += sparse.diags_array(((degrees == 0) & network.has_edge).astype(float))
        neighbors = torch.from_numpy(transitions.indices).long()
        offsets = torch.from_numpy(transitions.indptr[:-1]).long()
        weights = torch.from_numpy(transitions.data).float()

        scores = torch.zeros(num_nodes, 0)
        for start in self._track_progress(range(0, region_count, _BLOCK_SIZE)):
            power = (regions[:, None] == torch.arange(start, min(region_count, start + _BLOCK_SIZE))).float()
            total = torch.zeros_like(power)
            for _ in range(window):
                power = F.embedding_bag(neighbors, power, offsets, mode="sum", per_sample_weights=weights)
                total += power
            block = total.div_(total.mean(dim=0).clamp_min(1e-30)).log1p_()
            # More than `dim` components are kept, since later blocks can change their order.
            scores, eigenvalues = _compute_leading_scores(torch.cat([scores, block], dim=1), dim + dim // 2)
        scales = torch.where(eigenvalues > _RELATIVE_CUTOFF * eigenvalues[0], eigenvalues**-0.25, 0)
        return normalize_rows((scores * scales)[:, :dim].numpy())


def _compute_leading_scores(matrix: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Return U S for the `rank` largest singular values, and their squares."""
    eigenvalues, right = torch.linalg.eigh((matrix.T @ matrix).double())
    return matrix @ right.flip(1)[:, :rank].float(), eigenvalues.flip(0)[:rank].float()


def assign_regions(adjacency: sparse.csr_array, region_count: int) -> np.ndarray:
    """Return the index of each node's nearest centre. Centres are evenly spaced in degree order."""
    num_nodes = adjacency.shape[0]
    if region_count == num_nodes:
        return np.arange(num_nodes)
    by_degree = np.argsort(np.diff(adjacency.indptr), kind="stable")
    centers = by_degree[np.linspace(0, num_nodes - 1, region_count).astype(int)]
    nearest = dijkstra(adjacency, False, centers, True, unweighted=True, min_only=True)[2]
    center_regions = np.zeros(num_nodes, dtype=np.int64)
    center_regions[centers] = np.arange(region_count)
    # A component without a centre joins an arbitrary region.
    components = connected_components(adjacency, directed=False)[1]
    return np.where(nearest >= 0, center_regions[np.maximum(nearest, 0)], components % region_count)
