"""Read candidate facts with their confidences, and keep the other columns for the output."""

import io
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from kge_pyg.data.graph import KnowledgeGraph
from kge_pyg.data.inputs import convert_to_graph
from kge_pyg.data.options import Columns, TableOptions
from kge_pyg.data.pyg_detection import get_pyg_splits
from kge_pyg.data.readers.graph_reader import GraphReader
from kge_pyg.data.readers.header_words import find_column
from kge_pyg.data.readers.polarity import parse_polarity
from kge_pyg.data.readers.schema import ColumnSchema, infer_schema
from kge_pyg.data.triples import TRIPLE_ROLES
from kge_pyg.errors import InputError, format_option
from kge_pyg.files import (
    Table,
    get_format_suffix,
    is_data_frame,
    is_path,
    normalize_header,
    parse_numbers,
    read_bytes,
)
from kge_pyg.files.records import read_parquet

from .same_entities import convert_to_links, is_empty_result

RESULT_COLUMNS = ("score", "input_score", "rules", "derived_from")
_SOURCE_WORDS = ("extractor", "source")
_MIN_ROWS_FOR_INFERENCE = 20  # With fewer rows, a column of confidences can resemble a row counter.


@dataclass(frozen=True)
class Candidates:
    """The rows of all sources. A claim is one source's statement of a fact.

    Attributes:
        claims: The columns head, relation, tail, confidence, source, is_false and is_accepted. A row is
            accepted if its verdict is yes.
        extras: The input's other columns, and `relation`, which keeps the height if there are none.
        role_headers: The input's names of the head, relation and tail columns.
        column_order: The output's columns that come from the input.
    """

    claims: pl.DataFrame
    extras: pl.DataFrame
    role_headers: dict[str, str]
    column_order: list[str]


def read_candidates(candidates: Any, options: TableOptions) -> Candidates:
    """Read a table, a weighted graph, or a list of tables. A table without a source column is one source."""
    if isinstance(candidates, KnowledgeGraph) or get_pyg_splits(candidates):
        candidates = _convert_graph_to_frame(convert_to_graph(candidates))
    is_nonempty_list = isinstance(candidates, list | tuple) and len(candidates) > 0
    is_source_list = is_nonempty_list and all(is_path(item) or is_data_frame(item) for item in candidates)
    sources = candidates if is_source_list else [candidates]
    sources = [source for source in sources if not is_empty_result(source)] or sources
    parts = [_read_source(source, number, options) for number, source in enumerate(sources, start=1)]
    try:
        extras = pl.concat([part.extras for part in parts], how="diagonal_relaxed")
    except pl.exceptions.PolarsError as error:
        raise InputError(
            f"Columns with the same name have incompatible types in the sources: {error}"
        ) from None
    column_order = list(dict.fromkeys(column for part in parts for column in part.column_order))
    role_headers = next((part.role_headers for part in parts if part.role_headers), {})
    return Candidates(pl.concat([part.claims for part in parts]), extras, role_headers, column_order)


def parse_confidences(table: Table, column: str, defaults: pl.Series | None = None) -> pl.Series:
    """Parse numbers in [0, 1]. A missing value is an error unless `defaults` has one for its row."""
    confidences = parse_numbers(table, column, may_be_empty=False)
    if defaults is not None:
        confidences = confidences.fill_null(defaults)
    if len(invalid_rows := (~confidences.is_between(0, 1).fill_null(False)).arg_true()):
        row = invalid_rows[0]
        problem = "no confidence" if confidences[row] is None else f"the confidence {table.rows[column][row]}"
        raise InputError(
            f"{table.format_location(row)}: {table.format_row(row)} has {problem}. Give a number from 0 to 1."
        )
    return confidences


def _convert_graph_to_frame(graph: KnowledgeGraph) -> pl.DataFrame:
    if (weights := graph.get_all_weights()) is None:
        raise InputError("The graph of candidates has no weights. Give each fact its confidence as a weight.")
    return graph.to_frame().select(TRIPLE_ROLES).with_columns(confidence=weights)


