import json
import shutil

import polars as pl
import pytest

from kge_pyg import InputError, robustness
from kge_pyg.cli import main
from kge_pyg.data.triples import build_membership_mask
from kge_pyg.predictor.run_journal import RunJournal
from kge_pyg.quality.experiments import api
from kge_pyg.quality.experiments.design import ExperimentDesign

OPTIONS = {"shares": [0.7], "seeds": 2, "dim": 32, "epochs": 8}


@pytest.fixture(scope="module")
def finished_experiment(planted, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("robustness")
    return output_directory, robustness(planted, output_directory, **OPTIONS)


def test_noise_lowers_mrr_more_than_sparsity(finished_experiment):
    output_directory, table = finished_experiment
    mrr = {(row["experiment"], row["share"]): row["mrr"] for row in table.to_dicts()}
    assert (
        mrr["sparse", 0] == mrr["stable", 0] == mrr["corrupt", 0] > mrr["sparse", 0.7] > mrr["corrupt", 0.7]
    )
    assert table.filter(share=0, experiment="stable")["mrr_kept"].item() == pytest.approx(1)
    assert pl.read_csv(output_directory / "results.csv")["mrr"].to_list() == pytest.approx(
        table["mrr"].to_list()
    )
    assert {path.stem for path in output_directory.glob("*.png")} == set(table["experiment"])


def test_truncated_journal_resumes_with_same_result(planted, finished_experiment, tmp_path, monkeypatch):
    content = (finished_experiment[0] / "runs.json").read_text()
    assert len(json.loads(content)["runs"]) == 2 * 4  # The trade-off has no runs of its own here.
    (tmp_path / "runs.json").write_text(content[: content.rindex("hits@10")])
    calls, fit = [], api.fit
    monkeypatch.setattr(api, "fit", lambda *args, **kwargs: calls.append(1) or fit(*args, **kwargs))
    assert robustness(planted, tmp_path, **OPTIONS).equals(finished_experiment[1])
    assert len(calls) == 1


def test_corruption_affects_only_training_triples(planted):
    design = ExperimentDesign(planted, [0.25, 0.5, 0.75], seed=0)
    assert len({point.graph_name for point in design.points if point.experiment != "stable"}) == 10
    for point in design.points:
        training, testing = design.build_training_graph(point), design.build_test_graph(point)
        assert (
            ~build_membership_mask(training.train.numpy(), planted.triples.numpy())
        ).sum() == point.plan.corrupted_count
        assert build_membership_mask(training.valid.numpy(), planted.valid.numpy()).all()
        assert build_membership_mask(testing.test.numpy(), planted.test.numpy()).all()
        assert build_membership_mask(testing.triples.numpy(), planted.triples.numpy()).all()
        assert set(testing.test[:, 1].tolist()) == set(point.relations or range(3))


def test_directory_with_other_results_is_refused(planted, finished_experiment, tmp_path):
    with pytest.raises(InputError, match="other settings"):
        robustness(planted, finished_experiment[0], **OPTIONS | {"dim": 16})
    shutil.copy(finished_experiment[0] / "results.csv", tmp_path)
    with pytest.raises(InputError, match=r"already has results\.csv"):
        robustness(planted, tmp_path, **OPTIONS)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scorers": "transx"}, "Unknown scorer"),
        ({"shares": [1]}, "below 1"),
        ({"seeds": 0}, "at least 1"),
        ({"seeds": 10**12}, "of memory"),
        ({"epoch": 1}, "Did you mean 'epochs'"),
    ],
)
def test_invalid_options_are_refused(planted, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        robustness(planted, tmp_path, **options)


def test_command_accepts_graph_with_one_relation(tmp_path, capsys):
    (tmp_path / "ring.tsv").write_text(
        "".join(f"e{n}\tr\te{(n + k) % 30}\n" for n in range(30) for k in (1, 2, 3))
    )
    options = ["--scorer", "transe", "--seeds", "1", "--share", "0.5", "--epochs", "1", "--json"]
    with pytest.raises(SystemExit):
        main(["robustness", str(tmp_path / "ring.tsv"), "--out", str(tmp_path / "out"), *options])
    out, err = capsys.readouterr()
    assert {row["scorer"] for row in json.loads(out)} == {"transe"}
    assert "The stable experiment removes 0% of the triples, not 50%" in err


def test_journal_truncated_at_any_byte_keeps_its_complete_runs(tmp_path):
    journal = RunJournal(tmp_path, "key", [])
    runs = {"first": {"mrr": 0.5, "relations": [[0, 2, 0.5]]}, "second": {"mrr": 0.25}}
    for name, metrics in runs.items():
        journal.add_run(name, metrics)
    content = (tmp_path / "runs.json").read_text()
    for length in range(len(content)):
        (tmp_path / "runs.json").write_text(content[:length])
        expected = {
            name: metrics for name, metrics in runs.items() if json.dumps(metrics) in content[:length]
        }
        assert RunJournal(tmp_path, "key", []).runs == expected
