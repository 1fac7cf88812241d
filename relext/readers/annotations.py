"""Read the user's entity annotations from PubTator files and from records. Relations are never read."""

import json
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from numbers import Real
from typing import Any

import numpy as np

from kge_pyg.data.readers.header_words import find_column
from kge_pyg.errors import InputError
from kge_pyg.files.json_records import check_json_depth
from relext.parsing.document import Document, EntitySpan, Metadata

_LIST_WORDS = ("entities", "ents", "spans", "mentions")
_START_WORDS, _END_WORDS = ("startchar", "start", "begin"), ("endchar", "end")
_ID_WORDS = ("kbid", "entityid", "id", "ids", "identifier")
_TYPE_WORDS = ("type", "entitytype", "label")
_MISSING_IDS = ("", "-", "-1", "nil", "none")
_PASSAGE_LINE = re.compile(r"([^\s|]+)\|([ta])\|(.*)")
# A variant's id has separators too, as in "p|SUB|V|600|E", so only a list of accession numbers is split.
_ID_LIST = re.compile(r"(?:(?:[A-Za-z]+:)?[A-Z]?-?\d+[|;,+]\s?)+(?:[A-Za-z]+:)?[A-Z]?-?\d+")
_ID_SEPARATOR = re.compile(r"[|;,+]\s?")
_SERIALIZED_LIST = re.compile(r"\[\]|\[\s*[\[(]\s*\d|\[\s*\{.*?(?:start|begin|span|offsets)", re.DOTALL)
_MAX_OFFSET_ERROR = 50


def is_pubtator(text: str) -> bool:
    """Whether `text` starts with a PubTator title. Corpora in this format are published as .txt files."""
    return bool(re.match(r"\s*[\w.:-]+\|t\|", text))


def read_pubtator(text: str, file: str) -> Iterator[Document | str]:
    """Yield each document, or the message that says why it is skipped.

    A file without any entity row is plain text, in which names are detected.
    """
    lines = re.split(r"\r\n?|\n", text)
    has_entities = any(_is_entity_row(line.split("\t")) for line in lines)
    rows = ((number, line) for number, line in enumerate(lines, start=1) if line.strip())
    for document_id, group in groupby(rows, lambda row: re.split(r"[|\s]", row[1], maxsplit=1)[0]):
        try:
            yield _read_pubtator_document(document_id, list(group), file, has_entities)
        except InputError as error:
            yield str(error)


def _read_pubtator_document(
    document_id: str, rows: list[tuple[int, str]], file: str, has_entities: bool
) -> Document:
    passages = {number: match for number, line in rows if (match := _PASSAGE_LINE.match(line))}
    if not passages or next(iter(passages.values()))[2] != "t":
        raise InputError(
            f"{file}, line {rows[0][0]}: expected a PubTator title such as `123|t|Text`, "
            f"got {reprlib.repr(rows[0][1])}."
        )
    text = " ".join(match[3] for match in passages.values())
    spans = []
    for number, line in rows:
        fields = [field.strip() for field in line.split("\t")]
        if _is_entity_row(fields):
            _, start, end, mention, entity_type, ids, *_ = *fields, "", ""
            offsets = _align_offsets(text, int(start), int(end), mention, f"{file}, line {number}")
            entity_ids = _ID_SEPARATOR.split(ids) if _ID_LIST.fullmatch(ids) else [ids]
            spans += _make_spans(offsets, entity_ids, entity_type)
        elif number not in passages and (len(fields) < 4 or fields[1][-1:].isdigit()):
            raise InputError(
                f"{file}, line {number}: expected the tab-separated fields document, start, end, text, type "
                f"and id, got {reprlib.repr(line)}."
            )
    return Document(document_id, text, None, Metadata(entity_spans=tuple(spans) if has_entities else None))


def _is_entity_row(fields: list[str]) -> bool:
    return len(fields) >= 4 and all(re.fullmatch(r"\s*\d{1,12}\s*", field) for field in fields[1:3])


