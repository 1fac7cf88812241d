import csv
import gc
import json
import signal
import subprocess
import sys

import pytest

from kge_pyg.data import KnowledgeGraph
from relext import cli


@pytest.fixture
def workspace(company_data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    texts, facts = company_data
    (tmp_path / "texts.jsonl").write_text(
        "\n".join(json.dumps({"id": n, "text": t}) for n, t in enumerate(texts))
    )
    (tmp_path / "kb.tsv").write_text("\n".join(map("\t".join, facts)))
    return tmp_path


def test_train_extract_and_review_round_trip(workspace, run_command):
    fact_counts = run_command("train", "texts.jsonl", "--kb", "kb.tsv", "--out", "model", "--preset", "fast")
    assert fact_counts == [
        {"relation": name, "facts": 3, "found": 3} for name in ("acquired", "headquarters")
    ]
    for suffix in ("jsonl", "tsv", "csv"):
        facts = run_command("extract", "model", "texts.jsonl", "--out", f"facts.{suffix}")
    assert list(map(json.loads, (workspace / "facts.jsonl").read_text().splitlines())) == facts
    graph = KnowledgeGraph.read("facts.tsv", holdout=0)
    assert graph.entities.names == ["Globex", "Helix", "Madrid"] and len(graph.weights()) == 2

    with (workspace / "facts.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["verdict"] for row in rows] == ["", ""]
    with (workspace / "facts.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows({**row, "verdict": "no" if row["tail"] == "Helix" else "yes"} for row in rows)
    fact_counts = run_command(
        "train",
        "texts.jsonl",
        "--kb",
        "kb.tsv",
        "--reviewed",
        "facts.csv",
        "--out",
        "model",
        "--preset",
        "fast",
    )
    assert fact_counts[0] == {"relation": "headquarters", "facts": 4, "found": 4}
    assert "holds verdicts" in run_command("extract", "model", "texts.jsonl", "--out", "facts.csv")
    new_facts = run_command("extract", "model", "texts.jsonl", "--min-score", 0, "--include-known")
    assert ("Globex", "acquired", "Helix") not in [
        (fact["head"], fact["relation"], fact["tail"]) for fact in new_facts
    ]


def test_knowledge_base_with_ids_outputs_ids_and_labels(workspace, run_command):
    (workspace / "ids.tsv").write_text("1\tP1\t2\n3\tP1\t4\n")
    labels = ["Acme", "Borealis", "Cortex", "Dynamo", "Everest", "Fulcrum"]
    (workspace / "names.csv").write_text(
        "id,label\nP1,acquired\n" + "".join(f"{n},{x}\n" for n, x in enumerate(labels, 1))
    )
    assert "has '1', '2'" in run_command("train", "texts.jsonl", "--kb", "ids.tsv", "--out", "model")
    run_command("train", "texts.jsonl", "--kb", "ids.tsv", "--names", "names.csv", "--out", "model")
    fact = run_command("extract", "model", "texts.jsonl", "--out", "facts.tsv")[0]
    assert [fact[key] for key in ("head", "relation", "tail", "head_label")] == ["5", "P1", "6", "Everest"]
    assert run_command("patterns", "model", "acquired")[0]["pattern"] == "X buy Y"
    assert "Everest" in KnowledgeGraph.read("facts.tsv").entities.labels


def test_schema_commands_list_expected_rows(model_directory, run_command):
    assert run_command("patterns", model_directory, "headquarters")[0]["pattern"] == "X was based in Y"
    assert run_command("paraphrases", model_directory, "based in")[0]["column"] == "headquarters"
    assert run_command("query", model_directory, "acquired")[0]["tail"] == "Helix"
    assert run_command("similar", model_directory, "Acme", "Leeds", "--top", 1)[0]["tail"] in (
        "Paris",
        "Berlin",
    )
    assert all(row["forward"] > row["backward"] for row in run_command("implications", model_directory))
    assert "closest are: acquired" in run_command("patterns", model_directory, "aquired")


def test_evaluate_prints_metrics_and_writes_plot(workspace, model_directory, run_command):
    assert "too few facts" in run_command("evaluate", model_directory)
    (workspace / "truth.tsv").write_text(
        "Globex\tacquired\tHelix\nCortex\tacquired\tHelix\nAcme\tacquired\tBorealis"
    )
    metrics = run_command(
        "evaluate", model_directory, "texts.jsonl", "--facts", "truth.tsv", "--plot", "curve.png"
    )
    assert (metrics["facts"], metrics["precision"], metrics["recall"]) == (2, 0.5, 0.5)
    assert (workspace / "curve.png").read_bytes().startswith(b"\x89PNG")


def test_invalid_input_prints_cause(workspace, model_directory, run_command):
    (workspace / "other.tsv").write_text("Zeta\tlikes\tOmega\n")
    message = run_command("train", "texts.jsonl", "--kb", "other.tsv", "--out", "model")
    assert "'Zeta'" in message and "'Acme'" in message and not (workspace / "model").exists()
    assert "not overwritten" in run_command("train", "texts.jsonl", "--kb", "kb.tsv", "--out", workspace)
    assert "Unknown model" in run_command("train", "texts.jsonl", "--model", "G", "--out", "model")
    assert "is an input" in run_command("extract", model_directory, "texts.jsonl", "--out", "texts.jsonl")
    assert "is an input" in run_command("extract", model_directory, workspace, "--out", "texts.jsonl")
    assert ".html" in run_command("extract", model_directory, "texts.jsonl", "--out", "facts.pdf")
    assert "--min-score to be at most 1" in run_command(
        "extract", model_directory, "texts.jsonl", "--min-score", 80
    )
    assert "does not exist" in run_command("extract", model_directory, "missing.txt")
    assert "--seed to be" in run_command("train", "texts.jsonl", "--seed", -1, "--out", "model")
    assert "--workers to be" in run_command("extract", model_directory, "texts.jsonl", "--workers", 0)
    assert "--top to be" in run_command("implications", model_directory, "--top", 0)
    assert ".png" in run_command("evaluate", "no model", "--plot", "curve.gif")


@pytest.mark.parametrize("command", ["train", "evaluate"])
@pytest.mark.parametrize("flag", ["--holdout", "--target"])
def test_holdout_flags_are_not_offered(run_command, command, flag):
    assert "No such option" in run_command(command, "texts.jsonl", flag, "0")


def test_encoding_applies_to_files_that_are_not_utf8(workspace, run_command):
    (workspace / "corpus").mkdir()
    (workspace / "corpus" / "a.txt").write_text("Citroën bought Nestlé.", "cp1252")
    (workspace / "corpus" / "b.jsonl").write_text('{"text": "Hermès bought Lancôme."}', "utf-8")
    (workspace / "kb.tsv").write_text("Citroën\tacquired\tNestlé\nHermès\tacquired\tLancôme\n", "cp1252")
    arguments = ("train", "corpus", "--kb", "kb.tsv", "--out", "model")
    assert "--encoding" in run_command(*arguments)
    assert run_command(*arguments, "--encoding", "cp1252") == [
        {"relation": "acquired", "facts": 2, "found": 2}
    ]


@pytest.mark.parametrize("name", ["deep.jsonl", "deep.json"])
@pytest.mark.parametrize("depth", [5000, 100_000])
def test_deep_json_prints_one_line_error(workspace, model_directory, run_command, name, depth):
    (workspace / name).write_text('{"text": ' + "[" * depth + "]" * depth + "}")
    (line,) = run_command("extract", model_directory, name, "--no-cache").splitlines()
    assert line.startswith("Error") and f"{name}, line 1 nests JSON" in line


def test_main_prints_first_rows_and_restores_process_state(workspace, model_directory, capsys):
    process_state = gc.get_threshold(), signal.getsignal(signal.SIGTERM)
    with pytest.raises(SystemExit):
        cli.main(["extract", str(model_directory), "texts.jsonl", "--min-score", "0", "--out", "facts.tsv"])
    out, err = capsys.readouterr()
    row_count = len((workspace / "facts.tsv").read_text().splitlines()) - 1
    assert row_count > 10 and f"Wrote {row_count} rows" in err and len(out.splitlines()) == 11
    assert (gc.get_threshold(), signal.getsignal(signal.SIGTERM)) == process_state


def test_evaluate_imports_neither_torch_nor_spacy(release_directory):
    script = f"""
import sys, relext
relext.RelationExtractor.load({str(release_directory / "context")!r}).evaluate()
print(*{{"spacy", "torch"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == []


def test_help_imports_nothing_heavy():
    script = "import sys, relext.cli; print({'numpy', 'polars', 'spacy', 'torch'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"
