"""The journal of finished runs, from which an interrupted comparison or experiment resumes."""

import json
import logging
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tqdm import tqdm

from kge_pyg.errors import InputError
from kge_pyg.files import PathLike, ResultDirectory, write_atomically

logger = logging.getLogger(__name__)

type Runs = dict[str, dict[str, Any]]

_JOURNAL_NAME = "runs.json"
_COMPLETE_RUN = re.compile(rb'"[^"]+": \{"mrr"[^{}]*\}')


class RunJournal:
    """The metrics of each run by name. They start with "mrr" and hold no dict, so a cut file can be parsed.

    Args:
        fingerprint: Identifies the graph, and the settings that all runs share.
        result_names: The other files that are written to `output_directory`.
        inputs: As for `check_output_file`.
    """

    def __init__(
        self,
        output_directory: PathLike,
        fingerprint: str,
        result_names: Collection[str] = (),
        inputs: Iterable[object] = (),
    ) -> None:
        self._directory = ResultDirectory(output_directory, _JOURNAL_NAME, '{"fingerprint"', result_names)
        self._fingerprint = fingerprint
        self._recover_truncated_file(Path(output_directory).expanduser() / _JOURNAL_NAME)
        self._directory.check_files(inputs)
        journal = self._directory.read_manifest() or {"fingerprint": fingerprint, "runs": {}}
        if journal.get("fingerprint") != fingerprint or not isinstance(journal.get("runs"), dict):
            raise InputError(
                f"{output_directory} has runs on another graph or split, or with other settings. "
                "Use the same ones to resume, or choose another output directory."
            )
        self.runs: Runs = journal["runs"]

    def add_run(self, name: str, metrics: dict[str, Any]) -> None:
        self.runs[name] = metrics
        self.write_results({})

    def write_results(self, writers: Mapping[str, Callable[[Path], object]]) -> None:
        """Write the journal, and call each of `writers` with the path for its file name."""
        journal = {"fingerprint": self._fingerprint, "runs": self.runs}
        self._directory.write_files(journal, writers, remove_stale=False)

    def _recover_truncated_file(self, path: Path) -> None:
        """If `path` is a truncated journal with this fingerprint, rewrite it with its complete runs."""
        if not path.is_file():
            return
        content, header = path.read_bytes(), json.dumps({"fingerprint": self._fingerprint}).encode()[:-1]
        if header.startswith(content):
            path.unlink()
        elif content.startswith(header) and not _is_valid_json(content):
            runs = _COMPLETE_RUN.findall(content)
            logger.warning("%s is truncated. Resuming from its %d complete runs.", path, len(runs))
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(header + b', "runs": {' + b", ".join(runs) + b"}}")


def _is_valid_json(content: bytes) -> bool:
    try:
        json.loads(content)
    except ValueError:
        return False
    return True


def execute_runs(
    jobs: Mapping[str, Callable[[], dict[str, Any]]], journal: RunJournal | None, progress: bool | None
) -> Runs:
    """Return the metrics of all `jobs` by name. Those that `journal` lacks are run, and added to it."""
    runs = {name: metrics for name, metrics in journal.runs.items() if name in jobs} if journal else {}
    logger.info("%d training runs, of which %d are finished.", len(jobs), len(runs))
    pending = [name for name in jobs if name not in runs]
    disable_bar = None if progress is None else not progress
    for index, name in enumerate(tqdm(pending, "training", unit=" runs", disable=disable_bar)):
        # Every run would repeat the same messages about the test split.
        with use_log_level(logging.ERROR if index else logging.WARNING):
            runs[name] = jobs[name]()
        if journal is not None:
            journal.add_run(name, runs[name])
    return runs


@contextmanager
def use_log_level(level: int) -> Iterator[None]:
    """Set the log level of `fit` and `evaluate` for the duration of the context."""
    target = logging.getLogger("kge_pyg.predictor")
    original_level = target.level
    target.setLevel(level)
    try:
        yield
    finally:
        target.setLevel(original_level)
