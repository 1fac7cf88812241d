import numpy as np
import polars as pl
import pytest
import torch

from kge_pyg import InputError
from kge_pyg.data import Vectors, Vocabulary
from kge_pyg.files.vectors import VECTOR_SUFFIXES

NAMES = ["007", "7", "NA", '"', "=1+1", "é,x", "#"]
VALUES = [[0.5, -1.0, 2.0], [1.5, 0.25, 3.0]]


def write_text_file(tmp_path, text, name="vectors.txt"):
    (tmp_path / name).write_text(text, encoding="utf-8", newline="")
    return tmp_path / name


@pytest.mark.parametrize("suffix", [*VECTOR_SUFFIXES, ".tsv.gz", ".vec.gz"])
@pytest.mark.parametrize("dim", [1, 5])
def test_round_trip_preserves_names_and_values(tmp_path, suffix, dim):
    vectors = Vectors(NAMES, np.random.default_rng(0).normal(size=(len(NAMES), dim)) * 1e-3)
    vectors.write(tmp_path / f"v{suffix}")
    loaded = Vectors.read(tmp_path / f"v{suffix}")
    assert loaded.names == NAMES and loaded.labels is None
    assert loaded.values.dtype == np.float32 and np.array_equal(loaded.values, vectors.values)


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".parquet", ".npz"])
def test_round_trip_preserves_labels_and_types(tmp_path, suffix):
    Vectors(Vocabulary(["Q1", "Q2"], ["Paris", None], ["city", "river"]), VALUES).write(
        tmp_path / f"v{suffix}"
    )
    loaded = Vectors.read(tmp_path / f"v{suffix}").vocabulary
    assert (loaded.names, loaded.labels, loaded.types) == (["Q1", "Q2"], ["Paris", None], ["city", "river"])


def test_tsv_omits_header_and_csv_escapes_formulas(tmp_path):
    vectors = Vectors(["=a", "b"], VALUES, labels=["A", "B"])
    vectors.write(tmp_path / "v.tsv"), vectors.write(tmp_path / "v.csv")
    assert (tmp_path / "v.tsv").read_text() == "=a\t0.5\t-1.0\t2.0\nb\t1.5\t0.25\t3.0\n"
    assert "\n'=a,A,0.5" in (tmp_path / "v.csv").read_text()


@pytest.mark.parametrize(
    "text",
    [
        "a\t0.5\t-1\t2\r\nb\t1.5\t0.25\t3",
        "protein,f1,f2,f3\na,0.5,-1,2\nb,1.5,0.25,3\n",
        ",0,1,2\na,0.5,-1,2\nb,1.5,0.25,3\n",
        ",name,0,1,2\n0,a,0.5,-1,2\n1,b,1.5,0.25,3\n",
        "0,1,2,name\n0.5,-1,2,a\n1.5,0.25,3,b\n",
        '"V1" "V2" "V3"\n"a" 0.5 -1 2\n"b" 1.5 0.25 3\n',
        "My vectors\n\nid;x;y;z\na;0,5;-1;2\nb;1,5;0,25;3\n",
        'node,embedding\na,"[0.5, -1.0, 2.0]"\nb,[1.5  0.25 3.  ]\n',
        "id,label,x,y,z,remarks\na,A,0.5,-1,2,checked\nb,B,1.5,0.25,3,\n",
        "a,Alpha,0.5,-1,2\nb,Beta,1.5,0.25,3\n",
        "name,x,y,z\na,0.5,-1,2\nb,1.5,0.25,3\nTotal,2,-0.75,5\n",
        "name,x,y,z\na,0.5,-1,2\nb,1.5,0.25,3\nGrand total:,2,,5\nAverage,1,-0.38,2.5\n",
        "name,x,y,z\na,0.5,-1,2\nb,1.5,0.25,3\n,2,-0.75,5\n",
        "2 3\na 0.5 -1 2 \nb 1.5 0.25 3 \n",
        "a 0.5 -1 2\nb 1.5 2.5e-1 3\n",
        'id,vector\na,"[""0.5"", ""-1"", ""2""]"\nb,"[""1.5"", ""0.25"", ""3""]"\n',
    ],
)
def test_vector_file_layouts_are_read(tmp_path, text):
    loaded = Vectors.read(write_text_file(tmp_path, text))
    assert (loaded.names, loaded.values.tolist()) == (["a", "b"], VALUES)


def test_thousands_separators_are_parsed(tmp_path):
    loaded = Vectors.read(write_text_file(tmp_path, 'name,age,income\na,30,"1,200.5"\nb,40,"2,400.5"\n'))
    assert loaded.values.tolist() == [[30, 1200.5], [40, 2400.5]]


def test_find_rows_normalizes_unicode_but_not_case():
    vectors = Vectors(["Bjo\u0308rk", " New\u00a0York"], VALUES)
    assert vectors.find_rows(["New York", "Bj\u00f6rk", "bj\u00f6rk"]).tolist() == [1, 0, -1]


