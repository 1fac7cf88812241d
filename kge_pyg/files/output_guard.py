"""The output guard, which every command calls before it does the work.

It never lets a command replace an input, a file with verdicts, or a file that the user did not name and
that the product did not write.
"""

import dataclasses
import json
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from kge_pyg.errors import InputError
from kge_pyg.options import Options

from .atomic import PathLike, check_writable, compute_checksum, expand_path, is_path, write_atomically
from .split_files import find_input_files
from .text import get_format_suffix, has_compression_suffix

TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet", ".nt")
NEO4J_SUFFIX = ".neo4j"  # a directory
GRAPH_SUFFIXES = (".nt", ".ttl", NEO4J_SUFFIX)
PLOT_SUFFIXES = (".png", ".svg", ".pdf")
_UNCOMPRESSED_SUFFIXES = (*PLOT_SUFFIXES, ".html", ".npy", ".npz", NEO4J_SUFFIX)
_NON_INPUT_OPTIONS = ("out", "output", "plot", "decimal")  # The decimal separator "." names a directory.
_MAX_NESTED_INPUTS = 1000  # A longer list of lists is rows of data, whose cells are not looked up as paths.
_SECOND_NS = 10**9


def check_output_file(
    path: PathLike, suffixes: Collection[str] = TABLE_SUFFIXES, *, inputs: Iterable[object] = ()
) -> None:
    """Raise `InputError` unless the file that the user named can be written without losing data.

    Args:
        path: The output file.
        suffixes: The supported formats.
        inputs: Everything that the command reads: files, split directories, and lists, mappings or
            `Options` of them. Other values are ignored.
    """
    file = expand_path(path)
    suffix = get_format_suffix(file)
    is_neo4j = suffix == NEO4J_SUFFIX and suffix in suffixes
    if file.is_dir() and not is_neo4j:
        raise InputError(f"{path} is a directory. Give a file name that ends in {', '.join(suffixes)}.")
    _check_not_input(file, inputs)
    if suffix not in suffixes:
        raise InputError(f"Cannot infer the format of {path}: end its name in {', '.join(suffixes)}.")
    if has_compression_suffix(file) and suffix in _UNCOMPRESSED_SUFFIXES:
        raise InputError(f"{path}: a {suffix} file cannot be compressed. End its name in {suffix}.")
    if is_neo4j:
        make_neo4j_directory(file).check_files(inputs)
    _check_no_verdicts(file)
    check_writable(file.parent)


def make_neo4j_directory(path: PathLike) -> ResultDirectory:
    """Return the directory of the files for Neo4j's importer."""
    return ResultDirectory(path, ".neo4j.json", "kge-pyg neo4j", ("nodes.csv", "relationships.csv"))


def check_side_file(
    path: PathLike, main_path: PathLike, *, inputs: Iterable[object] = (), content: bytes | None = None
) -> None:
    """Raise `InputError` if `path` exists and `write_side_file` did not write it.

    Args:
        path: A file that accompanies the output, and that the user did not name.
        main_path: The output that the user named.
        inputs: As for `check_output_file`.
        content: The new content, if known. A file that already has it may be replaced.
    """
    file, main_file = expand_path(path), expand_path(main_path)
    if not file.exists():
        return
    _check_not_input(file, inputs)
    is_own = file.is_file() and main_file.exists() and file.stat().st_mtime_ns == _get_side_mtime(main_file)
    if not is_own and not (file.is_file() and content is not None and file.read_bytes() == content):
        raise InputError(
            f"{main_path} needs the side file {path}, which already exists and is not overwritten. "
            "Move or delete it, or choose another output path."
        )


def write_side_file(path: PathLike, main_path: PathLike, content: bytes) -> None:
    """Write a side file, and mark it as the product's by its modification time.

    Args:
        path: The side file.
        main_path: The output that it accompanies, which must be written first.
        content: The bytes to write.
    """
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
        mtime_ns = _get_side_mtime(expand_path(main_path))
        os.utime(temporary_path, ns=(mtime_ns, mtime_ns))


