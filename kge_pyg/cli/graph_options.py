"""The argument of every command that takes a graph."""

from typing import Annotated

import typer

DataArgument = Annotated[
    str,
    typer.Argument(
        metavar="DATA",
        help="A file of facts, a directory of train/valid/test files, or FB15k-237, WN18RR, UMLS or CoDEx-S.",
    ),
]
