import json
import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from kge_pyg import InputError, decompose
from kge_pyg.cli import main

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def calls():
    """Calls within three teams of ten over 100 hours, and one pair with constant heavy traffic."""
    rng = np.random.default_rng(0)
    team = rng.integers(3, size=6000) * 10
    steady = pl.DataFrame({"caller": 0, "callee": 1, "hour": range(100), "count": 300})
    participants = {name: team + rng.integers(10, size=6000) for name in ("caller", "callee")}
    background = pl.DataFrame(participants | {"hour": rng.integers(100, size=6000), "count": 1})
    return pl.concat([background, steady], how="vertical_relaxed")


BURSTS = {
    "one pair": [(5, 25, 40, 200)],
    "a block": [(caller, callee, 40, 15) for caller in (3, 4, 5) for callee in (23, 24, 25)],
    "a scan": [(5, callee, 40, 2) for callee in range(10, 30)],
    "by the busiest": [(0, 25, 40, 200)],
}


@pytest.mark.parametrize(("kind", "rank"), list(zip(BURSTS, (1, 5, 8, 20), strict=True)))
def test_burst_has_top_score_at_any_rank(calls, kind, rank):
    burst = pl.DataFrame(BURSTS[kind], schema=calls.schema, orient="row")
    anomalies = decompose(pl.concat([calls, burst]), "caller,callee,hour", value="count", rank=rank).anomalies
    assert anomalies.columns == ["caller", "callee", "hour", "score"] and anomalies["score"].is_sorted(
        descending=True
    )
    first = anomalies.head(len(burst) + 3 * (kind == "a scan")).drop("score").cast(pl.Int64)
    assert set(burst.drop("count").rows()) <= set(first.rows())


def test_exactly_fitted_cell_has_top_score_without_time(calls):
    burst = pl.DataFrame(BURSTS["one pair"], schema=calls.schema, orient="row")
    result = decompose(pl.concat([calls, burst]), ["caller", "callee", "hour"], value=4, time="none", rank=5)
    assert result.anomalies.row(0)[:3] == ("5", "25", "40")
    cell = result.rank_cells()[0]
    rows = [matrix[index[cell]] for matrix, index in zip(result.matrices, result.tensor.indices, strict=True)]
    assert np.prod(rows, axis=0) @ result.weights == pytest.approx(200, rel=0.01)


def test_groups_recover_teams_in_any_row_order(calls):
    result, reversed_result = (
        decompose(rows, "caller,callee", rank=3, nonnegative=True) for rows in (calls, calls.reverse())
    )
    teams = result.groups.group_by("component", "mode").agg(pl.col("member").cast(int).sort())["member"]
    assert sorted(teams.to_list()) == [list(range(first, first + 10)) for first in (0, 0, 10, 10, 20, 20)]
    assert result.weights.sum() == pytest.approx(len(calls)) and result.groups.equals(reversed_result.groups)


def test_duplicate_rows_are_summed_by_string_name():
    rows = [("007", "NA", "1,5"), ("7", "NA", "2"), ("007", "NA", "2,5"), ("7", "b", "0"), ("7", "c", None)]
    result = decompose(pl.DataFrame(rows, schema=["score", "b", "n"], orient="row"), "score,b", value="n")
    assert result.factors["score"]["member"].to_list() == ["007", "7"] and result.tensor.values.tolist() == [
        4,
        2,
    ]
    assert result.anomalies.columns == ["score (mode)", "b", "score"]


@pytest.mark.parametrize("nonnegative", [False, True])
def test_single_row_is_fitted_exactly(tmp_path, nonnegative):
    rows = pl.DataFrame({"a": ["x"], "when": ["2024-01-02"]})
    result = decompose(rows, "a,when", nonnegative=nonnegative, out=tmp_path)
    assert result.fit == pytest.approx(1) and np.isfinite(result.scores).all()


def test_decompose_accepts_knowledge_graph(planted):
    assert decompose(planted, "head,relation,tail", rank=2).tensor.shape == (55, 3, 55)


