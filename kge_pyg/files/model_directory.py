"""The model directory: immutable safetensors and JSON files, and one manifest that lists them.

A data file is named after its checksum, so a save never alters a file that the current manifest needs.
Replacing the manifest commits the save. Loading runs no code from the directory.
"""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save_file

from kge_pyg.errors import InputError

from .atomic import (
    TEMPORARY_PREFIX,
    PathLike,
    check_writable,
    commit_file,
    compute_checksum,
    expand_path,
    make_temporary_path,
    write_atomically,
)

MANIFEST_NAME = "model.json"
_FORMAT = "kge-pyg"
_DATA_FILE = re.compile(r"[\w.-]+\.kge-[0-9a-f]{16}\.(safetensors|json)")
_FIELDS = {"kind": str, "version": int, "meta": dict, "arrays": dict, "documents": dict}


class ProcessGroup(Protocol):
    """The processes of a distributed run."""

    @property
    def rank(self) -> int: ...

    def gather_objects(self, value: Any) -> list[Any]:
        """Return the `value` of every process, in rank order."""


@dataclass(frozen=True)
class StoredModel:
    """The content of a model directory.

    Args:
        meta: The metadata in the manifest.
        arrays: The arrays of each safetensors file, by group and name.
        documents: The value of each JSON file, by name.
        version: The format version that the model was saved with.
    """

    meta: dict[str, Any]
    arrays: dict[str, dict[str, np.ndarray]]
    documents: dict[str, Any]
    version: int


def check_model_directory(path: PathLike, kind: str) -> None:
    """Raise `InputError` unless `path` is new, an empty directory or an earlier model of this kind.

    Args:
        path: The output directory.
        kind: The kind of model to be saved.
    """
    directory = expand_path(path)
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file, but a model is a directory. Choose another path.")
    if directory.is_dir():
        manifest = _read_manifest(directory)
        if manifest is not None and manifest.get("kind") != kind:
            raise InputError(
                f"{directory} holds a model of another kind ({manifest.get('kind')}, not {kind}), "
                "and is not overwritten. Choose another path."
            )
        if manifest is None and not _has_only_model_files(directory):
            raise InputError(
                f"{directory} holds other files and is not a saved model, so it is not overwritten. "
                "Choose a new or empty directory."
            )
    check_writable(directory)


def save_model_directory(
    path: PathLike,
    kind: str,
    version: int,
    meta: Mapping[str, Any],
    arrays: Mapping[str, Mapping[str, np.ndarray]],
    documents: Mapping[str, Any],
    process_group: ProcessGroup | None = None,
) -> None:
    """Save a model: one safetensors file for each group of `arrays`, one JSON file for each document.

    If this is interrupted, the directory still opens as either the earlier model or the new one.

    Args:
        path: The output directory.
        kind: The kind of model, which loading checks.
        version: The format version.
        meta: JSON metadata, stored in the manifest.
        arrays: Arrays by group and name.
        documents: JSON values by name.
        process_group: Processes that share the file system and all make this call, each with its own
            groups and documents. Rank 0 commits them all.
    """
    directory = expand_path(path)
    is_root = process_group is None or process_group.rank == 0
    with ExitStack() as lock:

        def prepare_directory() -> None:
            check_model_directory(directory, kind)
            directory.mkdir(parents=True, exist_ok=True)
            lock.enter_context(_lock_directory(directory, exclusive=True))
            lock.callback(_remove_unlisted_files, directory)

        def add_files() -> dict[str, dict[str, Any]]:
            return {
                "arrays": _add_files(directory, arrays, ".safetensors", _write_arrays),
                "documents": _add_files(directory, documents, ".json", _write_json),
            }

        def commit_manifest() -> None:
            manifest = {"format": _FORMAT, "kind": kind, "version": version, "meta": dict(meta)}
            for field in ("arrays", "documents"):
                manifest[field] = {name: entry for files in written for name, entry in files[field].items()}
            if not all((directory / name).exists() for name in _get_listed_files(manifest)):
                raise InputError(
                    f"The workers do not all see the same {directory}. Save on a shared file system."
                )
            with write_atomically(directory / MANIFEST_NAME) as target:
                _write_json(manifest, target, indent=2)

        _run_collectively(process_group, prepare_directory if is_root else None)
        written = _run_collectively(process_group, add_files)
        _run_collectively(process_group, commit_manifest if is_root else None)


