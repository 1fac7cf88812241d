"""Read a file of vectors as cells or arrays, before the roles of its columns are known."""

import io
import re
import zipfile
from dataclasses import replace

import numpy as np
import polars as pl

from kge_pyg.errors import InputError
from kge_pyg.memory import require_memory

from .atomic import PathLike, expand_path
from .delimited import parse_delimited
from .json_records import JSON_SUFFIXES
from .layout import extract_table
from .reading import WORKBOOK_SUFFIXES, convert_to_table
from .records import read_parquet
from .table import Table, make_row_numbers
from .text import get_format_suffix, normalize_line_endings, read_bytes, read_text
from .vectors import get_names_path

_WORD2VEC_HEADER = re.compile(r"\s*(\d+) +(\d+) *\n")
_GLOVE_ROW = re.compile(r"\S+( +[-+]?[\d.]+([eE][-+]?\d+)?){2,} *\n")


def read_vector_arrays(path: PathLike, encoding: str | None) -> tuple[np.ndarray, dict[str, list[str]]]:
    """Return the matrix of a NumPy file, and its one-dimensional arrays as strings. Nothing is unpickled."""
    content = read_bytes(path)
    try:
        loaded = np.load(io.BytesIO(content), allow_pickle=False)
        if not isinstance(loaded, np.ndarray):
            byte_count = sum(member.file_size for member in loaded.zip.infolist())
            require_memory(byte_count, f"Reading {path}", "Save fewer vectors.")
        arrays = {"values": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except InputError:
        raise
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is corrupt, or contains Python objects, which are not loaded. Save it with "
            "np.savez(path, names=np.array(names, dtype=str), values=matrix)."
        ) from error
    matrices = [array for array in arrays.values() if array.ndim == 2 and array.dtype.kind in "fiub"]
    if len(matrices) != 1:
        shapes = ", ".join(f"{key} {list(array.shape)}" for key, array in arrays.items())
        raise InputError(f"Expected one numeric matrix in {path}, with a row for each name; got {shapes}.")
    columns = {
        key: [cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell) for cell in array]
        for key, array in arrays.items()
        if array.ndim == 1
    }
    if not columns and get_names_path(path).is_file():
        columns["names"] = re.split(r"\r?\n", read_text(get_names_path(path), encoding).rstrip("\r\n"))
    return matrices[0], columns


def read_vector_cells(path: PathLike, encoding: str | None, sheet: str | int | None) -> Table:
    """Return the cells of any other vector file. Parquet keeps its types; a text header stays a row."""
    source, suffix, file = str(path), get_format_suffix(path), expand_path(path)
    if suffix == ".parquet" and file.is_file() and sheet is None:
        rows = read_parquet(file, source)
        return Table(rows, make_row_numbers(rows.height), source, has_header=True, unit="row")
    if suffix in (".parquet", *JSON_SUFFIXES, *WORKBOOK_SUFFIXES) or sheet is not None:
        return convert_to_table(path, header=False, encoding=encoding, sheet=sheet)
    text = normalize_line_endings(read_text(path, encoding))
    if _WORD2VEC_HEADER.match(text) or (_GLOVE_ROW.match(text) and "\t" not in text):
        return _parse_word2vec(text, source)
    return extract_table(parse_delimited(text, source, min_columns=2, allow_spaces=True), header=False)


def _parse_word2vec(text: str, source: str) -> Table:
    """Split lines at spaces, without quoting: a quote or a comma is a valid name. GloVe has no header."""
    lines = pl.Series([text]).str.split("\n")[0]
    fields = lines.str.extract_all(r"[^ \t]+")
    is_filled = fields.list.len() > 0
    table = Table(lines.to_frame(), make_row_numbers(len(lines)), source).filter_rows(is_filled)
    fields = fields.filter(is_filled)
    dim = len(fields[0]) - 1
    # Two integers can also be the first row of a file with integer names and one feature.
    header = _WORD2VEC_HEADER.match(text)
    if header and (header.groups() == (str(len(fields) - 1), "1") or (fields.list.len() != 2).any()):
        table, fields = table.skip_rows(1), fields[1:]
        dim = int(header[2])
        if len(fields) != int(header[1]):
            raise InputError(
                f"{source} declares {int(header[1]):,} vectors in its first line, but has {len(fields):,}. "
                "Check whether the file is truncated, or correct that line."
            )
    if (is_ragged := fields.list.len() != dim + 1).any():
        row = is_ragged.arg_true()[0]
        raise InputError(
            f"{table.format_location(row)}: {table.format_row(row)} has {len(fields[row])} fields, not a "
            f"name and {dim} numbers. Correct the row; for names with spaces, separate the columns by tabs."
        )
    columns = [str(number) for number in range(1, dim + 2)]
    return replace(table, rows=fields.list.to_struct(fields=columns).struct.unnest())
