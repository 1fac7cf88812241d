"""An index from queries to their known answers, for filtered ranking."""

from typing import Literal

import numpy as np
import torch
from torch import Tensor

from kge_pyg.ops.ranges import find_ranges

Side = Literal["head", "tail"]
SIDES: tuple[Side, Side] = ("head", "tail")


def convert_to_queries(triples: Tensor, side: Side) -> tuple[Tensor, Tensor, Tensor]:
    """Return the anchor, relation and answer of each row of `triples`, where `side` is the answer."""
    head, relation, tail = triples.unbind(dim=1)
    return (head, relation, tail) if side == "tail" else (tail, relation, head)


class FilterIndex:
    """The answers in `triples` to the queries for one side. All tensors are on the CPU.

    Args:
        triples: The known triples, `[n, 3]`.
        side: The side that queries predict.
        num_entities: The number of entities.
        only_for: Index only the anchors of these triples, which is faster if they are few.
    """

    def __init__(
        self, triples: Tensor, side: Side, num_entities: int, only_for: Tensor | None = None
    ) -> None:
        anchor, relation, answer = (ids.numpy() for ids in convert_to_queries(triples, side))
        if only_for is not None:
            is_queried = np.zeros(num_entities, dtype=bool)
            is_queried[convert_to_queries(only_for, side)[0].numpy()] = True
            rows = np.flatnonzero(is_queried[anchor])
            anchor, relation, answer = anchor[rows], relation[rows], answer[rows]
        keys = relation * num_entities + anchor
        order = np.argsort(keys)
        self._keys, self._answers, self._num_entities = keys[order], answer[order], num_entities

    def find_answers(self, anchor: Tensor, relation: Tensor) -> tuple[Tensor, Tensor]:
        """Return every known answer of the queries, as (query index, answer)."""
        query_index, rows = find_ranges(self._keys, (relation * self._num_entities + anchor).numpy())
        return torch.from_numpy(query_index), torch.from_numpy(self._answers[rows])
