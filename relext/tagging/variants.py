"""Describe the entities of extracted facts, and merge the variants of a new name across documents."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping
from typing import Any, NamedTuple

from relext.knowledge_base import KnowledgeBase
from relext.mentions.gazetteer import compute_match_key
from relext.mentions.mention import Entity
from relext.tagging.spelling import compute_name_key

ENTITY_COLUMNS = {"head_type": str, "tail_type": str, "head_is_new": bool, "tail_is_new": bool}


class EntityRecord(NamedTuple):
    """An entity as one document has it. The records of one entity have the same `key`."""

    name: str
    key: Hashable
    type_name: str
    is_new: bool
    label: str


def describe_entity(entity: Entity, knowledge_base: KnowledgeBase) -> EntityRecord:
    tagger = knowledge_base.tagger
    key: Hashable
    if entity.is_known or entity.label:
        key = entity.name
    elif tagger and entity.entity_type in tagger.common_noun_types and not entity.name.isupper():
        key = compute_name_key(entity.name)
    else:
        key = ("", compute_match_key(entity.name))
    return EntityRecord(entity.name, key, get_entity_type(entity), not entity.is_known, entity.label)


def get_entity_type(entity: Entity) -> str:
    """Return the annotated, declared or learned type, or else the NER label, or ""."""
    return entity.type_name or entity.entity_type


def merge_records(counts: Mapping[EntityRecord, int]) -> dict[str, EntityRecord]:
    """Return for each name the record of its entity, with its most frequent spelling and type."""
    keys = {record.name: record.key for record in sorted(counts, key=_get_sort_key, reverse=True)}
    groups: dict[Hashable, list[EntityRecord]] = defaultdict(list)
    for record in sorted(counts, key=_get_sort_key):
        groups[keys[record.name]].append(record)
    merged: dict[str, EntityRecord] = {}
    for records in groups.values():
        names, types = Counter[str](), Counter[str]()
        for record in records:
            names[record.name] += counts[record]
            types[record.type_name] += counts[record] * bool(record.type_name)
        canonical = records[0]._replace(name=names.most_common(1)[0][0], type_name=types.most_common(1)[0][0])
        merged |= dict.fromkeys(names, canonical)
    return merged


def get_entity_fields(head: EntityRecord, tail: EntityRecord) -> dict[str, Any]:
    """Return a fact's `ENTITY_COLUMNS`, and the label of an annotated id that the knowledge base lacks."""
    values = (head.type_name or None, tail.type_name or None, head.is_new, tail.is_new)
    labels = {
        f"{side}_label": e.label for side, e in (("head", head), ("tail", tail)) if e.is_new and e.label
    }
    return dict(zip(ENTITY_COLUMNS, values, strict=True)) | labels


def get_annotated_labels(facts: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """Return by id the labels that `get_entity_fields` gave to `facts`."""
    return {f[side]: f[f"{side}_label"] for f in facts for side in ("head", "tail") if f"{side}_label" in f}


def _get_sort_key(record: EntityRecord) -> tuple[object, ...]:
    """Break ties independently of the documents' order: a known name, then the shortest, then lowercase."""
    return record.is_new, len(record.name), record.name.swapcase(), record.type_name, record.label
