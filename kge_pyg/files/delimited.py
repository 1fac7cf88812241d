"""Parse delimited text: TSV, CSV with any common separator, and space-separated columns."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice

import polars as pl

from kge_pyg.errors import InputError

from .formulas import unescape_formulas
from .table import Table, make_row_numbers, require_table_memory, strip_cells
from .text import get_format_suffix, normalize_line_endings

MAX_LINE_CHARACTERS = 1_000_000
_SAMPLE_CHARACTERS = 2 * MAX_LINE_CHARACTERS
_SAMPLE_LINES = 500
_BLOCK_CHARACTERS = 8_000_000
_WIDE_COLUMN_COUNT = 16
_ALIGNED = "  "
_QUOTED = r'"(?:[^"]|"")*"'
_TSV_START = re.compile(r'([^\t\n]*|([^\t\n"]*\n){1,50}"?[^\t\n"]*)\t')
_QUOTED_FIELD = re.compile(r'(?<![^\r\n,;|])"[^"]*(?:""[^"]*)*"(?=[\r\n,;|])')
_QUOTED_CSV_ROW = re.compile(rf"{_QUOTED}([,;]{_QUOTED})+[,;\r\n]")
_QUOTED_FIELD_OR_RETURN = re.compile(rf"({_QUOTED_FIELD.pattern})|\r\n?")
_WHITESPACE_EXCEPT_RETURN = "".join(filter(str.isspace, map(chr, range(0x3001)))).replace("\r", "")


def parse_delimited(
    text: str,
    source: str,
    *,
    min_columns: int = 2,
    max_columns: int | None = None,
    allow_spaces: bool = True,
    allow_ragged: bool = False,
) -> Table:
    """Split text into stripped cells. Every line of a TSV is a row; other separators follow CSV quoting.

    The result includes titles, the header and empty rows. See `convert_to_table` for the parameters.
    """
    text = _normalize_row_endings(text)
    _check_line_length(text, source)
    separator = find_separator(_sample_lines(text), min_columns=min_columns, allow_spaces=allow_spaces)
    if separator == "\t" and get_format_suffix(source) == ".csv" and '"' in text and "\t" not in text:
        unquoted = _QUOTED_FIELD.sub("", text)  # A CSV file of one column still has quoting.
        separator = next((candidate for candidate in ",;" if candidate not in unquoted), separator)
    if separator == _ALIGNED:
        text = _replace_pattern(_replace_pattern(text, r"(?m)^ +", ""), r" {2,}", "\t")
        separator = "\t"
    is_quoted = separator != "\t" and '"' in text
    if separator == " " and not is_quoted:
        text = _replace_pattern(text, r"(?m)^ +|( ) +", "$1")
    width = _find_parse_width(text, separator, max_columns, allow_ragged)
    if width > _WIDE_COLUMN_COUNT:
        require_table_memory(text.count("\n"), width, source)
    if is_quoted and not _has_regular_quotes(text, separator):
        rows, lines = _parse_with_csv_module(text, separator, width, source)
    else:
        rows, lines = _parse_with_polars(text, separator, width, is_quoted)
    if " " in text or '"' in text or (separator != "\t" and "\t" in text) or not text.isascii():
        rows = strip_cells(rows, _WHITESPACE_EXCEPT_RETURN if is_quoted and "\r" in text else None)
    if separator == "\t" and '"' in text and _is_quoted_by_writer(rows):
        rows = strip_cells(rows.select(pl.all().str.replace(r'^"(.*)"$', "$1").str.replace_all('""', '"')))
    if separator in ",;" and "'" in text:
        rows = unescape_formulas(rows)
    return Table(rows, lines, source, is_delimited=True)


def find_separator(lines: list[str], *, min_columns: int, allow_spaces: bool) -> str:
    """Return the separator that splits the most lines into the same number of fields.

    >>> find_separator(["a;likes;b;0,9", "b;likes;c;0,5"], min_columns=2, allow_spaces=True)
    ';'
    """
    lines = [line for line in lines if not re.match(r"[#%]+\s", line)] or lines
    # Names contain spaces more often than commas, and commas more often than tabs.
    for candidates in (["\t"], [",", ";", "|"], [_ALIGNED, " "] if allow_spaces else []):
        scores = {separator: _score_separator(lines, separator) for separator in candidates}
        usable = [separator for separator, (count, _) in scores.items() if count and 2 * count >= len(lines)]
        if usable and (" " not in candidates or not any("\t" in line.strip() for line in lines)):
            return max(usable, key=lambda separator: (scores[separator][1] >= min_columns, scores[separator]))
    # Titles or invalid rows are the majority. The most frequent separator gives the best error message.
    counts = {separator: sum(separator in line for line in lines) for separator in "\t,;|"}
    return max(counts, key=counts.__getitem__) if min_columns > 1 else "\t"


def _score_separator(lines: list[str], separator: str) -> tuple[int, int]:
    """Return (line count, field count) for the most frequent field count above 1."""
    widths = Counter(_count_fields(line.rstrip(), separator) for line in lines)
    return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))


def _count_fields(line: str, separator: str) -> int:
    if separator == "\t":
        return line.count("\t") + 1
    if separator == _ALIGNED:
        return len(re.split(" {2,}", line.strip()))
    unquoted = re.sub(r'"[^"]*"', "x", line)
    return len(unquoted.split()) if separator == " " else unquoted.count(separator) + 1


def _find_parse_width(text: str, separator: str, max_columns: int | None, allow_ragged: bool) -> int:
    if not allow_ragged:  # One extra column reveals a row that is longer than any in the sample.
        return 1 + max((_count_fields(line, separator) for line in _sample_lines(text)), default=0)
    if separator != "\t":
        text = _QUOTED_FIELD.sub("x", text)
    width = 1 + max(line.count(separator) for line in io.StringIO(text, newline="\n"))
    return min(width, max_columns or width)


def _sample_lines(text: str) -> list[str]:
    """Return the first rows. Outside a TSV, quoted fields are masked because they can contain line breaks."""
    text = text[:_SAMPLE_CHARACTERS]
    if '"' in text and not _is_tsv_start(text):
        text = _QUOTED_FIELD.sub('"x"', text)
    lines = io.StringIO(text, newline="\n")
    return [line.rstrip("\n") for line in islice(filter(str.strip, lines), _SAMPLE_LINES)]


def _is_tsv_start(text: str) -> bool:
    """Return whether the first row after any titles has a tab, other than inside a quoted CSV field."""
    return _TSV_START.match(text) is not None and not _QUOTED_CSV_ROW.match(text)


def _normalize_row_endings(text: str) -> str:
    """End every row with a line feed. A quoted field keeps line breaks that differ from the file's own."""
    if "\r" not in text or '"' not in text or "\n" not in text or _is_tsv_start(text):
        return normalize_line_endings(text)
    if text.endswith("\r\n") or not text.endswith("\n"):
        text = text.replace("\r\n", "\n")
    text = text if text.endswith("\n") else text + "\n"
    return _QUOTED_FIELD_OR_RETURN.sub(lambda match: match[1] or "\n", text) if "\r" in text else text


