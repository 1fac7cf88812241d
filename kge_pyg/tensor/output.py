"""The output directory of a decomposition."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path

from kge_pyg.errors import InputError
from kge_pyg.files import PathLike, ResultDirectory, write_table

from .decomposition import Decomposition, Mode
from .report import write_report

_FORMAT = "kge-pyg decomposition"
_FILE_PATTERNS = ("groups.tsv", "anomalies.tsv", "report.html", "factor-*.tsv")


def get_result_directory(path: PathLike) -> ResultDirectory:
    return ResultDirectory(path, "decomposition.json", _FORMAT, _FILE_PATTERNS)


def check_member_names(modes: list[Mode]) -> None:
    """Raise `InputError` for a name that TSV cannot store. Call this before the decomposition."""
    for mode in modes:
        for names in (mode.members, mode.labels):
            if names is not None and len(invalid := names.filter(names.str.contains(r"[\t\r\n]"))):
                raise InputError(
                    f"{invalid[0][:80]!r} in column {mode.name} has a tab or a line break, which the TSV "
                    "output cannot store. Replace it with a space."
                )


def write_decomposition(result: Decomposition, path: PathLike) -> None:
    tables = {"groups.tsv": result.groups, "anomalies.tsv": result.anomalies}
    for number, (mode_name, factor) in enumerate(result.factors.items(), start=1):
        tables[f"factor-{number}-{re.sub(r'\W+', '_', mode_name)[:40]}.tsv"] = factor
    writers: dict[str, Callable[[Path], object]] = {"report.html": partial(write_report, result)}
    writers |= {name: partial(write_table, table) for name, table in tables.items()}
    get_result_directory(path).write_files({"format": _FORMAT, **result.build_summary()}, writers)
