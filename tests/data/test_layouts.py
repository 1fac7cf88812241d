"""One small graph in every layout."""

import csv
import gzip
import json

import openpyxl
import polars as pl
import pyoxigraph
import pytest

from kge_pyg.data import KnowledgeGraph
from kge_pyg.errors import InputError

BASE = "http://example.org/"
NODES = {
    "d1": ("Aspirin", "Drug"),
    "d2": ('The "pill", mild', "Drug"),
    "s1": ("Ménière", "Disease"),
    "s2": ("Aspirin", "Disease"),
}
FACTS = [("d1", "resembles", "d2"), ("d1", "treats", "s1"), ("d2", "treats", "s2")]
HEADER = ["x_id", "x_name", "x_type", "relation", "y_id", "y_name", "y_type"]
WIDE = [[head, *NODES[head], relation, tail, *NODES[tail]] for head, relation, tail in FACTS]
TURTLE = (
    f"@prefix ex: <{BASE}> .\n@prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .\n"
    + "".join(f"ex:{head} ex:{relation} ex:{tail} .\n" for head, relation, tail in FACTS)
    + "".join(
        f'ex:{name} a ex:{type} ; rdfs:label "{name}"@de, {json.dumps(label)}@en ; ex:mass 1.5 .\n'
        for name, (label, type) in NODES.items()
    )
)


def write_csv(path, rows, **options):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, **options).writerows(rows)


def write_with_names_file(path):
    write_csv(path, FACTS, delimiter="\t")
    write_csv(
        path.with_name("names.csv"),
        [("Kind", "ID", "Name"), *((t, n, label) for n, (label, t) in NODES.items())],
    )
    return {"names": path.with_name("names.csv")}


def write_workbook(path):
    book = openpyxl.Workbook()
    for row in [["Trial data"], [], HEADER, *WIDE]:
        book.active.append(row)
    book.save(path)


def write_apoc(path):
    nodes = [[name, f":{type}", label, "", "", ""] for name, (label, type) in NODES.items()]
    edges = [["", "", "", head, tail, relation] for head, relation, tail in FACTS]
    write_csv(
        path, [["_id", "_labels", "name", "_start", "_end", "_type"], *nodes, *edges], quoting=csv.QUOTE_ALL
    )


def create_rdf_writer(format):
    def write_rdf(path):
        content = pyoxigraph.serialize(pyoxigraph.parse(TURTLE, pyoxigraph.RdfFormat.TURTLE), format=format)
        path.write_bytes(gzip.compress(content) if path.suffix == ".gz" else content)

    return write_rdf


