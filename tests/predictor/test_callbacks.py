import os
import shutil
import signal
from html.parser import HTMLParser
from pathlib import Path

import polars as pl
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from kge_pyg import InputError, KnowledgeGraph, evaluate, fit, load, tune
from kge_pyg.cli import main

SHORT_RUN = {"scorer": "complex", "dim": 16, "epochs": 5}


def assert_same_weights(model, expected, tolerance=0):
    assert_close(model.predictor.state_dict(), expected.predictor.state_dict(), atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    "options", [{"dropout": 0.2}, {"scorer": "hole"}, {"encoder": "gcn", "epochs": 2.5}], ids=str
)
def test_callbacks_see_each_epoch_and_do_not_change_the_model(planted, options):
    options, reports, mrrs = SHORT_RUN | options, [], []

    def record_report(report):
        reports.append(report)
        mrrs.append(evaluate(report.model, split="valid")["mrr"])
        torch.rand(1)
        return len(reports)  # Only True stops the run.

    model, expected = fit(planted, callbacks=record_report, **options), fit(planted, **options)
    assert_same_weights(model, expected)
    assert [report.epoch for report in reports] == list(range(1, int(options["epochs"] + 1.5)))
    assert reports[-1].loss < reports[0].loss and reports[-1].progress == 1
    assert reports[-1].validation == model.validation
    assert mrrs[0] != mrrs[-1] == evaluate(model, split="valid")["mrr"]
    assert reports[-1].model.scorer == options["scorer"]
    epoch_ends = expected.history.filter((pl.col("epoch") % 1 == 0) | (pl.col("progress") == 1))
    assert epoch_ends["loss"].to_list() == [report.loss for report in reports]
    assert expected.history["mrr"].count() == 6


def test_loss_is_the_mean_over_queries(planted):
    model = fit(planted, loss=lambda positive, negative: 0 * positive + 3, **SHORT_RUN | {"dura": 0})
    assert model.history["loss"].to_list() == pytest.approx([3] * len(model.history))


def test_stopped_run_keeps_state_with_highest_mrr(planted):
    states = {}

    def damage_weights(report):
        states[report.epoch] = report.model.vectors().values
        if report.epoch >= 6:
            report.model.predictor.encoder.weight.normal_(0, 5)

    def stop_early(report):
        return torch.tensor(report.epoch - report.best_epoch) >= 3

    model = fit(planted, callbacks=[damage_weights, stop_early], **SHORT_RUN | {"epochs": 80})
    best = model.history.sort("mrr").row(-1, named=True)
    assert model.history["epoch"].max() == best["epoch"] + 3 <= 9
    assert model.validation["mrr"] == best["mrr"]
    assert_close(model.vectors().values, states[best["epoch"]])


def test_refit_is_as_long_as_the_stopped_run(planted):
    model = fit(planted, callbacks=lambda report: report.epoch == 2, refit=True, frugal=True, **SHORT_RUN)
    ends = model.history.group_by("phase", maintain_order=True).last()
    assert ends["phase"].to_list() == ["first", "first-refit"]
    assert ends["epoch"].to_list() == pytest.approx([2, 2], abs=0.1)


def test_callback_without_validation_split(planted):
    reports = []
    fit(planted.merged(), callbacks=[reports.append, lambda report: report.epoch == 2], **SHORT_RUN)
    assert [(report.validation, report.best_epoch) for report in reports] == [(None, 1), (None, 2)]


def test_history_survives_checkpoint_and_is_saved_and_plotted(planted, tmp_path):
    def send_signal(fraction, mrr):
        if 0.45 < fraction < 0.6:  # in the middle of an epoch
            os.kill(os.getpid(), signal.SIGTERM)

    options = SHORT_RUN | {"refit": True, "callbacks": lambda report: report.epoch == 4}
    expected = fit(planted, **options)
    with pytest.raises(SystemExit):
        fit(planted, out=tmp_path / "model", observer=send_signal, **options)
    fit(planted, out=tmp_path / "model", resume=True, plot=tmp_path / "history.svg", **options)
    model = load(tmp_path / "model")
    assert model.history.equals(expected.history)
    assert_same_weights(model, expected)
    assert "Validation MRR" in (tmp_path / "history.svg").read_text()
    loss_axes, _ = model.plot_history(tmp_path / "history.svg").axes
    assert loss_axes.lines[0].get_ydata().tolist() == model.history.filter(phase="first")["loss"].to_list()


def test_loss_function_reproduces_named_loss(planted):
    named = fit(planted, loss="margin", **SHORT_RUN)
    custom = fit(planted, loss=lambda positive, negative: (negative - positive + 1).relu(), **SHORT_RUN)
    assert_same_weights(custom, named, tolerance=2e-2)
    assert custom.history["loss"].to_list() == pytest.approx(named.history["loss"].to_list(), abs=1e-3)
    assert custom.settings.loss == "custom"
    with pytest.raises(InputError, match="not stored"):
        fit(planted, start=custom)


