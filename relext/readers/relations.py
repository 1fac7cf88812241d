"""Read the table that describes relations by name, phrase and entity types."""

import re
from collections.abc import Mapping
from typing import Any

from kge_pyg.data.readers.header_words import find_column
from kge_pyg.errors import InputError
from kge_pyg.files import Table, convert_to_table, is_path, normalize_column
from relext.descriptions import RelationDescription
from relext.knowledge_base import KnowledgeBase
from relext.mentions.gazetteer import normalize_name

_COLUMN_WORDS = {
    "relation": ("relation", "relations", "predicate", "property", "id", "name"),
    "phrase": ("phrase", "phrases", "template", "pattern", "description", "label"),
    "head_type": ("headtype", "subjecttype", "domain"),
    "tail_type": ("tailtype", "objecttype", "range"),
}
_SLOT_SPELLINGS = {
    "X": re.compile(r"[{<\[](?i:x|head|subject)[}>\]]|\bHEAD\b"),
    "Y": re.compile(r"[{<\[](?i:y|tail|object)[}>\]]|\bTAIL\b"),
}
_TYPE_SEPARATOR = re.compile(r"\s*[|,;]\s*")


def read_relations(
    source: Any, knowledge_base: KnowledgeBase, encoding: str | None = None
) -> dict[str, RelationDescription]:
    """Return the description of each relation. Rows of one relation add up.

    A name that differs only in case or spacing from a relation of `knowledge_base`, or from its label,
    is that relation.
    """
    table = _convert_to_relation_table(source, encoding)
    columns = _find_columns(table)
    table.require_values(relation=columns["relation"])
    cells = {role: normalize_column(table.rows[column]).to_list() for role, column in columns.items()}
    names = {normalize_name(label): name for name, label in knowledge_base.relation_labels.items()}
    names |= {normalize_name(name): name for name in sorted({fact[1] for fact in knowledge_base.facts})}
    descriptions: dict[str, RelationDescription] = {}
    for row, values in enumerate(zip(*cells.values(), strict=True)):
        fields = dict(zip(cells, values, strict=True))
        relation = names.setdefault(normalize_name(fields["relation"]), fields["relation"])
        phrase = fields.get("phrase")
        new_values = (
            [_normalize_slots(phrase, table.format_location(row))] if phrase else [],
            *(_TYPE_SEPARATOR.split(fields.get(role) or "") for role in ("head_type", "tail_type")),
        )
        merged = zip(descriptions.get(relation, RelationDescription()), new_values, strict=True)
        descriptions[relation] = RelationDescription(
            *(list(dict.fromkeys(filter(None, [*old, *new]))) for old, new in merged)
        )
    if not descriptions:
        raise InputError(f"{table.source} describes no relation. Give one on each row.")
    return descriptions


def _convert_to_relation_table(source: Any, encoding: str | None) -> Table:
    if isinstance(source, Mapping):
        source = list(source.items())
    elif isinstance(source, list | tuple | set):
        rows = sorted(source) if isinstance(source, set) else source
        source = [(row,) if isinstance(row, str) else row for row in rows]
    table = convert_to_table(
        source,
        name="The relations",
        header_words={word for words in _COLUMN_WORDS.values() for word in words},
        min_columns=1,
        allow_spaces=False,
        allow_ragged=not is_path(source),
        encoding=encoding,
    )
    # A header of one column has too few header words to be detected.
    first_cell = table.rows[0, 0] if len(table.rows) and not table.has_header else None
    return table.skip_rows(1) if find_column([first_cell or ""], _COLUMN_WORDS["relation"][:3]) else table


def _find_columns(table: Table) -> dict[str, str]:
    names = table.rows.columns
    if not table.has_header:
        if len(names) > len(_COLUMN_WORDS):
            raise InputError(
                f"Expected {table.source} to have the columns {', '.join(_COLUMN_WORDS)}, got {len(names)} "
                "columns and no header."
            )
        return dict(zip(_COLUMN_WORDS, names, strict=False))
    columns = {role: column for role, words in _COLUMN_WORDS.items() if (column := find_column(names, words))}
    if "relation" not in columns:
        raise InputError(f"{table.source} has no column 'relation'. Its columns are: {', '.join(names)}.")
    if not columns.keys() - {"relation"} and find_column(names, ("head", "subject")):
        raise InputError(f"Expected {table.source} to describe relations, but it has facts.")
    return columns


def _normalize_slots(phrase: str, location: str) -> str:
    """Return `phrase` with X and Y for other spellings of its slots, such as {head}."""
    for slot, spellings in _SLOT_SPELLINGS.items():
        phrase = spellings.sub(slot, phrase)
    slots = set(re.findall(r"\b[XY]\b(?!-)", phrase))
    if not slots and {"x", "y"} <= set(phrase.rstrip(".").split()):
        return re.sub(r"\b[xy]\b", lambda match: match[0].upper(), phrase)
    if len(slots) == 1 and not re.search(r"\b[XY]-", phrase):
        raise InputError(
            f"{location}: expected both X (the head) and Y (the tail) in the phrase, got {phrase!r}."
        )
    return phrase
