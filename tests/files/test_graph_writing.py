import csv

import polars as pl
import pyoxigraph
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kge_pyg import KnowledgeGraph
from kge_pyg.errors import InputError
from kge_pyg.files import read_statements, write_graph

BASE = "http://example.org/"
SENTENCE = '=1+1 "> . <a:b> <a:c> <a:d> .\nA line; \\ 😀'
PREFIXES = {"rdf": "http://www.w3.org/1999/02/22-rdf-syntax-ns#", "kge": "urn:kge-pyg:property:"}
FACTS = pl.DataFrame(
    {
        "head": [f"{BASE}acme", "Juno, Inc."],
        "relation": [f"{BASE}owns", "based in"],
        "tail": ["Juno, Inc.", "MESH:D001"],
        "score": [0.75, 0.5],
        "head_label": ["Acme", "Juno, Inc."],
        "tail_label": ["Juno, Inc.", "Leeds"],
        "head_type": ["ORG", None],
        "tail_type": ["ORG;firm", None],
        "evidence": [
            [
                {"source": "a.pdf", "page": 2, "sentence": SENTENCE},
                {"source": "b", "page": None, "sentence": ""},
            ],
            [{"source": "c", "page": None, "sentence": "x"}],
        ],
    }
)


def list_triples(facts):
    return sorted(facts.select("head", "relation", "tail").rows())


def read_rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


@pytest.mark.parametrize("suffix", ["nt", "ttl"])
def test_rdf_has_each_fact_with_its_score_and_sources(tmp_path, suffix):
    write_graph(FACTS, path := tmp_path / f"facts.{suffix}")
    store = pyoxigraph.Store()
    store.load(path=path)
    query = f"""SELECT ?tail ?score ?source ?page ?sentence {{
        <{BASE}acme> <{BASE}owns> ?tail .
        ?fact rdf:subject <{BASE}acme> ; rdf:object ?tail ; kge:score ?score ; kge:evidence ?item .
        ?item kge:source ?source ; kge:sentence ?sentence . OPTIONAL {{ ?item kge:page ?page }}
        FILTER (?score > 0.7) }} ORDER BY ?source"""
    rows = [[term and term.value for term in row] for row in store.query(query, prefixes=PREFIXES)]
    tail = "urn:kge-pyg:entity:Juno%2C%20Inc."
    assert rows == [[tail, "0.75", "a.pdf", "2", SENTENCE], [tail, "0.75", "b", None, ""]]


@pytest.mark.parametrize("name", ["facts.nt", "facts.ttl.gz", "facts.neo4j/relationships.csv"])
def test_graph_reader_sees_only_the_facts(tmp_path, name):
    write_graph(FACTS, tmp_path / name.partition("/")[0])
    options = {} if "neo4j" in name else {"literals": True, "type_facts": True}
    graph = KnowledgeGraph.read(tmp_path / name, **options)
    assert list_triples(graph.to_frame(graph.get_all_triples())) == list_triples(FACTS)


def test_unasserted_reification_is_kept(tmp_path):
    (tmp_path / "g.ttl").write_text(
        f"@prefix r: <{PREFIXES['rdf']}> . <a:s> r:subject <a:x> ; r:predicate <a:p> ; r:object <a:y> ."
    )
    assert read_statements(tmp_path / "g.ttl")[0].height == 3


def test_literal_of_a_knowledge_base_stays_a_literal(tmp_path):
    date = '"1998-03-04"^^<http://www.w3.org/2001/XMLSchema#date>'
    facts = {
        "head": "a",
        "relation": "r",
        "tail": [date, '"Heroes"'],
        "tail_label": ["1998-03-04", '"Heroes"'],
    }
    write_graph(pl.DataFrame(facts), tmp_path / "facts.nt")
    first, second, *_ = pyoxigraph.parse(path=tmp_path / "facts.nt")
    assert (str(first.object), second.object.value) == (date, "urn:kge-pyg:entity:%22Heroes%22")


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.text('a %"<>_:\\\n\té#.', min_size=1), min_size=1, max_size=4, unique=True))
def test_any_name_gives_valid_rdf_and_reads_back(tmp_path_factory, names):
    path = tmp_path_factory.mktemp("rdf") / "facts.ttl"
    write_graph(pl.DataFrame({"head": "h", "relation": "r", "tail": names, "note": names}), path)
    assert {q.object.value for q in pyoxigraph.parse(path=path) if "note" in q.predicate.value} == set(names)
    statements = read_statements(path)[0].filter(relation="r")
    assert statements["tail"].n_unique() == len(names)
    assert {name for name in names if name[0] not in '"_'} <= set(statements["tail"])


def test_neo4j_files_have_the_importers_headers_and_verbatim_ids(tmp_path):
    write_graph(FACTS, tmp_path / "graph.neo4j")
    assert read_rows(tmp_path / "graph.neo4j/nodes.csv") == [
        ["id:ID", "name", ":LABEL"],
        [f"{BASE}acme", "Acme", "Entity;ORG"],
        ["Juno, Inc.", "Juno, Inc.", "Entity;ORG,firm"],
        ["MESH:D001", "Leeds", "Entity"],
    ]
    assert read_rows(tmp_path / "graph.neo4j/relationships.csv") == [
        [":START_ID", ":END_ID", ":TYPE", "score:double", "source", "page:long", "sentence"],
        [f"{BASE}acme", "Juno, Inc.", f"{BASE}owns", "0.75", "a.pdf", "2", SENTENCE.replace("\n", " ")],
        ["Juno, Inc.", "MESH:D001", "based in", "0.5", "c", "", "x"],
    ]


def test_neo4j_directory_replaces_only_its_own_files(tmp_path):
    write_graph(FACTS, directory := tmp_path / "graph.neo4j")
    write_graph(FACTS.head(1).select("head", "relation", "tail"), directory)
    assert len(read_rows(directory / "nodes.csv")) == 3
    (directory / "nodes.csv").write_text("edited")
    with pytest.raises(InputError, match=r"already has nodes\.csv"):
        write_graph(FACTS, directory)
    assert (directory / "nodes.csv").read_text() == "edited"


def test_table_without_facts_is_refused(tmp_path):
    with pytest.raises(InputError, match="expected the columns head, relation and tail"):
        write_graph(FACTS.drop("tail"), tmp_path / "facts.ttl")
