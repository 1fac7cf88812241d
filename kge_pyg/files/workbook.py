"""Read the cells of a workbook's sheets, and select the sheet that holds a table."""

import io
import logging
import zipfile
from collections.abc import Collection
from xml.etree import ElementTree

import fastexcel
import polars as pl

from kge_pyg.errors import InputError, format_option

from .header import find_header_row
from .table import Table, make_row_numbers, normalize_header, strip_cells
from .text import get_expansion_limit

logger = logging.getLogger(__name__)

_MAX_SPARSE_CELLS = 5_000_000  # fastexcel allocates the whole bounding box of a sheet's cells.
_MAX_SPARSITY = 50
_NONEMPTY_CELL = r"<(?:\w+:)?c\s[^>]*[^/>]>\s*<(?:\w+:)?(?:f|v|is)\b"
_ERROR_CELL = r"""(?s)<(?:\w+:)?c\s[^>]*\bt=["']e["'](?:[^>]*[^/>])?>.*?</(?:\w+:)?c>"""
_REFERENCE = r"""\sr=["']([A-Z]{1,3})(\d{1,9})["']"""


def read_sheets(content: bytes, source: str, sheet: str | int | None = None) -> dict[str, Table]:
    """Return the cells of every sheet, or only of `sheet`, which is a name or a one-based number."""
    try:
        sheet_xml = _read_sheet_xml(content, source)
        book = fastexcel.read_excel(content)
        names = (
            book.sheet_names if sheet is None else [_find_sheet_name(book.sheet_names, str(sheet), source)]
        )
        return {
            name: _read_cells(book, name, sheet_xml.get(name, ""), f"{source} (sheet {name})")
            for name in names
        }
    except (fastexcel.FastExcelError, zipfile.BadZipFile, ElementTree.ParseError, KeyError) as error:
        raise InputError(
            f"{source} is corrupt or is not a workbook. Save it again as .xlsx, or unpack it if an archive."
        ) from error


def select_sheet(
    sheets: dict[str, Table],
    source: str,
    header_words: Collection[str],
    excluded_words: Collection[str],
    min_columns: int,
) -> Table:
    """Return the only sheet whose width and header fit. See `convert_to_table` for the parameters."""
    words, excluded = set(map(normalize_header, header_words)), set(map(normalize_header, excluded_words))

    def has_header(name: str, words: set[str]) -> bool:
        return find_header_row(sheets[name].rows, words) is not None

    names = [name for name, cells in sheets.items() if cells.rows.width >= min_columns]
    names = names or [max(sheets, key=lambda name: sheets[name].rows.width)]
    if len(names) > 1:
        names = [
            name for name in names if has_header(name, words - excluded) or not has_header(name, excluded)
        ] or names
        names = [name for name in names if has_header(name, words)] or names
    if len(names) > 1:
        raise InputError(
            f"{source} has several sheets: {', '.join(names)}. Choose one with {format_option('sheet')}."
        )
    if len(sheets) > 1:
        logger.info("%s: read the sheet %r, of %s.", source, names[0], ", ".join(sheets))
    return sheets[names[0]]


def _find_sheet_name(names: list[str], query: str, source: str) -> str:
    for name in names:
        if name.strip().casefold() == query.strip().casefold():
            return name
    if query.isdecimal() and 1 <= int(query) <= len(names):
        return names[int(query) - 1]
    raise InputError(f"{source} has no sheet {query!r}. Its sheets are: {', '.join(names)}.")