def _run_collectively(process_group: ProcessGroup | None, action: Callable[[], Any] | None) -> list[Any]:
    """Run `action` and return the result of every process. An error in one is raised in all."""
    try:
        result = action() if action else None
    except (OSError, InputError) as error:
        result = error
    results = [result] if process_group is None else process_group.gather_objects(result)
    for result in results:
        if isinstance(result, Exception):
            raise result
    return results


def _remove_unlisted_files(directory: Path) -> None:
    """Remove the data files of an earlier model or a failed save."""
    manifest = _read_manifest(directory)
    if manifest is not None or not (directory / MANIFEST_NAME).exists():
        listed_files = _get_listed_files(manifest or {})
        for file in directory.iterdir():
            if _is_model_file(file) and file.name not in listed_files:
                file.unlink(missing_ok=True)


def _get_listed_files(manifest: dict[str, Any]) -> set[str]:
    return {entry["file"] for field in ("arrays", "documents") for entry in manifest.get(field, {}).values()}


class ModelDirectory:
    """A model directory whose files are verified on first access."""

    def __init__(self, directory: Path, manifest: dict[str, Any]) -> None:
        self._directory, self._manifest = directory, manifest
        self._files: dict[str, Path] = {}
        self.meta = manifest["meta"]
        self.version = manifest["version"]
        self.groups = list(manifest["arrays"])

    def get_array_file(self, group: str) -> Path:
        """Return the verified safetensors file of `group`."""
        if group not in self._files:
            self._files[group] = _verify_file(self._directory, self._manifest["arrays"].get(group))
        return self._files[group]

    def load_documents(self) -> dict[str, Any]:
        """Return the value of each JSON file, by name."""
        entries = self._manifest["documents"].items()
        return {
            name: json.loads(_verify_file(self._directory, entry).read_bytes()) for name, entry in entries
        }


@contextmanager
def open_model_directory(path: PathLike, kind: str, version: int) -> Iterator[ModelDirectory]:
    """Open a model directory, and block saves to it for the duration of the context.

    Args:
        path: The model directory.
        kind: The expected kind of model.
        version: The newest supported format version.
    """
    directory = expand_path(path)
    if not directory.is_dir():
        problem = "is a file, but a model is a directory" if directory.exists() else "does not exist"
        raise InputError(f"The model {directory} {problem}. Give the directory that training wrote.")
    with _lock_directory(directory, exclusive=False):
        yield ModelDirectory(directory, _load_valid_manifest(directory, kind, version))


def load_model_directory(path: PathLike, kind: str, version: int) -> StoredModel:
    """Load and verify all files of a model directory.

    Args:
        path: The model directory.
        kind: The expected kind of model.
        version: The newest supported format version.
    """
    with open_model_directory(path, kind, version) as directory:
        arrays = {name: load_file(directory.get_array_file(name)) for name in directory.groups}
        return StoredModel(directory.meta, arrays, directory.load_documents(), directory.version)


def _load_valid_manifest(directory: Path, kind: str, version: int) -> dict[str, Any]:
    manifest = _read_manifest(directory)
    if manifest is None and not any(map(_is_model_file, directory.iterdir())):
        raise InputError(f"{directory} is not a saved model. Give the directory that training wrote.")
    if manifest is None:
        raise _make_corruption_error(directory, f"{MANIFEST_NAME} is missing or unreadable")
    if manifest.get("kind", kind) != kind:
        raise InputError(f"{directory} holds a model of another kind: {manifest['kind']}, not {kind}.")
    if isinstance(manifest.get("version"), int) and manifest["version"] > version:
        raise InputError(
            f"{directory} was saved in a newer format (version {manifest['version']}; this release reads "
            f"up to {version}). Upgrade kge-pyg to open it."
        )
    for field, expected in _FIELDS.items():
        if not isinstance(manifest.get(field), expected):
            raise _make_corruption_error(directory, f"{MANIFEST_NAME} has no valid {field!r}")
    return manifest


