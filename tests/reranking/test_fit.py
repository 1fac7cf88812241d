"""When `fit` adds a re-ranker, and how it combines with the other options."""

import os
import signal
from dataclasses import replace

import numpy as np
import pytest
import torch
from polars.testing import assert_frame_equal

from kge_pyg import InputError, evaluate, export, fit, load, tune
from kge_pyg.reranking import fitting

SHORT_RUN = {"dim": 8, "epochs": 2}


def assert_same_answers(actual, expected):
    graph = expected.graph
    queries = [(head, relation, "?") for head, relation, _ in graph.to_frame(graph.test).rows()]
    assert_frame_equal(*(model.predict(queries=queries, explain=True) for model in (actual, expected)))


@pytest.mark.parametrize("options", [{"scorer": "complex"}, {"encoder": "table"}, {"rerank": False}], ids=str)
def test_named_model_is_same_table_without_reranker(cycles, reranked_model, options):
    model = fit(cycles, **options, **SHORT_RUN)
    assert model.reranker is None and model.ranker is model.predictor
    assert np.array_equal(model.vectors().values, reranked_model.vectors().values)


@pytest.mark.parametrize(
    "options",
    [
        {"scorer": "transe"},
        {"encoder": "sage"},
        {"encoder": "path", "layers": 1},
        {"encoder": "sage", "inductive": True},
    ],
    ids=str,
)
def test_rerank_option_applies_to_any_model(cycles, build_cycles, options, tmp_path):
    fit(cycles, rerank=True, dim=8, epochs=1, **options).save(tmp_path)
    model = load(tmp_path)
    assert model.reranker is not None and evaluate(model)["mrr"] > 0.9
    if model.is_inductive:
        unseen = build_cycles(3, 12, prefix="new")  # fewer entities than candidates
        assert evaluate(model, unseen)["mrr"] > 0.9
        answer = model.on(unseen).predict("new3_0", "step0", "new3_1", explain=True).row(0, named=True)
        assert answer["explanation"][0]["path"].startswith("new3_0 -[shortcut]-> new3_3")


def test_graph_without_validation_split_is_cross_fitted(cycles):
    model = fit(replace(cycles, splits=cycles.splits | {"valid": cycles.splits["valid"][:0]}), **SHORT_RUN)
    assert model.validation is None and evaluate(model)["mrr"] > 0.9


def test_too_few_facts_leave_table_alone(build_cycles, caplog):
    with caplog.at_level("INFO", "kge_pyg"):
        model = fit(build_cycles(3, 8), **SHORT_RUN)
    assert model.reranker is None and "too few facts" in caplog.text


def test_reranker_that_does_not_help_is_left_out(cycles, monkeypatch, caplog, tmp_path):
    def fit_useless_network(examples, *arguments):
        return fit_network(examples, *arguments)[0], examples.model_rank.numpy() + 1.0

    fit_network = fitting.fit_network
    monkeypatch.setattr(fitting, "fit_network", fit_useless_network)
    with caplog.at_level("INFO", "kge_pyg"):
        fit(cycles, out=tmp_path, **SHORT_RUN)
    model, expected = load(tmp_path), fit(cycles, "complex", **SHORT_RUN)
    assert model.rerank and model.reranker is None and "left out" in caplog.text
    assert model.validation == expected.validation and evaluate(model) == evaluate(expected)


def test_saved_model_gives_same_answers(reranked_model, tmp_path):
    reranked_model.save(tmp_path)
    assert_same_answers(load(tmp_path), reranked_model)
    assert_frame_equal(load(tmp_path).rules(), reranked_model.rules())


def test_stored_rule_of_unknown_relation_is_refused(reranked_model, tmp_path):
    rules = reranked_model.reranker.rules
    reranker = replace(reranked_model.reranker, rules=rules._replace(bodies=rules.bodies + 8))
    replace(reranked_model, reranker=reranker).save(tmp_path)
    with pytest.raises(InputError, match="damaged"):
        load(tmp_path)


def test_target_relation_gets_item_model(tmp_path):
    random = np.random.default_rng(0)
    rows = [(f"film{film}", "decade", f"decade{film % 7}") for film in range(120)]
    rows += [
        (f"user{user}", "likes", f"film{film}")
        for user in range(100)
        for film in user % 10 * 12 + random.choice(12, 7, replace=False)
    ]
    model = fit(rows, target="likes", out=tmp_path, **SHORT_RUN)
    table_model = replace(model, reranker=None)
    assert 2 * model.graph.relations.index("likes") in load(tmp_path).reranker.item_models
    assert evaluate(model)["hits@10"] > 0.9 and evaluate(model)["mrr"] > evaluate(table_model)["mrr"]
    assert_same_answers(load(tmp_path), model)

    # In a mixed batch, another relation keeps the table's scores.
    queries = [("user0", "likes", "?"), ("film0", "decade", "?"), ("film0", "decade", "decade3")]
    answers, table_answers = (
        each.predict(queries=queries).drop("probability", "known", strict=False)
        for each in (model, table_model)
    )
    assert_frame_equal(answers.filter(relation="decade"), table_answers.filter(relation="decade"))
    assert_frame_equal(
        answers.filter(query=0),
        model.predict(queries=queries[:1]).drop("probability", "known", strict=False),
        abs_tol=1e-3,
    )


def test_refit_mines_all_facts_and_keeps_holdout_scores(cycles, reranked_model, tmp_path):
    model = fit(cycles, refit=True, out=tmp_path, **SHORT_RUN)
    assert evaluate(load(tmp_path))["mrr"] == evaluate(reranked_model)["mrr"]
    assert model.rules(top=1)["support"].item() == 128 > reranked_model.rules(top=1)["support"].item()
    assert_same_answers(load(tmp_path), model)


def test_warm_start_follows_its_source(cycles, build_cycles, reranked_model):
    model = fit(build_cycles(3, 144), start=reranked_model, epochs=1)
    assert model.reranker is not None and evaluate(model)["mrr"] > 0.9
    table_model = fit(cycles, start=reranked_model, rerank=False, epochs=1)
    assert table_model.reranker is None and fit(cycles, start=table_model, epochs=1).reranker is None


def test_resumed_run_matches_uninterrupted_run(cycles, reranked_model, tmp_path, caplog):
    def send_signal(fraction, mrr):
        os.kill(os.getpid(), signal.SIGTERM)

    with pytest.raises(SystemExit):
        fit(cycles, out=tmp_path / "model", observer=send_signal, **SHORT_RUN)
    with caplog.at_level("INFO", "kge_pyg"):
        model = fit(cycles, out=tmp_path / "model", resume=True, **SHORT_RUN)
    assert "Resuming from step" in caplog.text
    assert_same_answers(model, reranked_model)


def test_tune_reranks_best_model(cycles, tmp_path):
    model = tune(cycles, out=tmp_path / "model", trials=2, **SHORT_RUN)
    assert model.reranker is not None and evaluate(load(tmp_path / "model"))["mrr"] > 0.9
    assert tune(cycles, "complex", out=tmp_path / "named", trials=1, **SHORT_RUN).reranker is None


def test_export_and_similar_use_table(reranked_model, tmp_path):
    vectors = export(reranked_model, tmp_path / "vectors.npz")
    assert torch.equal(torch.as_tensor(vectors.values), reranked_model.predictor.get_entity_vectors())
    assert_frame_equal(reranked_model.similar("c0_0"), vectors.similar("c0_0"))
