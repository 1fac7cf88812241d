"""Write named vectors as a table, as word2vec text or as NumPy arrays."""

from __future__ import annotations

import logging
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from kge_pyg.errors import InputError

from .atomic import PathLike, expand_path
from .output_guard import check_output_file, check_side_file, write_side_file
from .text import get_format_suffix
from .writing import open_output_file, write_table

if TYPE_CHECKING:
    import polars as pl

logger = logging.getLogger(__name__)

WORD2VEC_SUFFIXES = (".txt", ".vec", ".w2v", ".emb")
NUMPY_SUFFIXES = (".npz", ".npy")
VECTOR_SUFFIXES = (".tsv", ".csv", ".jsonl", ".parquet", *NUMPY_SUFFIXES, *WORD2VEC_SUFFIXES)

type Metadata = dict[str, list[str | None]]


def check_vector_output(
    path: PathLike, suffixes: Collection[str] = VECTOR_SUFFIXES, *, inputs: Sequence[object] = ()
) -> None:
    """Apply the output guard to `path` and to its side file. Call this before computing the vectors."""
    check_output_file(path, suffixes, inputs=inputs)
    if get_format_suffix(path) == ".npy":
        check_side_file(get_names_path(path), path, inputs=inputs)


def get_names_path(path: PathLike) -> Path:
    """Return the side file with the row names of the .npy file `path`."""
    return expand_path(path).with_suffix(".names.txt")


def write_vectors(path: PathLike, names: Sequence[str], values: np.ndarray, metadata: Metadata) -> None:
    """Write the format that the suffix selects. Only formats with column names keep `metadata`."""
    import polars as pl

    check_output_file(path, VECTOR_SUFFIXES)
    suffix = get_format_suffix(path)
    if suffix == ".npy":
        _write_npy(path, names, values)
        return
    if suffix == ".npz":
        columns = {f"{key}s": np.array([cell or "" for cell in cells]) for key, cells in metadata.items()}
        with open_output_file(path) as file:
            np.savez(file, names=np.array(names), values=values, **columns)  # type: ignore[arg-type]
        return
    text = pl.DataFrame({"name": names, **metadata}, schema=dict.fromkeys(["name", *metadata], pl.String))
    if suffix == ".jsonl":
        write_table(text.with_columns(vector=values), path)
        return
    numbers = pl.from_numpy(values, [f"x{column}" for column in range(values.shape[1])], orient="row")
    if suffix in WORD2VEC_SUFFIXES:
        _write_word2vec(path, text["name"], numbers)
    elif suffix == ".tsv":
        write_table(text.select("name").hstack(numbers), path, header=False)
    else:
        write_table(text.hstack(numbers), path)


def _write_word2vec(path: PathLike, names: pl.Series, numbers: pl.DataFrame) -> None:
    tokens = names.str.replace_all(r"\s", "_")
    if (is_duplicate := tokens.is_duplicated()).any():
        raise InputError(
            f"{path}: word2vec text replaces spaces by underscores, so two names become "
            f"{tokens.filter(is_duplicate)[0]!r}. Write .tsv or .parquet."
        )
    if changed_count := (tokens != names).sum():
        logger.info("%s: spaces are replaced by underscores in %s names.", path, f"{changed_count:,}")
    with open_output_file(path) as file:
        file.write(f"{numbers.height} {numbers.width}\n".encode())
        for rows in tokens.to_frame().hstack(numbers).iter_slices():
            file.write(rows.write_csv(include_header=False, separator=" ", quote_style="never").encode())


def _write_npy(path: PathLike, names: Iterable[str], values: np.ndarray) -> None:
    names_path = get_names_path(path)
    if invalid_name := next((name for name in names if "\n" in name or "\r" in name), None):
        raise InputError(f"{names_path} cannot store the line break in {invalid_name!r}. Write .npz.")
    content = "".join(f"{name}\n" for name in names).encode()
    check_side_file(names_path, path, content=content)
    with open_output_file(path) as file:
        np.save(file, values)
    write_side_file(names_path, path, content)
