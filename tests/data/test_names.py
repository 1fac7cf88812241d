import pyoxigraph
import pytest

from kge_pyg.data import KnowledgeGraph, Vocabulary
from kge_pyg.errors import InputError

EDGES = "Q1,P1,Q2\nQ3,P1,Q2\nQ3,P2,Q4\n"
TYPED = (
    "relation,x_id,x_type,x_name,y_id,y_type,y_name\n"
    "treats,7,drug,Aspirin,7,disease,Gout\ntreats,8,drug,Statin,7,Disease,Gout\nmimics,9,disease,Flu,7,disease,Gout\n"
)


@pytest.fixture
def cities():
    return Vocabulary(
        ["Q1", "Q2", "Q3", "Q4"], ["Paris", "Paris", "Q1", "Berlin"], ["city", "person", None, "city"]
    )


def test_resolves_id_or_label(cities):
    assert [cities.index(name) for name in ("Q1", "Berlin", " berlin", "q2", "person::Q2")] == [0, 3, 3, 1, 1]
    assert cities.find_indices(["Q4", "Berlin", "Q1"]).tolist() == [3, -1, 0]
    assert cities.get_type_members("City").tolist() == [0, 3]


def test_lists_candidates_for_unresolved_name(cities):
    with pytest.raises(InputError, match=r"Q1 \(Paris, city\); Q2 \(Paris, person\)"):
        cities.index("Paris")
    with pytest.raises(InputError, match=r"Unknown entity 'Berln'. The closest are: Q4 \(Berlin"):
        cities.index("Berln")
    with pytest.raises(InputError, match="The types are: city, person"):
        cities.get_type_members("town")
    with pytest.raises(InputError, match="with 'names'"):
        Vocabulary(["a"]).get_type_members("town")


@pytest.mark.parametrize(
    "names",
    [
        "id,name,kind\nQ1,Paris,city\nQ2,France,land\nQ3,Paris,city\nP1,in,\nQ9,Rome,city\n",
        "Q1\tParis\tcity\nQ2\tFrance\tland\nQ3\tParis\tcity\nP1\tin\n",
        "id,code,name,:LABEL\n0,Q1,Paris,city\n1,Q2,France,land\n2,Q3,Paris,city\n3,P1,in,\n",
    ],
)
def test_attaches_labels_without_adding_entities(read_graph, write_file, names):
    graph = read_graph(EDGES, names=write_file("names.txt", names))
    assert graph.entities.types == ["city", "land", "city", None]
    assert graph.to_frame().columns == [
        "head",
        "relation",
        "tail",
        "head_label",
        "relation_label",
        "tail_label",
    ]
    assert graph.to_frame().rows() == [
        ("Q1", "P1", "Q2", "Paris", "in", "France"),
        ("Q3", "P1", "Q2", "Paris", "in", "France"),
        ("Q3", "P2", "Q4", "Paris", None, None),
    ]


@pytest.mark.parametrize(
    "names",
    [
        "No.,Code,Description,Category\n1,2,Gout,disease\n2,1,Aspirin,drug\n",
        "Category,Drug ID,Drug name\ndrug,1,Aspirin\ndisease,2,Gout\n",
        "ID,Category,Full name\n1,drug,Aspirin\n2,disease,Gout\n",
        "itemId,itemType,itemName\n1,drug,Aspirin\n2,disease,Gout\n",
        "9,blood type,trait\n1,Aspirin,drug\n2,Gout,disease\n",
        "7,1,Aspirin,drug\n8,2,Gout,disease\n",
    ],
)
def test_infers_name_columns_under_unusual_headers(read_graph, write_file, names):
    entities = read_graph("1,treats,2\n", names=write_file("names.csv", names)).entities
    assert (entities.labels, entities.types) == (["Aspirin", "Gout"], ["drug", "disease"])


def test_separates_numeric_entity_and_relation_names(read_graph, write_file):
    names = [
        write_file("entities.tsv", "0\tAnn\n1\tBo\n2\tCy\n"),
        write_file("relations.tsv", "likes\t0\nknows\t1\n"),
    ]
    graph = read_graph("0,0,1\n1,1,2\n", names=names, keep_relations="knows")
    assert graph.to_frame().rows() == [("1", "1", "2", "Bo", "knows", "Cy")]
    assert (graph.num_entities, graph.num_relations) == (2, 1)


def test_refuses_names_without_matching_id(read_graph, write_file):
    with pytest.raises(InputError, match=r"No id in .* It has 'wd:Q1'; the graph has 'Q1', 'Q2', 'Q3'"):
        read_graph(EDGES, names=write_file("names.csv", "id,label\nwd:Q1,Paris\n"))


def test_keeps_first_label_unless_id_is_ambiguous(read_graph, write_file, caplog):
    assert (
        read_graph(EDGES, names=write_file("names.csv", "Q1,Paris\nQ1,Lutetia\n")).entities.labels[0]
        == "Paris"
    )
    assert "Q1 is 'Paris', 'Lutetia'" in caplog.text
    with pytest.raises(InputError, match="'Q1' has the labels 'Paris', 'TP53' and the types 'city', 'gene'"):
        read_graph(EDGES, names=write_file("names.csv", "Q1,Paris,city\nQ1,TP53,gene\n"))
    with pytest.raises(InputError, match="'7' is labelled both 'Aspirin' and 'Gout'"):
        read_graph("x_id,x_name,relation,y_id,y_name\n7,Aspirin,treats,7,Gout\n")


