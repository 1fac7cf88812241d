"""Parse JSON Lines and JSON arrays into tables of strings."""

import io
import json
import re
from typing import Any

import numpy as np
import polars as pl

from kge_pyg.errors import InputError

from .records import cast_to_strings
from .table import Table, require_table_memory
from .text import normalize_line_endings

JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
MAX_JSON_DEPTH = 100


def parse_json_records(text: str, source: str) -> Table:
    """Parse JSON Lines or one JSON array. A record is an object, or an array if there is no header."""
    text = normalize_line_endings(text)
    if re.match(r"\s*\[\s*[\[{]", text):
        unit = "item"
        check_json_depth(text, source)
        lines = pl.Series([_encode_record(record) for record in _decode_json(text, source, 1)])
    else:
        unit = "line"
        lines = pl.Series([text]).str.split("\n")[0].str.strip_chars()
        for index in (lines.str.count_matches(r"[\[{]") > MAX_JSON_DEPTH).arg_true():
            check_json_depth(lines[index], f"{source}, line {index + 1}")
    numbers = (lines != "").arg_true() + 1
    lines = lines.filter(lines != "")
    if lines.is_empty():
        raise InputError(f"{source} is empty. Give a file with one JSON object on each line.")
    has_header = not lines[0].startswith("[")
    parse_lines = _parse_objects if has_header else _parse_arrays
    if not (is_record := lines.str.starts_with("{" if has_header else "[")).all():
        row = (~is_record).arg_true()[0]
        raise InputError(f"{source}, {unit} {numbers[row]}: expected a JSON record, not {lines[row][:60]!r}.")
    try:
        rows = parse_lines(lines, source)
    except pl.exceptions.PolarsError:
        # Polars reports no line number, and refuses the NaN that Python writes.
        records = (_decode_json(line, source, number) for number, line in zip(numbers, lines, strict=True))
        try:
            rows = parse_lines(pl.Series([_encode_record(record) for record in records]), source)
        except pl.exceptions.PolarsError as error:
            raise InputError(f"{source} is not a table ({error}). Write flat JSON objects.") from error
    rows = pl.DataFrame([cast_to_strings(column) for column in rows])
    return Table(rows, numbers, source, has_header=has_header, unit=unit)


def check_json_depth(text: str, location: str) -> None:
    """Raise `InputError` if `text` nests too deeply. The native parsers would overflow their stack."""
    brackets = pl.Series([text]).str.replace_all(r'"(?:[^"\\]|\\.)*"|[^"\[\]{}]+|"', "").item()
    codes = np.frombuffer(brackets.encode(), dtype=np.uint8)
    depths = np.where(np.isin(codes, list(b"[{")), 1, -1).cumsum()
    if depths.max(initial=0) > MAX_JSON_DEPTH:
        raise InputError(f"{location} nests JSON over the limit of {MAX_JSON_DEPTH} levels. Flatten it.")


def _parse_objects(lines: pl.Series, source: str) -> pl.DataFrame:
    content = lines.str.join("\n").item().encode()
    schema = pl.scan_ndjson(io.BytesIO(content), infer_schema_length=None).collect_schema()
    require_table_memory(len(lines), len(schema), source)
    # Numbers are read as text, so that a column with 7 and 7.5 does not turn the name 7 into 7.0.
    return pl.read_ndjson(
        content, schema={name: dtype if dtype.is_nested() else pl.String for name, dtype in schema.items()}
    )


def _parse_arrays(lines: pl.Series, source: str) -> pl.DataFrame:
    lists = lines.str.json_decode(pl.List(pl.String))
    width = lists.list.len().sort()[-1]
    require_table_memory(len(lines), width, source)
    return pl.DataFrame({str(index + 1): lists.list.get(index, null_on_oob=True) for index in range(width)})


def _encode_record(record: Any) -> str:
    return json.dumps(record, ensure_ascii=False).encode(errors="replace").decode()


def _decode_json(text: str, source: str, first_line: int) -> Any:
    try:
        return json.loads(text, parse_constant=lambda name: None if name == "NaN" else name)
    except ValueError as error:
        line_number = first_line + getattr(error, "lineno", 1) - 1
        raise InputError(
            f"{source}, line {line_number} is not valid JSON ({getattr(error, 'msg', error)}). "
            "Write one whole object on each line, or check whether the file is truncated."
        ) from None