@dataclasses.dataclass(frozen=True)
class ResultDirectory:
    """A directory of result files, with a JSON manifest that records the checksum of each.

    Args:
        path: The directory.
        manifest_name: The manifest's file name.
        marker: Text in the first 100 bytes of the manifest that identifies it as the product's.
        patterns: Glob patterns of the other files that the command may write.
    """

    path: PathLike
    manifest_name: str
    marker: str
    patterns: Collection[str]

    def read_manifest(self) -> dict[str, Any] | None:
        """Return the manifest, or None if there is none that the product wrote."""
        file = expand_path(self.path) / self.manifest_name
        content = file.read_bytes() if file.is_file() else b""
        if self.marker.encode() not in content[:100]:
            return None
        try:
            manifest = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{file} is corrupt ({error}). Delete it, or write the results again.") from None
        return manifest if isinstance(manifest, dict) else None

    def check_files(self, inputs: Iterable[object] = ()) -> None:
        """Raise `InputError` unless every file that the command may replace is an unmodified earlier result.

        Args:
            inputs: As for `check_output_file`.
        """
        check_writable(self.path)
        inputs = list(inputs)
        manifest = self.read_manifest()
        for file in (*self._find_files(), *expand_path(self.path).glob(self.manifest_name)):
            _check_not_input(file, inputs)
            if not self._is_unmodified_result(file, manifest):
                raise InputError(
                    f"{self.path} already has {file.name}, which this command did not write or which was "
                    "modified since. Move that file, or choose another output directory."
                )

    def write_files(
        self,
        manifest: Mapping[str, Any],
        writers: Mapping[str, Callable[[Path], object]],
        *,
        remove_stale: bool = True,
    ) -> None:
        """Write the result files and the manifest. Nothing is replaced unless every writer succeeds.

        Args:
            manifest: The manifest's content, to which the key "files" is added.
            writers: For each file name, a function that writes the file to the path that it is given.
            remove_stale: Whether to delete earlier results that are not in `writers`.
        """
        self.check_files()
        directory = expand_path(self.path)
        stale_files = [file for file in self._find_files() if file.name not in writers]
        checksums = {} if remove_stale else {file.name: compute_checksum(file) for file in stale_files}
        with ExitStack() as stack:  # The contexts exit in reverse order, so the manifest is committed last.
            manifest_path = stack.enter_context(write_atomically(directory / self.manifest_name))
            for name, write_file in writers.items():
                temporary_path = stack.enter_context(write_atomically(directory / name))
                write_file(temporary_path)
                checksums[name] = compute_checksum(temporary_path)
            manifest_path.write_text(json.dumps({**manifest, "files": checksums}), encoding="ascii")
        if remove_stale:
            for file in stale_files:
                file.unlink()

    def _is_unmodified_result(self, file: Path, manifest: dict[str, Any] | None) -> bool:
        if manifest is None or not file.is_file():
            return False
        if file.name == self.manifest_name:
            return True
        if "files" not in manifest:  # Earlier releases wrote no checksums.
            _check_no_verdicts(file)
            return True
        return manifest["files"].get(file.name) == compute_checksum(file)

    def _find_files(self) -> list[Path]:
        files = {file for pattern in self.patterns for file in expand_path(self.path).glob(pattern)}
        return sorted(file for file in files if file.name != self.manifest_name)


def _get_side_mtime(main_file: Path) -> int:
    """Return the time of `main_file` in whole seconds. A file saved by another program has a fraction."""
    return main_file.stat().st_mtime_ns // _SECOND_NS * _SECOND_NS


def _check_not_input(file: Path, inputs: Iterable[object]) -> None:
    if file.is_file() and any(map(file.samefile, _iterate_input_files(list(inputs)))):
        raise InputError(f"{file} is an input, and is not overwritten. Choose another output path.")


def _check_no_verdicts(file: Path) -> None:
    if file.is_file() and get_format_suffix(file) in (".csv", ".tsv", ".txt", ".jsonl", ".parquet"):
        from .verdict_files import has_verdicts

        if has_verdicts(file):
            raise InputError(f"{file} holds verdicts, and is not overwritten. Choose another output path.")


def _iterate_input_files(value: object) -> Iterator[Path]:
    if isinstance(value, Options):
        value = vars(value)
    if isinstance(value, Mapping):
        value = [item for key, item in value.items() if key not in _NON_INPUT_OPTIONS]
    if isinstance(value, list | tuple | set):
        is_row_list = len(value) > _MAX_NESTED_INPUTS and not is_path(next(iter(value)))
        for item in filter(is_path, value) if is_row_list else value:
            yield from _iterate_input_files(item)
    elif is_path(value) and str(value):
        path = expand_path(value)
        if path.is_file():
            yield path
        elif path.is_dir():
            yield from find_input_files(path)