LAYOUTS = {
    "edges.tsv": write_with_names_file,
    "wide.csv": lambda path: write_csv(path, [HEADER, *WIDE]),
    "wide.jsonl": lambda path: pl.DataFrame(WIDE, HEADER, orient="row").write_ndjson(path),
    "wide.parquet": lambda path: pl.DataFrame(WIDE, HEADER, orient="row").write_parquet(path),
    "book.xlsx": write_workbook,
    "apoc.csv": write_apoc,
    "graph.ttl": create_rdf_writer(pyoxigraph.RdfFormat.TURTLE),
    "graph.nt.gz": create_rdf_writer(pyoxigraph.RdfFormat.N_TRIPLES),
    "graph.rdf": create_rdf_writer(pyoxigraph.RdfFormat.RDF_XML),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_reads_same_graph_from_every_layout(tmp_path, name):
    options = LAYOUTS[name](tmp_path / name) or {}
    graph = KnowledgeGraph.read(tmp_path / name, **options)
    assert graph.to_frame().select(pl.col("head", "relation", "tail").str.strip_prefix(BASE)).rows() == FACTS
    assert list(zip(graph.entities.labels, graph.entities.types, strict=True)) == list(NODES.values())


def test_keeps_rdf_literals_and_types_on_request(read_graph, caplog):
    assert read_graph(TURTLE, "g.ttl").num_relations == 2
    assert "left out 4 statements with a literal" in caplog.text
    with_literals = read_graph(TURTLE, "g.ttl", literals=True)
    assert len(with_literals.train) == 7
    assert with_literals.entities.names[with_literals.entities.index("1.5")].endswith("#decimal>")
    assert len(read_graph(TURTLE, "g.ttl", type_facts=True).train) == 7
    assert len(read_graph(TURTLE, "g.ttl", keep_relations="rdf:type").train) == 4


def test_selects_rdf_labels_by_language(read_graph):
    turtle = TURTLE + 'ex:d1 ex:treats ex:s3 . ex:s3 rdfs:label "plain", "colour"@en-GB, "couleur"@fr .'
    assert read_graph(turtle, "g.ttl", language="DE").entities.labels == [*NODES, "plain"]
    assert read_graph(turtle, "g.ttl").entities.labels[-1] == "colour"


def test_resolves_prefixed_names(read_graph):
    graph = read_graph(TURTLE, "g.ttl", drop_relations="ex:resembles")
    assert [graph.entities.index(name) for name in ("ex:s1", f"<{BASE}s1>", "s1", "Ménière")] == [2] * 4
    assert (
        graph.entities.get_type_members("ex:Drug").tolist()
        == graph.entities.get_type_members(BASE + "Drug").tolist()
        == [0, 1]
    )


def test_names_blank_nodes_deterministically(read_graph):
    turtle = TURTLE + "ex:d1 ex:trial [ ex:site [ ex:of ex:s1 ] ] ."
    assert read_graph(turtle, "g.ttl").to_frame().equals(read_graph(turtle, "g.ttl").to_frame())


def test_reports_line_of_invalid_rdf(read_graph):
    with pytest.raises(InputError, match=r"g\.nt, line 2 is not valid RDF"):
        read_graph(f"<{BASE}a> <{BASE}r> <{BASE}b> .\n<{BASE}a> <{BASE}r", "g.nt")


def test_writes_ntriples_with_source_terms(read_graph, tmp_path):
    graph = read_graph(TURTLE + 'ex:d1 ex:note "a \\"b\\"\\n"@en ; ex:trial _:one .', "g.ttl", literals=True)
    store = pyoxigraph.Store()
    store.extend(pyoxigraph.parse(path=tmp_path / "g.ttl"))
    known = len(store)
    predicted = [
        graph.entities.index("ex:d2"),
        graph.relations.index("ex:treats"),
        graph.entities.index("ex:s1"),
    ]
    graph.write_facts(
        graph.to_frame([*graph.train.tolist(), predicted]).with_columns(score=0.5), tmp_path / "out.nt"
    )
    store.extend(pyoxigraph.parse(path=tmp_path / "out.nt"))
    assert len(store) == known + 1
    assert store.query(f"ASK {{ <{BASE}d2> <{BASE}treats> ?x . ?x a <{BASE}Disease> . <{BASE}d1> ?p ?x }}")


def test_selects_most_frequent_specific_type(read_graph):
    graph = read_graph(
        "_id,_labels,name,title,_start,_end,_type\n"
        "1,:Node:Actor:Person,Ann,,,,\n2,:Node:Person,Bo,,,,\n3,:Node:Film,,Up,,,\n,,,,1,3,IN\n,,,,2,3,SAW\n"
    )
    assert (graph.entities.types, graph.entities.labels) == (
        ["Person", "Person", "Film"],
        ["Ann", "Bo", "Up"],
    )
    assert graph.entities.get_type_members("Actor").tolist() == [0]


def test_reads_apoc_export_with_typed_header(read_graph):
    graph = read_graph(
        "_id:id,_labels:label,name,born:long,_start:id,_end:id,_type:label\n"
        "0,:Person,Ann,1970,,,\n1,:Person,Bo,1980,,,\n,,,,0,1,KNOWS\n"
    )
    assert graph.to_frame().rows() == [("0", "KNOWS", "1", "Ann", "Bo")]
    assert graph.entities.types == ["Person"] * 2


def test_reads_neo4j_import_files(read_graph, write_file):
    nodes = write_file("nodes.csv", "personId:ID,name:string,:LABEL\np,Ann,Person;Actor\nq,Bo,Person\n")
    graph = read_graph(":START_ID,weight:float,:END_ID,:TYPE\np,0.5,q,KNOWS\n", names=nodes)
    assert (graph.entities.labels, graph.entities.types) == (["Ann", "Bo"], ["Person"] * 2)
    assert graph.weights().tolist() == [0.5]


def test_reads_kgtk_edges_and_labels(read_graph):
    rows = [
        "id node1 label node2",
        "e1 Q1 P31 Q5",
        "e2 Q1 P569 ^1952-03-11T00:00:00Z/11",
        "e3 e1 P580 Q9",
        "e4 Q1 label 'Erde'@de",
        r"e5 Q1 label 'O\'Neil'@en",
    ]
    content = "\n".join(rows).replace(" ", "\t")
    assert read_graph(content, "edges.tsv").to_frame().rows() == [("Q1", "P31", "Q5", "O'Neil", None)]
    assert len(read_graph(content, "edges.tsv", literals=True).train) == 2


@pytest.mark.parametrize(
    "files",
    [
        {
            "train2id.txt": "2\n0 1 1\n1 2 0\n",
            "test2id.txt": "1\n2 0 1\n",
            "entity2id.txt": "3\nann\t0\nbo\t1\ncy\t2\n",
            "relation2id.txt": "2\nhelps\t0\nknows\t1\n",
        },
        {
            "train.del": "0\t1\t1\n1\t0\t2\n",
            "train_sample.del": "0\t1\t1\n",
            "test.del": "2\t1\t0\n",
            "entity_ids.del": "0\tann\n1\tbo\n2\tcy\n",
            "relation_ids.del": "0\thelps\n1\tknows\n",
        },
    ],
    ids=["OpenKE", "LibKGE"],
)
def test_decodes_indexed_splits(write_file, tmp_path, files):
    for name, content in files.items():
        write_file(name, content)
    graph = KnowledgeGraph.read(tmp_path, holdout=0)
    assert graph.to_frame().rows() == [("ann", "knows", "bo"), ("bo", "helps", "cy"), ("cy", "knows", "ann")]
    assert len(graph.test) == 1
    write_file(next(iter(files)), "0\t1\t7\n")
    with pytest.raises(InputError, match=r"line 1: .* has no id 7"):
        KnowledgeGraph.read(tmp_path)


def test_reads_matrix_market_edges(read_graph):
    graph = read_graph("%%MatrixMarket matrix coordinate real general\n3 3 2\n1 2 0.5\n3 1 2\n", "g.mtx")
    assert graph.to_frame().rows() == [("1", "linked_to", "2"), ("3", "linked_to", "1")]
    assert graph.weights().tolist() == [0.5, 2]
