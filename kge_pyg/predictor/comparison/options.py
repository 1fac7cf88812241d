"""The options of `compare`. The command derives its flags from them."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated, Any

from kge_pyg.data.options import ReadOptions
from kge_pyg.options import Option
from kge_pyg.predictor.evaluate_options import ProtocolOptions
from kge_pyg.predictor.fit_options import SplitSeed
from kge_pyg.predictor.options import FilePath

DEFAULT_MODELS = ("default", "complex", "transe")


@dataclass(frozen=True)
class CompareOptions(ProtocolOptions, ReadOptions):
    """The options of `compare`."""

    models: Annotated[
        Any,
        Option(
            "A model: default, a scorer or an encoder, then any NAME=VALUE, as in 'transe dim=64'. Takes "
            f"several; the first is the reference. By default {', '.join(DEFAULT_MODELS)}.",
            python_help="A list of these, or a dict from each label to one of these, to a dict of `fit`'s "
            "keywords, or to a function from (data, seed) to a trained model.",
            flag="--model --scorer",
            metavar="MODEL",
            cli_type=list[str],
        ),
    ] = None
    _: KW_ONLY
    seeds: Annotated[int, Option("The number of runs of each model, with consecutive seeds.", minimum=1)] = 3
    seed: Annotated[int, Option("Seed of the first run.", minimum=0, maximum=2**62)] = 0
    split_seed: SplitSeed = None
    preset: Annotated[
        str, Option("The preset of each model that names none.", choices=("fast", "default", "best"))
    ] = "default"
    out: Annotated[
        FilePath | None,
        Option(
            "A directory for the table in CSV, Markdown and LaTeX, or one .csv, .tsv, .jsonl, .parquet, .md "
            "or .tex file. The same call resumes from it.",
            metavar="PATH",
            cli_type=Path,
        ),
    ] = None
    progress: Annotated[
        bool | None, Option("Whether to show a progress bar; by default only on a terminal.", cli=False)
    ] = None
    device: Annotated[str | Any, Option("cpu, cuda, or auto for a GPU if there is one.")] = "auto"
