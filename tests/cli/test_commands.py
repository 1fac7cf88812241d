import json
import re
import subprocess
import sys

import pyoxigraph
import pytest

from kge_pyg import KnowledgeGraph, nn
from kge_pyg.cli import main


@pytest.fixture
def run_command(capsys):
    def run_main(*arguments, code=0):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        output = capsys.readouterr()
        assert exit_info.value.code == code, output.err
        return output.err if code else json.loads(output.out) if "--json" in arguments else output.out

    return run_main


@pytest.fixture(scope="module")
def model_directory(planted_model, tmp_path_factory):
    planted_model.save(path := tmp_path_factory.mktemp("commands") / "model")
    return path


@pytest.fixture
def facts(planted, tmp_path):
    planted.write_facts(planted.to_frame(), tmp_path / "facts.csv")
    return tmp_path / "facts.csv"


def test_train_evaluate_and_predict_share_model_directory(run_command, facts, tmp_path):
    model = tmp_path / "model"
    summary = run_command("train", facts, "--out", model, "--dim", 32, "--epochs", 30, "--seed", 4, "--json")
    assert summary["validation"]["mrr"] > 0.7
    scores = run_command("evaluate", model, "--json")
    assert scores.keys() >= {"mrr", "hits@1", "hits@3", "hits@10", "mean_rank", "triples", "protocol"}
    assert run_command("evaluate", model, facts, "--json", "--calibration") == scores
    assert "r2" in run_command("evaluate", model, "--by-relation", "--baseline")

    facts.unlink()  # A model works without its data.
    answers = run_command("predict", model, "--head", "e0", "--relation", "r0", "--top", 3, "--json")
    assert [list(answer) for answer in answers] == [["head", "relation", "tail", "score", "probability"]] * 3


def test_queries_classification_and_warm_start_run(run_command, planted, planted_model, facts, tmp_path):
    model, queries, true, false = (tmp_path / name for name in ("model", "q.tsv", "true.tsv", "false.tsv"))
    planted_model.save(model)
    queries.write_text("e0\tr0\t?\n?\tr1\te30\n")
    answers = run_command(
        "predict", model, "--queries", queries, "--top", 2, "--include-known", "--explain", "--json"
    )
    assert [answer["query"] for answer in answers] == [0, 0, 1, 1] and "-[" in str(answers)
    run_command("predict", model, "--queries", queries, "--explain", "--out", tmp_path / "answers.csv")
    assert len(KnowledgeGraph.read(tmp_path / "answers.csv").triples) == 20
    assert len(run_command("predict", model, "--top", 4, "--json")) == 4

    planted.write_facts(planted.to_frame(planted.valid), true)
    planted.write_facts(planted.to_frame(planted.valid.flip(1)), false)
    for calibrate in ((), ("--calibrate", true, false)):
        labels = [row["label"] for row in run_command("classify", model, false, *calibrate, "--json")]
        assert labels == [False] * len(planted.valid)
    assert ".csv" in run_command("classify", model, true, "--out", tmp_path / "claims.nt", code=1)
    assert run_command("train", facts, "--from", model, "--out", model, "--json")["settings"]["dim"] == 32


def test_inductive_model_accepts_unseen_graph(run_command, facts, tmp_path):
    model, other = tmp_path / "model", tmp_path / "other.csv"
    other.write_text(facts.read_text().replace("\ne", "\nx").replace(",e", ",x"))
    summary = run_command("train", facts, "--out", model, "--inductive", "--epochs", 1, "--dim", 8, "--json")
    assert summary["encoder"] == "path" and "n3" not in summary["settings"]
    assert run_command("evaluate", model, other, "--json")["mrr"] > 0.4
    query = ("--head", "x0", "--relation", "r0")
    assert run_command("predict", model, "--graph", other, *query, "--json")[0]["tail"].startswith("x")
    assert "--graph" in run_command("predict", model, *query, code=1)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "jsonl", "parquet"])
def test_predictions_read_back_as_facts(run_command, model_directory, tmp_path, suffix):
    out = tmp_path / f"new.{suffix}"
    answers = run_command(
        "predict", model_directory, "--tail", "e30", "--relation", "r1", "--out", out, "--json"
    )
    read_back = KnowledgeGraph.read(out, holdout=0).to_frame().rows()
    assert sorted(read_back) == sorted((a["head"], a["relation"], a["tail"]) for a in answers)