def _read_sheet_xml(content: bytes, source: str) -> dict[str, str]:
    """Return the XML of each sheet of an .xlsx file. fastexcel exposes neither extents nor error cells."""
    if not content.startswith(b"PK"):
        return {}
    archive = zipfile.ZipFile(io.BytesIO(content))
    size = sum(member.file_size for member in archive.infolist())
    if size > get_expansion_limit(len(content)):
        raise InputError(
            f"{source} expands to {size // 1000**2:,} MB, over the limit. Export the sheet as CSV."
        )
    members = {name.lower().replace("\\", "/"): name for name in archive.namelist()}
    if "xl/workbook.xml" not in members:
        return {}

    def read_member(target: str) -> bytes:
        return archive.read(members["xl/" + target.lower().removeprefix("/").removeprefix("xl/")])

    relationships = ElementTree.fromstring(read_member("_rels/workbook.xml.rels"))
    targets = {element.attrib["Id"]: element.attrib["Target"] for element in relationships}
    return {
        sheet.attrib["name"]: read_member(targets[value]).decode(errors="replace")
        for sheet in ElementTree.fromstring(read_member("workbook.xml")).iterfind(".//{*}sheet")
        for key, value in sheet.items()
        if key.endswith("}id") and value in targets
    }


def _read_cells(book: fastexcel.ExcelReader, name: str, xml: str, source: str) -> Table:
    positions = _find_cells(xml, _NONEMPTY_CELL)
    _check_extent(positions, source)
    rows = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars().cast(pl.String)
    if any(column.str.contains(r"^-?0(\.\d+)?$").any() for column in rows):
        numbers = book.load_sheet(name, header_row=None, skip_rows=0, dtypes="float").to_polars()
        rows = pl.DataFrame(list(map(_restore_precision, rows, numbers.cast(pl.Float64))))
    if not (errors := _find_cells(xml, _ERROR_CELL)).is_empty():
        rows = _restore_errors(rows, errors, first_column=positions["column"].sort()[0])
    return Table(strip_cells(rows), make_row_numbers(rows.height), source, unit="row")


def _find_cells(xml: str, pattern: str) -> pl.DataFrame:
    """Return the matching cell elements, with their column letters and zero-based row and column indices."""
    elements = pl.Series([xml]).str.extract_all(pattern)[0]
    reference = elements.str.extract_groups(_REFERENCE).struct
    letters = reference.field("1")
    indices = {name: _parse_column_letters(name) for name in letters.drop_nulls().unique()}
    return pl.DataFrame(
        {
            "element": elements,
            "letters": letters,
            "row": reference.field("2").cast(pl.Int64) - 1,
            "column": letters.replace_strict(indices, default=None, return_dtype=pl.Int64),
        }
    ).drop_nulls()


def _parse_column_letters(letters: str) -> int:
    return sum((ord(letter) - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1])) - 1


def _check_extent(positions: pl.DataFrame, source: str) -> None:
    if positions.is_empty():
        return
    row_count, column_count = positions.select(pl.col("row", "column").max() + 1).row(0)
    if row_count * column_count > max(_MAX_SPARSE_CELLS, _MAX_SPARSITY * positions.height):
        distance = pl.col("row") / (pl.col("row").median() + 1) + pl.col("column") / (
            pl.col("column").median() + 1
        )
        letters, row = positions.top_k(1, by=distance).select("letters", "row").row(0)
        raise InputError(
            f"{source} has {positions.height:,} cells in {row_count:,} rows and {column_count:,} columns, "
            f"which is over the limit. Delete stray cells outside the table, such as {letters}{row + 1}."
        )


def _restore_precision(cells: pl.Series, numbers: pl.Series) -> pl.Series:
    """Rewrite the numbers below 1 that fastexcel rounds to 9 decimals, with Excel's 15 significant digits."""
    is_rounded = (numbers.abs() < 1) & (cells.cast(pl.Float64, strict=False) != numbers)
    indices = is_rounded.arg_true()
    return (
        cells.scatter(indices, [f"{number:.15g}" for number in numbers.gather(indices)])
        if len(indices)
        else cells
    )


def _restore_errors(rows: pl.DataFrame, errors: pl.DataFrame, first_column: int) -> pl.DataFrame:
    """Write error values such as #DIV/0!, which fastexcel reads as empty, as a CSV export has them."""
    columns = rows.get_columns()
    for (column,), cells in errors.group_by("column"):
        values = cells["element"].str.extract(r"<(?:\w+:)?v>([^<]+)<").fill_null("#VALUE!")
        columns[column - first_column].scatter(cells["row"], values)
    return pl.DataFrame(columns)
