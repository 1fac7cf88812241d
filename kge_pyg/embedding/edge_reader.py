"""The reader of tables that are edge lists, weighted or not, or triples."""

import logging
from dataclasses import replace
from typing import Any

import polars as pl

from kge_pyg.data.readers.columns import ANNOTATION_ROLES, parse_columns
from kge_pyg.data.readers.facts import Facts, extract_facts
from kge_pyg.data.readers.graph_reader import GraphReader
from kge_pyg.data.readers.header_words import ENTITY_WORDS, FACT_WORDS, ONLY_NAME_WORDS, is_neo4j_header
from kge_pyg.data.readers.layouts import has_tool_layout, is_kgtk_header
from kge_pyg.data.readers.schema import infer_schema
from kge_pyg.errors import InputError, format_option
from kge_pyg.files import (
    Table,
    convert_to_table,
    infer_header,
    is_numeric_column,
    is_path,
    normalize_header,
    parse_numbers,
)
from kge_pyg.files.summary_rows import drop_total_rows

from .edge_columns import extract_networkx_weights, find_edge_roles
from .options import NetworkOptions

logger = logging.getLogger(__name__)

_NODE_WORDS = ("doc", "document", "word", "row", "sender", "recipient", "follower", "id", "vertex")
_HEADER_HINTS = (*ENTITY_WORDS, *_NODE_WORDS, "*id")


class EdgeReader(GraphReader):
    """A `GraphReader` that also reads edge lists. It sums the weights of an edge's rows."""

    def __init__(self, options: NetworkOptions) -> None:
        super().__init__(options)
        self._allows_negative_weights = options.signed

    def read_table(self, source: Any) -> Table:
        options = self.options
        column_names = {name for name in parse_columns(options.columns).values() if not name.isdecimal()}
        table = convert_to_table(
            source,
            header=options.header,
            header_words=FACT_WORDS | column_names,
            excluded_sheet_words=ONLY_NAME_WORDS - set(map(normalize_header, column_names)),
            encoding=options.encoding,
            sheet=options.sheet,
            decimal=options.decimal,
        )
        if table.rows.is_empty():
            raise InputError(f"{table.source} has no edges. Give a source and a target on each row.")
        table = extract_networkx_weights(table)
        if options.header is not None or table.has_header or not is_path(source):
            return table
        if is_neo4j_header(first_row := table.rows.row(0)) or is_kgtk_header(first_row):
            return table.promote_header()
        return infer_header(table, FACT_WORDS, _HEADER_HINTS)

    def extract_facts(self, table: Table) -> Facts:
        if has_tool_layout(table):
            return super().extract_facts(table)
        roles = find_edge_roles(table, self.options.columns)
        return self._extract_triples(table) if roles is None else self._extract_edges(table, roles)

    def _extract_triples(self, table: Table) -> Facts:
        columns = self.options.columns
        facts = extract_facts(table, columns, read_weights=False)
        weight_column = infer_schema(table, columns).roles.get("weight")
        if weight_column and table.rows[weight_column].str.contains(r"\d").any():
            weights = self._parse_weights(table, weight_column, facts).cast(pl.Float32)
            return replace(facts, rows=facts.rows.with_columns(weight=weights))
        if table.rows.width == 3 and is_numeric_column(table.rows[:, 2]) and not columns:
            option = format_option("columns", "head=1,tail=2,weight=3")
            logger.info("%s is read as triples. For weighted edges, pass %s.", table.source, option)
        return facts

    def _extract_edges(self, table: Table, roles: dict[str, str]) -> Facts:
        if not self.options.columns and table.rows.width > 2:
            listing = ", ".join(f"column {column} is the {role}" for role, column in roles.items())
            logger.info("%s: %s. Select others with %s.", table.source, listing, format_option("columns"))
        for role, column in parse_columns(self.options.columns).items():
            if role in ANNOTATION_ROLES:
                roles[role] = column if column.lower() == "none" else table.find_column(column)
        weights: pl.Series | float = 1.0
        if weight_column := roles.pop("weight", None):
            table = drop_total_rows(table, [roles["head"], roles["tail"]], weight_column)
        unweighted_table = replace(table, rows=table.rows.drop(weight_column or []))
        facts = extract_facts(unweighted_table, roles, read_weights=False)
        if weight_column:
            weights = self._parse_weights(table, weight_column, facts)
        rows = facts.rows.with_columns(weight=weights)
        edges = rows.group_by(pl.exclude("weight")).agg(pl.col("weight").sum().cast(pl.Float32))
        if duplicate_count := rows.height - edges.height:
            logger.info(
                "%s: %s duplicate rows add to their edge's weight.", table.source, f"{duplicate_count:,}"
            )
        return replace(facts, rows=edges)

    def _parse_weights(self, table: Table, column: str, facts: Facts) -> pl.Series:
        weights = parse_numbers(table, column, may_be_empty=False)
        is_invalid = weights.is_null() | ((weights < 0) & (not self._allows_negative_weights))
        if "is_true" in facts.rows:  # A false row needs no weight.
            is_invalid &= facts.rows["is_true"].fill_null(True)
        if is_invalid.any():
            row, bound = is_invalid.arg_true()[0], "" if self._allows_negative_weights else " of 0 or more"
            raise InputError(
                f"{table.format_location(row)}: {table.format_row(row)} needs a weight{bound} in column "
                f"{column}. Correct the row, or pass {format_option('columns', 'weight=none')}."
            )
        return weights
