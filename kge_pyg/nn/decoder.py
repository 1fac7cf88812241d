"""The base classes and the registry of decoders."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from kge_pyg.errors import InputError, check_sizes
from kge_pyg.nn.queries import Queries
from kge_pyg.ops.checks import check_edge_index, check_ids, check_vectors, describe_value
from kge_pyg.ops.filter_index import Side
from kge_pyg.ops.similarities import Distance, DotProduct, Similarity

type NodeEmbeddings = Tensor | tuple[Tensor, Tensor]

DECODERS: dict[str, type[Decoder]] = {}
"""Each subclass of `Decoder` that defines a formula, by the name that `fit` and saved models refer to."""

_IDENTITY_WEIGHT = 0.9  # With several relations, the remainder of a row is random, so that they differ.


class Decoder(torch.nn.Module):
    """Scores (head, relation, tail) triples from node embeddings `z`, and owns the relation parameters.

        score(h, r, t) = metric(query(h, r), project(target(t), r))

    A subclass defines `query`; by default `metric` is the dot product, and `target` and `project` are the
    identity. Triple scores, scores against all tails or heads, and training are all derived from this.

    >>> class Shifted(Decoder):
    ...     def query(self, head, rel):
    ...         return head.roll(1, dims=-1) * rel
    >>> z, edge_index = torch.randn(5, 8), torch.tensor([[0, 1], [2, 3]])
    >>> Shifted(num_relations=3, hidden_channels=8)(z, edge_index, torch.tensor([0, 2])).shape
    torch.Size([2])

    Args:
        num_relations: The number of relations.
        hidden_channels: The size of each node embedding.
        relation_channels: The size of a row of `rel_emb`, which holds all parameters of one relation. The
            default is `hidden_channels`.

    Shapes:
        - input: `z` [num_nodes, hidden_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_edges]
    """

    name: ClassVar[str]
    arguments: dict[str, Any]
    """The constructor's `args` and `kwargs`, from which a saved model rebuilds the decoder."""
    metric: Similarity = DotProduct()
    """The score of a query vector and a target vector."""
    grouped: bool = False
    """Set it if relations are matrices. The formula then gets heads [blocks, n, d] and rel [blocks, 1, w]."""
    linear: ClassVar[bool] = False
    """Set it if `query` is linear in the head, which makes the exact square loss cheap."""
    complex_valued: ClassVar[bool] = False
    """Set it if a vector holds real parts, then imaginary parts. The N3 penalty then uses their moduli."""
    penalise_relations: ClassVar[bool] = True
    """Whether the N3 and L2 penalties also apply to the rows of `rel_emb`."""
    starts_near_identity = True
    """Whether the initial relations are near `build_identity_row()`, which preserves an encoder's output."""

    _initial_row_sums: Tensor | None = None

    # Optional hooks, which a subclass defines as methods.
    project: Callable[[Tensor, Tensor], Tensor] | None = None
    """Maps (target, rel) to a relation-specific target. It requires `grouped` or `cross_projected`."""
    inverse: Callable[[Tensor], Tensor] | None = None
    """Maps rel to the row for which score(t, inverse(rel), h) = score(h, rel, t), to rank heads faster."""
    relation_query: Callable[[Tensor, Tensor], Tensor] | None = None
    """Maps (head, tail) to the vector whose dot product with rel is the score, for relation prediction."""
    build_identity_row: Callable[[], Tensor] | None = None
    """Returns the row of `rel_emb` for which the score is the metric of the unchanged head and tail."""

    def __init_subclass__(cls, name: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls.name = name or cls.__name__
        if cls.name in DECODERS and DECODERS[cls.name].__module__.startswith("kge_pyg."):
            raise InputError(f"The name {cls.name!r} belongs to a built-in decoder. Choose another name.")
        if vars(cls).keys() & {"query", "target", "project"}:
            # The parent's optimization hooks are valid only for the parent's formula.
            for hook in ("inverse", "relation_query", "linear", "cross_projected"):
                if hook not in vars(cls):
                    setattr(cls, hook, getattr(Decoder, hook))
        if vars(cls).keys() & {"query", "target", "project", "reset_relations"}:
            cls.build_identity_row = vars(cls).get("build_identity_row")
        if cls.query is not Decoder.query:
            DECODERS[cls.name] = cls

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        decoder = super().__new__(cls)
        decoder.__dict__["arguments"] = {"args": args, "kwargs": kwargs}
        return decoder

    def __init__(
        self, num_relations: int, hidden_channels: int, relation_channels: int | None = None
    ) -> None:
        super().__init__()
        check_sizes(num_relations=num_relations, hidden_channels=hidden_channels)
        if relation_channels is not None:
            check_sizes(relation_channels=relation_channels)
        if self.complex_valued:
            self.check_even_channels(hidden_channels, "real and imaginary parts")
        self.num_relations = num_relations
        self.hidden_channels = hidden_channels
        self.rel_emb = torch.nn.Parameter(torch.empty(num_relations, relation_channels or hidden_channels))
        self._initialize_relations()

    # `inspect.signature` reports `__new__` for every class that inherits this `__init__`.
    __new__.__wrapped__ = __init__  # type: ignore[attr-defined]

    @classmethod
    def create_for_table(cls, *args: Any, **kwargs: Any) -> Self:
        """Construct the decoder with random relations: a new entity table has no similarity to preserve."""
        decoder = cls.__new__(cls, *args, **kwargs)
        decoder.__dict__["starts_near_identity"] = False
        cls.__init__(decoder, *args, **kwargs)
        return decoder

    def randomize_untrained_relations(self) -> None:
        """Restart as `create_for_table` does, unless `rel_emb` is frozen or has changed since its start."""
        row_sums, initial_sums = self.rel_emb.detach().sum(dim=1).cpu(), self._initial_row_sums
        if initial_sums is None or not self.rel_emb.requires_grad:
            return
        if torch.allclose(row_sums, initial_sums.to(row_sums)):
            self.starts_near_identity, self._initial_row_sums = False, None
            self.reset_parameters()

    def query(self, head: Tensor, rel: Tensor) -> Tensor:
        """Map head embeddings `[n, d]` and rows of `rel_emb` `[n, w]` to the vectors that score tails."""
        raise NotImplementedError(f"{type(self).__name__} must define query(head, rel)")

    def target(self, tail: Tensor) -> Tensor:
        """Map tail embeddings to the vectors that queries are compared with."""
        return tail

    def cross_projected(self, queries: Tensor, rel: Tensor, targets: Tensor) -> Tensor:
        """Score `queries` `[n, d]` against all `targets`, projected by each query's row of `rel`."""
        raise NotImplementedError(f"{type(self).__name__} defines project, and so must set grouped = True")

    def reset_relations(self, rel: Tensor) -> None:
        """Fill a table of relation rows with random values, in place."""
        torch.nn.init.xavier_uniform_(rel)

    def start_entities(self, noise: Tensor) -> Tensor:
        """Map random vectors to the initial entity embeddings of `fit`."""
        return noise

    def relation_rates(self) -> Tensor:
        """Return the learning rate multiplier that `fit` applies to each column of `rel_emb`."""
        return self.rel_emb.new_ones(self.rel_emb.size(1))

    def reset_parameters(self) -> None:
        """Reset all learnable parameters."""
        if self.rel_emb is not None:
            self._initialize_relations()
        for module in self.children():
            _reset_module(module)

    def forward(
        self, z: NodeEmbeddings, edge_index: Tensor, edge_type: Tensor | None = None, sigmoid: bool = False
    ) -> Tensor:
        """Score edges.

        Args:
            z: Node embeddings `[num_nodes, hidden_channels]`, or a (source, target) pair of them.
            edge_index: The heads and tails, `[2, num_edges]`.
            edge_type: The relations, `[num_edges]`. It is optional if `num_relations` is 1.
            sigmoid: Apply the logistic sigmoid to the scores.

        Returns:
            One score per edge. Higher is more plausible.
        """
        source, target = self._split_embeddings(z)
        check_edge_index(edge_index)
        check_ids("edge_index[1]", edge_index[1], target.size(0))
        queries = self._build_queries(source, edge_index[0], "edge_index[0]", edge_type, "tail")
        scores = queries.score_pairs(target.index_select(0, edge_index[1]))
        return scores.sigmoid() if sigmoid else scores

    def forward_all(
        self, z: NodeEmbeddings, edge_type: int | Tensor | None = None, sigmoid: bool = True
    ) -> Tensor:
        """Score all pairs of nodes under one relation, as PyG's `InnerProductDecoder.forward_all` does.

        Args:
            z: Node embeddings `[num_nodes, hidden_channels]`, or a (source, target) pair of them.
            edge_type: One relation id. It is optional if `num_relations` is 1.
            sigmoid: Apply the logistic sigmoid to the scores.

        Returns:
            The dense adjacency matrix, `[num_source_nodes, num_target_nodes]`.
        """
        source = self._split_embeddings(z)[0]
        head_index = torch.arange(source.size(0), device=source.device)
        if edge_type is not None:
            edge_type = torch.as_tensor(edge_type, device=source.device)
            if edge_type.numel() != 1:
                raise InputError(f"Expected one relation id as 'edge_type', got {describe_value(edge_type)}.")
            edge_type = edge_type.reshape(1).expand_as(head_index)
        scores = self.score_tails(z, head_index, edge_type)
        return scores.sigmoid() if sigmoid else scores

    def score_tails(self, z: NodeEmbeddings, head_index: Tensor, edge_type: Tensor | None = None) -> Tensor:
        """Score each (head, relation) query against every node as the tail.

        Args:
            z: Node embeddings `[num_nodes, hidden_channels]`, or a (source, target) pair of them.
            head_index: The heads, `[num_queries]`.
            edge_type: The relations, `[num_queries]`. It is optional if `num_relations` is 1.

        Returns:
            The scores, `[num_queries, num_nodes]`.
        """
        source, target = self._split_embeddings(z)
        return self._build_queries(source, head_index, "head_index", edge_type, "tail").score_all(target)

    def score_heads(self, z: NodeEmbeddings, tail_index: Tensor, edge_type: Tensor | None = None) -> Tensor:
        """Score each (relation, tail) query against every node as the head.

        Args:
            z: Node embeddings `[num_nodes, hidden_channels]`, or a (source, target) pair of them.
            tail_index: The tails, `[num_queries]`.
            edge_type: The relations, `[num_queries]`. It is optional if `num_relations` is 1.

        Returns:
            The scores, `[num_queries, num_nodes]`.
        """
        source, target = self._split_embeddings(z)
        return self._build_queries(target, tail_index, "tail_index", edge_type, "head").score_all(source)

    def get_relation_rows(self, edge_type: Tensor) -> Tensor:
        """Return `rel_emb[edge_type]`."""
        return self.rel_emb.index_select(0, edge_type)

    def check_even_channels(self, hidden_channels: int, halves: str) -> None:
        """Raise an `InputError` if `hidden_channels` is odd. `halves` describes the two halves."""
        if hidden_channels % 2:
            raise InputError(
                f"{type(self).__name__} splits an embedding into {halves}: expected an even embedding size, "
                f"got {hidden_channels}."
            )

    def extra_repr(self) -> str:
        """Return the constructor arguments, for `repr`."""
        keywords = (f"{name}={value!r}" for name, value in self.arguments["kwargs"].items())
        return ", ".join([*map(repr, self.arguments["args"]), *keywords])

    def _initialize_relations(self) -> None:
        rel = self.rel_emb.detach()
        if not self.starts_near_identity or self.build_identity_row is None:
            self.reset_relations(rel)
            return
        if self.num_relations == 1:
            rel.copy_(self.build_identity_row())
        else:
            self.reset_relations(rel)
            rel.lerp_(self.build_identity_row(), _IDENTITY_WEIGHT)
        self._initial_row_sums = rel.sum(dim=1).cpu() if not rel.is_meta else None

    def _split_embeddings(self, z: NodeEmbeddings) -> tuple[Tensor, Tensor]:
        source, target = z if isinstance(z, tuple | list) and len(z) == 2 else (z, z)
        for vectors in (source, target):
            check_vectors("z", vectors, self.hidden_channels)
            if vectors.dtype != self.rel_emb.dtype and not torch.is_autocast_enabled(vectors.device.type):
                raise InputError(f"Expected 'z' in the decoder's {self.rel_emb.dtype}, got {vectors.dtype}.")
        return source, target

    def _build_queries(
        self, z: Tensor, index: Tensor, index_name: str, edge_type: Tensor | None, side: Side
    ) -> Queries:
        check_ids(index_name, index, z.size(0))
        if edge_type is None:
            if self.num_relations > 1:
                raise InputError(
                    f"Expected an 'edge_type', since this decoder has {self.num_relations} relations. "
                    "GAE.recon_loss and GAE.test pass none: call decode(z, edge_index, edge_type) instead."
                )
            edge_type = torch.zeros_like(index)
        check_ids("edge_type", edge_type, self.num_relations)
        if index.dim() != 1 or edge_type.shape != index.shape:
            raise InputError(
                f"Expected '{index_name}' and 'edge_type' to be vectors of the same length, got shapes "
                f"{list(index.shape)} and {list(edge_type.shape)}."
            )
        return Queries(self, z.index_select(0, index), edge_type, side)


class DistanceDecoder(Decoder):
    """The base class of decoders that score by distance.

        score(h, r, t) = margin - ||query(h, r) - project(target(t), r)||_p

    Args:
        num_relations: The number of relations.
        hidden_channels: The size of each node embedding.
        relation_channels: The size of a row of `rel_emb`. The default is `hidden_channels`.
        p_norm: The order of the norm.
        squared: Use half the squared L2 distance, which ranks the same and trains better under a softmax.
        margin: The score at distance 0. Set it above 0 if the scores go through a sigmoid.

    Shapes:
        - input: `z` [num_nodes, hidden_channels], `edge_index` [2, num_edges], `edge_type` [num_edges]
        - output: [num_edges]
    """

    metric: Distance

    def __init__(
        self,
        num_relations: int,
        hidden_channels: int,
        relation_channels: int | None = None,
        *,
        p_norm: float = 2.0,
        squared: bool = False,
        margin: float = 0.0,
    ) -> None:
        super().__init__(num_relations, hidden_channels, relation_channels)
        self.metric = Distance(p_norm, squared, margin)


def _reset_module(module: torch.nn.Module) -> None:
    if callable(reset_parameters := getattr(module, "reset_parameters", None)):
        reset_parameters()
    else:
        for child in module.children():
            _reset_module(child)
