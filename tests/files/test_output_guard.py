import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

import polars as pl
import pytest

from kge_pyg.errors import InputError
from kge_pyg.files import ResultDirectory, check_output_file, check_side_file, write_side_file, write_table
from kge_pyg.options import Option, Options


@dataclass(frozen=True)
class PathOptions(Options):
    names: Annotated[Path | None, Option("An input.")] = None
    out: Annotated[Path | None, Option("The output.")] = None


@pytest.mark.parametrize(
    ("name", "message"),
    [
        (".", "is a directory"),
        ("out.docx", r"end its name in \.csv"),
        ("out.html.gz", "cannot be compressed"),
        ("file/out.csv", "file is a file"),
    ],
)
def test_invalid_output_path_is_refused(tmp_path, name, message):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match=message):
        check_output_file(tmp_path / name, (".csv", ".html"))


def test_input_is_refused_however_it_is_given(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    path = tmp_path / "train.tsv"
    path.write_text("a\tr\tb\n")
    (tmp_path / "symbolic.tsv").symlink_to(path)
    (tmp_path / "hard.tsv").hardlink_to(path)
    spellings = [path, "~/train.tsv", tmp_path / "symbolic.tsv", tmp_path / "hard.tsv"]
    for source in [*spellings, tmp_path, [[path]], {"names": path}, PathOptions(names=path)]:
        for output in spellings:
            with pytest.raises(InputError, match="is an input"):
                check_output_file(output, inputs=[source])
    check_output_file(path, inputs=[None, "", "a\0b", "x" * 5000, "~nobody-else", PathOptions(out=path)])


def test_only_files_that_are_read_from_directory_are_inputs(tmp_path):
    for name in ("test.tsv", "test_negatives.tsv", "test_predictions.tsv"):
        (tmp_path / name).touch()
    check_output_file(tmp_path / "test_predictions.tsv", inputs=[tmp_path])
    with pytest.raises(InputError, match="is an input"):
        check_output_file(tmp_path / "test_negatives.tsv", inputs=[tmp_path])


REVIEWED_FILES = {
    "verdict.csv": b"head,relation,tail,verdict\na,r,b,\nc,r,d,no\n",
    "remark.tsv": b"head\trelation\ttail\tVerdict\na\tr\tb\task Ann\n",
    "excel.csv": "Review\nhead;relation;tail;verdict\nМир;r;b;yes\n".encode("cp1251"),
    "utf16.tsv": "head\trelation\ttail\tverdict\na\tr\tb\tyes\n".encode("utf-16"),
    "ragged.csv": b"head,relation,tail,verdict\na,r,b,yes,or so\n",
    "german.csv": b"von,rel,nach,verdict\na,r,b,ja\n",
    "own_column.csv": b"head,relation,tail,checked,score\na,r,b,Yes,0.5\nc,r,d,,0.2\n",
    "label.csv": b"head,relation,tail,label\na,r,b,1\nc,r,d,0\n",
    "headerless.tsv": b"a\tr\tb\t1\nc\tr\td\t0\n",
    "lines.jsonl": b'{"head": "a"}\n{"head": "c", "verdict": false}\n',
}
RESULT_FILES = {
    "unreviewed.csv": b"head,relation,tail,verdict\na,r,b,\n",
    "classified.csv": b"head,relation,tail,probability,label\na,r,b,0.9,true\n",
    "predicted.csv": b"head,relation,tail,rank,known\na,is active,yes,1,false\n",
    "weighted.tsv": b"a\tr\tb\t1.0\n",
    "word.tsv": b"verdict\t0.5\t0.1\nword\t0.2\t0.3\n",
    "named.csv": b"head,relation,tail,score\ncourt,gave,verdict,0.5\n",
    "empty.csv": b"",
}


@pytest.mark.parametrize("name", REVIEWED_FILES)
def test_file_with_verdicts_is_not_overwritten(tmp_path, name):
    (tmp_path / name).write_bytes(REVIEWED_FILES[name])
    with pytest.raises(InputError, match="holds verdicts"):
        write_table(pl.DataFrame({"a": [1]}), tmp_path / name)
    assert (tmp_path / name).read_bytes() == REVIEWED_FILES[name]


@pytest.mark.parametrize("name", ["t.parquet", "t.csv.gz", "t.jsonl"])
def test_verdict_is_found_at_end_of_large_file(tmp_path, monkeypatch, name):
    monkeypatch.setattr("kge_pyg.files.verdict_files._MAX_UNSCREENED_BYTES", 0)
    frame = pl.DataFrame({"head": range(20_000), "tail": "b", "verdict": [None] * 19_999 + ["no"]})
    write_table(frame, tmp_path / name)
    with pytest.raises(InputError, match="holds verdicts"):
        check_output_file(tmp_path / name)


@pytest.mark.parametrize("name", RESULT_FILES)
def test_previous_result_is_overwritten(tmp_path, name):
    (tmp_path / name).write_bytes(RESULT_FILES[name])
    write_table(pl.DataFrame({"a": [1]}), tmp_path / name)
    assert (tmp_path / name).read_text() == "a\n1\n"


def test_side_file_is_replaced_only_if_product_wrote_it(tmp_path):
    main_path, side_path = tmp_path / "v.npy", tmp_path / "v.names.txt"
    main_path.touch()
    write_side_file(side_path, main_path, b"a\n")
    check_side_file(side_path, main_path)
    with pytest.raises(InputError, match="is an input"):
        check_side_file(side_path, main_path, inputs=[side_path])
    side_path.write_bytes(b"notes\n")
    with pytest.raises(InputError, match="already exists"):
        check_side_file(side_path, main_path, content=b"a\n")
    check_side_file(side_path, main_path, content=b"notes\n")


@pytest.fixture
def results(tmp_path):
    return ResultDirectory(tmp_path, "summary.json", "test results", ["part-*.tsv"])


def write_results(results, *names, **options):
    writers = {name: partial(Path.write_text, data=name) for name in names}
    results.write_files({"format": "test results"}, writers, **options)


def list_names(directory):
    return sorted(file.name for file in directory.iterdir())


def test_result_directory_removes_only_stale_results(results, tmp_path):
    (tmp_path / "notes.txt").touch()
    write_results(results, "part-1.tsv", "part-2.tsv")
    write_results(results, "part-3.tsv", remove_stale=False)
    assert sorted(results.read_manifest()["files"]) == ["part-1.tsv", "part-2.tsv", "part-3.tsv"]
    write_results(results, "part-2.tsv")
    assert list_names(tmp_path) == ["notes.txt", "part-2.tsv", "summary.json"]


@pytest.mark.parametrize("has_results", [True, False])
@pytest.mark.parametrize("name", ["part-1.tsv", "part-notes.tsv", "summary.json"])
def test_result_directory_keeps_added_or_edited_file(results, tmp_path, name, has_results):
    if has_results:
        write_results(results, "part-1.tsv")
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match="already has"):
        write_results(results, "part-1.tsv")
    assert (tmp_path / name).read_text() == "mine"


