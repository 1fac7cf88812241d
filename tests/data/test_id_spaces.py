import random

import pytest

from kge_pyg import InputError
from kge_pyg.data.options import TableOptions
from kge_pyg.data.triple_rows import read_triple_rows

ROWS = "1,r,1\n1,r,2\n2,r,3\n"


@pytest.mark.parametrize(
    ("first", "second", "types"),
    [
        ("userId", "movieId", ["movie", "user"]),
        ("customer_id", "product_id", ["customer", "product"]),
        ("STUDENTID", "COURSEID", ["course", "student"]),
        ("Author No", "Papers", ["author", "paper"]),
        (":START_ID(Band)", ":END_ID(Gig)", ["Band", "Gig"]),
    ],
)
def test_separates_ids_of_different_kinds(read_graph, first, second, types):
    graph = read_graph(f"{first},relation,{second}\n{ROWS}")
    assert (graph.num_entities, graph.entities.type_names) == (5, types)
    assert sorted(graph.to_frame().select("head", "tail").rows()) == [("1", "1"), ("1", "2"), ("2", "3")]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("employee_id", "manager_id"),
        ("user_id", "friend_id"),
        ("source", "target"),
        ("x_id", "y_id"),
        ("paper_id", "cited_paper_id"),
        ("protein1", "protein2"),
        ("parent", "child"),
        (":START_ID(Band)", ":END_ID(Band)"),
    ],
)
def test_shares_ids_of_one_kind(read_graph, first, second):
    assert read_graph(f"{first},relation,{second}\n{ROWS}").entities.names == ["1", "2", "3"]


def test_shares_ids_that_are_names_or_overlap_in_one_relation(read_graph):
    assert read_graph("person,relation,company\nann,owns,acme\nacme,owns,bolt\n").num_entities == 3
    assert read_graph("drug,relation,disease\n1,resembles,2\n1,treats,8\n2,treats,9\n").num_entities == 4


def test_requires_option_for_unknown_headers(read_graph):
    content = f"kunde,relation,ware\n{ROWS}"
    with pytest.raises(InputError, match=r"both have the id '1'.*separate_ids=True.*separate_ids=False"):
        read_graph(content, header=True)
    assert read_graph(content, header=True, separate_ids=True).entities.type_names == ["kunde", "ware"]
    assert read_graph(content, header=True, separate_ids=False).num_entities == 3
    assert read_graph(ROWS, separate_ids=True).entities.type_names == ["head", "tail"]


@pytest.mark.parametrize(("has_loops", "expected_count"), [(True, 50), (False, 30)])
def test_infers_id_spaces_from_loop_frequency(read_graph, has_loops, expected_count):
    rng = random.Random(0)
    pairs = [(rng.randrange(20), rng.randrange(30)) for _ in range(400)]
    rows = "".join(f"{head},r,{tail}\n" for head, tail in pairs if has_loops or head != tail)
    assert read_graph(f"kunde,relation,ware\n{rows}", header=True).num_entities == expected_count


def test_labels_only_the_id_space_of_a_names_file(read_graph, write_file):
    names = write_file("titles.csv", "movieId,title\n1,Up\n2,Heat\n9,Jaws\n")
    entities = read_graph(f"userId,relation,movieId\n{ROWS}9,r,3\n", names=names).entities
    labels = {name: label for name, label in zip(entities.names, entities.labels, strict=True) if label}
    assert labels == {"movie::1": "Up", "movie::2": "Heat"}


def test_resolves_shared_id_by_relation(read_graph):
    graph = read_graph(f"userId,relation,movieId\n{ROWS}")
    expected = [[graph.entities.index("user::2"), 0, graph.entities.index("movie::1")]]
    assert read_triple_rows(graph, [("2", "r", "1")], TableOptions()).ids.tolist() == expected
    other = read_graph("2,r,1\n")
    assert graph.translate_triples(other, other.train).tolist() == expected


def test_finds_entity_columns_by_kind(read_graph):
    graph = read_graph(
        "userId,movieId,movie_title,tag,timestamp\n1,1,Up,sad,1500000000\n2,1,Up,fun,1500000001\n"
    )
    assert (graph.relations.names, graph.entities.names) == (["fun", "sad"], ["2", "movie::1", "user::1"])
    assert (graph.entities.labels, graph.weights()) == ([None, "Up", None], None)