def _read_manifest(directory: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads((directory / MANIFEST_NAME).read_bytes())
    except FileNotFoundError, IsADirectoryError, ValueError, RecursionError:
        return None
    return manifest if isinstance(manifest, dict) and manifest.get("format") == _FORMAT else None


def _is_model_file(file: Path) -> bool:
    return bool(_DATA_FILE.fullmatch(file.name)) or file.name.startswith(TEMPORARY_PREFIX)


def _has_only_model_files(directory: Path) -> bool:
    """Return whether `directory` is empty, apart from the files of an interrupted save or a corrupt model."""
    files = [file for file in directory.iterdir() if file.name != ".DS_Store"]
    other_names = [file.name for file in files if not _is_model_file(file)]
    return not other_names or (other_names == [MANIFEST_NAME] and len(files) > 1)


def _add_files(
    directory: Path, parts: Mapping[str, Any], suffix: str, write: Callable[[Any, Path], None]
) -> dict[str, dict[str, str]]:
    return {name: _add_file(directory, name, suffix, partial(write, part)) for name, part in parts.items()}


def _add_file(directory: Path, name: str, suffix: str, write: Callable[[Path], None]) -> dict[str, str]:
    directory.mkdir(parents=True, exist_ok=True)
    temporary_path = make_temporary_path(directory, suffix)
    try:
        write(temporary_path)
        checksum = compute_checksum(temporary_path)
        file = f"{re.sub(r'[^A-Za-z0-9_-]', '_', name)}.kge-{checksum[:16]}{suffix}"
        commit_file(temporary_path, directory / file)
    finally:
        temporary_path.unlink(missing_ok=True)
    return {"file": file, "sha256": checksum}


def _write_arrays(group: Mapping[str, np.ndarray], path: Path) -> None:
    try:
        save_file({key: np.asarray(array, order="C") for key, array in group.items()}, path)
    except SafetensorError as error:  # A full disk is reported as this type.
        raise OSError(f"Could not save in {path.parent}: {error}") from error
    shutil.copymode(path.parent, path)  # safetensors creates files with mode 0600.
    path.chmod(path.stat().st_mode & 0o666)


def _write_json(value: Any, path: Path, indent: int | None = None) -> None:
    path.write_text(json.dumps(value, indent=indent), encoding="ascii")


def _verify_file(directory: Path, entry: Any) -> Path:
    if not isinstance(entry, dict) or not _DATA_FILE.fullmatch(str(entry.get("file"))):
        raise _make_corruption_error(directory, f"{MANIFEST_NAME} lists something that is not a data file")
    file = directory / entry["file"]
    if not file.is_file():
        raise _make_corruption_error(directory, f"{file.name} is missing")
    if compute_checksum(file) != entry.get("sha256"):
        raise _make_corruption_error(directory, f"{file.name} does not match its checksum")
    return file


def _make_corruption_error(directory: Path, cause: str) -> InputError:
    return InputError(f"The model {directory} is damaged: {cause}. Copy it again, or train it again.")


@contextmanager
def _lock_directory(directory: Path, *, exclusive: bool) -> Iterator[None]:
    """Prevent a save from removing files that another process is writing or reading."""
    if os.name != "posix":
        yield
        return
    import fcntl

    descriptor = os.open(directory, os.O_RDONLY)
    try:
        with suppress(OSError):  # Some network file systems do not support locks.
            fcntl.flock(descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
        yield
    finally:
        os.close(descriptor)
