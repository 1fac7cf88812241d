"""Locate the train, valid and test files of a split directory."""

import re
from contextlib import suppress
from pathlib import Path

from kge_pyg.errors import InputError

_SPLIT_PATTERNS = {"train": "train|training", "valid": "valid|validation|val|dev", "test": "test|testing"}
_AUXILIARY_NAME = re.compile(r"(train|val|dev|test).*(neg|false)|(neg|false).*(train|val|dev|test)|2id\.")
_IGNORED_NAME = re.compile(r"neg|false|2id|^\.|^~\$|\.(py|sh|md|log|pt|pkl|pickle|npy|bak)$")


def find_split_files(directory: Path) -> dict[str, Path]:
    """Find the file of each split: `train.txt`, or else a name such as `wiki-train.tsv.gz`.

    Args:
        directory: The directory to search, without its subdirectories.

    Returns:
        The path of each split that exists, keyed by "train", "valid" or "test".
    """
    candidates = sorted(
        file for file in directory.iterdir() if file.is_file() and not _IGNORED_NAME.search(file.name.lower())
    )
    files = {}
    for split, pattern in _SPLIT_PATTERNS.items():
        matches = [
            file for file in candidates if re.search(rf"(^|[\W_])({pattern})([\W_]|$)", file.name.lower())
        ]
        # LibKGE writes integer-indexed copies of the splits as .del files.
        matches = [file for file in matches if file.suffix != ".del"] or matches
        exact = [file for file in matches if re.match(rf"({pattern})(\.|$)", file.name.lower())]
        matches = exact or matches
        if len(matches) > 1:
            names = ", ".join(file.name for file in matches)
            raise InputError(f"{directory} has several files for the {split} split: {names}. Keep one.")
        if matches:
            files[split] = matches[0]
    return files


def find_input_files(directory: Path) -> list[Path]:
    """Return the files that reading `directory` as a graph may open: splits, negatives and id maps."""
    auxiliary = [file for file in directory.iterdir() if _AUXILIARY_NAME.search(file.name.lower())]
    with suppress(InputError):
        return [*auxiliary, *find_split_files(directory).values()]
    return auxiliary