def _read_source(source: Any, number: int, options: TableOptions) -> Candidates:
    table = GraphReader(options).read_table(source)
    source_name = pl.lit(str(source) if is_path(source) else str(number))
    if links := convert_to_links(table):
        return _convert_links_to_candidates(links, source_name)
    if table.rows.is_empty():
        raise InputError(f"{table.source} has no facts. Give a head, relation, tail and confidence for each.")
    schema = _infer_candidate_schema(table, options.columns)
    triple_columns, confidence_column = (
        {role: schema.roles[role] for role in TRIPLE_ROLES},
        schema.roles["weight"],
    )
    table.require_values(**triple_columns)
    output_names = {column: role for role, column in triple_columns.items()} | {confidence_column: "score"}
    extra_columns = [column for column in table.rows.columns if column not in output_names]

    is_true = parse_polarity(table, schema.polarity_columns)
    is_false = ~is_true.fill_null(True)
    has_verdicts = any(normalize_header(column).endswith("verdict") for column in schema.polarity_columns)
    is_accepted = is_true.fill_null(False) & has_verdicts
    default_confidences = is_accepted.cast(pl.Float64).set(~is_accepted & ~is_false, None)
    source_column = find_column(extra_columns, _SOURCE_WORDS)
    claims = table.rows.select(
        **{role: table.rows[column] for role, column in triple_columns.items()},
        confidence=parse_confidences(table, confidence_column, default_confidences),
        source=pl.coalesce(table.rows[source_column], source_name) if source_column else source_name,
        is_false=is_false,
        is_accepted=is_accepted,
    )

    extra_columns = [column for column in extra_columns if column not in (*RESULT_COLUMNS, *TRIPLE_ROLES)]
    typed_rows = _read_typed_rows(source, table) if extra_columns else table.rows
    extras = pl.DataFrame([claims["relation"], *(typed_rows[column] for column in extra_columns)])
    kept_columns = [column for column in table.rows.columns if column in (*output_names, *extra_columns)]
    column_order = [output_names.get(column, column) for column in kept_columns]
    return Candidates(claims, extras, triple_columns if table.has_header else {}, column_order)


def _convert_links_to_candidates(table: Table, source_name: pl.Expr) -> Candidates:
    """Return the rows of a table of duplicates, which may be empty, as same-entity facts."""
    table.require_values(first="first", second="second")
    claims = table.rows.with_columns(
        head="first",
        relation="rule",
        tail="second",
        confidence=parse_confidences(table, "probability"),
        source=source_name,
        is_false=False,
        is_accepted=False,
    ).select(*TRIPLE_ROLES, "confidence", "source", "is_false", "is_accepted")
    return Candidates(claims, claims.select("relation"), {}, [*TRIPLE_ROLES, "score"])


def _infer_candidate_schema(table: Table, columns: Columns) -> ColumnSchema:
    is_positional = not columns and not table.has_header and table.rows.width == 4
    if is_positional and table.rows.height < _MIN_ROWS_FOR_INFERENCE:
        columns = table.rows.columns
    schema = infer_schema(table, columns)
    if is_positional and schema.polarity_columns:  # Confidences that are all 0 or 1 resemble labels.
        schema = infer_schema(table, table.rows.columns)
    for role, content in (("weight", "confidences"), ("relation", "relations")):
        if role not in schema.roles:
            raise InputError(
                f"{table.source} has no column of {content}. Use the header head, relation, tail, "
                f"confidence, or pass {format_option('columns', 'HEAD,RELATION,TAIL,CONFIDENCE')}."
            )
    return schema


def _read_typed_rows(source: Any, table: Table) -> pl.DataFrame:
    """Return the rows of `table` with numeric and list types, if the format of `source` has them."""
    typed = source if isinstance(source, pl.DataFrame) else None
    if is_path(source) and Path(source).suffix.lower() == ".parquet":
        typed = read_parquet(Path(source).expanduser(), table.source)
    elif is_path(source) and get_format_suffix(source) in (".jsonl", ".ndjson"):
        with suppress(pl.exceptions.PolarsError):  # For example, if it is not UTF-8. The strings are used.
            typed = pl.read_ndjson(io.BytesIO(read_bytes(source)), infer_schema_length=None)
    if typed is not None and (typed.height, typed.columns) == (table.rows.height, table.rows.columns):
        return typed
    if "evidence" in table.rows.columns and table.rows["evidence"].str.starts_with("[").all():
        with suppress(pl.exceptions.PolarsError):
            return table.rows.with_columns(table.rows["evidence"].str.json_decode(infer_schema_length=None))
    return table.rows
