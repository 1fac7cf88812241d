"""`convert_to_graph` and `read_triple_rows`."""

import pandas as pd
import polars as pl
import pytest

from kge_pyg import InputError, KnowledgeGraph, graph_statistics
from kge_pyg.data import ReadOptions, convert_to_graph
from kge_pyg.data.options import GraphOptions, TableOptions
from kge_pyg.data.triple_rows import QUERY_ID, UNKNOWN_ID, read_triple_rows

ROWS = [(f"e{n}", f"r{step}", f"e{(n + step) % 20}") for n in range(20) for step in (1, 2, 3)]
HEADER = ["head", "relation", "tail"]
CONVERTERS = {
    "rows": lambda _: ROWS,
    "iterator": lambda _: iter(ROWS),
    "dicts": lambda _: [dict(zip(HEADER, row, strict=True)) for row in ROWS],
    "polars": lambda _: pl.DataFrame(ROWS, HEADER, orient="row"),
    "pandas": lambda _: pd.DataFrame(ROWS, columns=HEADER),
    "path": lambda write_file: write_file("facts.csv", "\n".join(map(",".join, ROWS))),
    "graph": lambda _: KnowledgeGraph.from_rows(ROWS),
    "data": lambda _: KnowledgeGraph.from_rows(ROWS).to_data(),
    "data per split": lambda _: tuple(
        map(KnowledgeGraph.from_rows(ROWS).to_data, ("train", "valid", "test"))
    ),
    "hetero data": lambda _: KnowledgeGraph.from_rows(ROWS).to_hetero_data(),
}


@pytest.mark.parametrize("create_input", CONVERTERS.values(), ids=CONVERTERS)
def test_computes_same_statistics_for_every_input(write_file, create_input):
    statistics = graph_statistics(create_input(write_file))
    expected = graph_statistics(ROWS)
    # PyG data may have no relation names, which only this key shows.
    assert len(statistics.pop("constraints")) == len(expected.pop("constraints"))
    assert statistics == expected
    assert [statistics[key] for key in ("triples", "entities", "train", "test")] == [60, 20, 54, 3]


def test_holds_out_only_with_read_options():
    assert len(convert_to_graph(ROWS, ReadOptions()).test) == 3
    assert len(convert_to_graph(ROWS, GraphOptions()).test) == 0
    graph = KnowledgeGraph.from_rows(ROWS)
    assert convert_to_graph(graph, GraphOptions()) is convert_to_graph(graph, ReadOptions(seed=4)) is graph


def test_applies_graph_options_to_loaded_graph(write_file):
    names = write_file("names.csv", "id,name\ne0,Zero\n")
    options = ReadOptions(names=names, drop_relations="r3", target="r1", holdout=0.2)
    graph = convert_to_graph(KnowledgeGraph.from_rows(ROWS), options)
    assert (graph.relations.names, graph.targets, graph.entities.labels[0]) == (["r1", "r2"], (0,), "Zero")
    assert graph.test[:, 1].tolist() == [0, 0]


def test_refuses_inapplicable_option():
    graph = KnowledgeGraph.from_rows(ROWS)
    with pytest.raises(InputError, match="'columns' applies to files and tables, not to a KnowledgeGraph"):
        graph_statistics(graph, columns="1,2,3")
    with pytest.raises(InputError, match=r"'drop_relations' applies .* not to PyG data"):
        graph_statistics(graph.to_data(), drop_relations="0")
    with pytest.raises(InputError, match=r"no option 'colums'. Did you mean 'columns'"):
        KnowledgeGraph.from_rows(ROWS, colums="1,2,3")
    with pytest.raises(InputError, match="got int"):
        convert_to_graph(3)


def test_refuses_graph_that_exceeds_free_memory(monkeypatch):
    frame = pl.DataFrame(ROWS, HEADER, orient="row")
    monkeypatch.setattr("kge_pyg.memory.get_free_memory", lambda: 8000)
    with pytest.raises(InputError, match="Indexing 60 facts needs about"):
        convert_to_graph(frame)


def test_resolves_triple_rows_in_order():
    graph = KnowledgeGraph.from_rows([("a", "r", "b")])
    rows = read_triple_rows(graph, [("b", "r", None), ("x", "s", "a")], TableOptions(), allow_queries=True)
    assert rows.ids.tolist() == [[1, 0, QUERY_ID], [UNKNOWN_ID, UNKNOWN_ID, 0]]
    assert rows.reasons == [None, "unknown head 'x'; unknown relation 's'"]
    labelled = read_triple_rows(graph, [("a", "r", "b", 1), ("b", "r", "a", -1)], TableOptions())
    assert labelled.is_false.tolist() == [False, True]
    reviewed = read_triple_rows(graph, [("a", "r", "b", ""), ("b", "r", "a", "no")], TableOptions())
    assert (reviewed.is_undecided.tolist(), reviewed.is_false.tolist()) == ([True, False], [False, True])
