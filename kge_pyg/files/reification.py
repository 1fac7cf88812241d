"""Write the properties of facts as RDF reification, and drop such statements when a graph is read.

Each fact is asserted, and also described by an `rdf:Statement`, which every RDF store can load. The IRIs of
statements and evidence derive from their content, so the files of several runs can be merged.
"""

import hashlib
import io
import re
from collections.abc import Iterator, Mapping
from typing import IO, Any
from urllib.parse import quote

import polars as pl
import pyoxigraph

from .ntriples import NAMESPACE, format_term

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_RDFS = "http://www.w3.org/2000/01/rdf-schema#"
_PROPERTY_NAMESPACE = f"{NAMESPACE}property:"
_EVIDENCE_NAMESPACE = f"{NAMESPACE}evidence:"
_PREFIXES = {
    "rdf": _RDF,
    "rdfs": _RDFS,
    "xsd": "http://www.w3.org/2001/XMLSchema#",
    "kge": _PROPERTY_NAMESPACE,
}
_PREDICATES_BY_ROLE = {"head": f"{_RDF}subject", "relation": f"{_RDF}predicate", "tail": f"{_RDF}object"}


def write_reified_facts(facts: pl.DataFrame, file: IO[bytes], *, is_turtle: bool, rdf_terms: bool) -> None:
    lines = (f"{' '.join(terms)} .\n".encode() for terms in _iterate_statements(facts, rdf_terms))
    if is_turtle:
        ntriples = io.BytesIO()
        ntriples.writelines(lines)
        triples = pyoxigraph.parse(ntriples.getvalue(), pyoxigraph.RdfFormat.N_TRIPLES, lenient=True)
        pyoxigraph.serialize(triples, file, pyoxigraph.RdfFormat.TURTLE, prefixes=_PREFIXES)
    else:
        file.writelines(lines)


def drop_reifications(statements: pl.DataFrame) -> pl.DataFrame:
    """Drop the statements about each `rdf:Statement` whose triple is asserted, and about its evidence."""
    if not (statements["relation"] == _PREDICATES_BY_ROLE["head"]).any():
        return statements
    subjects, predicates, objects = (
        statements.filter(pl.col("relation") == predicate)
        .select(node="head", **{role: "tail"})
        .unique("node")
        for role, predicate in _PREDICATES_BY_ROLE.items()
    )
    described = subjects.join(predicates, on="node").join(objects, on="node")
    nodes = described.join(statements, on=list(_PREDICATES_BY_ROLE), how="semi")["node"].implode()
    is_provenance = pl.any_horizontal(pl.col("head", "tail").is_in(nodes))
    return statements.filter(~is_provenance & ~pl.col("head").str.starts_with(_EVIDENCE_NAMESPACE))


def _iterate_statements(facts: pl.DataFrame, rdf_terms: bool) -> Iterator[tuple[str, str, str]]:
    """Yield the facts first, then their labels, then their descriptions."""
    labels: dict[str, str] = {}
    columns = []
    for role in _PREDICATES_BY_ROLE:
        names = facts[role].cast(pl.String)
        labels_by_name = dict(zip(names, facts.get_column(f"{role}_label", default=names), strict=True))
        terms = {
            name: format_term(name, role, rdf_terms or _is_literal(name, label))
            for name, label in labels_by_name.items()
        }
        for name, term in terms.items():
            label = labels_by_name[name] or name
            if term[0] != '"' and (label != name or term.startswith(f"<{NAMESPACE}")):
                labels[term] = label
        columns.append([terms[name] for name in names])
    triples = list(zip(*columns, strict=True))
    yield from triples
    yield from ((term, f"<{_RDFS}label>", str(pyoxigraph.Literal(label))) for term, label in labels.items())
    excluded = {f"{role}{suffix}" for role in _PREDICATES_BY_ROLE for suffix in ("", "_label")}
    for triple, row in zip(triples, facts.iter_rows(named=True), strict=True):
        node = f"<{NAMESPACE}statement:{_compute_digest(triple)}>"
        evidence = {
            f"<{_EVIDENCE_NAMESPACE}{_compute_digest((triple, item))}>": item
            for item in row.pop("evidence", None) or ()
        }
        yield node, f"<{_RDF}type>", f"<{_RDF}Statement>"
        yield from (
            (node, f"<{iri}>", term) for iri, term in zip(_PREDICATES_BY_ROLE.values(), triple, strict=True)
        )
        yield from _iterate_properties(node, {name: row[name] for name in row if name not in excluded})
        yield from ((node, f"<{_PROPERTY_NAMESPACE}evidence>", evidence_node) for evidence_node in evidence)
        for evidence_node, item in evidence.items():
            yield from _iterate_properties(evidence_node, item)


def _is_literal(name: str, label: str | None) -> bool:
    """Whether `name` is a literal of an RDF graph, whose reader labels it with its text."""
    return (
        name.startswith('"')
        and label is not None
        and bool(re.fullmatch(rf"{re.escape(str(pyoxigraph.Literal(label)))}(@[\w-]+|\^\^<[^<>\s]+>)?", name))
    )


def _iterate_properties(node: str, properties: Mapping[str, Any]) -> Iterator[tuple[str, str, str]]:
    for name, value in properties.items():
        if value is not None:
            literal = pyoxigraph.Literal(value if isinstance(value, int | float) else str(value))
            yield node, f"<{_PROPERTY_NAMESPACE}{quote(name)}>", str(literal)


def _compute_digest(value: object) -> str:
    return hashlib.blake2b(repr(value).encode(), digest_size=12).hexdigest()
