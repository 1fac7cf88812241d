import polars as pl
import pytest

from kge_pyg import InputError, KnowledgeGraph, mine_rules
from kge_pyg.quality import read_ontology

RULES = [
    ("spouse", "symmetric", None, 1.0),
    ("born in", "functional", None, 0.9),
    ("father", "asymmetric", None, 1.0),
    ("parent", "inverse", "child", 1.0),
]


@pytest.mark.parametrize(
    "text",
    [
        "spouse\tsymmetric\nborn in\tfunctional\t0.9\nfather\tasymmetric\nparent\tinverse\tchild\n",
        "spouse,symmetric\nborn in,functional,,90%\nfather,asymmetric\nparent,inverse,child\n",
        "Rule;Subject;Object;Confidence\nSymmetric;spouse\nFunctional;born in;;0,9\n"
        "asymmetric;father\ninv;parent;child",
        "spouse,rdf:type,owl:SymmetricProperty,1\nborn in,a,FunctionalProperty,.9\n"
        "father,type,asymmetric,1\nparent,owl:inverseOf,child,1\nparent,inverse,child,0.5\n",
    ],
)
def test_read_ontology_accepts_table_layouts(tmp_path, text):
    (tmp_path / "rules.txt").write_text(text)
    assert read_ontology(tmp_path / "rules.txt").rows() == RULES


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("a\ttransitive", "line 2: 'a | transitive' names no rule"),
        ("a\tsubclass", "line 2: .* has no second name"),
        ("a\tsubclass\tb\t1.5", "line 2: .* has the confidence 1.5"),
    ],
)
def test_invalid_rule_error_names_its_line(tmp_path, line, message):
    (tmp_path / "rules.tsv").write_text(f"Dog\tsubclass\tAnimal\n{line}\n")
    with pytest.raises(InputError, match=message.replace("|", r"\|")):
        read_ontology(tmp_path / "rules.tsv")


def test_read_ontology_converts_owl_axioms(tmp_path, caplog):
    (tmp_path / "o.ttl").write_text("""
        @prefix : <http://e.org/> . @prefix owl: <http://www.w3.org/2002/07/owl#> .
        @prefix rdfs: <http://www.w3.org/2000/01/rdf-schema#> .
        :Dog a owl:Class ; rdfs:label "dog" ; rdfs:subClassOf :Animal, owl:Thing, [ a owl:Restriction ] .
        :owns a owl:InverseFunctionalProperty, owl:TransitiveProperty ; rdfs:domain :Person ; :range :Dog .
        :age rdfs:range <http://www.w3.org/2001/XMLSchema#int> .
        [] a owl:AllDisjointClasses ; owl:members (:Dog :Cat :Person) .
    """)
    rules = {
        " ".join(filter(None, row[:3])).replace("http://e.org/", "")
        for row in read_ontology(tmp_path / "o.ttl").rows()
    }
    assert rules == {
        *("Dog subclass Animal", "owns inverse functional", "owns domain Person"),
        *("Dog exclusive Cat", "Dog exclusive Person", "Cat exclusive Person"),
    }
    assert "restriction, transitiveproperty" in caplog.text


def test_planted_rules_are_mined_with_their_confidences():
    facts = [(f"p{n}", "spouse", f"p{n ^ 1}") for n in range(18)]
    facts += [(f"p{n}", "father", f"p{n + 2}") for n in range(18)] + [
        (f"p{n + 2}", "child", f"p{n}") for n in range(9)
    ]
    facts += [(f"p{n}", "born in", f"c{n % 10}") for n in range(20)]
    facts += [(f"p{n}", "type", kind) for n in range(20) for kind in ("Person", "Agent")[: 1 + (n < 18)]]
    facts += [(f"c{n}", "type", "City") for n in range(10)]
    mined = mine_rules(KnowledgeGraph.from_rows(facts))
    rules = {" ".join(filter(None, row[:3])): row[3] for row in mined.rows()}
    expected = {
        "spouse symmetric": 18 / 20,
        "father implies inverse child": 9 / 20,
        "child implies inverse father": 9 / 11,
        "born in functional": 20 / 22,
        "born in range City": 10 / 12,
        "born in domain Person": 20 / 22,
        "Agent subclass Person": 18 / 20,
        "Person exclusive City": 7 / 9,  # The expected overlap is 20 * 10 / 30.
        "father asymmetric": 14 / 16,
        "father exclusive spouse": 16 / 18,
    }
    assert {rule: rules.get(rule) for rule in expected} == pytest.approx(expected, abs=1e-4)
    assert not {"born in inverse functional", "spouse asymmetric", "born in range Person"} & set(rules)
    assert read_ontology(mined).equals(mined.drop("support"))


def test_mine_rules_accepts_every_graph_input(tmp_path):
    rows = [(f"p{n}", "spouse", f"p{n ^ 1}") for n in range(8)]
    frame = pl.DataFrame(rows, ["head", "relation", "tail"], orient="row")
    frame.write_csv(tmp_path / "facts.csv")
    graph = KnowledgeGraph.from_rows(rows)
    for source in (rows, frame, tmp_path / "facts.csv", graph, graph.to_data()):
        assert mine_rules(source).filter(rule="symmetric").drop("first").rows() == [
            ("symmetric", None, 0.8, 8)
        ]


def test_mine_rules_merges_names_of_one_entity():
    facts = [(f"p{n}", "born in", f"{name}{n}") for n in range(18) for name in ("town", "city")]
    links = [(f"town{n}", "same as", f"city{n}") for n in range(18)]
    assert mine_rules(facts + links).filter(rule="functional").rows() == [
        ("born in", "functional", None, 0.9, 18)
    ]


def test_mine_rules_bounds_the_rules_of_pairs_with_many_relations():
    mined = mine_rules(
        [(f"a{pair}", f"r{relation}", f"b{pair}") for pair in range(10) for relation in range(400)]
    )
    implications = mined.filter(rule="subrelation")
    assert implications["first"].n_unique() == 400 and len(implications) <= 400 * 100
    assert set(implications["support"]) == {10}
    assert mined.filter(rule="exclusive").is_empty()
