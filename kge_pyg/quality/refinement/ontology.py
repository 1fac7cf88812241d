"""The kinds of rule, and readers of an ontology from a table, RDFS or OWL.

An ontology is a frame with the columns of `RULE_SCHEMA`, and one rule in each row.
"""

import logging
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl

from kge_pyg.data.readers.header_words import FACT_WORDS, WEIGHT_WORDS, find_column
from kge_pyg.data.vocabulary import get_local_name
from kge_pyg.errors import InputError
from kge_pyg.files import (
    Table,
    TableSource,
    convert_to_table,
    find_numeric_cells,
    is_path,
    is_rdf_file,
    normalize_header,
    read_statements,
)
from kge_pyg.options import check_arguments

from .candidates import parse_confidences
from .same_entities import convert_to_links, is_empty_result

logger = logging.getLogger(__name__)

RULE_SCHEMA = pl.Schema(
    {"first": pl.String, "rule": pl.String, "second": pl.String, "confidence": pl.Float64}
)


@dataclass(frozen=True)
class RuleKind:
    """The types of a rule's two arguments, and its other names in the form of `normalize_header`."""

    first: str
    second: str | None
    synonyms: str = ""


RULE_KINDS = {
    "subclass": RuleKind("class", "class", "subclassof sub subtype subtypeof subcategory generalizations"),
    "equivalent class": RuleKind("class", "class"),
    "subrelation": RuleKind("relation", "relation", "subrelationof subproperty subpropertyof rsub implies"),
    "equivalent relation": RuleKind("relation", "relation", "equivalentproperty"),
    "inverse": RuleKind("relation", "relation", "inverseof inv"),
    "implies inverse": RuleKind("relation", "relation"),
    "symmetric": RuleKind("relation", None, "symmetricproperty"),
    "domain": RuleKind("relation", "class", "dom"),
    "range": RuleKind("relation", "class", "rng"),
    "exclusive": RuleKind(
        "either",
        "either",
        "excludes exclusion mutualexclusion mutuallyexclusive mutex mut rmut mutexpredicates "
        "disjoint disjointwith propertydisjointwith",
    ),
    "excludes inverse": RuleKind("relation", "relation"),
    "asymmetric": RuleKind("relation", None, "asymmetricproperty"),
    "irreflexive": RuleKind("relation", None, "irreflexiveproperty"),
    "functional": RuleKind("relation", None, "functionalproperty"),
    "inverse functional": RuleKind("relation", None, "inversefunctionalproperty"),
    "same": RuleKind("entity", "entity", "sameas sameentity sameent"),
}
_KINDS_BY_WORD = {
    word: name
    for name, kind in RULE_KINDS.items()
    for word in [name.replace(" ", ""), *kind.synonyms.split()]
}
_UNARY_KINDS = [name for name, kind in RULE_KINDS.items() if kind.second is None]

_HEADER_WORDS = FACT_WORDS | {"first", "second", "rule", "kind", "axiom", "constraint", "arg1", "arg2"}
_TYPE_PREDICATES = ("type", "a")  # As in "spouse rdf:type owl:SymmetricProperty".
_DISJOINT_SETS = ("alldisjointclasses", "alldisjointproperties")
_UNSUPPORTED_AXIOMS = (
    *("transitiveproperty", "reflexiveproperty", "propertychainaxiom", "restriction", "disjointunionof"),
    *("unionof", "intersectionof", "complementof", "oneof", "haskey"),
)
_TRIVIAL_CLASS_PATTERN = (
    r"^http://www\.w3\.org/(2001/XMLSchema#|2002/07/owl#Thing$|2000/01/rdf-schema#(Literal|Resource)$)"
)


@check_arguments
def read_ontology(source: TableSource, encoding: str | None = None) -> pl.DataFrame:
    """Read the rules of an ontology.

    >>> read_ontology([("parent", "owl:inverseOf", "child"), ("spouse", "symmetric", None, 0.9)]).rows()
    [('parent', 'inverse', 'child', 1.0), ('spouse', 'symmetric', None, 0.9)]

    Args:
        source: The path of a table or of an RDFS or OWL file, a data frame, or rows.
        encoding: The encoding of a text file. UTF-8 by default.

    Returns:
        The distinct rules, with the columns first, rule, second and confidence.
    """
    if is_empty_result(source):
        return RULE_SCHEMA.to_frame()
    if is_path(source) and is_rdf_file(source):
        rules = _read_rdf_rules(Path(source).expanduser(), encoding)
    else:
        table = convert_to_table(
            source, name="The ontology", header_words=_HEADER_WORDS, allow_ragged=True, encoding=encoding
        )
        rules = _parse_rule_table(convert_to_links(table) or table)
    return rules.group_by("first", "rule", "second", maintain_order=True).agg(pl.col("confidence").max())


def format_rules(rules: pl.DataFrame) -> pl.Series:
    """Return each rule as text, such as "parent inverse child"."""
    text = pl.concat_str("first", "rule", "second", separator=" ", ignore_nulls=True)
    return rules.select(text).to_series()


def _normalize_terms(cells: pl.Series) -> pl.Series:
    words = {cell: normalize_header(get_local_name(cell)) for cell in cells.drop_nulls().unique()}
    return cells.replace_strict(words, default=None, return_dtype=pl.String)