def test_loss_function_learns_planted_graph(planted):
    def compute_bpr_loss(positive, negative):
        return F.softplus(negative - positive).mean()

    assert evaluate(fit(planted, "complex", loss=compute_bpr_loss, dim=32, epochs=20))["mrr"] > 0.7


def test_sampler_of_all_entities_reproduces_exact_softmax(planted):
    def shuffle_entities(triples, side):
        return torch.rand(len(triples), 60).argsort() if side == "tail" else torch.arange(60)

    model = fit(planted, negative_sampler=shuffle_entities, dropout=0, **SHORT_RUN)
    expected = fit(planted, negatives=60, dropout=0, **SHORT_RUN).history["loss"].to_list()
    assert model.history["loss"].to_list() == pytest.approx(expected, abs=1e-2)


def test_each_query_gets_its_own_negatives(planted):
    masks = []

    def sample_answer_first(triples, side):
        others = (torch.arange(3)[:, None, None] != triples[:, ::2]).all(dim=2).int().argmax(dim=0)
        return torch.stack([triples[:, 2 if side == "tail" else 0], others], dim=1)

    def record_mask(positive, negative):
        masks.append(negative == -1e4)
        return F.softplus(negative - positive)

    fit(planted, loss=record_mask, negative_sampler=sample_answer_first, **SHORT_RUN | {"epochs": 1})
    assert torch.cat(masks).unique(dim=0).tolist() == [[False, True, False]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"callbacks": ["stop"]}, "function .* as 'callbacks'"),
        ({"loss": torch.nn.MarginRankingLoss}, "instance as 'loss'"),
        ({"loss": "custom"}, "one of softmax"),
        ({"loss": lambda positive, negative: 1.0}, "tensor with a gradient"),
        ({"loss": torch.sub, "encoder": "path"}, "softmax loss only"),
        ({"negative_sampler": lambda triples, side: torch.tensor([60])}, "from 0 to 59"),
        ({"negative_sampler": lambda triples, side: torch.zeros(3, 2).long()}, r"shape \[k\] or"),
        ({"negative_sampler": lambda triples, side: torch.arange(2 + (side == "head"))}, "2 for tails and 3"),
        ({"negative_sampler": print, "loss": "square"}, "square loss"),
        ({"negative_sampler": print, "encoder": "path"}, "path encoder"),
        ({"plot": "history.txt"}, r"\.png"),
    ],
)
def test_invalid_function_is_rejected(planted, options, message):
    with pytest.raises(InputError, match=message):
        fit(planted, **SHORT_RUN | options)


def test_seeds_share_the_holdout(planted, tmp_path):
    planted.to_frame().write_csv(path := tmp_path / "facts.csv")
    options = SHORT_RUN | {"epochs": 0.1}
    with pytest.raises(SystemExit):
        main(["train", str(path), "--out", str(tmp_path / "a"), "--scorer=cp", "--epochs=0.1", "--seed=3"])
    for model in (
        fit(path, seed=1, **options),
        fit(planted, holdout=0.1, seed=2, **options),
        tune(path, out=tmp_path / "b", trials=1, seed=4, **options),
        tune(path, out=tmp_path / "b", trials=1, seed=5, **options),
        load(tmp_path / "a"),
    ):
        assert torch.equal(model.graph.test, KnowledgeGraph.read(path).test)
    assert torch.equal(fit(path, split_seed=7, **options).graph.test, KnowledgeGraph.read(path, seed=7).test)


def test_stored_runs_whose_seed_selected_the_holdout_resume(tmp_path, caplog):
    rows = [(f"e{i % 23}", f"r{i % 2}", f"e{i % 19}") for i in range(200)]
    stored_directory = Path(__file__).parents[1] / "stored"
    shutil.copytree(stored_directory / "1-seed.checkpoint", tmp_path / "model.checkpoint")
    shutil.copy(stored_directory / "1-seed.trials", tmp_path / "tuned.trials")
    with caplog.at_level("INFO"):
        model = fit(rows, "complex", out=tmp_path / "model", resume=True, seed=3, dim=4, epochs=8)
        for _ in range(2):
            tune(rows, "complex", out=tmp_path / "tuned", trials=1, seed=3, dim=4, epochs=1)
    assert "Resuming from step" in caplog.text and "Resuming from 2 earlier trials" in caplog.text
    assert torch.equal(model.graph.test, KnowledgeGraph.from_rows(rows, seed=3).test)
    assert model.history["epoch"].min() > 2


def test_notebook_output_keeps_names_as_text():
    name, tags, texts = "<script>alert('&')</script>", set(), []
    rows = [(f"e{i % 23}", name, f"e{i % 19}") for i in range(200)]
    model = fit(rows, target=name, **SHORT_RUN | {"epochs": 1})
    parser = HTMLParser()
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.add(tag), texts.append
    parser.feed(model._repr_html_())
    assert name in texts and f"{model.validation['mrr']:.4f}" in texts
    assert tags == {"div", "b", "table", "tr", "th", "td"}
