"""The result of `evaluate`."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from kge_pyg.data.graph import KnowledgeGraph
from kge_pyg.errors import InputError
from kge_pyg.predictor.notebook import format_html

if TYPE_CHECKING:
    import polars as pl


class Evaluation(dict[str, Any]):
    """A dict of metrics, with the values of each triple as tables. A pickle of it holds only the metrics."""

    _tables: Mapping[str, tuple[KnowledgeGraph, Tensor, Mapping[str, np.ndarray]]] = {}

    @property
    def ranks(self) -> pl.DataFrame:
        """The ranked triples, with `head_rank` and `tail_rank`. A name that the model lacks is null."""
        return self._build_table("ranks", "A refitted model has only the metrics from before the refit.")

    @property
    def scores(self) -> pl.DataFrame:
        """The true and the false triples behind `auroc`, with their `label` and `score`."""
        return self._build_table("scores", "Pass false triples to evaluate as 'negatives'.")

    def attach_table(
        self, name: str, graph: KnowledgeGraph, triples: Tensor, columns: Mapping[str, np.ndarray]
    ) -> None:
        """Store the values of the table `name`, which is built when it is read."""
        self._tables = {**self._tables, name: (graph, triples, columns)}

    def __reduce__(self) -> tuple[Any, ...]:
        # `torch.load` accepts this class in a checkpoint, and the graph stays out of it.
        return OrderedDict, (), None, None, iter(self.items())

    def _repr_html_(self) -> str:
        return format_html("Evaluation", self)

    def _build_table(self, name: str, advice: str) -> pl.DataFrame:
        import polars as pl

        if name not in self._tables:
            raise InputError(f"This evaluation has no {name}. {advice}")
        graph, triples, columns = self._tables[name]
        ids = triples.numpy()
        is_known = (ids >= 0) & (ids < [graph.num_entities, graph.num_relations, graph.num_entities])
        return graph.to_frame(ids * is_known).with_columns(
            *(
                pl.when(pl.Series(is_known[:, index])).then(pl.col(f"^{role}(_.*)?$")).name.keep()
                for index, role in enumerate(("head", "relation", "tail"))
            ),
            *(pl.Series(column, values) for column, values in columns.items()),
        )
