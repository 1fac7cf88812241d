import os
import pickle
import sqlite3
import stat
import tempfile
import zlib
from contextlib import closing

import diskcache
import pytest

from relext import Corpus, RelationExtractor, clear_cache
from relext.options import DEFAULT_PIPELINE, ParseOptions
from relext.parsing import batches, cache, parser

TEXTS = ["One here.", "Two here.", "Three here."]


def parse_corpus(texts, **options):
    with parser.CorpusParser(DEFAULT_PIPELINE, ParseOptions(workers=1, **options)) as corpus_parser:
        return list(corpus_parser.parse_documents(Corpus(texts)))


@pytest.fixture
def database_file(parsed_texts, tmp_path):
    return tmp_path / "cache" / "parses-2" / "cache.db"


def execute_sql(file, statement, *parameters):
    with closing(sqlite3.connect(file)) as database, database:
        database.execute(statement, parameters)


def test_cache_is_keyed_by_text_and_pipeline(monkeypatch, database_file, parsed_texts):
    parses = parse_corpus(["One here.", "Two here.", "One here."])
    assert parse_corpus(["One here.", "Two here.", "One here.", "Three."])[:3] == parses
    assert parsed_texts == ["One here.", "Two here.", "Three."]
    monkeypatch.setattr(parser, "get_pipeline_version", lambda name: "newer")
    parse_corpus(["One here."])
    assert len(parsed_texts) == 4
    assert [stat.S_IMODE(path.stat().st_mode) for path in (database_file.parent, database_file)] == [
        0o700,
        0o600,
    ]


@pytest.mark.parametrize(
    ("option", "has_variable", "is_cached"),
    [(None, False, False), (True, False, True), (None, True, True), (False, True, False)],
)
def test_text_is_stored_only_on_request(
    option, has_variable, is_cached, parsed_texts, company_data, tmp_path, monkeypatch, caplog
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(cache.platformdirs, "user_cache_path", lambda name: tmp_path / "user_cache")
    if not has_variable:
        monkeypatch.delenv("RELEXT_CACHE")
    with caplog.at_level("INFO", "relext"):
        RelationExtractor(cache=option).build_matrix(*company_data)
    assert any(tmp_path.iterdir()) == ("relext clear-cache" in caplog.text) == is_cached
    assert parsed_texts == company_data[0]  # both passes of training share one parse


def test_cache_evicts_oldest_parses_above_limit(database_file):
    parses = {f"text {index}": zlib.compress(os.urandom(10_000)) for index in range(60)}
    with closing(cache.ParseCache("version", max_bytes=200_000)) as parse_cache:
        for text, parse in parses.items():
            parse_cache.add_parses({text: parse})
            assert database_file.stat().st_size <= 200_000
        assert parse_cache.get_parse("text 0") is None
        assert parse_cache.get_parse("text 59") == parses["text 59"]


def test_cache_limit_option_is_in_gigabytes(database_file):
    parse_corpus([" ".join(map(str, range(start, start + 100))) for start in range(30)], cache_limit=4e-5)
    assert 30_000 < database_file.stat().st_size <= 40_000


def test_clear_cache_deletes_only_cache_files(database_file, parsed_texts, run_command, tmp_path):
    parse_corpus(TEXTS)
    (tmp_path / "cache" / "parses-1.sqlite").write_text("format 1")
    (tmp_path / "cache" / "notes.txt").write_text("Unrelated.")
    expected_bytes = database_file.stat().st_size + len("format 1")
    assert run_command("clear-cache") == {
        "directory": str(tmp_path / "cache"),
        "deleted_bytes": expected_bytes,
    }
    assert [path.name for path in (tmp_path / "cache").rglob("*") if path.is_file()] == ["notes.txt"]
    assert clear_cache() == 0
    parse_corpus(TEXTS)
    assert parsed_texts == TEXTS * 2


def test_row_flagged_as_pickle_is_not_unpickled(database_file, parsed_texts, monkeypatch):
    expected = parse_corpus(TEXTS)
    execute_sql(
        database_file, "UPDATE Cache SET mode = ?, value = ?", diskcache.core.MODE_PICKLE, pickle.dumps(1)
    )
    monkeypatch.setattr(pickle, "load", lambda *_: pytest.fail("the cache unpickled a value"))
    assert parse_corpus(TEXTS) == expected and parsed_texts == TEXTS * 2


@pytest.mark.parametrize("corrupt_part", ["header", "pages", "row"])
def test_corrupt_cache_is_repaired(corrupt_part, database_file, parsed_texts):
    expected = parse_corpus(TEXTS)
    if corrupt_part == "row":
        execute_sql(database_file, "UPDATE Cache SET value = substr(value, 1, 20) WHERE rowid = 1")
    else:
        content, intact_size = database_file.read_bytes(), 4096 * (corrupt_part == "pages")
        database_file.write_bytes(content[:intact_size].ljust(len(content), b"?"))
    parsed_texts.clear()
    assert parse_corpus(TEXTS) == parse_corpus(TEXTS) == expected
    assert parsed_texts == (TEXTS[:1] if corrupt_part == "row" else TEXTS)


def test_full_disk_warns_once_and_keeps_reading(parsed_texts, monkeypatch, caplog):
    expected = parse_corpus(TEXTS)
    open_cache = diskcache.Cache
    # With this pragma, SQLite reports a full disk when the file has to grow.
    monkeypatch.setattr(diskcache, "Cache", lambda *a, **k: open_cache(*a, **k, sqlite_max_page_count=1))
    monkeypatch.setattr(batches, "BATCH_CHARACTERS", 2000)
    long_texts = [" ".join(map(str, range(start, start + 900, 2))) for start in (1000, 1001)]
    parsed_texts.clear()
    parses = parse_corpus(TEXTS + long_texts)
    assert parses[:3] == expected and len(parses) == 5 and parsed_texts == long_texts
    assert caplog.text.count("disk is full") == 1


def test_unusable_cache_directory_is_a_warning(parsed_texts, tmp_path, caplog):
    (tmp_path / "cache").write_text("a file")
    assert len(parse_corpus(TEXTS)) == 3
    assert caplog.text.count("Continuing without") == 1