def _check_line_length(text: str, source: str) -> None:
    start = 0
    while start < len(text):
        end = text.rfind("\n", start, start + MAX_LINE_CHARACTERS + 1)
        if end < 0:
            line_number = text.count("\n", 0, start) + 1
            raise InputError(
                f"{source}, line {line_number} is over the limit of {MAX_LINE_CHARACTERS:,} characters. "
                "Give a file with one row on each line."
            )
        start = end + 1


def _replace_pattern(text: str, pattern: str, replacement: str) -> str:
    return pl.Series([text]).str.replace_all(pattern, replacement).item()


def _has_regular_quotes(text: str, separator: str) -> bool:
    """Return whether quotes only enclose whole fields, as Polars requires."""
    if separator == " ":
        return False
    field = rf'(?:{_QUOTED}|[^"{separator}\n]*)'
    return pl.Series([text]).str.contains(rf"\A(?:{field}[{separator}\n])*\z").item()


def _parse_with_polars(
    text: str, separator: str, width: int, is_quoted: bool
) -> tuple[pl.DataFrame, pl.Series]:
    header = separator.join(map(str, range(1, width + 1)))
    rows = pl.concat(
        pl.read_csv(
            f"{header}\n{block}".encode(),
            separator=separator,
            quote_char='"' if is_quoted else None,
            infer_schema=False,
            truncate_ragged_lines=True,
        )
        for block in ([text] if is_quoted else _iterate_blocks(text))
    )
    lines = make_row_numbers(rows.height)
    if is_quoted and text.count("\n") > rows.height:
        breaks = rows.select(pl.sum_horizontal(pl.all().str.count_matches("\n", literal=True))).to_series()
        lines += breaks.cum_sum() - breaks
    return rows, lines


def _iterate_blocks(text: str) -> Iterator[str]:
    """Yield blocks of whole lines, so that parsing a large file does not copy all of it at once."""
    start = 0
    while start < len(text):
        end = text.find("\n", start + _BLOCK_CHARACTERS) + 1 or len(text)
        yield text[start:end]
        start = end


def _parse_with_csv_module(
    text: str, separator: str, width: int, source: str
) -> tuple[pl.DataFrame, pl.Series]:
    """Parse irregular quoting: spaces around a quoted field, or a quote inside an unquoted one."""
    if separator != " ":
        text = _replace_pattern(text, rf'(?m)" +([{separator}]|$)', '"$1')
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    first_lines = [1]

    def iterate_padded_rows() -> Iterator[list[str]]:
        for row in reader:
            first_lines.append(reader.line_num + 1)
            yield (row + [""] * width)[:width]

    previous_limit = csv.field_size_limit(2**31 - 1)  # The limit is global, and 131,072 by default.
    try:
        schema = {str(position): pl.String for position in range(1, width + 1)}
        return pl.DataFrame(iterate_padded_rows(), schema=schema, orient="row"), pl.Series(first_lines[:-1])
    except csv.Error as error:
        raise InputError(
            f"{source}, line {first_lines[-1]}: a double quote opens a field and does not close it at its "
            'end. Write a name with quotes as "the ""quoted"" name", or save the file as TSV.'
        ) from error
    finally:
        csv.field_size_limit(previous_limit)


def _is_quoted_by_writer(rows: pl.DataFrame) -> bool:
    """Return whether the quotes of a TSV were added by a program such as R, and are not part of the names."""
    cells = pl.concat(rows.get_columns()).drop_nulls()
    quoted_cells = cells.filter(cells.str.contains('"', literal=True))
    if not quoted_cells.str.contains(f"^{_QUOTED}$").all():
        return False
    text_cells = cells.filter(cells.cast(pl.Float64, strict=False).is_null())
    return len(text_cells) == len(quoted_cells) or quoted_cells.str.contains('^".*"".*"$').any()
