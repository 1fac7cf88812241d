"""Format facts as N-Triples. A name that is an IRI is kept, and any other name gets a generated IRI."""

import re
from urllib.parse import quote, unquote

import polars as pl
from pyoxigraph import NamedNode

from kge_pyg.errors import InputError

NAMESPACE = "urn:kge-pyg:"
_ENTITY_NAMESPACE = f"{NAMESPACE}entity:"
_RELATION_NAMESPACE = f"{NAMESPACE}relation:"
# "Gene::2625" is a valid IRI too, but is not intended as one.
_IRI_START = re.compile(r"[a-z][a-z0-9+.-]*://|(urn|mailto|tag|doi|tel|ark|did|info):", re.IGNORECASE)
# A name that would be taken for a literal or an invalid blank node keeps its generated IRI.
_NON_IRI_START = re.compile(r'$|"|_:(?!\w+\Z)')


def format_ntriples(frame: pl.DataFrame, rdf_terms: bool) -> pl.Series:
    """Return one statement for each row of the columns head, relation and tail."""
    roles = ("head", "relation", "tail")
    if not set(roles) <= set(frame.columns):
        raise InputError(
            "Only facts, with a head, a relation and a tail, can be N-Triples. Write .tsv instead."
        )
    columns = []
    for role in roles:
        names = frame[role].cast(pl.String)
        terms = {name: format_term(name, role, rdf_terms) for name in names.unique()}
        columns.append(names.replace_strict(terms, return_dtype=pl.String))
    return columns[0] + " " + columns[1] + " " + columns[2] + " ."


def format_term(name: str, role: str, rdf_terms: bool) -> str:
    """Return the N-Triples term of the head, relation or tail `name`."""
    is_blank_node = name.startswith("_:") and role != "relation"
    is_literal = name.startswith('"') and role == "tail"
    if rdf_terms and (is_blank_node or is_literal):
        return name
    iri = name[1:-1] if name.startswith("<") and name.endswith(">") else name
    if rdf_terms or _IRI_START.match(iri):
        try:
            return str(NamedNode(iri))
        except ValueError:
            pass
    return f"<{_RELATION_NAMESPACE if role == 'relation' else _ENTITY_NAMESPACE}{quote(name, safe=':')}>"


def restore_names(statements: pl.DataFrame) -> pl.DataFrame:
    """Replace each generated IRI with its name, so that the facts join the table that they came from."""
    terms = pl.concat([column.filter(column.str.starts_with(NAMESPACE)) for column in statements]).unique()
    names = {
        term: name
        for term in terms
        if term.startswith((_ENTITY_NAMESPACE, _RELATION_NAMESPACE))
        if not _NON_IRI_START.match(name := unquote(term.split(":", 3)[3]))
    }
    return statements.with_columns(pl.all().replace(names)) if names else statements
