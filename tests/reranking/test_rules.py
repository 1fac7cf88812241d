"""Rule listings and explanations."""

import re

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from kge_pyg import InputError, KnowledgeGraph, fit, mine_rules
from kge_pyg.cli import main

PLANTED_RULE = "X -[shortcut]-> Y if X -[step0]-> A -[step1]-> B -[step2]-> Y"


@pytest.fixture(scope="module")
def employee_model():
    """No path joins a person to the city: it follows from the employer, with a few exceptions."""
    random = np.random.default_rng(0)
    rows = [(f"p{index}", "works at", f"firm{index % 12}") for index in range(240)]
    cities = [index % 12 if random.random() < 0.9 else random.integers(12) for index in range(240)]
    rows += [(f"p{index}", "lives in", f"city{city}") for index, city in enumerate(cities)]
    return fit(KnowledgeGraph.from_rows(rows, holdout=0.2), dim=4, epochs=1)


def parse_path(text):
    """Return the triples of text such as `a -[r]-> b <-[s]- c`."""
    parts = re.split(r" (<?)-\[(.+?)\]->? ", text)
    steps = zip(parts[::3], parts[1::3], parts[2::3], parts[3::3], strict=False)
    return [
        (end, name, start) if is_inverse else (start, name, end) for start, is_inverse, name, end in steps
    ]


def test_rules_lists_planted_rule_with_counts(reranked_model, tmp_path):
    table = reranked_model.rules(relation="shortcut", out=tmp_path / "rules.csv")
    assert table.drop("confidence").rows() == [(64, 64, "shortcut", PLANTED_RULE)]  # the complete cycles
    assert 0.9 < table["confidence"].item() < 1
    assert_frame_equal(pl.read_csv(tmp_path / "rules.csv"), table)
    assert len(reranked_model.rules()) == 4 and len(reranked_model.rules(top=3)) == 3
    assert reranked_model.rules(constants=True).schema == table.schema
    with pytest.raises(InputError, match="shortcut"):
        reranked_model.rules(relation="shortcat")


def test_model_without_reranker_mines_same_rules(cycles, reranked_model):
    assert_frame_equal(fit(cycles, "transe", dim=4, epochs=1).rules(), reranked_model.rules())


def test_constant_rules_have_exact_counts_without_anchor(employee_model):
    graph = employee_model.graph
    facts = set(graph.to_frame(graph.train).rows())
    table = employee_model.rules(relation="lives in", constants=True, top=5)
    assert len(table) == 5 and table["confidence"].is_sorted(descending=True)
    for text, support in table.select("rule", "support").rows():
        [(_, *implied)], [(_, *premise)] = map(parse_path, text.split(" if "))
        assert (implied[0], premise[0]) == ("lives in", "works at") and implied[1][4:] == premise[1][4:]
        count = sum((name, *implied) in facts and (name, *premise) in facts for name in graph.entities.names)
        assert support in (count - 1, count)


def test_mine_rules_returns_path_rules_of_any_input(cycles, reranked_model, tmp_path):
    frame = cycles.to_frame(cycles.train)
    frame.write_csv(tmp_path / "facts.csv")
    for source in (frame, frame.rows(), tmp_path / "facts.csv"):
        assert_frame_equal(mine_rules(source, paths=True), reranked_model.rules())
    table = mine_rules(cycles, paths=True, target="shortcut")  # all splits
    assert table.select("support", "rule").rows() == [(128, PLANTED_RULE)]
    assert mine_rules([("a", "r", "b")], paths=True).schema == table.schema
    assert sorted(mine_rules(cycles.to_data("train"), paths=True)["support"]) == [64] * 4
    with pytest.raises(InputError, match="'type_relation' has no effect"):
        mine_rules(frame, paths=True, type_relation="step0")


def test_explanation_names_planted_rule(reranked_model):
    path = "c15_0 -[step0]-> c15_1 -[step1]-> c15_2 -[step2]-> c15_3"
    for query in (("c15_0", "shortcut", None), (None, "shortcut", "c15_3"), ("c15_0", "shortcut", "c15_3")):
        answers = reranked_model.predict(*query, top=1, include_known=True, explain=True)
        [reason] = answers["explanation"][0]
        assert reason.pop("gain") > 1
        assert reason == {"path": path, "share": 1.0, "pairs": 64, "rule": PLANTED_RULE}


def test_training_fact_is_explained_by_paths(reranked_model):
    [reason] = reranked_model.predict("c0_0", "shortcut", "c0_3", explain=True)["explanation"][0]
    assert len(parse_path(reason["path"])) == 3 and reason["rule"] is reason["gain"] is None


def test_explanations_list_only_training_facts(employee_model):
    graph = employee_model.graph
    facts, test_rows = set(graph.to_frame(graph.train).rows()), graph.to_frame(graph.test).rows()
    queries = [query for h, r, t in test_rows for query in ((h, r, "?"), ("?", r, t))]
    answers = employee_model.predict(queries=queries, top=3, explain=True)
    kinds = set()
    for head, relation, tail, reasons in answers.select("head", "relation", "tail", "explanation").rows():
        for reason in reasons:
            path, [implied] = parse_path(reason["path"]), parse_path(reason["rule"].partition(" if ")[0])
            assert path and set(path) <= facts and 0 < reason["share"] <= 1
            assert implied in (("X", relation, "Y"), ("X", relation, tail), (head, relation, "X"))
            kinds.add("path" if "Y" in implied else "constant")
    assert kinds == {"path", "constant"}


def test_commands_print_rules_and_one_reason_per_line(reranked_model, tmp_path, capsys):
    def run_command(name, *arguments):
        with pytest.raises(SystemExit, match="0"):
            main([name, str(tmp_path), "--relation", "shortcut", *arguments])
        return capsys.readouterr().out.splitlines()

    reranked_model.save(tmp_path)
    assert run_command("rules")[1].endswith(PLANTED_RULE)
    header, row, reason = run_command("predict", "--head", "c15_0", "--top=1", "--include-known", "--explain")
    assert "explanation" not in header and row.split()[:3] == ["c15_0", "shortcut", "c15_3"]
    assert reason.startswith("    c15_0 -[step0]-> c15_1 ") and reason.endswith(
        "(confidence 1.00, 64 matches)"
    )
