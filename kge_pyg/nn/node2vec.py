"""A replacement for PyG's `Node2Vec` that needs no pyg-lib and supports edge weights."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.data import DataLoader
from torch_geometric.utils.num_nodes import maybe_num_nodes

from kge_pyg.errors import InputError, check_sizes
from kge_pyg.memory import require_memory
from kge_pyg.ops.walks import WALK_PADDING, RandomWalker


class Node2Vec(torch.nn.Module):
    """The model of "node2vec: Scalable Feature Learning for Networks" (Grover and Leskovec 2016).

        loss = -mean(log sigmoid(z_u . z_v)) - mean(log sigmoid(-z_u . z_n))

    u is the first node of a window of a random walk, v a later node in it, and n a random node. The
    arguments, methods and `state_dict` are those of `torch_geometric.nn.Node2Vec`. After a sink node, a walk
    is padded with -1, which `loss` ignores. `kge_pyg.embedding.Node2Vec` trains much faster, without a loop.

    >>> model = Node2Vec(torch.tensor([[0, 1], [1, 2]]), 8, walk_length=3, context_size=2)
    >>> model.pos_sample(torch.tensor([0])).tolist()
    [[0, 1], [1, 2]]

    Args:
        edge_index: The directed edges, `[2, num_edges]`.
        embedding_dim: The size of each embedding.
        walk_length: The number of nodes in a walk.
        context_size: The number of nodes in each window of a walk.
        walks_per_node: The number of walks from each node of a batch.
        p: The return parameter. A low value favors the step back to the previous node.
        q: The in-out parameter. A low value favors steps away from the previous node.
        num_negative_samples: The number of negative walks per positive walk.
        num_nodes: The number of nodes. The default is inferred from `edge_index`.
        sparse: Give the embedding sparse gradients.
        edge_weight: A non-negative weight for each edge.

    Shapes:
        - input: `batch` [batch_size], or `None` for all nodes
        - output: [batch_size, embedding_dim]
    """

    def __init__(
        self,
        edge_index: Tensor,
        embedding_dim: int,
        walk_length: int,
        context_size: int,
        walks_per_node: int = 1,
        p: float = 1.0,
        q: float = 1.0,
        num_negative_samples: int = 1,
        num_nodes: int | None = None,
        sparse: bool = False,
        *,
        edge_weight: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.num_nodes = maybe_num_nodes(edge_index, num_nodes)
        check_sizes(
            num_nodes=self.num_nodes,
            embedding_dim=embedding_dim,
            walk_length=walk_length,
            context_size=context_size,
            walks_per_node=walks_per_node,
            num_negative_samples=num_negative_samples,
        )
        if not 2 <= context_size <= walk_length:
            raise InputError(
                f"Expected 'context_size' from 2 to walk_length={walk_length}, got {context_size}."
            )
        # The embedding, and the int64 windows of the smallest batch, which is one node.
        window_count = walks_per_node * (1 + num_negative_samples) * (walk_length - context_size + 1)
        require_memory(
            4 * self.num_nodes * embedding_dim + 8 * window_count * context_size,
            f"Node2Vec on {self.num_nodes:,} nodes",
            f"Decrease {embedding_dim=}, {walk_length=} or {walks_per_node=}.",
        )
        self.walker = RandomWalker.from_edges(edge_index, self.num_nodes, edge_weight, p, q)
        self.embedding_dim, self.context_size, self.p, self.q = embedding_dim, context_size, p, q
        self.walk_length = walk_length - 1  # PyG's attribute counts steps.
        self.walks_per_node, self.num_negative_samples = walks_per_node, num_negative_samples
        self.embedding = torch.nn.Embedding(self.num_nodes, embedding_dim, sparse=sparse)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.num_nodes}, {self.embedding_dim})"

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        self.embedding.reset_parameters()

    def forward(self, batch: Tensor | None = None) -> Tensor:
        """Return the embeddings of the nodes in `batch`, or of all nodes."""
        return self.embedding.weight if batch is None else self.embedding.weight[batch]

    def loader(self, **kwargs: Any) -> DataLoader:
        """Return a `DataLoader`, built with `kwargs`, that yields `sample` for batches of all nodes."""
        return DataLoader(range(self.num_nodes), collate_fn=self.sample, **kwargs)  # type: ignore[arg-type]

    def sample(self, batch: list[int] | Tensor) -> tuple[Tensor, Tensor]:
        """Return `pos_sample(batch)` and `neg_sample(batch)`."""
        start_nodes = torch.as_tensor(batch)
        return self.pos_sample(start_nodes), self.neg_sample(start_nodes)

    def pos_sample(self, batch: Tensor) -> Tensor:
        """Return all windows of `walks_per_node` walks from each node, as `[num_windows, context_size]`."""
        seed = int(torch.randint(2**62, ()))
        walks = self.walker.sample_walks(batch.repeat(self.walks_per_node), self.walk_length + 1, seed)
        return self._extract_windows(torch.from_numpy(walks).to(batch))

    def neg_sample(self, batch: Tensor) -> Tensor:
        """Return windows like those of `pos_sample`, from sequences of uniformly random nodes."""
        start_nodes = batch.repeat(self.walks_per_node * self.num_negative_samples)
        random_nodes = torch.randint(self.num_nodes, (len(start_nodes), self.walk_length)).to(batch)
        return self._extract_windows(torch.cat([start_nodes[:, None], random_nodes], dim=1))

    def loss(self, pos_rw: Tensor, neg_rw: Tensor) -> Tensor:
        """Return the loss of the positive windows `pos_rw` and the negative windows `neg_rw`."""
        return self._compute_mean_loss(pos_rw, 1) + self._compute_mean_loss(neg_rw, -1)

    def test(
        self,
        train_z: Tensor,
        train_y: Tensor,
        test_z: Tensor,
        test_y: Tensor,
        solver: str = "lbfgs",
        *args: Any,
        **kwargs: Any,
    ) -> float:
        """Evaluate embeddings by logistic regression.

        Args:
            train_z: The embeddings to fit on.
            train_y: Their class labels.
            test_z: The embeddings to evaluate on.
            test_y: Their class labels.
            solver: The solver of scikit-learn's `LogisticRegression`.
            *args: Further arguments of `LogisticRegression`.
            **kwargs: Further keyword arguments of `LogisticRegression`.

        Returns:
            The test accuracy.
        """
        from sklearn.linear_model import LogisticRegression

        arrays = [tensor.detach().cpu().numpy() for tensor in (train_z, train_y, test_z, test_y)]
        return LogisticRegression(*args, solver=solver, **kwargs).fit(*arrays[:2]).score(*arrays[2:])

    def _extract_windows(self, walks: Tensor) -> Tensor:
        return walks.unfold(1, self.context_size, 1).transpose(0, 1).reshape(-1, self.context_size)

    def _compute_mean_loss(self, windows: Tensor, sign: int) -> Tensor:
        # Windows overlap, so looking up each node once keeps a sparse gradient small.
        nodes, node_index = windows.clamp(min=0).unique(return_inverse=True)
        vectors = F.embedding(node_index, self.embedding(nodes))
        logits = (vectors[:, :1] * vectors[:, 1:]).sum(dim=2)
        is_pair = windows[:, 1:] != WALK_PADDING
        return (F.softplus(-sign * logits) * is_pair).sum() / is_pair.sum().clamp(min=1)
