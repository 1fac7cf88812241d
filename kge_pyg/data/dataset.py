"""A knowledge graph as a PyG dataset."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from torch_geometric.data import Data, InMemoryDataset

from kge_pyg.files import PathLike, is_path
from kge_pyg.options import Option, accept_options

from .inputs import GraphSource, convert_to_graph
from .options import ReadOptions
from .readers.benchmarks import fetch_benchmark, find_benchmark

type _Transform = Callable[[Data], Data] | None


@dataclass(frozen=True)
class _DatasetOptions(ReadOptions):
    root: Annotated[PathLike | None, Option("The download directory. By default the user's cache.")] = None
    _: KW_ONLY
    split: Annotated[str | None, Option("Give only this split, as `edge_index` and `edge_type`.")] = None
    transform: Annotated[_Transform, Option("A transform that is applied on every access.")] = None
    pre_transform: Annotated[_Transform, Option("A transform that is applied once.")] = None


class KnowledgeGraphDataset(InMemoryDataset):
    """A dataset of one graph, as `KnowledgeGraph.to_data` returns it. The attribute `graph` has the names.

    Nothing processed is cached, so the dataset always reflects the current files.
    """

    @accept_options(_DatasetOptions)
    def __init__(self, source: GraphSource, options: _DatasetOptions) -> None:
        """Read the graph.

        Args:
            source: Any input of `convert_to_graph`, such as a file, a split directory, or one of FB15k-237,
                WN18RR, UMLS and CoDEx-S.
        """
        super().__init__(None, options.transform, options.pre_transform)
        is_name = is_path(source) and not Path(source).exists()
        if options.root is not None and is_name and (benchmark := find_benchmark(str(source))):
            source = fetch_benchmark(benchmark, Path(options.root))
        self.graph = convert_to_graph(source, options)
        data = self.graph.to_data(options.split)
        self.data, self.slices = self.collate([self.pre_transform(data) if self.pre_transform else data])

    @property
    def num_relations(self) -> int:
        """The number of relations in `graph`."""
        return self.graph.num_relations
