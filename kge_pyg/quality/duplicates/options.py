"""The options of `find_duplicates`."""

import os
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

from kge_pyg.data.options import Columns, GraphOptions
from kge_pyg.options import Option, Seed

type _FilePath = str | os.PathLike[str]


@dataclass(frozen=True)
class DuplicateOptions(GraphOptions):
    """The options of `find_duplicates`."""

    other: Annotated[
        Any,
        Option(
            "A second graph. Each pair then has one entity of `data` and one of `other`. Of the reading "
            "options, only `encoding` and those for RDF apply to it."
        ),
    ] = None
    _: KW_ONLY
    out: Annotated[
        _FilePath | None,
        Option("A .tsv, .csv, .jsonl or .parquet file to write, which refine reads.", cli_type=Path),
    ] = None
    min_probability: Annotated[
        float, Option("The minimum probability of a listed pair.", minimum=0, maximum=1, metavar="P")
    ] = 0.5
    names_only: Annotated[bool, Option("Compare names and types, and ignore the facts.")] = False
    other_names: Annotated[
        _FilePath | Iterable[_FilePath] | None,
        Option("The labels and types of the second graph.", metavar="FILE", cli_type=list[Path]),
    ] = None
    other_columns: Annotated[
        Columns,
        Option("The head, relation and tail columns of the second graph.", metavar="H,R,T", cli_type=str),
    ] = None
    seed: Seed = 0
