import bz2
import json

import pyoxigraph
import pytest

from kge_pyg.data import KnowledgeGraph
from kge_pyg.data.vocabulary import get_local_name
from kge_pyg.errors import InputError
from kge_pyg.files import is_rdf_file

PREFIXES = """@prefix : <http://x.test/> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
"""
TURTLE = PREFIXES + ':a :r :b ; rdfs:label "Café" . :b :r :c .'
FACTS = ["a r b", "b r c"]


@pytest.fixture
def read_graph(tmp_path):
    def write_and_read(content, name="graph.ttl", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return KnowledgeGraph.read(tmp_path / name, holdout=0, **options)

    return write_and_read


def list_facts(graph):
    rows = graph.to_frame().select("head", "relation", "tail").rows()
    return sorted(" ".join(map(get_local_name, row)) for row in rows)


def serialize_graph(extension):
    rdf_format = pyoxigraph.RdfFormat.from_extension(extension)
    name = (
        pyoxigraph.NamedNode("http://x.test/g") if rdf_format.supports_datasets else pyoxigraph.DefaultGraph()
    )
    quads = [
        pyoxigraph.Quad(*quad.triple, name) for quad in pyoxigraph.parse(TURTLE, pyoxigraph.RdfFormat.TURTLE)
    ]
    return pyoxigraph.serialize(quads, format=rdf_format)


@pytest.mark.parametrize("extension", ["nt", "ttl", "n3", "nq", "trig", "rdf", "xml", "jsonld", "json"])
def test_every_syntax_gives_same_graph(read_graph, extension):
    graph = read_graph(bz2.compress(serialize_graph(extension)), f"graph.{extension}.bz2")
    assert (list_facts(graph), graph.entities.labels) == (FACTS, ["Café", None, None])


@pytest.mark.parametrize(
    ("prolog", "encoding"),
    [
        ("<!-- generated -->\n", "utf-8"),
        ('<!DOCTYPE rdf:RDF [<!ENTITY x "http://x.test/">]>', "utf-8-sig"),
        ("", "utf-8"),
        ('<?xml version="1.0" encoding="ISO-8859-1"?>', "latin-1"),
        ("<?xml version='1.0' encoding='mac-roman'?>", "mac-roman"),
        ('<?xml version="1.0" encoding="UTF-16"?>', "utf-16"),
    ],
)
def test_xml_is_read_with_any_prolog_and_encoding(read_graph, prolog, encoding):
    body = serialize_graph("rdf").decode().partition("?>")[2]
    graph = read_graph((prolog + body).encode(encoding), "graph.owl")
    assert (list_facts(graph), graph.entities.labels[0]) == (FACTS, "Café")


@pytest.mark.parametrize("name", ["graph.json", "graph.jsonl"])
def test_json_ld_without_context_is_not_read_as_table(read_graph, name):
    nodes = [{"@id": f"x:{head}", "@type": "T", "x:r": {"@id": f"x:{tail}"}} for head, tail in ("ab", "bc")]
    content = json.dumps(nodes) if name == "graph.json" else "\n".join(map(json.dumps, nodes))
    assert list_facts(read_graph(content, name)) == FACTS


def test_plain_json_is_not_rdf(tmp_path):
    (tmp_path / "t.json").write_text('[{"@id": "1", "head": "a", "relation": "r", "tail": "b"}]')
    assert not is_rdf_file(tmp_path / "t.json")


@pytest.mark.parametrize("iri", ["http://x.test/p#a#b", "http://x.test/a b", "http://x.test/{a}|%"])
@pytest.mark.parametrize("name", ["graph.nt", "graph.nq"])
def test_invalid_iri_is_kept_and_counted(read_graph, caplog, iri, name):
    graph = read_graph(f"<{iri}> <http://x.test/r> _:b .\n_:b <http://x.test/r> <{iri}> .\n", name)
    assert (graph.entities.names, len(graph.train)) == (["_:b", iri], 2)
    assert "1 IRIs are invalid" in caplog.text


@pytest.mark.parametrize("tag", ["en-toolongsubtag", "en_US"])
def test_invalid_language_tag_is_kept_and_counted(read_graph, caplog, tag):
    assert read_graph(PREFIXES + f':a :r :b ; rdfs:label "A"@{tag} .').entities.labels[0] == "A"
    assert "1 language tags" in caplog.text


def test_relative_iris_match_across_splits(tmp_path):
    for split, statement in {
        "train": "<#a> <r> <b> .",
        "valid": "<b> <r> <#a> .",
        "test": "<b> <r> <b> .",
    }.items():
        (tmp_path / f"{split}.ttl").write_text(statement)
    assert KnowledgeGraph.read(tmp_path).entities.names == ["relative://base/#a", "relative://base/b"]


def test_wikibase_labels_use_mul_and_property_entity(read_graph):
    graph = read_graph(
        PREFIXES
        + """@prefix wd: <http://wiki.test/entity/> . @prefix wdt: <http://wiki.test/prop/direct/> .
        wd:Q1 wdt:P7 wd:Q2 ; rdfs:label "Ann"@mul, "Anna"@de . wd:Q2 rdfs:label "Any"@mul, "Vienna"@en .
        wd:P7 rdfs:label "born in"@en ; <http://wikiba.se/ontology#directClaim> wdt:P7 ."""
    )
    assert (graph.entities.labels, graph.relations.labels) == (["Ann", "Vienna"], ["born in"])


SOME = "[ a owl:Restriction ; owl:onProperty :in ; owl:someValuesFrom :y ]"


@pytest.mark.parametrize(
    ("axiom", "expected", "is_skipped"),
    [
        (f":x rdfs:subClassOf {SOME}", ["x in y"], False),
        (f":x a {SOME}", ["x in y"], False),
        (":x rdfs:subClassOf [ owl:onProperty :in ; owl:hasValue :y ]", ["x in y"], False),
        (f":x owl:equivalentClass [ owl:intersectionOf (:z {SOME}) ]", ["x in y", "x subClassOf z"], False),
        (
            "[] a owl:Axiom ; owl:annotatedSource :a ; owl:annotatedProperty :r ; owl:annotatedTarget :b",
            [],
            False,
        ),
        (":x rdfs:subClassOf [ owl:onProperty :in ; owl:allValuesFrom :y ]", [], True),
        (f":x rdfs:subClassOf [ owl:unionOf (:z {SOME}) ]", [], True),
        (f":x rdfs:subClassOf [ owl:complementOf {SOME} ]", [], True),
        (f":x owl:disjointWith {SOME}", [], True),
    ],
)
def test_class_expression_gives_only_implied_facts(read_graph, caplog, axiom, expected, is_skipped):
    assert list_facts(read_graph(f"{TURTLE} {axiom} .")) == FACTS + expected
    assert ("skipped 1 OWL axioms" in caplog.text) == is_skipped


@pytest.mark.parametrize(
    "statement", [":x :says <<( :c :r :a )>>", "<< :c :r :a >> :source :x", ":a :r :b {| :source :x |}"]
)
def test_quoted_triples_are_skipped_and_counted(read_graph, caplog, statement):
    assert list_facts(read_graph(f"{TURTLE} {statement} .")) == FACTS
    assert "statements about quoted triples" in caplog.text


def test_n3_formulas_are_not_asserted(read_graph):
    assert list_facts(read_graph(TURTLE + " { :a :r :c } => { :c :r :a } .", "graph.n3")) == FACTS


def test_anonymous_nodes_get_deterministic_names(read_graph):
    assert read_graph(PREFIXES + ":a :r [ :r :b ] .").entities.names[0] == "_:graph_0"


INVALID_FILES = {
    "line 3 is not valid RDF": (PREFIXES + ":a :r", "graph.ttl"),
    "line break": ("<http://x.test/a\nb> <http://x.test/r> <http://x.test/c> .", "graph.nt"),
    "remote @context": ('{"@context": "context.json", "@id": "a"}', "graph.jsonld"),
    "nests triple terms": ("<a> <r> " + "<<( <a> <r> " * 200 + "<b>" + " )>>" * 200 + " .", "graph.ttl"),
    "XML entities": (
        '<!DOCTYPE r [<!ENTITY e0 "x">'
        + "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(9))
        + "]><r/>",
        "graph.rdf",
    ),
    "nests JSON": ('{"@graph":' * 100_000, "graph.jsonld"),
    "Save it as RDF/XML": ("Prefix(:=<http://x.test/>)\nOntology(<http://x.test/>)", "graph.owl"),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_rdf_error_names_cause(read_graph, message):
    with pytest.raises(InputError, match=message):
        read_graph(*INVALID_FILES[message])
