"""Property tests: arbitrary names round-trip through every format and writer."""

import csv
import gzip
import io
import json
import unicodedata

import numpy as np
import openpyxl
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from kge_pyg.data import KnowledgeGraph, Vectors

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=25)

HEADER = ("head", "relation", "tail")
EDGE_CASE_NAMES = [
    "007",
    "7",
    "NA",
    "null",
    "nan",
    "1e3",
    "True",
    "#1",
    "=1+1",
    "@home",
    "-",
    '5" disk',
    "a,b",
    "x;y",
]
WESTERN = "abXY019 .,;|:'\"\\/#%=-{}[]éöñß€"
MULTILINGUAL = WESTERN + "Жδ東京😀"


def generate_names(alphabet=MULTILINGUAL):
    # These files are written without formula escapes, which the CSV reader would remove.
    text = st.text(alphabet, min_size=1, max_size=8).map(lambda name: name.strip().lstrip("' \n"))
    return st.sampled_from(EDGE_CASE_NAMES) | text.filter(bool)


def generate_facts(name):
    return st.lists(st.tuples(name, name, name), min_size=1, max_size=8, unique=True)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("round trips")


def read_facts(path, **options):
    return sorted(KnowledgeGraph.read(path, holdout=0, **options).to_frame().rows())


def format_delimited(rows, separator, line_end="\n", quoting=csv.QUOTE_MINIMAL):
    if separator == "\t":
        return "".join("\t".join(row) + line_end for row in rows)
    text = io.StringIO()
    csv.writer(text, delimiter=separator, lineterminator=line_end, quoting=quoting).writerows(rows)
    return text.getvalue()


@settings(seeded, max_examples=80)
@given(
    data=st.data(),
    separator=st.sampled_from("\t,;|"),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    compress=st.sampled_from([bytes, gzip.compress]),
    has_final_newline=st.booleans(),
)
def test_delimited_text_round_trips(
    directory, data, separator, line_end, quoting, encoding, compress, has_final_newline
):
    alphabet = WESTERN if encoding == "cp1252" else MULTILINGUAL
    if separator != "\t" and line_end == "\n":
        alphabet += "\n"
    rows = data.draw(generate_facts(generate_names(alphabet)))
    text = format_delimited([HEADER, *rows], separator, line_end, quoting)
    (directory / "facts").write_bytes(
        compress((text if has_final_newline else text.rstrip(line_end)).encode(encoding))
    )
    assert read_facts(directory / "facts", encoding=encoding if encoding == "cp1252" else None) == sorted(
        rows
    )


@seeded
@given(rows=generate_facts(generate_names()), order=st.permutations(range(3)), escapes=st.booleans())
def test_json_lines_and_workbooks_round_trip_in_any_column_order(directory, rows, order, escapes):
    records = [{HEADER[index]: row[index] for index in order} for row in rows]
    lines = "\n".join(json.dumps(record, ensure_ascii=escapes) for record in records)
    (directory / "facts.jsonl").write_text(lines, encoding="utf-8")
    book = openpyxl.Workbook()
    for row in [records[0].keys(), *(record.values() for record in records)]:
        book.active.append(list(row))
        for cell in book.active[book.active.max_row]:
            cell.data_type = "s"  # and not a formula
    book.save(directory / "facts.xlsx")
    assert read_facts(directory / "facts.jsonl") == read_facts(directory / "facts.xlsx") == sorted(rows)


@seeded
@given(
    rows=generate_facts(generate_names()),
    suffix=st.sampled_from([".csv", ".tsv", ".jsonl", ".parquet", ".csv.gz"]),
)
def test_written_facts_round_trip(directory, rows, suffix):
    graph = KnowledgeGraph.from_rows(rows, holdout=0)
    graph.write_facts(graph.to_frame(), directory / f"out{suffix}")
    assert read_facts(directory / f"out{suffix}") == sorted(rows)


@seeded
@given(rows=generate_facts(st.text(MULTILINGUAL + "\t\n\r\u00a0`", min_size=1, max_size=6).filter(str.strip)))
def test_written_splits_round_trip(directory, rows):
    graph = KnowledgeGraph.from_rows(rows, holdout=0)
    graph.write_splits(directory / "splits")
    assert read_facts(directory / "splits") == sorted(graph.to_frame().rows())


@seeded
@given(
    labels=st.dictionaries(generate_names(), generate_names(), min_size=2, max_size=6),
    separator=st.sampled_from("\t,;"),
    form=st.sampled_from(["NFC", "NFD"]),
)
def test_names_file_round_trips(directory, labels, separator, form):
    rows = [(unicodedata.normalize(form, name), label) for name, label in labels.items()]
    (directory / "names").write_text(format_delimited([("id", "name"), *rows], separator), encoding="utf-8")
    graph = KnowledgeGraph.from_rows([(name, "r", name) for name in labels], names=directory / "names")
    assert dict(zip(graph.entities.names, graph.entities.labels, strict=True)) == labels


@seeded
@given(
    data=st.data(),
    names=st.lists(generate_names(), min_size=1, max_size=5, unique=True),
    width=st.integers(1, 4),
    suffix=st.sampled_from([".tsv", ".csv", ".jsonl", ".parquet", ".npz", ".npy", ".vec"]),
)
def test_written_vectors_round_trip(directory, data, names, width, suffix):
    assume(suffix != ".vec" or " " not in "".join(names))
    row = st.lists(st.floats(-1e9, 1e9, width=32), min_size=width, max_size=width)
    values = data.draw(st.lists(row, min_size=len(names), max_size=len(names)))
    Vectors(names, values).write(directory / f"vectors{suffix}")
    read = Vectors.read(directory / f"vectors{suffix}")
    assert read.names == names and np.array_equal(read.values, np.float32(values))
