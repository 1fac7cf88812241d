"""A table of entities that a graph lacks."""

from typing import Any

import polars as pl

from kge_pyg.errors import InputError
from kge_pyg.files import convert_to_table

from .header_words import NAME_ROLES, NAME_WORDS, find_column

ENTITY_SCHEMA = dict.fromkeys(("id", "label", "type", "description"), pl.String)


def read_new_entities(source: Any, encoding: str | None) -> pl.DataFrame:
    """Return the columns of `ENTITY_SCHEMA`. Where there is no id, the name is the id.

    A table without a header has the columns name and description.
    """
    table = convert_to_table(
        source, header_words=NAME_WORDS, min_columns=1, allow_spaces=False, encoding=encoding
    )
    if not table.has_header and table.rows.height and find_column(table.rows.row(0)[:1], NAME_WORDS):
        table = table.promote_header()
    columns = table.rows.columns
    if table.has_header:
        roles = {role: column for role in ENTITY_SCHEMA if (column := find_column(columns, NAME_ROLES[role]))}
    else:
        roles = dict(zip(("label", "description"), columns, strict=False)) if len(columns) <= 2 else {}
    if not (id_column := roles.get("id") or roles.get("label")) or table.rows.is_empty():
        raise InputError(
            f"Expected a row for each new entity in {table.source}, under a header such as id, name, "
            "description."
        )
    table.require_values(id=id_column)
    entities = pl.DataFrame(
        {role: table.rows[column] for role, column in (roles | {"id": id_column}).items()}
    )
    entities = pl.concat([pl.DataFrame(schema=ENTITY_SCHEMA), entities], how="diagonal").unique(
        maintain_order=True
    )
    if len(repeated := entities["id"].filter(entities["id"].is_duplicated())):
        raise InputError(
            f"{table.source} has different rows for {repeated[0]!r}. Give each entity its own id."
        )
    return entities
