import openpyxl
import pytest

from kge_pyg.errors import InputError
from kge_pyg.files import convert_to_table, parse_numbers

HEADER = ["head", "relation", "tail"]


@pytest.fixture
def write_workbook(tmp_path):
    def write_sheets(cells=(), **sheets):
        book = openpyxl.Workbook()
        for name, rows in sheets.items():
            sheet = book.create_sheet(name)
            for row in rows:
                sheet.append(row)
        for reference, value in dict(cells).items():
            sheet[reference] = value
            sheet[reference].number_format = "0.00"
        book.save(tmp_path / "t.xlsx")
        return tmp_path / "t.xlsx"

    return write_sheets


def test_sheet_is_selected_by_header_or_option(write_workbook):
    facts = [[], ["Our facts"], HEADER, ["007", "born in", "NA"], ["Björk", "null", 7]]
    path = write_workbook(About=[["by", "us"]], Facts=facts)
    table = convert_to_table(path, header_words=HEADER)
    assert table.rows.rows() == [("007", "born in", "NA"), ("Björk", "null", "7")]
    assert table.lines.to_list() == [4, 5]
    assert convert_to_table(path, sheet="about").rows.rows() == [("by", "us")]
    with pytest.raises(InputError, match="Its sheets are: Sheet, About, Facts"):
        convert_to_table(path, sheet="Edges")
    with pytest.raises(InputError, match=r"several sheets: A, B\. Choose one with 'sheet'"):
        convert_to_table(write_workbook(A=facts, B=facts), header_words=HEADER)


def test_small_numbers_keep_their_precision(write_workbook):
    numbers = [3e-10, -1.25e-8, 0, 0.5, 1e-30, 123456789012345]
    table = convert_to_table(write_workbook(Facts=[["0.50", number] for number in numbers]))
    assert parse_numbers(table, "2").to_list() == numbers
    assert table.rows["1"].unique().to_list() == ["0.50"]


@pytest.mark.parametrize("margin", [0, 2])
@pytest.mark.parametrize("error", ["#DIV/0!", "#REF!"])
def test_error_cell_is_refused_as_number(write_workbook, margin, error):
    rows = [[]] * margin + [[None] * margin + row for row in (["a", 1], ["b", error])]
    with pytest.raises(InputError, match=f"row {2 + margin}: '{error}' in column 2 is not a finite number"):
        parse_numbers(convert_to_table(write_workbook(Facts=rows)), "2")


@pytest.mark.parametrize("reference", ["XFD1048576", "CV900000", "XFD2000"])
def test_distant_cell_is_refused_by_reference(write_workbook, reference):
    with pytest.raises(InputError, match=f"stray cells .* {reference}"):
        convert_to_table(write_workbook({reference: "x"}, Facts=[HEADER] * 3))


def test_distant_formatting_is_ignored(write_workbook):
    assert convert_to_table(write_workbook({"XFD1048576": None}, Facts=[HEADER] * 3)).rows.shape == (3, 3)


def test_truncated_workbook_is_refused(write_workbook):
    path = write_workbook(Facts=[HEADER])
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=r"t\.xlsx is corrupt or is not a workbook"):
        convert_to_table(path)
