import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kge_pyg.errors import InputError
from kge_pyg.files import convert_to_table, is_numeric_column, parse_numbers, parse_verdicts


def parse_cells(cells, decimal=None):
    return parse_numbers(convert_to_table([("a", cell) for cell in cells], decimal=decimal), "2").to_list()


@settings(derandomize=True, database=None, deadline=None, max_examples=50)
@given(
    thousandths=st.lists(st.integers(-(10**10), 10**10), min_size=1, max_size=5),
    separators=st.sampled_from([("", "."), ("", ","), (",", "."), (".", ","), ("\u00a0", ","), ("'", ".")]),
)
def test_localized_numbers_are_parsed_or_refused(thousandths, separators):
    expected = [count / 1000 for count in thousandths]
    notation = str.maketrans(dict(zip(",.", separators, strict=True)))
    cells = [f"{number:,.3f}".translate(notation) for number in expected]
    assert parse_cells(cells, decimal=separators[1]) == expected
    try:
        assert parse_cells(cells) == expected
    except InputError as error:
        assert separators[1] == "," and "decimal=','" in str(error)


def test_decimal_option_resolves_ambiguous_separator():
    assert parse_cells(["1.500", "2"], ",") == parse_cells(["1,500", "2"], ".") == [1500, 2]


def test_points_beside_small_integers_are_ambiguous_in_text_only(tmp_path):
    (tmp_path / "t.csv").write_text("a,800\nb,2.125\n")
    with pytest.raises(InputError, match=r"line 2: .*'2\.125' may mark thousands"):
        parse_numbers(convert_to_table(tmp_path / "t.csv"), "2")
    assert parse_cells([800, 2.125]) == [800, 2.125]


def test_full_width_digits_and_minus_sign_are_parsed():
    assert parse_cells(["１２．５", "−3"]) == [12.5, -3]


def test_missing_markers_become_null_and_zero_stays():
    assert parse_cells(["0", None, "NaN", "N/A", "3e-10", "50%"]) == [0, None, None, None, 3e-10, 0.5]


@pytest.mark.parametrize("cell", ["#DIV/0!", "inf", "high", "1e99"])
def test_non_finite_cell_is_refused(cell):
    with pytest.raises(InputError, match=f"row 2: '{cell}' in column 2 is not a finite number"):
        parse_cells(["1", cell])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([1, 2], True),
        (["0,5", "NA", "NA", None], True),
        (["1", "a", "b"], False),
        (["NA"], False),
        ([True], False),
    ],
)
def test_is_numeric_column_ignores_missing_values(values, expected):
    assert is_numeric_column(pl.Series(values)) == expected


def test_parse_verdicts_skips_undecided_rows():
    table = convert_to_table([("'=a", "r", "b", " Yes"), ("a", "r", "c", "?"), ("a", "r", "d", -1)])
    assert parse_verdicts(table, *"1234").rows() == [("=a", "r", "b", True), ("a", "r", "d", False)]
    with pytest.raises(InputError, match="row 1: the verdict 'maybe' is unclear"):
        parse_verdicts(convert_to_table([("a", "r", "b", "maybe")]), *"1234")
