"""A size-bounded disk cache of serialized parses, keyed by the text and the pipeline version."""

import hashlib
import logging
import os
import sqlite3
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import diskcache
import platformdirs

from kge_pyg.options import check_arguments
from relext.parsing.passages import normalize_line_ends

logger = logging.getLogger("relext")

_SUBDIRECTORY = "parses-2"
_DATABASE_FILES = (f"{_SUBDIRECTORY}/cache.db*", "parses-1.sqlite*")  # the second is the format 1 cache
_LOCK_TIMEOUT_SECONDS = 10  # SQLite does not handle signals while it waits for a lock
_CORRUPTION_ERRORS = ("SQLITE_CORRUPT", "SQLITE_NOTADB")


def get_cache_directory() -> Path:
    return Path(os.environ.get("RELEXT_CACHE") or platformdirs.user_cache_path("relext"))


def is_cache_enabled(option: bool | None) -> bool:
    """Text is stored only on request: by the option `cache`, or else by setting `$RELEXT_CACHE`."""
    return bool(os.environ.get("RELEXT_CACHE")) if option is None else option


@check_arguments
def clear_cache() -> int:
    """Delete the parse cache in `$RELEXT_CACHE`, or else in the user's cache directory.

    Other files in that directory are kept.

    Returns:
        The number of bytes deleted.
    """
    files = [file for pattern in _DATABASE_FILES for file in get_cache_directory().glob(pattern)]
    byte_count = sum(file.stat().st_size for file in files)
    for file in files:
        file.unlink(missing_ok=True)
    return byte_count


class _BytesDisk(diskcache.Disk):
    """Returns values as stored. The base class unpickles any row that is flagged as a pickle."""

    def fetch(self, mode: int, filename: str | None, value: Any, read: bool) -> Any:
        return value


class ParseCache:
    """Evicts the oldest parses above `max_bytes`. A failure of the cache is a warning, never an error."""

    def __init__(self, pipeline_version: str, max_bytes: int) -> None:
        self._pipeline_version = pipeline_version
        self._max_bytes = max_bytes
        self._directory = get_cache_directory() / _SUBDIRECTORY
        self._store: diskcache.Cache | None = None
        self._is_writable = self._can_recreate = True
        logger.info(
            "Caching parses, which contain the words of the documents, in %s. "
            "Run `relext clear-cache` to delete them.",
            self._directory,
        )
        self._open_store()

    def get_parse(self, text: str) -> bytes | None:
        if self._store is not None:
            with self._handle_errors():
                parse = self._store.get(self._compute_key(text))
                return parse if _has_valid_checksum(parse) else None
        return None

    def add_parses(self, parses: dict[str, bytes]) -> None:
        """Store serialized parses by text in one transaction, which survives a kill of the process."""
        if self._store is not None and self._is_writable:
            with self._handle_errors():
                with self._store.transact():
                    for text, parse in parses.items():
                        self._store.set(self._compute_key(text), parse)
                self._store.cull()

    def close(self) -> None:
        if self._store is not None:
            self._store.close()
        self._store = None

    def _compute_key(self, text: str) -> bytes:
        return hashlib.sha256(f"{self._pipeline_version}\n{normalize_line_ends(text)}".encode()).digest()

    def _open_store(self, *, recreate: bool = False) -> None:
        with self._handle_errors():
            if recreate:
                for file in get_cache_directory().glob(_DATABASE_FILES[0]):
                    file.unlink()
            # A parse contains the words of its document, so only the owner may read the cache.
            self._directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            (self._directory / "cache.db").touch(mode=0o600)
            self._store = diskcache.Cache(
                self._directory,
                timeout=_LOCK_TIMEOUT_SECONDS,
                disk=_BytesDisk,
                size_limit=self._max_bytes,
                cull_limit=0,  # `add_parses` evicts after its commit, when the file size is exact
                disk_min_file_size=sys.maxsize,  # all values stay in the database
                sqlite_journal_mode="delete",  # the default, WAL, does not work on network file systems
                sqlite_mmap_size=0,
            )

    @contextmanager
    def _handle_errors(self) -> Iterator[None]:
        """Recreate a corrupt database once. After another error, such as a full disk, only read."""
        try:
            yield
        except (OSError, sqlite3.Error, diskcache.Timeout) as error:
            if self._can_recreate and getattr(error, "sqlite_errorname", "").startswith(_CORRUPTION_ERRORS):
                logger.warning("The parse cache %s is corrupt (%s); recreating it.", self._directory, error)
                self._can_recreate = False
                self.close()
                self._open_store(recreate=True)
            elif self._is_writable:
                self._is_writable = False
                # diskcache rolls back after SQLite has done so, and that second error hides the cause.
                cause = str(error.__context__ or error) or "it is locked or read-only"
                logger.warning(
                    "Continuing without writing to the parse cache %s: %s.", self._directory, cause
                )


def _has_valid_checksum(parse: Any) -> bool:
    """SQLite does not detect a corrupt value, but a parse is a zlib stream, which has a checksum."""
    try:
        zlib.decompress(parse)
    except zlib.error, TypeError:
        return False
    return True