def test_rdf_predictions_join_source_graph(run_command, tmp_path):
    source, out = tmp_path / "graph.ttl", tmp_path / "new.nt"
    source.write_text("@prefix ex: <http://example.org/> .\nex:a ex:knows ex:b . ex:b ex:knows ex:c .\n")
    run_command("train", source, "--out", tmp_path / "model", "--epochs", 2)
    run_command("predict", tmp_path / "model", "--head", "ex:a", "--relation", "ex:knows", "--out", out)
    store = pyoxigraph.Store()
    for file in (source, out):
        store.load(path=file)
    friends = store.query("SELECT ?x { <http://example.org/a> <http://example.org/knows> ?x }")
    assert {row["x"].value for row in friends} == {"http://example.org/b", "http://example.org/c"}


def test_set_flag_overrides_settings(run_command, facts, tmp_path):
    assignments = ["--set", "l2=1e-3", "--set", "batch-size=50", "--set", "options.p_norm=1"]
    summary = run_command(
        "train", facts, "--out", tmp_path / "m", "--scorer", "TransE", "--epochs", 1, *assignments, "--json"
    )
    settings = summary["settings"]
    assert (settings["l2"], settings["batch_size"], settings["options"]["p_norm"]) == (0.001, 50, 1)
    assert "'drop_out'" in run_command("train", facts, "--out", tmp_path / "m", "--set", "drop_out=0", code=1)


def test_tune_saves_best_settings(run_command, facts, tmp_path):
    summary = run_command(
        "tune", facts, "--out", tmp_path / "m", "--trials", 2, "--dim", 8, "--epochs", 2, "--json"
    )
    assert (
        json.loads((tmp_path / "m" / "model.json").read_text())["meta"]["settings"].items()
        >= summary["settings"].items()
    )


def test_output_directory_is_checked_before_reading(run_command, facts, tmp_path):
    assert "holds other files" in run_command("train", "missing.csv", "--out", tmp_path, code=1)
    assert facts.exists()


def test_help_lists_every_decoder(run_command):
    built_in = {name for name, decoder in nn.DECODERS.items() if decoder.__module__.startswith("kge_pyg.")}
    assert len(built_in) == 12
    assert built_in <= set(re.findall(r"\w+", run_command("train", "--help")))


@pytest.mark.parametrize("package", ["kge_pyg", "relext"])
def test_help_imports_nothing_heavy(package):
    command = [sys.executable, "-X", "importtime", "-m", package, "train", "--help"]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--out MODEL" in process.stdout
    modules = {line.split()[-1] for line in process.stderr.splitlines()}
    assert "kge_pyg.options" in modules
    assert not modules & {"torch", "polars", "numpy", "scipy", "rich"}


def test_single_query_imports_no_optional_library(model_directory):
    command = [sys.executable, "-X", "importtime", "-m", "kge_pyg", "predict", str(model_directory), "--json"]
    process = subprocess.run(
        [*command, "--head", "e0", "--relation", "r0"], capture_output=True, text=True, check=True
    )
    assert len(json.loads(process.stdout)) == 10
    # The log omits a package that is loaded through importlib, but not its submodules.
    assert not re.findall(r" (sklearn|torch_geometric|matplotlib)\b", process.stderr)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["predict", "--top", 0], "Expected --top to be at least 1"),
        (["predict", "--names", "names.csv"], "--names describes --graph, which is not given"),
        (["predict", "--features", "x.csv"], "--features describes --graph"),
        (["predict", "--no-header"], "--header describes --queries"),
        (["evaluate", "--sheet", "2"], "--sheet describes DATA"),
        (["evaluate", "--split", "dev"], "Expected --split to be one of train, valid, test"),
    ],
)
def test_errors_name_flags(run_command, model_directory, arguments, message):
    assert message in run_command(arguments[0], model_directory, *arguments[1:], code=1)


def test_output_never_replaces_graph_input(run_command, model_directory, facts):
    content = facts.read_bytes()
    assert "is an input" in run_command("predict", model_directory, "--graph", facts, "--out", facts, code=1)
    assert facts.read_bytes() == content
