"""The checkpoint directory of an output path, and the exclusive lock that a run holds on it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kge_pyg.errors import InputError, format_option
from kge_pyg.files.atomic import PathLike, expand_path

if TYPE_CHECKING:  # A command looks for checkpoints before it imports torch.
    from kge_pyg.ops.workers import Workers

CHECKPOINT_KIND, CHECKPOINT_VERSION = "checkpoint", 1
_LOCK_FILE_NAME = ".kge-lock"


def get_checkpoint_directory(out: PathLike) -> Path:
    """Return the directory that holds the checkpoints and the lock of the model path `out`."""
    return Path(f"{expand_path(out).resolve()}.checkpoint")


@contextmanager
def lock_output(out: PathLike, workers: Workers | None = None) -> Iterator[None]:
    """Raise `InputError` if another run is writing `out`. The lock of a killed process is released."""
    from filelock import FileLock, Timeout  # Imported lazily: only a run with an output needs it.

    directory = get_checkpoint_directory(out)
    if directory.exists() and not directory.is_dir():
        raise InputError(
            f"{directory} is a file, but checkpoints need that path. "
            f"Move it, or change {format_option('out')}."
        )
    with ExitStack() as stack:
        is_locked_elsewhere = False
        if workers is None or workers.rank == 0:
            directory.mkdir(parents=True, exist_ok=True)
            try:
                stack.enter_context(FileLock(directory / _LOCK_FILE_NAME, blocking=False))
                stack.callback(_remove_lock_file, directory)
            except Timeout:
                is_locked_elsewhere = True
        if workers.reduce_any(is_locked_elsewhere)[0] if workers else is_locked_elsewhere:
            raise InputError(
                f"Another run is training {out}. Wait until it ends, or change {format_option('out')}."
            )
        yield


def _remove_lock_file(directory: Path) -> None:
    with suppress(OSError):  # The directory stays if it holds a checkpoint.
        (directory / _LOCK_FILE_NAME).unlink()
        directory.rmdir()
