import bz2
import csv
import gzip
import lzma
import subprocess
import sys
from compression import zstd

import polars as pl
import pyoxigraph
import pytest

from kge_pyg.errors import InputError
from kge_pyg.files import convert_to_table, write_table

FRAME = pl.DataFrame(
    {
        "head": ["=1+1", '"Jim" é', "007"],
        "relation": ["@r", "http://example.org/r", "born in"],
        "tail": ["-5", "a,b", "-x"],
        "score": [-1.5, 2.5, None],
    }
)


@pytest.mark.parametrize("suffix", [".tsv", ".TSV.gz", ".jsonl", ".jsonl.gz", ".parquet"])
def test_tsv_jsonl_and_parquet_are_verbatim(tmp_path, suffix):
    write_table(FRAME, tmp_path / f"out{suffix}")
    assert convert_to_table(tmp_path / f"out{suffix}", header=True).rows.equals(FRAME.cast(pl.String))


def test_csv_escapes_formulas(tmp_path):
    write_table(FRAME.with_columns(pl.Series("=paths", [[1], [], None])), tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8-sig") as file:
        assert list(csv.reader(file)) == [
            ["head", "relation", "tail", "score", "'=paths"],
            ["'=1+1", "'@r", "-5", "-1.5", "[1]"],
            ['"Jim" é', "http://example.org/r", "a,b", "2.5", "[]"],
            ["007", "born in", "'-x", "", ""],
        ]


def test_ntriples_keeps_iris_and_generates_distinct_iris(tmp_path):
    names = ["a b", "a%20b", "a_b", "<a>", '"a"', "_:a", "Gene::1", "http://example.org/a b", "é\n"]
    write_table(
        pl.DataFrame({"head": names, "relation": "http://example.org/r", "tail": names}), tmp_path / "o.nt"
    )
    triples = list(pyoxigraph.parse(path=tmp_path / "o.nt"))
    assert {triple.predicate.value for triple in triples} == {"http://example.org/r"}
    assert len({triple.subject for triple in triples}) == len(names)
    assert triples[0].object.value == "urn:kge-pyg:entity:a%20b"


def test_unrepresentable_table_is_refused_and_previous_file_kept(tmp_path):
    (tmp_path / "out.tsv").write_text("old")
    with pytest.raises(InputError, match=r"TSV cannot hold .* Write \.jsonl"):
        write_table(pl.DataFrame({"name": ["a\tb"]}), tmp_path / "out.tsv")
    with pytest.raises(InputError, match="Only facts"):
        write_table(pl.DataFrame({"name": ["a"]}), tmp_path / "out.nt")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("name", ["a\rb", "a\r\nb", "a\nb", "\ra", "a\r", "'\ra", "\ta", 'a"\r",b'])
@pytest.mark.parametrize("header", [True, False])
def test_csv_round_trips_line_breaks(tmp_path, name, header):
    frame = pl.DataFrame({"head": [name, "x"], "relation": ["r", "r"], "tail": ["y", name]})
    write_table(frame, tmp_path / "out.csv", header=header)
    assert convert_to_table(tmp_path / "out.csv", header=header).rows.rows() == frame.rows()


@pytest.mark.parametrize("suffix", [".csv", ".parquet"])
@pytest.mark.parametrize("module", [gzip, bz2, lzma, zstd], ids=lambda module: module.__name__)
def test_compression_suffix_selects_codec(tmp_path, suffix, module):
    compression = {gzip: ".gz", bz2: ".bz2", lzma: ".xz", zstd: ".zst"}[module]
    write_table(FRAME, tmp_path / f"out{suffix}")
    write_table(FRAME, tmp_path / f"out{suffix}{compression}")
    content = (tmp_path / f"out{suffix}{compression}").read_bytes()
    assert module.decompress(content) == (tmp_path / f"out{suffix}").read_bytes()


def test_files_package_imports_polars_lazily_and_never_torch():
    code = (
        "import sys, kge_pyg.files as files\n"
        "files.check_output_file, files.save_model_directory, files.write_table\n"
        "print('polars' in sys.modules); files.convert_to_table; print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == ["False", "False"]
