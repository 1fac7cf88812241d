"""The options of `evaluate` and `compare`. The commands derive their flags from them."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from kge_pyg.data.options import ReadOptions
from kge_pyg.errors import check_sizes
from kge_pyg.options import Option
from kge_pyg.predictor.options import CandidateOptions, FilePath


@dataclass(frozen=True, kw_only=True)
class ProtocolOptions(CandidateOptions):
    """The options that define a ranking."""

    split: Annotated[
        Literal["train", "valid", "test"], Option("The split to rank. Data without splits is ranked whole.")
    ] = "test"
    side: Annotated[
        Literal["head", "tail", "both"] | None,
        Option(
            "The side to rank; both by default.",
            python_help="With a row of negatives for each triple, the default is the sides that have them.",
            metavar="SIDE",
        ),
    ] = None
    filtered: Annotated[
        bool | None,
        Option(
            "Whether the other true answers are left out of each ranking, as they are by default.",
            python_help="With a row of negatives for each triple, the default is False, as in OGB.",
            flag="--filtered/--unfiltered",
        ),
    ] = None
    hits: Annotated[
        Iterable[int] | int,
        Option("Add Hits@K to those at 1, 3 and 10. Takes several.", metavar="K", cli_type=list[int]),
    ] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "hits", tuple(self.list_hits()))  # An iterator can be read only once.
        for k in self.list_hits():
            check_sizes(hits=k)

    def list_hits(self) -> list[Any]:
        """Return `hits` as a list."""
        return list(self.hits) if isinstance(self.hits, Iterable) else [self.hits]

    def get_candidates(self, side: str) -> Any:
        """Return the candidates of "head" or "tail"."""
        return self.head_candidates if side == "head" else self.tail_candidates

    def list_sides_with_negatives(self) -> list[Any]:
        """Return the sides whose candidates are a row of negatives for each triple."""
        return [side for side in ("head", "tail") if _is_nested(self.get_candidates(side))]


@dataclass(frozen=True)
class EvaluateOptions(ProtocolOptions, ReadOptions):
    """The options of `evaluate`."""

    data: Annotated[
        Any,
        Option(
            "A path, a data frame, rows, a `KnowledgeGraph`, a PyG object, or (train, valid, test) of PyG "
            "objects. By default, the model's own graph. `HeteroData` is ranked within node types. An "
            "inductive model passes messages over the training split of another graph.",
            cli=False,
        ),
    ] = None
    _: KW_ONLY
    negatives: Annotated[
        Any,
        Option(
            "A table of false triples. Adds `auroc` and `average_precision`.",
            python_help="Also a data frame, rows, ids [n, 3], or the `edge_index` of one relation.",
            cli_type=Path,
        ),
    ] = None
    raw_scores: Annotated[
        bool,
        Option("Compare with the negatives by the model's scores, not by the probabilities of classify."),
    ] = False
    calibration: Annotated[
        bool,
        Option(
            "Add `calibration_error`: that of classify, against the negatives or else hard negatives. The "
            "command does so by default for a model's own graph.",
            flag="--calibration/--no-calibration",
        ),
    ] = False
    plot: Annotated[
        FilePath | None,
        Option("Write the reliability diagram of classify to a .png, .svg or .pdf file.", cli_type=Path),
    ] = None
    out: Annotated[
        FilePath | None,
        Option("Write each triple's ranks to a .csv, .tsv, .jsonl or .parquet file.", cli_type=Path),
    ] = None
    decoder: Annotated[Any, Option("The decoder that scores the vectors given as `model`.", cli=False)] = None
    features: Annotated[
        Any,
        Option(
            "The entity features of another graph, for an inductive model that was trained on features.",
            python_help="A file, `Vectors` or a matrix.",
            cli_type=Path,
        ),
    ] = None
    by_relation: Annotated[bool, Option("Add `relations`: the metrics of each relation.")] = False
    baseline: Annotated[bool, Option("Add `popularity`: the metrics of ranking by frequency.")] = False
    k: Annotated[
        int | None,
        Option(
            "Add recall and NDCG of each query's top `k` tails; 10 for `HeteroData`.", minimum=1, cli=False
        ),
    ] = None
    device: Annotated[
        str | Any,
        Option(
            "cpu, cuda, or auto for a GPU if there is one.",
            python_help="Only a `Model` is moved; any other module stays on its device.",
        ),
    ] = "auto"


def _is_nested(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return bool(value) and (isinstance(value[0], list | tuple) or getattr(value[0], "ndim", 0) > 0)
    return len(getattr(value, "shape", ())) > 1
