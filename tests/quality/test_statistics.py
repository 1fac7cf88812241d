from math import log

import pytest
from scipy.stats import binomtest

from kge_pyg import InputError
from kge_pyg.data import KnowledgeGraph
from kge_pyg.quality import graph_statistics, plot_degrees

MEASURES = ("entity_entropy", "relation_entropy", "entity_density", "relation_density")


def test_matches_worked_example():
    graph = KnowledgeGraph.from_rows([("a", "r", "b"), ("a", "r", "c"), ("b", "r", "c"), ("a", "s", "d")] * 2)
    statistics = graph_statistics(graph)
    assert [statistics[key] for key in ("triples", "entities", "relations")] == [4, 4, 2]
    # The entities occur 3, 2, 2 and 1 times in 4 triples, and the relations 3 and 1 times.
    three_and_one = -(3 / 4 * log(3 / 4) + 1 / 4 * log(1 / 4))
    assert [statistics[key] for key in MEASURES] == pytest.approx(
        [three_and_one + log(2), three_and_one, 2, 2]
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "measures", "unseen", "leak"),
    [
        ("fb15k-237", (16.2416, 4.5432, 42.654, 1308.5), 28, 0),
        ("wn18rr", (18.9122, 1.5476, 4.543, 8454.8), 210, 0.35),
    ],
)
def test_matches_published_benchmark_statistics(shared_data, name, measures, unseen, leak):
    statistics = graph_statistics(shared_data / name)
    assert (
        tuple(round(statistics[key], digits) for key, digits in zip(MEASURES, (4, 4, 3, 1), strict=True))
        == measures
    )
    assert (statistics["test_unseen"], round(statistics["leak_share"], 2)) == (unseen, leak)


@pytest.mark.parametrize(
    "name",
    ["UMLS", "CoDEx-S", *(pytest.param(name, marks=pytest.mark.slow) for name in ("FB15k-237", "WN18RR"))],
)
def test_stored_benchmark_statistics_match_data(shared_data, name):
    statistics = graph_statistics(KnowledgeGraph.read(shared_data / name.lower()))
    rows = {row.pop("graph"): row for row in statistics["benchmarks"]}
    assert rows["this graph"] == pytest.approx(rows[name], abs=1e-4)


def create_ring(neighbours):
    rows = [(f"e{n}", "r", f"e{(n + step) % 50}") for n in range(50) for step in range(1, neighbours + 1)]
    return KnowledgeGraph.from_rows(rows)


@pytest.mark.parametrize(("neighbours", "verdict"), [(3, "Sparse"), (4, "Borderline"), (15, "Dense")])
def test_selects_verdict_by_density(neighbours, verdict):
    line = graph_statistics(create_ring(neighbours))["verdict"]
    assert line.startswith(verdict) and f"{2 * neighbours}.0 facts" in line


@pytest.mark.parametrize("header", ["", "subject,predicate,object,label\n"])
def test_estimates_precision_from_judged_facts(tmp_path, header):
    rows = [f"e{n},r,e{n + 1},{'yes' if n < 30 else '0'}\n" for n in range(40)]
    (tmp_path / "j.csv").write_text(header + "".join(rows) + "e0,r,e9,no\nx,r,e1,no\ne41,r,e42,\n")
    statistics = graph_statistics(create_ring(1), judged=tmp_path / "j.csv")
    assert (statistics["judged"], statistics["precision"]) == (40, 0.75)
    assert statistics["precision_interval"] == pytest.approx(
        binomtest(30, 40).proportion_ci(method="wilson"), abs=0.004
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("e0", "r", "e1", "yes"), ("e1", "r", "e2", "maybe")], "row 2: the verdict 'maybe' is unclear"),
        ([("e0", "r", "e1")], "has no verdicts"),
        ([("x", "r", "y", "yes")], "has none of the triples"),
    ],
)
def test_refuses_invalid_verdicts(rows, message):
    with pytest.raises(InputError, match=message):
        graph_statistics(create_ring(1), judged=rows)


def test_plots_degrees(tmp_path):
    plot_degrees(create_ring(2), tmp_path / "degrees.svg")
    assert "median of WN18RR" in (tmp_path / "degrees.svg").read_text()
    with pytest.raises(InputError, match="end its name in"):
        plot_degrees(create_ring(2), tmp_path / "degrees.txt")


def test_warns_about_leakage(caplog):
    rows = [
        ("a", "r", "b", "train"),
        ("b", "r", "c", "train"),
        ("a", "r", "b", "test"),
        ("a", "r", "c", "test"),
    ]
    assert graph_statistics(rows, holdout=0)["leak_share"] == 0.5
    assert [record.levelname for record in caplog.records if "50.0%" in record.message] == ["WARNING"]


def test_constraints_allow_for_a_few_errors():
    rows = [(f"p{n}", "born in", f"t{n % 4}") for n in range(50)] + [("p0", "born in", "t1")]
    rows += [(f"p{n}", "knows", f"p{(n + step) % 50}") for n in range(50) for step in (1, -1)][1:]
    rows += [("p3", "knows", "p3"), *((f"t{n % 4}", "home of", f"p{n}") for n in range(50))]
    knows, born_in, home_of = graph_statistics(rows)["constraints"]
    assert knows["constraints"] == ["symmetric (99%)", "no loops (except 1)"]
    assert born_in["constraints"] == [
        "one tail (98%)",
        "implies the inverse of home of (98%)",
        "asymmetric (100%)",
        "no loops",
    ]
    assert home_of["constraints"][0] == "one head (100%)" and born_in["tails"] == "heads of home of (100%)"
