"""Entity types: several in one cell, their spelling, and the choice of an entity's main type."""

import re

import polars as pl

from kge_pyg.files import fold_column

_MIN_STANDALONE_FRACTION = 0.2


def split_type_cells(cells: pl.Series) -> pl.Series:
    """Return the list of types in each cell.

    >>> split_type_cells(pl.Series(["A|B", "A; B", '["A", "B"]', ":A:B", "ex:A", "B, ex:A"])).to_list()
    [['A', 'B'], ['A', 'B'], ['A', 'B'], ['A', 'B'], ['ex:A'], ['B', 'ex:A']]
    """
    unique_cells = cells.drop_nulls().unique()
    known = set(unique_cells)
    lists = pl.Series("types", [_split_cell(cell, known) for cell in unique_cells], dtype=pl.List(pl.String))
    mapping = pl.DataFrame([unique_cells.alias("cell"), lists])
    return cells.to_frame("cell").join(mapping, on="cell", how="left", maintain_order="left")["types"]


def unify_type_spellings(rows: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    """Replace types that differ only in case, such as Gene and GENE, by the most frequent spelling."""
    if not columns:
        return rows
    counts = pl.concat([rows[column].alias("type") for column in columns]).drop_nulls().value_counts()
    counts = counts.with_columns(key=fold_column(counts["type"]))
    most_frequent = pl.col("type").sort_by("count", "type", descending=True).first().over("key")
    changes = counts.select("type", kept=most_frequent).filter(pl.col("type") != pl.col("kept"))
    return rows.with_columns(pl.col(columns).replace(dict(changes.rows()))) if changes.height else rows


def rank_types(memberships: pl.DataFrame, key: str) -> pl.DataFrame:
    """Sort unique (`key`, type) rows so that each key's main type is first, and add the column is_generic.

    The most frequent type is the main one, so that an actor is a person. A generic type comes last: one that
    is rarely the only type, and that either every key has, or that a standalone type covers only in part.
    """
    is_only_type = pl.len().over(key) == 1
    rows = memberships.with_columns(
        member_count=pl.len().over("type"), is_only_type=is_only_type
    ).with_columns(only_fraction=pl.col("is_only_type").mean().over("type"))
    standalone = rows.filter(pl.col("only_fraction") >= _MIN_STANDALONE_FRACTION).select(key, other="type")
    spans = rows.join(standalone, on=key, how="left").group_by("type").agg(span=pl.col("other").n_unique())
    is_universal = pl.col("member_count") == memberships[key].n_unique()
    is_generic = (pl.col("only_fraction") < _MIN_STANDALONE_FRACTION) & (is_universal | (pl.col("span") > 1))
    rows = rows.join(spans, on="type").with_columns(is_generic=is_generic)
    ranked = rows.sort("is_generic", "member_count", "type", key, descending=[False, True, False, False])
    return ranked.select(*memberships.columns, "is_generic")


def select_main_types(cells: pl.DataFrame) -> pl.DataFrame:
    """Expand unique (id, cell) rows to (id, cell, type, main_type).

    The cells of one id get the same main type if they have a specific type in common.
    """
    rows = cells.with_row_index("key").with_columns(type=split_type_cells(cells["cell"]))
    rows = unify_type_spellings(rows.explode("type").drop_nulls("type"), ["type"]).unique(["key", "type"])
    is_common = (pl.len().over("id", "type") == pl.col("key").n_unique().over("id")) & ~pl.col("is_generic")
    ranked = rank_types(rows, "key").sort(is_common, descending=True, maintain_order=True)
    return ranked.select("id", "cell", "type", main_type=pl.col("type").first().over("key"))


def _split_cell(cell: str, known: set[str]) -> list[str]:
    if re.fullmatch(r"\[.*\]|\{.*\}", cell, re.DOTALL):
        quoted = [first or second for first, second in re.findall(r""""([^"]*)"|'([^']*)'""", cell)]
        parts = quoted or re.split(r"[,|;]", cell[1:-1])
    elif cell.startswith(":"):
        parts = cell.split(":")
    else:
        parts = re.split(r"[|;]", cell)
        # A comma also occurs inside names, as in "Amino Acid, Peptide, or Protein".
        if len(parts) == 1 and not known.isdisjoint(part.strip() for part in cell.split(",")):
            parts = cell.split(",")
    return list(dict.fromkeys(filter(None, map(str.strip, parts))))
