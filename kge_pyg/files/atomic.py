"""Atomic file writes: a file is replaced completely or not at all."""

import hashlib
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeIs

from kge_pyg.errors import InputError

PathLike = str | os.PathLike[str]
TEMPORARY_PREFIX = ".kge-partial-"


def is_path(value: object) -> TypeIs[PathLike]:
    """Return whether `value` is a string or a path object."""
    return isinstance(value, str | os.PathLike)


def expand_path(path: PathLike) -> Path:
    """Expand a leading `~`. Unlike `Path.expanduser`, leave the path unchanged if there is no such user."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def write_atomically(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` if the context exits without an exception.

    Args:
        path: The destination. The temporary path has its suffix, for writers that select a format by it.
    """
    path = expand_path(path).resolve()  # A symbolic link stays, and its target is replaced.
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = make_temporary_path(path.parent, path.suffix)
    try:
        yield temporary_path
        commit_file(temporary_path, path)
    finally:
        temporary_path.unlink(missing_ok=True)


def make_temporary_path(directory: Path, suffix: str) -> Path:
    """Return a new hidden file name in `directory`."""
    return directory / f"{TEMPORARY_PREFIX}{secrets.token_hex(6)}{suffix}"


def commit_file(temporary_path: Path, path: Path) -> None:
    """Rename `temporary_path` to `path`, and flush both the file and its directory to disk."""
    _sync_path(temporary_path, os.O_RDWR)
    if path.is_file():
        shutil.copymode(path, temporary_path)
    temporary_path.replace(path)
    if os.name == "posix":
        _sync_path(path.parent, os.O_RDONLY)


def check_writable(directory: PathLike) -> None:
    """Raise `InputError` unless a file can be created in `directory`.

    Args:
        directory: The output directory. It need not exist, and is not created.
    """
    directory = expand_path(directory).absolute()
    ancestor = next(path for path in (directory, *directory.parents) if path.exists())
    advice = "Choose another output directory."
    if not ancestor.is_dir():
        raise InputError(f"Cannot write in {directory}: {ancestor} is a file. {advice}")
    try:
        tempfile.TemporaryFile(dir=ancestor).close()
    except OSError as error:
        raise InputError(f"Cannot write in {ancestor}: {error.strerror}. {advice}") from error


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 of a file in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _sync_path(path: Path, mode: int) -> None:
    descriptor = os.open(path, mode)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