def read_record_spans(record: Mapping[Any, Any], text: str, location: str) -> tuple[EntitySpan, ...] | None:
    """Return the spans of a record's field such as `entities`, or None if it has no list of offsets."""
    items = _get_field(record, _LIST_WORDS)
    if isinstance(items, str) and _SERIALIZED_LIST.match(items):  # a table's nested values are JSON text
        check_json_depth(items, location)
        try:
            items = json.loads(items)
        except ValueError:
            raise InputError(
                f"{location}: expected its entities as JSON, got {reprlib.repr(items)}."
            ) from None
    if not _is_list(items):
        return None
    entities = list(map(_convert_to_mapping, items))
    offset_lists = list(map(_list_offsets, entities))
    if entities and not any(offset_lists):
        return None  # a field with another meaning, such as a list of keywords
    spans = []
    for entity, offset_list in zip(entities, offset_lists, strict=True):
        mention = _get_field(entity, ("text", "mention")) if len(offset_list) == 1 else None
        aligned = [_align_offsets(text, *pair, mention, location) for pair in offset_list or [(None, None)]]
        # The mentions of an entity without an id are joined by their name.
        surfaces = [" ".join(text[start:end].split()) for start, end in aligned]
        name = str(_get_field(entity, ("name",)) or (max(surfaces, key=len) if len(aligned) > 1 else ""))
        ids = _get_field(entity, _ID_WORDS)
        for offsets in aligned:
            entity_type = str(_get_field(entity, _TYPE_WORDS) or "")
            spans += _make_spans(offsets, ids if _is_list(ids) else [ids], entity_type, name)
    return tuple(spans)


def _is_list(value: object) -> bool:
    return isinstance(value, list | tuple | np.ndarray)


def _get_field(record: Mapping[Any, Any], words: Sequence[str]) -> Any:
    values = {str(key): value for key, value in record.items() if value is not None}
    return values.get(find_column(values, words) or "")


def _convert_to_mapping(item: Any) -> Mapping[Any, Any]:
    """Name the values of a row such as [0, 7, "Chemical", "D001241"]."""
    if _is_list(item) and len(item) >= 2 and isinstance(item[0], Real):
        return dict(zip(("start", "end", "type", "id"), item, strict=False))
    return item if isinstance(item, Mapping) else {}


def _list_offsets(entity: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    if (offsets := (_get_field(entity, _START_WORDS), _get_field(entity, _END_WORDS))) != (None, None):
        return [offsets]
    spans = _get_field(entity, ("spans", "span", "offsets", "mentions"))
    if not _is_list(spans) or not len(spans):
        return []
    rows = map(_convert_to_mapping, [spans] if isinstance(spans[0], Real) else spans)
    return [(_get_field(row, _START_WORDS), _get_field(row, _END_WORDS)) for row in rows if row]


def _make_spans(
    offsets: tuple[int, int], ids: Sequence[Any], entity_type: str, name: str = ""
) -> list[EntitySpan]:
    texts = (str(entity_id).strip() for entity_id in ids)
    entity_ids = [text for text in texts if text.lower() not in _MISSING_IDS]
    return [EntitySpan(*offsets, entity_id, entity_type, name) for entity_id in entity_ids or [""]]


def _align_offsets(text: str, start: Any, end: Any, mention: object, location: str) -> tuple[int, int]:
    """Return the character offsets of a mention. With its text, correct those that count bytes."""
    if not all(re.fullmatch(r"\d{1,12}(\.0)?", str(offset)) for offset in (start, end)):
        raise InputError(
            f"{location}: expected character offsets as an entity's start and end, "
            f"got {reprlib.repr(start)} and {reprlib.repr(end)}."
        )
    start, end = int(float(start)), int(float(end))
    found = text[start:end]
    if isinstance(mention, str) and mention and _strip_symbols(mention) != _strip_symbols(found):
        window_start = max(start - _MAX_OFFSET_ERROR, 0)
        matches = re.finditer(re.escape(mention), text[window_start : end + _MAX_OFFSET_ERROR])
        if not (starts := [window_start + match.start() for match in matches]):
            raise InputError(
                f"{location}: expected the entity {reprlib.repr(mention)} at characters {start} to {end}, "
                f"but the text has {reprlib.repr(found)} there."
            )
        start = min(starts, key=lambda offset: abs(offset - start))
        return start, start + len(mention)
    if end > len(text) or not found.strip():
        raise InputError(
            f"{location}: an entity's characters {start} to {end} are empty or outside the text, "
            f"which has {len(text)} characters."
        )
    splits_word = any(
        text[index - 1 : index + 1].isalpha() for index in (start, end) if 0 < index < len(text)
    )
    if splits_word and found != found.strip():
        raise InputError(
            f"{location}: an entity's characters {start} to {end} are {reprlib.repr(found)}, which is not a "
            "name. Check whether the text changed after it was annotated."
        )
    return start, end


def _strip_symbols(text: str) -> str:
    return "".join(filter(str.isalnum, text.casefold()))
