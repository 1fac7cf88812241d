"""Parse a Matrix Market file as an edge list."""

import io

import polars as pl

from kge_pyg.errors import InputError

from .records import convert_frame
from .table import Table

MATRIX_MARKET_SIGNATURE = "%%matrixmarket"


def parse_matrix_market(text: str, source: str) -> Table:
    """Return the nonzero entries as the columns source, target and, unless it is a pattern, weight.

    Nodes keep the file's one-based numbers. A symmetric matrix gives both directions of each edge, and a
    rectangular one gives the names "row 1" and "column 1", since its two axes are different sets.
    """
    from scipy.io import mminfo, mmread

    content = text.encode()
    try:
        row_count, column_count, entry_count, layout, field, _ = mminfo(io.BytesIO(content))
        if layout != "coordinate" or field == "complex":
            raise ValueError(f"expected a real coordinate matrix, got a {field} {layout} matrix")
        if entry_count > len(content):  # `mmread` would allocate the declared number of entries.
            raise ValueError(f"it declares {entry_count:,} entries and has fewer")
        matrix = mmread(io.BytesIO(content), spmatrix=False)
    except (ValueError, OverflowError) as error:
        raise InputError(
            f"{source} is not a Matrix Market graph: {str(error).rstrip('.')}. Export it as an edge list."
        ) from error
    edges = pl.DataFrame({"source": matrix.row + 1, "target": matrix.col + 1, "weight": matrix.data})
    edges = edges.filter(pl.col("weight") != 0)
    if row_count != column_count:
        edges = edges.with_columns(
            source=pl.format("row {}", "source"), target=pl.format("column {}", "target")
        )
    return convert_frame(edges.drop("weight") if field == "pattern" else edges, source)
