import json
import shutil

import numpy as np
import polars as pl
import pytest
import torch
from scipy import stats
from torch_geometric.data import HeteroData

from kge_pyg import InputError, compare, evaluate, fit, nn
from kge_pyg.cli import main
from kge_pyg.predictor.comparison import api
from kge_pyg.predictor.comparison.entries import Entry, check_entry
from kge_pyg.predictor.comparison.statistics import compute_paired_interval

OPTIONS = {"seeds": 2, "dim": 16, "epochs": 2}
LABEL = r"=a|b_c & \input{x} <i> 5%"
MODELS = {"complex": "complex", LABEL: {"scorer": "transe", "epochs": 0.1}}


@pytest.fixture(scope="module")
def finished_comparison(planted, tmp_path_factory):
    directory = tmp_path_factory.mktemp("comparison")
    return directory, compare(planted, MODELS, out=directory, **OPTIONS)


def test_table_summarizes_separate_runs(planted, finished_comparison):
    directory, table = finished_comparison
    results = [
        evaluate(fit(planted, "complex", seed=seed, dim=16, epochs=2), baseline=True) for seed in (0, 1)
    ]
    first, second, popularity, _ = table.to_dicts()
    assert table["model"].to_list() == ["complex", LABEL, "popularity", "random"]
    for name in ("mrr", "hits@10", "mean_rank"):
        values = [result[name] for result in results]
        assert (first[name], first[f"{name}_sd"]) == pytest.approx((np.mean(values), np.std(values, ddof=1)))
        assert popularity[name] == results[0]["popularity"][name]
    assert second["mrr_difference"] == pytest.approx(second["mrr"] - first["mrr"])
    assert second["difference_low"] < second["mrr_difference"] < second["difference_high"]
    assert first["mrr_difference"] is None and popularity["seconds"] is None and first["seconds"] > 0
    runs = pl.read_csv(directory / "runs.csv")
    assert runs.filter(model="complex")["mrr"].to_list() == [result["mrr"] for result in results]


def test_labels_stay_text_in_each_format(finished_comparison):
    directory, table = finished_comparison
    markdown, latex = ((directory / f"results.{suffix}").read_text() for suffix in ("md", "tex"))
    assert r"| =a\|b\_c \& \\input{x} \<i\> 5% |" in markdown
    assert r"=a\textbar{}b\_c \& \textbackslash{}input\{x\} \textless{}i\textgreater{} 5\% &" in latex
    mrr, deviation = table["mrr"][0], table["mrr_sd"][0]
    assert f"| complex | **{mrr:.3f}** ± {deviation:.3f} |" in markdown
    assert rf"complex & \textbf{{{mrr:.3f}}} $\pm$ {deviation:.3f} &" in latex
    assert pl.read_csv(directory / "results.csv")["model"][1] == f"'{LABEL}"


def test_comparison_resumes_and_trains_only_new_runs(planted, finished_comparison, tmp_path, monkeypatch):
    directory, expected = finished_comparison
    shutil.copytree(directory, out := tmp_path / "copy")
    seeds = []
    monkeypatch.setattr(
        api, "fit", lambda data, **options: seeds.append(options["seed"]) or fit(data, **options)
    )
    assert compare(planted, MODELS, out=out, **OPTIONS).equals(expected) and not seeds
    compare(planted, ["complex", "complex dim=8"], out=out, seed=1, **OPTIONS)
    assert seeds == [1, 2, 2]
    for data, changes in ((planted.with_holdout(seed=1), {}), (planted, {"side": "tail"})):
        with pytest.raises(InputError, match="another graph or split"):
            compare(data, MODELS, out=out, **OPTIONS | changes)
    (out / "results.tex").write_text("edited")
    with pytest.raises(InputError, match="modified since"):
        compare(planted, MODELS, out=out, **OPTIONS)