def test_command_writes_result_directory(tmp_path, capsys):
    lines = [f"{MARKUP};b{day % 2};{day}.03.2024" for day in range(1, 29)]
    (tmp_path / "mail.csv").write_text("\n".join(["Mail in March", "von;an/cc;Tag", *lines, "a;b0;1.1.1900"]))
    (tmp_path / "names.csv").write_text("id,label\nb0,<b>Bea</b>\n")

    def run_command(*options):
        with pytest.raises(SystemExit, match="0"):
            main(
                ["decompose", str(tmp_path / "mail.csv"), "--out", str(tmp_path / "out"), "--json", *options]
            )
        return json.loads(capsys.readouterr().out), sorted(file.name for file in (tmp_path / "out").iterdir())

    summary, files = run_command(
        "--modes", "von,an/cc,tag", "--rank", "2", "--names", str(tmp_path / "names.csv")
    )
    assert summary["modes"] == {"von": 2, "an/cc": 2, "Tag": 29} and summary["time_bin"] == "1d"
    factors = ["factor-1-von.tsv", "factor-2-an_cc.tsv", "factor-3-Tag.tsv"]
    assert files == ["anomalies.tsv", "decomposition.json", *factors, "groups.tsv", "report.html"]
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert page.count("<svg") == 2 and MARKUP not in page and "&lt;b&gt;Bea" in page
    assert MARKUP in (tmp_path / "out" / "groups.tsv").read_text()
    assert factors[2] not in run_command("--modes", "von,an/cc")[1]


