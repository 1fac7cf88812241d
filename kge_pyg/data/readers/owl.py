"""Convert the class expressions of an OWL ontology to facts between named terms."""

import logging
from collections import defaultdict
from collections.abc import Iterator

import polars as pl

logger = logging.getLogger(__name__)

_RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_OWL = "http://www.w3.org/2002/07/owl#"
_SUBCLASS_OF = "http://www.w3.org/2000/01/rdf-schema#subClassOf"
_TYPE = _RDF + "type"
_EQUIVALENT_CLASS = _OWL + "equivalentClass"
_INTERSECTION_OF = _OWL + "intersectionOf"
_LIST_PROPERTIES = [
    _INTERSECTION_OF,
    *(
        _OWL + name
        for name in (
            "unionOf",
            "oneOf",
            "members",
            "distinctMembers",
            "disjointUnionOf",
            "propertyChainAxiom",
            "hasKey",
            "withRestrictions",
        )
    ),
]
_NODE_PROPERTIES = [
    _OWL + name for name in ("onProperty", "complementOf", "inverseOf", "annotatedSource", "sourceIndividual")
]

type Triple = tuple[str, str, str]
type BlankNodes = dict[str, dict[str, str]]


def flatten_class_expressions(statements: pl.DataFrame, source: str) -> pl.DataFrame:
    """Replace the blank nodes that encode OWL syntax by the facts that they imply.

    `spoke subClassOf [onProperty partOf; someValuesFrom wheel]` becomes `spoke partOf wheel`. So does a
    `hasValue` restriction, and one inside an intersection. Other expressions imply no fact, and are dropped.
    """
    is_blank = pl.col("head").str.starts_with("_:")
    relation = pl.col("relation")
    roots = pl.concat(
        [
            statements.filter(is_blank & relation.is_in(_LIST_PROPERTIES + _NODE_PROPERTIES))["head"],
            statements.filter(relation.is_in(_LIST_PROPERTIES) & pl.col("tail").str.starts_with("_:"))[
                "tail"
            ],
        ]
    )
    if roots.is_empty():
        return statements
    nodes: BlankNodes = defaultdict(dict)
    for head, predicate, tail in statements.filter(is_blank).iter_rows():
        nodes[head][predicate] = tail
    syntax_nodes = pl.Series(list(_find_syntax_nodes(roots, nodes)), dtype=pl.String).implode()
    statements = statements.filter(~pl.col("head").is_in(syntax_nodes))
    is_axiom = pl.col("tail").is_in(syntax_nodes)
    implied = [list(_find_implied_facts(axiom, nodes)) for axiom in statements.filter(is_axiom).iter_rows()]
    if skipped_count := implied.count([]):
        logger.warning(
            "%s: skipped %s OWL axioms that state no fact, such as unions and cardinalities.",
            source,
            f"{skipped_count:,}",
        )
    facts = pl.DataFrame([fact for facts in implied for fact in facts], statements.schema, orient="row")
    return pl.concat([statements.filter(~is_axiom), facts])


def _find_syntax_nodes(roots: pl.Series, nodes: BlankNodes) -> set[str]:
    """Return `roots` and the remaining cells of the lists that start at one."""
    syntax_nodes = set()
    for node in roots:
        while node.startswith("_:") and node not in syntax_nodes:
            syntax_nodes.add(node)
            node = nodes[node].get(_RDF + "rest", "")
    return syntax_nodes


def _find_implied_facts(axiom: Triple, nodes: BlankNodes) -> Iterator[Triple]:
    subject, predicate, expression = axiom
    if predicate not in (_SUBCLASS_OF, _EQUIVALENT_CLASS, _INTERSECTION_OF, _TYPE):
        return
    stack, visited = [expression], set()
    while stack:
        if (node := stack.pop()) in visited or node == _RDF + "nil":
            continue
        visited.add(node)
        if not node.startswith("_:"):
            yield subject, _TYPE if predicate == _TYPE else _SUBCLASS_OF, node
            continue
        values = nodes[node]
        stack += [values[key] for key in (_INTERSECTION_OF, _RDF + "rest", _RDF + "first") if key in values]
        relation = values.get(_OWL + "onProperty", "_:")
        filler = values.get(_OWL + "someValuesFrom") or values.get(_OWL + "hasValue", "_:")
        if not relation.startswith("_:") and not filler.startswith("_:"):
            yield subject, relation, filler
