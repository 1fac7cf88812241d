import bz2
import gzip
import lzma
from compression import zstd

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kge_pyg.errors import InputError
from kge_pyg.files import decode_text, fold_column, fold_text, normalize_column, read_bytes, read_text, text

CONTENT = "city,country\nBjörk,Ísland\nZürich,Schweiz\nMálaga,España\n"
COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, zstd.compress]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("option", [None, "cp1251"])
def test_unicode_is_decoded_regardless_of_encoding_option(encoding, option):
    assert decode_text(CONTENT.encode(encoding), "t.csv", option) == CONTENT


@pytest.mark.parametrize(
    ("name", "encoding"),
    [
        ("Новгород", "cp1251"),
        ("Łódź", "cp1250"),
        ("Málaga", "cp1252"),
        ("Muğla Eskişehir", "cp1254"),
        ("さくら", "cp932"),
        ("Genève Zürich", "mac-roman"),
    ],
)
def test_other_encoding_is_refused_until_specified(name, encoding):
    content = f"a,b\nc,{name}\n"
    with pytest.raises(InputError, match=r"t\.csv, line 2 is not valid utf-8.*encoding="):
        decode_text(content.encode(encoding), "t.csv")
    assert decode_text(content.encode(encoding), "t.csv", encoding) == content


@pytest.mark.parametrize(
    ("content", "encoding", "message"),
    [
        (
            "a\nGenève\n".encode() + "Köln\n".encode("cp1252"),
            None,
            "line 3 .* encoding='cp1252'.*all of its lines",
        ),
        ("Köln\n".encode("cp1252") + "Genève\n".encode(), "cp1252", "line 2 is UTF-8"),
        (b"a\n\xe9\n", "utf-8", "line 2 is not valid utf-8"),
        ("a\nb".encode("utf-16")[:-1], None, "line 2 is not valid utf-16"),
        (b"a\nb\0", None, "line 2 has a NUL"),
        (bytes(range(256)), None, "binary"),
        (b"a", "klingon", "Unknown encoding"),
        (b"a", "hex", "Unknown encoding"),
    ],
)
def test_undecodable_text_error_names_cause(content, encoding, message):
    with pytest.raises(InputError, match=message):
        decode_text(content, "t.csv", encoding)


@pytest.mark.parametrize("compress", [*COMPRESSORS, bytes])
@pytest.mark.parametrize("name", ["t.csv", "t.csv.gz"])
def test_compression_is_detected_by_content(tmp_path, compress, name):
    (tmp_path / name).write_bytes(compress(CONTENT.encode() * 100))
    assert read_text(tmp_path / name) == CONTENT * 100


@pytest.mark.parametrize("compress", COMPRESSORS)
@pytest.mark.parametrize(
    "corrupt_bytes", [lambda data: data[:-9], lambda data: data[:6] + b"\xff" * 20 + data[26:]]
)
def test_corrupt_compressed_file_is_refused(tmp_path, compress, corrupt_bytes):
    (tmp_path / "t").write_bytes(corrupt_bytes(compress(CONTENT.encode() * 100)))
    with pytest.raises(InputError, match="truncated or corrupt"):
        read_bytes(tmp_path / "t")


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_expansion_is_limited(tmp_path, monkeypatch, compress):
    monkeypatch.setattr(text, "_MIN_EXPANSION_LIMIT", 1000)
    (tmp_path / "t").write_bytes(compress(b"a,b\n" * 100_000))
    with pytest.raises(InputError, match="expands to over"):
        read_bytes(tmp_path / "t")


def test_file_size_is_limited(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "MAX_BYTES", 1000)
    (tmp_path / "t").write_bytes(b"a,b\n" * 1000)
    with pytest.raises(InputError, match="over the limit"):
        read_bytes(tmp_path / "t")


def test_normalization_keeps_visible_differences():
    column = pl.Series([" Zu\u0308rich\u00a0HB", "ﬁ’X", None])
    assert normalize_column(column).to_list() == ["Zürich HB", "ﬁ’X", None]
    assert fold_column(column).to_list() == ["zürich hb", "fi'x", None]


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(st.lists(st.text("aZ ßİΣ’–ﬁ\u00a0\u0308\t\x1c"), min_size=1))
def test_fold_column_matches_fold_text(names):
    assert fold_column(pl.Series(names)).to_list() == list(map(fold_text, names))