def test_random_baseline_is_the_expectation_of_random_scores():
    data, edge_type = HeteroData(), ("user", "rates", "movie")
    data["user"].num_nodes, data["movie"].num_nodes = 2, 4
    data[edge_type].edge_index = torch.tensor([[0], [0]])
    data[edge_type].edge_label_index = torch.tensor([[0, 1], [1, 2]])
    weights = []

    def build_model(source, seed):
        weights.append((model := nn.DistMult(6, 1, 2)).node_emb.weight.sum().item())
        return model

    table = compare(data, {"mine": build_model, "cp": "cp epochs=1 dim=2"}, seeds=2, side="tail", hits=2)
    row = table.row(-1, named=True)  # The two answers have 3 and 4 candidates.
    assert row["mrr"] == pytest.approx((11 / 18 + 25 / 48) / 2)
    assert (row["hits@2"], row["mean_rank"]) == pytest.approx(((2 / 3 + 2 / 4) / 2, 2.25))
    assert len(set(weights)) == 2 and table["recall@10"].to_list() == [1, 1, 1, None]


def test_interval_of_single_runs_is_the_paired_t_interval():
    values, reference = np.random.default_rng(0).random((2, 1, 30))
    expected = stats.ttest_rel(values[0], reference[0]).confidence_interval()
    assert compute_paired_interval(values, reference)[1:] == pytest.approx(tuple(expected))


def test_interval_covers_variance_of_triples_and_seeds():
    rng, hit_count = np.random.default_rng(0), 0
    for _ in range(400):
        effects = rng.random(200) + rng.normal(0, 0.1, (2, 1, 200)) + rng.normal(0, 0.02, (2, 3, 1))
        _, low, high = compute_paired_interval(*effects + rng.normal(0, 0.1, (2, 3, 200)))
        hit_count += low < 0 < high
    assert 0.93 < hit_count / 400 < 0.99


@pytest.mark.parametrize(
    ("models", "message"),
    [
        (["complex", "transx"], "Unknown model 'transx'"),
        ("complex transe", "two scorers"),
        (["complex", "cp dimm=3"], "'cp dimm=3' cannot be trained.*Did you mean 'dim'"),
        (["complex", "path n3=0.1"], "has no 'n3'"),
        ("complex holdout=0.5", "cannot set 'holdout'"),
        ("complex refit=true", "cannot set 'refit'"),
        ("'complex", "cannot be parsed"),
        (["popularity"], "at least one model"),
        ({"random": "cp"}, "labels other than"),
        ([{"dim": 3}], "gives each model a label"),
        ({"built": {"scorer": nn.DistMultDecoder(3, 4)}}, "new module"),
        ({"built": nn.DistMultDecoder(3, 4)}, "got a DistMultDecoder"),
    ],
)
def test_invalid_model_is_rejected_before_training(planted, models, message, monkeypatch):
    monkeypatch.delattr(api, "fit")
    with pytest.raises(InputError, match=message):
        compare(planted, models)


def test_command_prints_and_writes_the_table(planted, tmp_path, capsys):
    planted.to_frame().write_csv(tmp_path / "facts.csv")
    arguments = ["compare", f"{tmp_path}/facts.csv", "--model=cp,transe", "--seeds=1", "--epochs=1"]
    outputs = []
    for flags in (["--json"], []):
        with pytest.raises(SystemExit):
            main([*arguments, f"--out={tmp_path}/table.md", *flags])
        outputs.append(capsys.readouterr())
    rows = json.loads(outputs[0].out)
    assert [row["model"] for row in rows] == ["cp", "transe", "popularity", "random"]
    assert "of which 2 are finished" in outputs[1].err
    for text in (outputs[1].out, (tmp_path / "table.md").read_text()):
        assert f"{rows[1]['mrr_difference']:+.3f} [{rows[1]['difference_low']:+.3f}," in text


def test_text_vectors_count_as_features_before_training(planted):
    recipe = {"scorer": "distmult", "encoder": "sage", "inputs": "features"}
    check_entry(Entry("with text", recipe | {"text": True}), planted, planted)
    with pytest.raises(InputError, match="includes features"):
        check_entry(Entry("without text", recipe), planted, planted)