@pytest.mark.parametrize(
    ("modes", "options", "message"),
    [
        ("a", {}, "two or more columns"),
        ("a,z", {}, "no column 'z'"),
        ("a,b", {"value": "a"}, "distinct columns"),
        ("a,b", {"rank": 3}, "rank=2 or less"),
        ("a,b", {"rank": 0}, "at least 1"),
        ("a,b", {"seed": -1}, "seed"),
        ("a,b", {"value": "signed", "nonnegative": True}, "row 2.* is negative"),
        ("a,b", {"value": "zero"}, "no nonzero value"),
        ("a,b", {"value": "tab"}, "not a finite number"),
        ("a,incomplete", {}, "row 2"),
        ("a,tab", {}, "tab or a line break"),
        ("a,b", {"rnak": 1}, "Did you mean 'rank'"),
        ("a,b", {"time": "zero"}, "one of the modes"),
    ],
)
def test_invalid_input_raises_before_writing(tmp_path, modes, options, message):
    columns = {
        "a": ["x", "y"],
        "b": ["u", "v"],
        "signed": [1, -1],
        "zero": 0,
        "incomplete": ["g", None],
        "tab": "a\tb",
    }
    with pytest.raises(InputError, match=message):
        decompose(pl.DataFrame(columns), modes, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_names_files_label_members(tmp_path):
    files = {"people.csv": "name,id\nAnn,x\n", "places.tsv": "u\tOslo\n", "others.tsv": "q\tQuito\n"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    *names, others = (tmp_path / name for name in files)
    rows = pl.DataFrame({"a": ["x", "y"], "b": ["u", "u"]})
    groups = decompose(rows, "a,b", names=names).groups
    assert dict(groups.select("member", "label").rows()) == {"x": "Ann", "y": None, "u": "Oslo"}
    with pytest.raises(InputError, match="No id"):
        decompose(rows, "a,b", names=others)


def test_plot_has_one_step_per_bin(tmp_path):
    rows = pl.DataFrame({"a": "x", "day": ["2024-01-01", "2024-01-02", "2024-01-04"], "n": [1, 4, 2]})
    decompose(rows, "a,day", value="n", out=tmp_path)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert 'd="M0 100.0V75.0H25.00V0.0H50.00V100.0H75.00V50.0H100.00V100.0Z"' in page
    assert "from 0 to 4<" in page and 'left: 50.00%">2024-01-03<' in page


def test_input_in_result_directory_is_not_overwritten(calls, tmp_path):
    decompose(calls, "caller,callee", rank=1, out=tmp_path)
    with pytest.raises(InputError, match="is an input"):
        decompose(tmp_path / "anomalies.tsv", "caller,callee", out=tmp_path)


def test_foreign_file_is_not_overwritten(tmp_path):
    (tmp_path / "groups.tsv").write_text("mine")
    with pytest.raises(InputError, match=r"already has groups\.tsv"):
        decompose("never read.tsv", "a,b", out=tmp_path)


def test_example_finds_groups_and_anomaly(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(Path(__file__).parents[2] / "examples" / "calls_over_time.py"))
    output = capsys.readouterr().out
    assert all(", ".join(f"{team} {n}" for n in range(8)) in output for team in ("day", "evening", "night"))
    assert "Most suspicious: day 3 night 5 2024-03-12 03:00" in output


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("missing", ["NaN", "NA", ""])
def test_missing_cell_is_masked(tmp_path, missing, nonnegative, caplog):
    rows = [f"{site},{year},{site * year}" for site in (1, 2, 5) for year in (3, 4, 7)]
    (tmp_path / "t.csv").write_text("\n".join(["site,crop,amount", *rows[:-1], f"5,7,{missing}"]))
    result = decompose(tmp_path / "t.csv", "site,crop", value="amount", rank=1, nonnegative=nonnegative)
    assert result.fit == pytest.approx(1, abs=1e-5) and len(result.anomalies) == 8
    assert result.matrices[0][2] * result.matrices[1][2] @ result.weights == pytest.approx(35, rel=0.01)
    assert "1 rows have no value" in caplog.text


def test_cell_with_any_value_is_not_masked():
    rows = [("a", "x", 1), ("a", "x", None), ("b", "y", 2), ("a", "y", 0), ("a", "y", None), ("b", "x", None)]
    tensor = decompose([*rows, (None, "x", None)], "1,2", value=3, rank=1).tensor
    assert tensor.values.tolist() == [1, 2] and tensor.missing_indices.T.tolist() == [[1, 0]]


@pytest.mark.parametrize(
    ("column", "cells", "options", "expected_count"),
    [
        ("negated", ["False", None, "True"], {}, 2),
        ("verdict", ["yes", None, "no"], {}, 2),
        ("confidence", ["0.5", "1", "0.0"], {}, 2),
        ("label", ["1", "1", "-1"], {"truth": "label"}, 2),
        ("label", ["1", "1", "0"], {"truth": "none"}, 3),
    ],
)
def test_false_rows_are_skipped(column, cells, options, expected_count):
    rows = pl.DataFrame({"a": ["x", "y", "z"], "b": "u", column: cells})
    assert decompose(rows, "a,b", **options).tensor.values.sum() == expected_count


def test_binary_label_is_polarity_only_beside_triples():
    rows = pl.DataFrame({"head": ["x", "y"], "tail": "u", "label": [1, 0]})
    with pytest.raises(InputError, match="truth='label'"):
        decompose(rows, "head,tail")
    assert decompose(rows.with_columns(relation=pl.lit("r")), "head,tail").tensor.shape == (1, 1)
    assert decompose(rows, "head,label").tensor.shape == (2, 2)


def test_total_row_is_skipped():
    rows = [("x", "u", 1), ("y", "v", 2), ("Total", None, 3)]
    assert decompose(rows, "1,2", value=3).tensor.values.tolist() == [1, 2]


def test_labels_apply_to_one_id_space(tmp_path):
    (tmp_path / "films.csv").write_text("movieId,title\n1,Heat\n2,Alien\n3,Up\n")
    rows = pl.DataFrame({"userId": [1, 1, 2, 2], "movieId": [1, 2, 1, 3]})
    users, movies = decompose(rows, "userId,movieId", names=tmp_path / "films.csv").modes
    assert users.labels is None and movies.labels.to_list() == ["Heat", "Alien", "Up"]
    (tmp_path / "people.csv").write_text("id,name\n1,Ann\n2,Bo\n3,Cy\n")
    modes = decompose(
        rows.rename({"userId": "caller", "movieId": "callee"}), "1,2", names=tmp_path / "people.csv"
    ).modes
    assert [mode.labels.to_list() for mode in modes] == [["Ann", "Bo"], ["Ann", "Bo", "Cy"]]


def test_decompose_checks_free_memory(calls, monkeypatch):
    monkeypatch.setattr("kge_pyg.memory.get_free_memory", lambda: 100_000)
    with pytest.raises(InputError, match=r"30 x 30 tensor .* at rank 20 needs about"):
        decompose(calls, "caller,callee", rank=20)