def test_result_directory_refuses_to_replace_input(results, tmp_path):
    write_results(results, "part-1.tsv")
    with pytest.raises(InputError, match="is an input"):
        results.check_files([tmp_path / "part-1.tsv"])


def test_manifest_without_checksums_allows_overwrite(results, tmp_path):
    (tmp_path / "summary.json").write_text(json.dumps({"format": "test results"}))
    (tmp_path / "part-1.tsv").write_text("old")
    write_results(results, "part-1.tsv")
    assert (tmp_path / "part-1.tsv").read_text() == "part-1.tsv"


def test_manifest_without_checksums_keeps_verdicts(results, tmp_path):
    (tmp_path / "summary.json").write_text(json.dumps({"format": "test results"}))
    (tmp_path / "part-1.tsv").write_bytes(REVIEWED_FILES["remark.tsv"])
    with pytest.raises(InputError, match="holds verdicts"):
        results.check_files()


def test_failed_writer_leaves_previous_results(results, tmp_path):
    write_results(results, "part-1.tsv")
    writers = {"part-1.tsv": Path.touch, "part-2.tsv": Path.read_text}
    with pytest.raises(FileNotFoundError):
        results.write_files({"format": "test results"}, writers)
    assert list_names(tmp_path) == ["part-1.tsv", "summary.json"]
    assert (tmp_path / "part-1.tsv").read_text() == "part-1.tsv"
