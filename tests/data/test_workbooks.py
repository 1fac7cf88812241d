"""Facts and names in the sheets of one workbook, with titles and numeric ids."""

import openpyxl
import pytest

from kge_pyg.data import KnowledgeGraph
from kge_pyg.errors import InputError

LONG_ID = 123456789012345
FACTS = [[1, "treats", 3], [2, "treats", LONG_ID], [1, "resembles", 2]]
NAMES = [[1, "Aspirin", "drug"], [2, "Statin", "drug"], [3, "Gout", "disease"], [LONG_ID, "Flu", "disease"]]
EXPECTED_ROWS = [
    ("1", "resembles", "2", "Aspirin", "Statin"),
    ("1", "treats", "3", "Aspirin", "Gout"),
    ("2", "treats", str(LONG_ID), "Statin", "Flu"),
]


@pytest.fixture
def write_workbook(tmp_path):
    def write_sheets(**sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in [[f"Our {name}, as of May"], [], *rows]:
                sheet.append(row)
            sheet.merge_cells("A1:C1")
        book.save(tmp_path / "book.xlsx")
        return tmp_path / "book.xlsx"

    return write_sheets


@pytest.mark.parametrize("names", [["ID", "Name", "Type"], ["id", "label", "type"]], ids=" ".join)
@pytest.mark.parametrize(
    "facts",
    [["From ID", "Relationship", "To ID"], ["Source", "Type", "Target"], ["Drug", "Effect", "Disease"]],
    ids=" ".join,
)
def test_one_workbook_gives_facts_and_names(write_workbook, facts, names):
    path = write_workbook(Names=[names, *NAMES], Facts=[facts, *FACTS], Notes=[[1, "check this one"]])
    graph = KnowledgeGraph.read(path, names=path)
    assert graph.to_frame().rows() == EXPECTED_ROWS
    assert graph.entities.types == ["drug", "disease", "drug", "disease"]


def test_headerless_sheets_require_sheet_option(write_workbook):
    path = write_workbook(Facts=FACTS, Names=NAMES)
    with pytest.raises(InputError, match="Choose one with 'sheet'"):
        KnowledgeGraph.read(path, names=path)
    assert KnowledgeGraph.read(path, names=path, sheet="Facts").to_frame().rows() == EXPECTED_ROWS


def test_all_name_sheets_are_read(write_workbook):
    path = write_workbook(
        Facts=[["id", "source", "type", "target"], *([n, *fact] for n, fact in enumerate(FACTS))],
        Drugs=[["id", "name", "parent"], [1, "Aspirin", 2], [2, "Statin", 1]],
        Diseases=[["id", "name"], [3, "Gout"], [LONG_ID, "Flu"]],
        Relations=[["relation", "label"], ["treats", "is given for"]],
        Staff=[["id", "name"], ["S1", "Ann"]],
    )
    graph = KnowledgeGraph.read(path, names=path)
    assert graph.entities.labels == ["Aspirin", "Flu", "Statin", "Gout"]
    assert graph.relations.labels == [None, "is given for"]


def test_ambiguous_name_sheet_is_refused(write_workbook):
    path = write_workbook(Facts=FACTS, Names=NAMES, Notes=[[1, "check this one"]])
    with pytest.raises(InputError, match="Name its columns id and name"):
        KnowledgeGraph.read(path, names=path, sheet="Facts")


def test_fact_sheet_is_refused_as_names(write_workbook):
    path = write_workbook(Facts=[["head", "relation", "tail"], *FACTS])
    with pytest.raises(InputError, match="holds facts"):
        KnowledgeGraph.read(path, names=path)
