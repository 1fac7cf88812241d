"""Vectors that are indexed by name."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from kge_pyg.errors import InputError, check_choice, check_sizes
from kge_pyg.files.atomic import PathLike
from kge_pyg.options import accept_options, check_arguments

from .options import FileOptions
from .vocabulary import Vocabulary

if TYPE_CHECKING:
    import polars as pl
    from torch import Tensor

MISSING_STRATEGIES = ("error", "zero", "mean")


@check_arguments
class Vectors:
    """One float32 vector for each name.

    >>> vectors = Vectors(["cat", "dog", "car"], [[1, 0.1], [1, 0.2], [0, 1]])
    >>> vectors.similar("cat", top=1)["name"].to_list()
    ['dog']
    >>> vectors.lookup(["car"]).tolist()
    [[0.0, 1.0]]

    Args:
        names: The row names, or a graph's `Vocabulary`, which includes labels and types.
        values: A matrix or tensor of shape [len(names), dim].
        labels: A readable label, or None, for each name.
    """

    def __init__(
        self, names: Vocabulary | Iterable[Any], values: Any, labels: Iterable[str | None] | None = None
    ) -> None:
        if not isinstance(names, Vocabulary):
            names = Vocabulary(list(map(str, names)), None if labels is None else list(labels), kind="name")
        if hasattr(values, "detach"):
            values = values.detach().float().cpu().numpy()
        self.vocabulary = names
        self.values: np.ndarray = np.ascontiguousarray(values, dtype=np.float32)
        self._check_rows()

    @staticmethod
    @accept_options(FileOptions)
    def read(path: PathLike, options: FileOptions) -> Vectors:
        """Read a table of names and numbers, word2vec or GloVe text, or a NumPy file.

        A row that is the total or the mean of the others is skipped.

        Args:
            path: The file.

        Returns:
            The vectors, in the order of the file.
        """
        from .vector_columns import read_vectors

        vocabulary, values = read_vectors(path, options)
        try:
            return Vectors(vocabulary, values)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @property
    def names(self) -> list[str]:
        """The name of each row."""
        return self.vocabulary.names

    @property
    def labels(self) -> list[str | None] | None:
        """The label of each row, if any row has one."""
        return self.vocabulary.labels

    @property
    def dim(self) -> int:
        """The dimension of a vector."""
        return self.values.shape[1]

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        return f"Vectors({len(self):,} names, dim={self.dim})"

    def __getitem__(self, name: str) -> np.ndarray:
        """Return the vector of an id or a label."""
        return self.values[self.vocabulary.index(name)]

    def __contains__(self, name: object) -> bool:
        return bool(self.find_rows([name])[0] >= 0)

    def select_rows(self, rows: np.ndarray) -> Vectors:
        """Return a subset of the vectors.

        Args:
            rows: The row indices, in the order of the result.
        """
        return Vectors(self.vocabulary.select_items(rows), self.values[rows])

    def write(self, path: PathLike) -> None:
        """Write the vectors atomically.

        `.tsv` has a name and its numbers on each line, with no header. `.csv`, `.jsonl`, `.parquet` and
        `.npz` also keep labels and types. `.npy` has its names in the side file `.names.txt`. `.txt`, `.vec`,
        `.w2v` and `.emb` are word2vec text.

        Args:
            path: The output file, whose suffix selects the format.
        """
        from kge_pyg.files.vectors import write_vectors

        write_vectors(path, self.names, self.values, self._get_metadata(self.vocabulary))

    @check_arguments
    def similar(self, name: str, *, top: int = 10, type: str | None = None) -> pl.DataFrame:
        """Find the nearest other names by cosine similarity.

        Args:
            name: An id or a label.
            top: The maximum number of rows.
            type: Return only names of this type.

        Returns:
            A frame of `name`, any `label` and `type`, and `similarity`, in descending order.
        """
        import polars as pl

        check_sizes(top=top)
        query_row = self.vocabulary.index(name)
        norms = np.sqrt(np.einsum("ij,ij->i", self.values, self.values, dtype=np.float64))
        if norms[query_row] == 0:
            raise InputError(f"The vector of {name!r} is all zeros, so its cosine similarity is undefined.")
        query = (self.values[query_row] / norms[query_row]).astype(np.float32)
        cosines = (self.values @ query / np.where(norms > 0, norms, 1)).clip(-1, 1)
        rows = np.arange(len(self)) if type is None else self.vocabulary.get_type_members(type)
        rows = rows[rows != query_row]
        rows = rows[np.argsort(-cosines[rows], kind="stable")[:top]]
        nearest = self.vocabulary.select_items(rows)
        columns = {"name": nearest.names, **self._get_metadata(nearest)}
        text = pl.DataFrame(columns, schema=dict.fromkeys(columns, pl.String))
        return text.with_columns(similarity=cosines[rows])

    def find_rows(self, names: Vocabulary | Iterable[Any]) -> np.ndarray:
        """Return the row index of each name, or -1.

        Args:
            names: Ids, unique labels, or a `Vocabulary`.
        """
        queries = _convert_to_vocabulary(names)
        rows = self.vocabulary.map_indices(queries)
        if (rows >= 0).all():
            return rows
        rows_by_label, query_labels = _index_unique_labels(self.vocabulary), _index_unique_labels(queries)
        unmatched = np.flatnonzero(rows < 0)
        for index, name in zip(unmatched, queries.select_items(unmatched).names, strict=True):
            label = queries.labels[index] if queries.labels else None
            spellings = [name, label] if label in query_labels else [name]
            spellings += [spelling.replace(" ", "_") for spelling in spellings if spelling]  # word2vec text
            matches = [row for row in self.vocabulary.find_indices(filter(None, spellings)) if row >= 0]
            matches = matches or self.vocabulary.find_equivalent_names(name)
            rows[index] = rows_by_label.get(name, matches[0] if matches else -1)
        return rows

    @check_arguments
    def lookup(self, names: Vocabulary | Iterable[Any], *, missing: str = "error") -> np.ndarray:
        """Return the vectors of `names` as a matrix of shape [len(names), dim].

        Args:
            names: Ids, unique labels, or a `Vocabulary`.
            missing: The result for a name without a vector: "error", "zero", or the "mean" of all vectors.
        """
        check_choice("value of missing", missing, MISSING_STRATEGIES)
        queries = _convert_to_vocabulary(names)
        rows = self.find_rows(queries)
        unmatched = np.flatnonzero(rows < 0)
        if len(unmatched) and missing == "error":
            missing_names = list(dict.fromkeys(queries.select_items(unmatched).names))
            raise InputError(
                f"{len(missing_names):,} of the {len(set(queries.names)):,} names have no vector, such as "
                f"{_format_examples(missing_names)}. The names are like {_format_examples(self.names)}. "
                'Use the same spelling, add a row of zeros for each, or in Python pass missing="mean".'
            )
        values = self.values[rows]
        if len(unmatched):
            values[unmatched] = self.values.mean(axis=0) if missing == "mean" else 0
        return values

    @check_arguments
    def aligned(self, names: Vocabulary | Iterable[Any], *, missing: str = "error") -> Tensor:
        """Return the result of `lookup` as a tensor, as in `data.x = vectors.aligned(kg.entities)`.

        Args:
            names: Ids, unique labels, or a `Vocabulary`.
            missing: As for `lookup`.
        """
        import torch

        return torch.from_numpy(self.lookup(names, missing=missing))

    def _get_metadata(self, subset: Vocabulary) -> dict[str, list[str | None]]:
        """Return the label and type columns of `subset`, except those that are empty for all vectors."""
        columns = {"label": (self.labels, subset.labels), "type": (self.vocabulary.types, subset.types)}
        return {key: cells or [] for key, (all_cells, cells) in columns.items() if any(all_cells or ())}

    def _check_rows(self) -> None:
        names, shape = self.names, self.values.shape
        if len(shape) != 2 or shape[0] != len(names) or not self.values.size:
            raise InputError(
                f"Expected a row of numbers for each of {len(names):,} names, got shape {shape}."
            )
        if self.labels is not None and len(self.labels) != len(names):
            raise InputError(f"Expected a label for each of {len(names):,} names, got {len(self.labels):,}.")
        if len(set(names)) < len(names):
            name = Counter(names).most_common(1)[0][0]
            first = names.index(name)
            second = names.index(name, first + 1)
            raise InputError(f"Rows {first + 1} and {second + 1} are both named {name!r}. Remove one.")
        if not (is_finite := np.isfinite(self.values).all(axis=1)).all():
            row = int(is_finite.argmin())
            raise InputError(f"Row {row + 1}, {names[row]!r}, has NaN or infinity. Complete or remove it.")


def _convert_to_vocabulary(names: Vocabulary | Iterable[Any]) -> Vocabulary:
    if isinstance(names, str):
        raise InputError(f"Expected a list of names, got the string {names!r}. Put it in a list.")
    if isinstance(names, Vocabulary):
        return names
    return Vocabulary(list(map(str, names.tolist() if hasattr(names, "tolist") else names)))


def _index_unique_labels(vocabulary: Vocabulary) -> dict[str, int]:
    counts = Counter(vocabulary.labels or ())
    return {label: row for row, label in enumerate(vocabulary.labels or ()) if label and counts[label] == 1}


def _format_examples(names: list[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:3])
