"""Use the entities that the user annotated in place of the detected ones."""

from bisect import bisect, bisect_left
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from itertools import pairwise

from relext.knowledge_base import KnowledgeBase
from relext.mentions.gazetteer import Spelling, compute_match_key
from relext.mentions.mention import LITERAL_TYPES, Entity, Mention
from relext.mentions.tokens import split_tokens
from relext.parsing.document import EntitySpan, Parse
from relext.tagging.detection import detect_entities, set_type
from relext.tagging.entity_types import find_known_type


def align_tokens(parse: Parse) -> Parse:
    """Return a parse in which each annotated span starts and ends with a token, as in "IL-6|-|induced"."""
    spans = parse.metadata.entity_spans or ()
    offsets = {offset for span in spans for offset in (span.start, span.end)}
    offsets |= {span.end + 1 for span in spans if parse.text.startswith("-", span.end)}
    inner_offsets: dict[int, list[int]] = defaultdict(list)
    for offset in sorted(offsets):
        if (token := bisect(parse.ends, offset)) < len(parse) and parse.starts[token] < offset:
            inner_offsets[token].append(offset)
    splits = {}
    for token, inner in inner_offsets.items():
        pieces = [parse.text[a:b] for a, b in pairwise([parse.starts[token], *inner, parse.ends[token]])]
        # The last piece with a letter is the head of the compound.
        main = max(range(len(pieces)), key=lambda index: (any(map(str.isalpha, pieces[index])), index))
        splits[token] = pieces, main
    return split_tokens(parse, splits) if splits else parse


def find_document_entities(parse: Parse, knowledge_base: KnowledgeBase) -> list[Entity]:
    """Return the annotated entities, or else the detected ones, in order of first mention."""
    detected = detect_entities(parse, knowledge_base)
    if parse.metadata.entity_spans is None:
        return detected
    # Detection supplies the labels that the model was trained on, and links the spans without an id.
    detected_by_end = {m.end: (m, entity) for entity in detected for m in entity.mentions}
    entities: dict[str, Entity] = {}
    seen_mentions = set()
    for span in sorted(parse.metadata.entity_spans):
        start, end = bisect(parse.ends, span.start), bisect_left(parse.starts, span.end)
        if start >= end:  # markup, which has no token
            continue
        mention, match = detected_by_end.get(end, (None, None))
        is_same_span = mention is not None and mention.start == start
        entity = _make_entity(span, parse.get_surface(start, end), match, is_same_span, knowledge_base)
        key = entity.name if entity.is_known or span.id else compute_match_key(entity.name)
        first = entities.setdefault(key, entity)
        first.entity_type = first.entity_type or entity.entity_type
        if (key, start, end) not in seen_mentions:
            seen_mentions.add((key, start, end))
            first.mentions.append(Mention(start, end))
    for entity in entities.values():
        _set_model_type(entity, knowledge_base)
    return list(entities.values())


def add_annotated_names(parses: Iterable[Parse], knowledge_base: KnowledgeBase) -> KnowledgeBase:
    """Return `knowledge_base` with the annotations' spellings and types, to find them in plain text too."""
    spellings: set[Spelling] = set()
    labels, types = dict(knowledge_base.labels), dict(knowledge_base.types)
    for parse in parses:
        spans = [span for span in parse.metadata.entity_spans or () if span.id]
        ids_by_offsets: dict[tuple[int, int], set[str]] = {}
        for span in spans:
            ids_by_offsets.setdefault((span.start, span.end), set()).add(span.id)
        for span in spans:
            entity, surface = (
                _resolve_id(span.id, knowledge_base),
                " ".join(parse.text[span.start : span.end].split()),
            )
            if span.type:
                types.setdefault(entity, span.type)
            if len(ids_by_offsets[span.start, span.end]) == 1:  # not "renal and hepatic failure"
                if _is_accession_number(entity, surface) and not labels.get(entity):
                    labels[entity] = span.name or surface
                spellings.add(Spelling(surface, entity, surface != labels.get(entity, entity)))
    if not spellings:
        return knowledge_base
    return replace(
        knowledge_base,
        spellings=sorted(spellings.union(knowledge_base.spellings)),
        labels=labels,
        types=types,
    )


def _is_accession_number(entity: str, surface: str) -> bool:
    return any(map(str.isdigit, entity)) and compute_match_key(entity) != compute_match_key(surface)


def _resolve_id(entity_id: str, knowledge_base: KnowledgeBase) -> str:
    """Return the knowledge base's form of an id, which can lack a prefix such as "MESH:"."""
    forms = (entity_id, entity_id.partition(":")[2])
    return next((form for form in forms if knowledge_base.has_entity(form)), entity_id)


def _make_entity(
    span: EntitySpan, surface: str, match: Entity | None, is_same_span: bool, knowledge_base: KnowledgeBase
) -> Entity:
    """Return the entity of `span`. `match` is the detected entity whose mention has the same last token."""
    if span.id:
        name = _resolve_id(span.id, knowledge_base)
        entity = Entity(name, knowledge_base.has_entity(name), label=span.name or surface)
    elif match and is_same_span and not span.name:
        entity = Entity(match.name, match.is_known)
    else:
        known = {
            spelling.entity for spelling in knowledge_base.gazetteer.find_spellings(span.name or surface)
        }
        entity = Entity(known.pop(), True) if len(known) == 1 else Entity(span.name or surface, False)
    entity.type_name = span.type or knowledge_base.types.get(entity.name, "")
    # A literal pairs with few mentions, so only a span that is exactly a date or an amount is one.
    if match and (
        match.entity_type not in LITERAL_TYPES or (is_same_span and any(map(str.isdigit, surface)))
    ):
        entity.entity_type = match.entity_type
    return entity


def _set_model_type(entity: Entity, knowledge_base: KnowledgeBase) -> None:
    """Set the `entity_type` that the model knows, whatever the annotations call it."""
    type_name = entity.type_name
    if tagger := knowledge_base.tagger:
        known_type = find_known_type(entity.name, knowledge_base, tagger.role_types)
        set_type(entity, type_name if type_name in tagger.types else known_type, tagger)
    entity.type_name = type_name or entity.type_name
    for mention in entity.mentions:
        mention.entity_type = entity.entity_type