def test_splits_shared_id_by_type(read_graph, tmp_path):
    graph = read_graph(TYPED)
    assert graph.entities.names == ["8", "9", "disease::7", "drug::7"]
    assert graph.to_frame().row(-1) == ("7", "treats", "7", "Aspirin", "Gout", "drug", "disease")
    with pytest.raises(InputError, match=r"disease::7 \(Gout, disease\); drug::7"):
        graph.entities.index("7")
    graph.write_facts(graph.to_frame(), tmp_path / "out.nt")
    assert all(triple.subject != triple.object for triple in pyoxigraph.parse(path=tmp_path / "out.nt"))
    graph.write_facts(graph.to_frame(), tmp_path / "out.csv")
    assert KnowledgeGraph.read(tmp_path / "out.csv").entities == graph.entities


def test_refuses_shared_id_without_type(read_graph):
    with pytest.raises(InputError, match="gives no head type"):
        read_graph(TYPED + "treats,7,,Aspirin,9,disease,Flu\n")


def test_translates_triples_by_id_and_type(read_graph):
    graph = read_graph(TYPED)
    other = read_graph("relation,x_id,x_type,y_id,y_type\ntreats,7,drug,9,disease\ncures,8,drug,5,disease\n")
    assert graph.translate_triples(other, other.train).tolist() == [[3, 1, 1], [0, -1, -1]]
    assert other.entities.map_indices(graph.entities).tolist() == [2, 3, -1, 1]


def test_refuses_invalid_relation_selection(read_graph):
    for option in ("target", "keep_relations", "drop_relations"):
        with pytest.raises(InputError, match=r"Unknown relation 'P22'\. The closest are: P2"):
            read_graph(EDGES, **{option: "P22"})
    with pytest.raises(InputError, match="No training facts remain"):
        read_graph(EDGES, drop_relations=["P1", "P2"])


def test_reads_published_hetionet(shared_data):
    directory = shared_data / "hetionet"
    graph = KnowledgeGraph.read(directory / "edges-5k.sif.gz", names=directory / "nodes.tsv.gz", target="CtD")
    assert (graph.num_entities, graph.num_relations, len(graph.valid), len(graph.test)) == (
        26_574,
        24,
        76,
        151,
    )
    assert (
        graph.entities.describe_item(graph.entities.index("hypertension"))
        == "Disease::DOID:10763 (hypertension, Disease)"
    )
    assert set(graph.to_frame(graph.test)["relation"]) == {"CtD"}


@pytest.mark.parametrize(
    ("get_suffix", "has_types"),
    [
        (lambda name, index: ",plant" if name[0] == "p" else ",insect", True),
        (lambda name, index: ",from the atlas" if index % 3 else ",added in May", False),
        (lambda name, index: ",ok" if index % 5 else ",check spelling", False),
        (lambda name, index: ",renamed" if index == 0 else ",", False),
        (lambda name, index: ",renamed" if index == 0 else "", False),
        (lambda name, index: "".join(f",{name} alias {n}" for n in range(index % 4)), False),
    ],
    ids=["types", "remarks", "remark words", "sparse", "ragged", "aliases"],
)
def test_distinguishes_unnamed_types_from_remarks(read_graph, write_file, get_suffix, has_types):
    ids = [f"{kind}{n}" for kind in "ip" for n in range(12)]
    rows = [f"{name},Name {name}{get_suffix(name, index)}" for index, name in enumerate(ids)]
    facts = "".join(f"i{n},pollinates,p{(n + step) % 12}\n" for n in range(12) for step in (0, 5))
    entities = read_graph(facts, names=write_file("names.csv", "\n".join(rows))).entities
    assert entities.labels == [f"Name {name}" for name in entities.names]
    assert entities.type_names == (["insect", "plant"] if has_types else [])


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("id,name,description\n1,name,a word\n2,description,\n", ["name", "description"]),
        ("Short definition,Code,Drug name\na word,1,Aspirin\n,2,Gout\n", ["Aspirin", "Gout"]),
    ],
)
def test_reads_descriptions(read_graph, write_file, names, labels, tmp_path):
    graph = read_graph("1,treats,2\n", names=write_file("names.csv", names))
    assert (graph.entities.labels, graph.entities.descriptions) == (labels, ["a word", None])
    graph.write_splits(tmp_path / "splits")
    assert type(graph).read(tmp_path / "splits").entities.descriptions == ["a word", None]


def test_file_of_descriptions_keeps_earlier_labels(read_graph, write_file):
    files = write_file("names.csv", "id,name\n1,Ann\n"), write_file("more.csv", "id,description\n1,a cook\n")
    entities = read_graph("1,knows,2\n", names=files).entities
    assert (entities.labels, entities.descriptions) == (["Ann", None], ["a cook", None])


def test_rdf_descriptions_follow_language_then_property(read_graph):
    turtle = """@prefix : <http://a.org/> . @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
    @prefix skos: <http://www.w3.org/2004/02/skos/core#> .
    :a :knows :b ; rdfs:comment "ok"@en ; skos:definition "a cook"@en, "ein Koch"@de .
    :a skos:prefLabel "Al" .
    :b rdfs:comment "a baker" ; skos:definition "ein Bäcker"@de ; rdfs:label "Bo" ; skos:prefLabel "Bob" ."""
    graph = read_graph(turtle, "facts.ttl")
    assert (graph.entities.labels, graph.entities.descriptions) == (["Al", "Bo"], ["a cook", "a baker"])
    assert read_graph(turtle, "facts.ttl", language="de").entities.descriptions == ["ein Koch", "ein Bäcker"]