def test_short_integer_range_is_not_header(tmp_path):
    assert Vectors.read(write_text_file(tmp_path, "a,0,1\nb,1,0\n")).names == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a\t1\t2\nb\tNaN\t2\n", "line 2: 'b' has no finite number"),
        ("a\tNA\tNA\nb\t1\t2\n", "line 1: 'a' has no finite number"),
        ("a\tnan\tnan\nb\t1\t2\n", "line 1: 'a' has no finite number"),
        ("a\t1\t2\nb\t1\t2\nc\t1\n", "line 3: 'c' has no finite number"),
        ("a\t1\t2\nb\t1\t2\nc\t1\t2\t3\n", "line 3: .* more fields"),
        ("a\t1\t2\nb\t1\t2\nc\t1\tx\n", "line 3: 'x'"),
        ("a\t1\t2\nb\t1\t2\na\t3\t4\n", "line 3: 'a' already has a vector, in line 1"),
        ("3 2\na 1 2\nb 1 2\n", "declares 3 vectors"),
        ("2 2\na 1 2\nb 1\n", "line 3: .* not a name and 2 numbers"),
        ("0.1,0.2\n0.3,0.4\n1,0\n", "no names"),
        ("name,x\n", "no vectors"),
        ("", "empty"),
    ],
)
def test_invalid_vector_file_reports_line(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        Vectors.read(write_text_file(tmp_path, text))


def test_external_array_files_are_read(tmp_path):
    pl.DataFrame({"id": [3, 4], "embedding": VALUES}).write_parquet(tmp_path / "v.parquet")
    np.savez(tmp_path / "v.npz", ids=[3, 4], embeddings=VALUES)
    np.save(tmp_path / "v.npy", VALUES)
    for name, names in (("v.parquet", ["3", "4"]), ("v.npz", ["3", "4"]), ("v.npy", ["0", "1"])):
        loaded = Vectors.read(tmp_path / name)
        assert (loaded.names, loaded.values.tolist()) == (names, VALUES)
    np.savez(tmp_path / "v.npz", names=np.array(["a", "b"], dtype=object), values=VALUES)
    with pytest.raises(InputError, match="Python objects"):
        Vectors.read(tmp_path / "v.npz")
    np.save(tmp_path / "v.npy", [[1.0], [np.nan]])
    with pytest.raises(InputError, match="Row 2"):
        Vectors.read(tmp_path / "v.npy")


def test_word2vec_lookup_matches_names_with_spaces(tmp_path):
    Vectors(["New York", "Rome"], VALUES).write(tmp_path / "v.vec")
    assert Vectors.read(tmp_path / "v.vec").lookup(["New York"]).tolist() == VALUES[:1]
    with pytest.raises(InputError, match="two names"):
        Vectors(["New York", "New_York"], VALUES).write(tmp_path / "v.vec")


def test_similar_ranks_other_names_by_cosine():
    names = Vocabulary(list("abcde"), ["Alpha", None, None, None, None], list("xxyyy"))
    vectors = Vectors(names, [[1, 0], [30, 40], [4, 3], [-2, 0], [0, 0]])
    nearest = vectors.similar("alpha")
    assert nearest["name"].to_list() == list("cbed")
    assert nearest["similarity"].to_list() == pytest.approx([0.8, 0.6, 0, -1])
    assert vectors.similar("a", top=1, type="x")["name"].to_list() == ["b"]
    with pytest.raises(InputError, match="all zeros"):
        vectors.similar("e")


def test_aligned_matches_names_and_labels():
    vectors = Vectors(["Q1", "Rome"], torch.tensor(VALUES, requires_grad=True), labels=["Paris", None])
    assert vectors.aligned(Vocabulary(["Q2", "Q1"], ["Rome", "Lutetia"])).tolist() == VALUES[::-1]
    assert vectors.aligned(["Paris", "Paris"]).tolist() == VALUES[:1] * 2
    assert vectors.aligned(["x"], missing="mean").tolist() == [[1, -0.375, 2.5]]
    with pytest.raises(InputError, match="1 of the 2 names have no vector, such as 'x'"):
        vectors.aligned(["Q1", "x"])


def test_summary_word_with_unrelated_values_is_kept(tmp_path):
    text = "cat 1 0\ntotal 3 1\ndog 0 1\nmean 2 5\nSum 6 7\n"
    assert Vectors.read(write_text_file(tmp_path, text)).names == ["cat", "total", "dog", "mean"]


def test_read_applies_encoding_and_decimal(tmp_path):
    (tmp_path / "v.csv").write_text("Омск;1.500\nУфа;2.250\n", "cp1251")
    loaded = Vectors.read(tmp_path / "v.csv", encoding="cp1251", decimal=",")
    assert (loaded.names, loaded.values.tolist()) == (["Омск", "Уфа"], [[1500], [2250]])


def test_npy_replaces_only_its_own_names_file(tmp_path):
    Vectors(["a", "b"], VALUES).write(tmp_path / "v.npy")
    Vectors(["c", "d"], VALUES).write(tmp_path / "v.npy")
    assert Vectors.read(tmp_path / "v.npy").names == ["c", "d"]
    (tmp_path / "w.names.txt").write_text("My notes")
    with pytest.raises(InputError, match="side file"):
        Vectors(["a", "b"], VALUES).write(tmp_path / "w.npy")
    assert (tmp_path / "w.names.txt").read_text() == "My notes" and not (tmp_path / "w.npy").exists()


def test_rows_of_units_and_totals_are_skipped(tmp_path):
    (tmp_path / "v.csv").write_text("name,mass,length\n,kg,m\na,1,0\nb,0,1\nc,2,2\nTotal (all),3,3\n")
    assert Vectors.read(tmp_path / "v.csv").names == ["a", "b", "c"]