def _parse_rule_table(table: Table) -> pl.DataFrame:
    if table.rows.is_empty():
        return pl.DataFrame(schema=RULE_SCHEMA)
    columns = table.rows.columns
    confidence = find_column(columns, WEIGHT_WORDS) if table.has_header else next(iter(columns[3:]), None)
    by_header: list[Any] = [find_column(columns, [word]) for word in ("first", "rule", "second")]
    first, rule, second = by_header if all(by_header[:2]) else _infer_rule_columns(table, confidence)
    table.require_values(name=first, rule=rule)
    nulls = pl.repeat(None, table.rows.height, dtype=pl.String, eager=True)
    second_names = table.rows[second] if second else nulls
    kinds = _resolve_kinds(_normalize_terms(table.rows[rule]), _normalize_terms(second_names))
    is_unary = kinds.is_in(_UNARY_KINDS)
    for is_invalid, problem in (
        (kinds.is_null(), f"names no rule. The rules are: {', '.join(RULE_KINDS)}."),
        (~is_unary & second_names.is_null(), "has no second name. Add it."),
    ):
        if len(rows := is_invalid.arg_true()):
            raise InputError(f"{table.format_location(rows[0])}: {table.format_row(rows[0])} {problem}")

    # A unary rule may have its confidence in the column of the second name.
    shifted = second_names.zip_with(is_unary & find_numeric_cells(second_names).fill_null(False), nulls)
    cells = (table.rows[confidence] if confidence else nulls).fill_null(shifted).fill_null("1")
    column = confidence or second or rule
    confidences = parse_confidences(replace(table, rows=table.rows.with_columns(cells.alias(column))), column)
    return pl.DataFrame(
        {"first": table.rows[first], "rule": kinds, "second": nulls.zip_with(is_unary, second_names)}
    ).with_columns(confidence=confidences)


def _infer_rule_columns(table: Table, confidence: str | None) -> list[Any]:
    """Return the columns first, rule and second. The rule column is the one with the most rule names."""
    columns = [column.name for column in table.rows if column.name != confidence and column.count()]
    if len(columns) < 2:
        raise InputError(
            f"{table.format_location(0)}: {table.format_row(0)} is not a rule. Write a name, a rule and any "
            "second name, separated by tabs or commas, such as: parent, inverse, child"
        )
    words = [*_KINDS_BY_WORD, *_TYPE_PREDICATES]
    rule = max(
        [*columns[1:3], columns[0]], key=lambda name: _normalize_terms(table.rows[name]).is_in(words).sum()
    )
    first, second, *_ = [*(column for column in columns if column != rule), None]
    return [first, rule, second]


def _resolve_kinds(predicates: pl.Series, objects: pl.Series) -> pl.Series:
    """Return the kind of rule of each statement, or null."""
    unary_kinds = {word: name for word, name in _KINDS_BY_WORD.items() if name in _UNARY_KINDS}
    by_object = objects.replace_strict(unary_kinds, default=None, return_dtype=pl.String)
    by_predicate = predicates.replace_strict(_KINDS_BY_WORD, default=None, return_dtype=pl.String)
    return by_object.zip_with(predicates.is_in(_TYPE_PREDICATES), by_predicate)


def _read_rdf_rules(path: Path, encoding: str | None) -> pl.DataFrame:
    statements = read_statements(path, encoding)[0].filter(
        ~pl.col("tail").str.starts_with('"'), pl.col("relation").str.starts_with("http://www.w3.org/")
    )
    predicates, objects = _normalize_terms(statements["relation"]), _normalize_terms(statements["tail"])
    terms = objects.zip_with(predicates == "type", predicates)
    if len(unsupported := terms.filter(terms.is_in(_UNSUPPORTED_AXIOMS)).unique().sort()):
        logger.warning("%s: skipped the axioms that use %s.", path, ", ".join(unsupported))

    rules = (
        statements.select(first="head", rule=_resolve_kinds(predicates, objects), second="tail")
        .drop_nulls()
        .filter(~pl.any_horizontal(pl.col("first", "second").str.starts_with("_:")))
        .filter(~pl.col("second").str.contains(_TRIVIAL_CLASS_PATTERN))
        .with_columns(second=pl.when(~pl.col("rule").is_in(_UNARY_KINDS)).then("second"))
    )
    disjoint_sets = statements["head"].filter((predicates == "type") & objects.is_in(_DISJOINT_SETS))
    pairs = _expand_disjoint_sets(disjoint_sets, statements.with_columns(relation=predicates))
    rules = pl.concat([rules, pl.DataFrame(pairs, rules.schema, orient="row")]).with_columns(confidence=1.0)
    if rules.is_empty():
        raise InputError(f"{path} has no RDFS or OWL axiom that makes a rule, such as rdfs:subClassOf.")
    return rules


def _expand_disjoint_sets(disjoint_sets: pl.Series, statements: pl.DataFrame) -> list[tuple[str, str, str]]:
    """Return a rule for each pair of members of an owl:AllDisjointClasses or owl:AllDisjointProperties."""
    list_statements = statements.filter(pl.col("relation").is_in(["members", "first", "rest"]))
    objects = {(node, predicate): target for node, predicate, target in list_statements.rows()}
    rules = []
    for disjoint_set in disjoint_sets:
        members: list[str] = []
        node = objects.get((disjoint_set, "members"))
        while member := objects.pop((node, "first"), None):  # Popping terminates a cyclic list.
            rules += [(previous, "exclusive", member) for previous in members]
            members.append(member)
            node = objects.get((node, "rest"))
    return rules
