"""Inputs that the heuristic for another kind of file could misclassify."""

import openpyxl
import pytest

from kge_pyg import KnowledgeGraph
from kge_pyg.files import convert_to_table

FACTS = [("d1", "treats", "x1"), ("d2", "treats", "x2"), ("d3", "causes", "x1")]


def write_workbook(path, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_selects_fact_sheet_with_entity_header(tmp_path):
    log, names = [("2024-01-02", "Ann", "added rows")], [("ID", "Name"), ("d1", "Aspirin"), ("d2", "Codeine")]
    book = write_workbook(tmp_path / "a.xlsx", Log=log, Facts=[("Entity", "Relation", "Target"), *FACTS])
    assert KnowledgeGraph.read(book).relations.names == ["causes", "treats"]
    book = write_workbook(tmp_path / "b.xlsx", Names=names, Facts=[("Entity", "Relation", "Value"), *FACTS])
    assert KnowledgeGraph.read(book, names=book).entities.labels[:3] == ["Aspirin", "Codeine", None]


@pytest.mark.parametrize(
    ("text", "label", "entity_type"),
    [
        ("id,drug,drug class\nd1,Aspirin,A\nd2,Codeine,B\n", "Aspirin", "A"),
        ("id,Drug,Brand name\nd1,Aspirin,Bayer\nd2,Codeine,\n", "Aspirin", None),
        ("id,name,blood type\nd1,Aspirin,A\nd2,Codeine,B\n", "Aspirin", None),
    ],
)
def test_prefers_plain_label_header_to_suffix(write_file, text, label, entity_type):
    entities = KnowledgeGraph.from_rows(FACTS, names=write_file("names.csv", text)).entities
    assert (entities.labels[0], entities.types and entities.types[0]) == (label, entity_type)


def test_preserves_quotes_in_tsv(write_file):
    lines = ['"Heroes"', '"We won" said Ann.', "Paris"]
    table = convert_to_table(write_file("a.tsv", "\n".join(lines)), min_columns=1, allow_spaces=False)
    assert table.rows["1"].to_list() == lines
    facts = write_file("b.tsv", '# my facts\n"Weird Al\tr\tb\nb\tr\tc\nc\tr\t12"\n')
    assert KnowledgeGraph.read(facts).entities.names == ['"Weird Al', '12"', "b", "c"]


def test_ignores_timestamps_of_weighted_edges(write_file):
    ratings = write_file("r.csv", "".join(f"u{n % 4},i{n},{1 + n % 5},{88000 + n}\n" for n in range(30)))
    assert KnowledgeGraph.read(ratings, columns="head=1,tail=2,weight=3").relations.names == ["linked_to"]


def test_round_trips_formula_escapes_in_csv(tmp_path):
    graph = KnowledgeGraph.from_rows([("'-ing", "is", "-ing"), ("''=x", "is", "'a")])
    graph.write_facts(graph.to_frame(), tmp_path / "facts.csv")
    assert KnowledgeGraph.read(tmp_path / "facts.csv").to_frame().equals(graph.to_frame())
