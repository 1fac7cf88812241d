"""Read RDF as facts: rdfs:label gives labels, rdf:type types, and comments and definitions descriptions."""

import logging
from collections import Counter
from pathlib import Path

import polars as pl

from kge_pyg.data.vocabulary import get_local_name
from kge_pyg.errors import format_option
from kge_pyg.files.rdf import extract_language_tag, read_statements

from .facts import Facts
from .owl import flatten_class_expressions

logger = logging.getLogger(__name__)

# N-Triples declares no prefixes, but users type these in queries.
COMMON_PREFIXES = {
    "rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#",
    "rdfs": "http://www.w3.org/2000/01/rdf-schema#",
    "owl": "http://www.w3.org/2002/07/owl#",
    "skos": "http://www.w3.org/2004/02/skos/core#",
    "foaf": "http://xmlns.com/foaf/0.1/",
    "schema": "http://schema.org/",
    "dbo": "http://dbpedia.org/ontology/",
    "dbr": "http://dbpedia.org/resource/",
    "wd": "http://www.wikidata.org/entity/",
    "wdt": "http://www.wikidata.org/prop/direct/",
}
_LABEL = COMMON_PREFIXES["rdfs"] + "label"
# In order of precedence.
_LABEL_PROPERTIES = [_LABEL, COMMON_PREFIXES["skos"] + "prefLabel"]
_DESCRIPTION_PROPERTIES = [
    COMMON_PREFIXES["skos"] + "definition",
    "http://purl.obolibrary.org/obo/IAO_0000115",  # "definition" in the OBO ontologies
    COMMON_PREFIXES["schema"] + "description",
    "https://schema.org/description",
    "http://purl.org/dc/terms/description",
    "http://purl.org/dc/elements/1.1/description",
    COMMON_PREFIXES["rdfs"] + "comment",
    COMMON_PREFIXES["dbo"] + "abstract",
]
_TYPE = COMMON_PREFIXES["rdf"] + "type"
_UNINFORMATIVE_TYPES = [COMMON_PREFIXES["owl"] + "Thing", COMMON_PREFIXES["owl"] + "NamedIndividual"]
_WIKIBASE_PROPERTY = r"/entity/(P\d+)$"


def read_rdf_facts(
    path: Path, *, encoding: str | None, language: str, literals: bool, type_facts: bool
) -> Facts:
    """Read facts whose names are whole IRIs. A literal is named as in N-Triples, and labelled by its text.

    The parameters after `path` are those of `ReadOptions`.
    """
    statements, prefixes = read_statements(path, encoding)
    statements = flatten_class_expressions(statements, str(path))
    # These link a Wikibase property to its predicates, and would make entities of both.
    is_wikibase_schema = pl.col("relation").str.starts_with("http://wikiba.se/ontology#")
    statements = statements.filter(~(is_wikibase_schema & pl.col("head").str.contains(_WIKIBASE_PROPERTY)))
    is_literal = pl.col("tail").str.starts_with('"')
    is_label = (pl.col("relation") == _LABEL) & is_literal
    is_type = (pl.col("relation") == _TYPE) & ~is_literal
    literal_statements = statements.filter(is_literal & ~is_label)
    type_statements = statements.filter(is_type)
    skipped = literal_statements.filter(
        ~pl.col("relation").is_in(_LABEL_PROPERTIES + _DESCRIPTION_PROPERTIES)
    )
    if skipped.height and not literals:
        logger.info(
            "%s: left out %s statements with a literal; %s keeps them.",
            *(path, f"{skipped.height:,}", format_option("literals", True)),
        )
    if type_statements.height and not type_facts:
        logger.info(
            "%s: %s rdf:type statements give types; %s makes them facts too.",
            *(path, f"{type_statements.height:,}", format_option("type_facts", True)),
        )
    names = [
        _select_texts(statements.filter(is_literal), _LABEL_PROPERTIES, "label", language, path),
        _select_texts(literal_statements, _DESCRIPTION_PROPERTIES, "description", language, path),
        _extract_types(type_statements),
    ]
    if literals:
        names.append(literal_statements.select(id="tail", label=_extract_literal_text(pl.col("tail"))))
    rows = statements.filter(~is_label & (~is_literal | literals) & (~is_type | type_facts))
    return Facts(
        rows, str(path), pl.concat(names, how="diagonal"), COMMON_PREFIXES | prefixes, rdf_terms=True
    )


def _extract_literal_text(literal: pl.Expr) -> pl.Expr:
    return literal.str.extract(r'^(".*")').str.json_decode(pl.String)


def _select_texts(
    statements: pl.DataFrame, properties: list[str], role: str, language: str, path: Path
) -> pl.DataFrame:
    """Select one text for each subject: in `language`, else a regional form, else "mul", else untagged."""
    statements = statements.filter(pl.col("relation").is_in(properties))
    language = language.lower()
    tag = extract_language_tag(pl.col("tail"))
    is_regional = tag.str.split("-").list.first() == language.partition("-")[0]
    rank = (
        pl.when(tag == language)
        .then(0)
        .when(is_regional)
        .then(1)
        .when(tag == "mul")
        .then(2)
        .when(tag.is_null())
        .then(3)
    )
    priority = rank * len(properties) + pl.col("relation").cast(pl.Enum(properties)).to_physical()
    texts = statements.select(
        id="head", text=_extract_literal_text(pl.col("tail")), rank=priority
    ).drop_nulls()
    if statements.height and texts.is_empty():
        tags = ", ".join(statements.select(tag.unique().sort().head(20)).to_series())
        logger.info(
            "%s has no %ss in %r. Set %s to one of %s.", path, role, language, format_option("language"), tags
        )
    # Wikibase labels the property wd:P50, but states facts with the predicate wdt:P50.
    predicates = texts.filter(pl.col("id").str.contains(_WIKIBASE_PROPERTY))
    predicates = predicates.with_columns(pl.col("id").str.replace(_WIKIBASE_PROPERTY, "/prop/direct/$1"))
    texts = pl.concat([texts, predicates]).sort("rank", "text")
    return texts.unique("id", keep="first", maintain_order=True).select("id", pl.col("text").alias(role))


def _extract_types(statements: pl.DataFrame) -> pl.DataFrame:
    """Name each type by its local name, unless two classes share that."""
    types = statements.select(id="head", type="tail").filter(~pl.col("type").is_in(_UNINFORMATIVE_TYPES))
    local_names = {iri: get_local_name(iri) for iri in types["type"].unique()}
    counts = Counter(local_names.values())
    unique_names = {iri: name for iri, name in local_names.items() if counts[name] == 1}
    return types.with_columns(pl.col("type").replace(unique_names))
