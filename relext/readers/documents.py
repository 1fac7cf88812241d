"""Convert a text, a spaCy `Doc` or a record with named fields to a `Document`."""

import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from kge_pyg.data.readers.header_words import find_column
from kge_pyg.errors import InputError, format_option
from kge_pyg.files import normalize_header
from relext.parsing.document import Document, Metadata, Parse
from relext.readers.annotations import read_record_spans

type ReadResult = Document | str
"""A document, or the message that says why it is skipped."""

MAX_DOCUMENT_LENGTH = 20_000_000  # "War and Peace" has about 3 million characters

_TEXT_WORDS = ("text", "content", "body", "abstract", "sentence", "document")
_ID_WORDS = ("id", "docid", "documentid", "doc", "name", "title")


def is_spacy_object(value: object) -> bool:
    """Whether `value` is a `Doc` or a `Span`, without importing spaCy."""
    return hasattr(value, "vocab")


def check_length(length: int, location: str, unit: str = "characters") -> str | None:
    """Return a message if `length` exceeds the limit of one document."""
    if length <= MAX_DOCUMENT_LENGTH:
        return None
    return f"{location} is over the limit of {MAX_DOCUMENT_LENGTH:,} {unit}. Split it into several documents."


def make_document(document_id: str, text: Any) -> ReadResult:
    if isinstance(text, str):
        return check_length(len(text), f"Document {document_id}") or Document(document_id, text)
    if is_spacy_object(text):
        parse = Parse.from_doc(text.as_doc() if hasattr(text, "as_doc") else text)
        return Document(document_id, parse.text, parse, parse.metadata)
    return f"Document {document_id} has no text: its value is {reprlib.repr(text)}."


class RecordSchema:
    """Finds the text and the id among the keys of a record or the columns of a table."""

    def __init__(self, text_column: str | None) -> None:
        self._text_words = [normalize_header(text_column)] if text_column else _TEXT_WORDS
        self.header_words = [*self._text_words, *_ID_WORDS]

    def find_text_key(self, keys: Iterable[Any]) -> str | None:
        return find_column(map(str, keys), self._text_words)

    def read_record(self, record: Mapping[Any, Any], default_id: str, location: str) -> ReadResult:
        if (text_key := self.find_text_key(record)) is None:
            return format_missing_text_error(location, record)
        values: dict[str | None, Any] = {str(key): value for key, value in record.items()}
        document_id = values.get(find_column(map(str, record), _ID_WORDS))
        document = make_document(default_id if document_id is None else str(document_id), values[text_key])
        if isinstance(document, str):
            return document
        try:
            spans = read_record_spans(record, document.text, f"Document {document.id}")
        except InputError as error:
            return str(error)
        return document if spans is None else document._replace(metadata=Metadata(entity_spans=spans))


def format_missing_text_error(location: str, keys: Iterable[Any]) -> str:
    names = ", ".join(str(key)[:30] for key in keys)
    return (
        f"{location} has no text among its fields ({names}). Select one with {format_option('text_column')}."
    )
