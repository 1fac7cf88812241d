"""The file `<out>.trials`, in which Optuna records the trials of `tune`."""

import json
import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

from kge_pyg.errors import InputError, format_option
from kge_pyg.files.atomic import PathLike, expand_path, write_atomically

logger = logging.getLogger(__name__)

_RECORD_PREFIX = b'{"op_code":'


class _NoOpLock:
    """Replaces Optuna's lock file, which a killed process leaves behind. `lock_output` excludes writers."""

    def acquire(self) -> bool:
        return True

    def release(self) -> None:
        pass


def open_journal(out: PathLike) -> JournalStorage:
    """Open or create the journal of the model path `out`, whose `lock_output` the caller holds."""
    path = _get_journal_path(out)
    try:
        if path.exists():
            _remove_partial_records(path)
        return JournalStorage(JournalFileBackend(str(path), _NoOpLock()))  # type: ignore[arg-type]
    except (ValueError, KeyError, TypeError, IsADirectoryError) as error:
        raise InputError(
            f"{path} is not a record of trials ({error}). Move it, or change {format_option('out')}."
        ) from None


def iterate_study_attributes(out: PathLike) -> Iterator[dict[str, Any]]:
    """Yield the user attributes of each search in the journal of `out`, if it has one."""
    if _get_journal_path(out).exists():
        yield from (study.user_attrs for study in open_journal(out).get_all_studies())


def _get_journal_path(out: PathLike) -> Path:
    return Path(f"{expand_path(out).resolve()}.trials")


def _remove_partial_records(path: Path) -> None:
    """Remove the records that a kill or a full disk cut short. A file of other lines raises `ValueError`."""
    records = []
    with path.open("rb") as file:
        for line_number, raw_line in enumerate(file, start=1):
            line = raw_line.rstrip(b"\r\n\0")
            if not _RECORD_PREFIX.startswith(line[: len(_RECORD_PREFIX)]):
                raise ValueError(f"line {line_number} is no Optuna record")
            # Optuna appends the next record directly to a partial one.
            record = line[max(0, line.rfind(_RECORD_PREFIX)) :]
            with suppress(ValueError):
                json.loads(record)
                records.append(record + b"\n")
    if (content := b"".join(records)) != path.read_bytes():
        logger.info("%s has an incomplete record, which is discarded.", path)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
