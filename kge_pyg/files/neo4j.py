"""Write the node and relationship files of `neo4j-admin database import`."""

from functools import partial

import polars as pl

from .atomic import PathLike
from .output_guard import make_neo4j_directory

_NODE_LABEL = "Entity"


def write_import_files(facts: pl.DataFrame, path: PathLike) -> None:
    """Ids are verbatim: an apostrophe against spreadsheet formulas would become part of them."""
    # A pair of columns such as `head_type` and `tail_type` is a property of the nodes.
    node_properties = [
        name for column in facts.columns if (name := column.removeprefix("head_")) != column
        if f"tail_{name}" in facts.columns
    ]  # fmt: skip
    node_columns = [f"{side}_{name}" for side in ("head", "tail") for name in node_properties]
    tables = {
        "nodes.csv": _build_nodes(facts, node_properties),
        "relationships.csv": _build_relationships(facts.drop(node_columns)),
    }
    # Quoting every string keeps outer spaces, and distinguishes an empty string from a missing value.
    writers = {name: partial(table.write_csv, quote_style="non_numeric") for name, table in tables.items()}
    directory = make_neo4j_directory(path)
    directory.write_files({"format": directory.marker}, writers)


def _build_nodes(facts: pl.DataFrame, properties: list[str]) -> pl.DataFrame:
    nodes = pl.concat(
        facts.select(
            pl.col(side).cast(pl.String).alias("id:ID"), **{name: f"{side}_{name}" for name in properties}
        )
        for side in ("head", "tail")
    )
    nodes = nodes.group_by("id:ID", maintain_order=True).agg(pl.all().drop_nulls().first())
    # A semicolon separates the labels of a node.
    type_name = pl.col("type").str.replace_all(";", ",") if "type" in properties else pl.lit(None, pl.String)
    return nodes.select(
        "id:ID",
        pl.coalesce(pl.col(*{"label"}.intersection(properties), "id:ID")).alias("name"),
        *_select_properties(nodes.drop("id:ID", "label", "type", strict=False)),
        pl.concat_str(pl.lit(_NODE_LABEL), type_name, separator=";", ignore_nulls=True).alias(":LABEL"),
    )


def _build_relationships(facts: pl.DataFrame) -> pl.DataFrame:
    if "evidence" in facts.columns:
        best_evidence = facts["evidence"].list.first().struct.unnest()
        facts = facts.drop("evidence").hstack(best_evidence.drop(facts.columns, strict=False))
    return facts.select(
        *(pl.col(role).alias(name) for role, name in (("head", ":START_ID"), ("tail", ":END_ID"))),
        pl.col("relation").alias(":TYPE"),
        *_select_properties(facts.drop("head", "relation", "tail")),
    )


def _select_properties(properties: pl.DataFrame) -> list[pl.Expr]:
    """Name each column with its Neo4j type. Text gets one line, which the importer expects by default."""
    columns = []
    for name, dtype in properties.schema.items():
        if dtype.is_numeric() or dtype == pl.Boolean:
            type_name = "boolean" if dtype == pl.Boolean else "long" if dtype.is_integer() else "double"
            columns.append(pl.col(name).alias(f"{name}:{type_name}"))
        else:
            columns.append(pl.col(name).cast(pl.String).str.replace_all(r"\s+", " "))
    return columns
