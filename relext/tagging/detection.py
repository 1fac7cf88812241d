"""Combine the tagger's spans with the other mentions, and link the learned names."""

from collections import Counter
from operator import attrgetter
from typing import NamedTuple

from relext.knowledge_base import KnowledgeBase
from relext.mentions.abbreviations import Name
from relext.mentions.citations import find_citation_spans
from relext.mentions.gazetteer import Spelling, is_name_candidate
from relext.mentions.linking import link_names
from relext.mentions.mention import AMOUNT, DATE, Entity, Mention
from relext.mentions.spans import find_names
from relext.mentions.terms import QUALIFIERS, TermExtender
from relext.parsing.document import Parse
from relext.tagging.entity_types import find_known_type
from relext.tagging.spelling import NameKey, compute_name_key
from relext.tagging.tagger import TaggedSpan, Tagger

# Of overlapping spans, the one with the highest priority is kept. A tagged span's is its probability.
_PROPER_NAME_PRIORITY, _WHOLE_NAME_PRIORITY, _EXTENSION_PRIORITY = 0.5, 1, 2
# A tagged span needs this probability to replace a whole name within it.
_MIN_EXTENSION_PROBABILITY = 0.5
_ADJECTIVE_SUFFIXES = ("ic", "al", "ar", "ary", "ory", "ous", "ed", "ive", "an")


class _Candidate(NamedTuple):
    priority: float
    mention: Mention
    spellings: list[Spelling]


def detect_entities(parse: Parse, knowledge_base: KnowledgeBase) -> list[Entity]:
    """Return the entities of a document without annotations, in order of first mention."""
    names, tagger = find_names(parse, knowledge_base.gazetteer), knowledge_base.tagger
    learned_types: dict[Mention, str] = {}
    if tagger is not None:
        names, learned_types = _add_tagged_names(parse, names, tagger, knowledge_base)
    entities = link_names(parse, names, knowledge_base.gazetteer, knowledge_base.get_neighbors)
    for entity in entities:
        entity.type_name = knowledge_base.types.get(entity.name, "") if entity.is_known else ""
    if tagger is not None:
        entities = _link_learned_entities(parse, entities, learned_types, tagger, knowledge_base)
    # Drop an unlinked name that equals an id, because later steps identify entities by name.
    return [entity for entity in entities if entity.is_known or entity.name not in knowledge_base.labels]


def set_type(entity: Entity, type_name: str, tagger: Tagger) -> None:
    """Set the type for the output. For common nouns, it also replaces the NER label, which is noise."""
    entity.type_name = type_name
    if type_name in tagger.common_noun_types:
        entity.entity_type = type_name
        for mention in entity.mentions:
            mention.entity_type = type_name


def _add_tagged_names(
    parse: Parse, names: list[Name], tagger: Tagger, knowledge_base: KnowledgeBase
) -> tuple[list[Name], dict[Mention, str]]:
    """Return the non-overlapping names in order, and the type of each one that the tagger found."""
    candidates = {}
    whole_names: dict[int, Mention] = {}
    known_types: dict[Mention, str] = {}
    for mention, spellings in names:
        priority = 0 if tagger.is_exhaustive else _PROPER_NAME_PRIORITY
        if spellings or mention.full_name or _is_term(parse, mention):
            priority = _WHOLE_NAME_PRIORITY
            whole_names |= dict.fromkeys(range(mention.start, mention.end), mention)
        if spellings:
            known_types[mention] = find_known_type(spellings[0].entity, knowledge_base, tagger.role_types)
        candidates[mention.start, mention.end] = _Candidate(priority, mention, spellings)
    learned_types = {}
    for span in sorted(tagger.tag_spans(parse), key=attrgetter("probability")):
        start, end, entity_type, probability = span
        overlapping = {m: known_types.get(m, "") for m in map(whole_names.get, range(start, end)) if m}
        if (last := whole_names.get(end - 1)) and last.start <= start and last.end == end:
            learned_types[last] = entity_type  # a term has the type of its last words
        elif _can_replace(parse, span, overlapping, knowledge_base):
            candidate = candidates.get((start, end)) or _Candidate(0, Mention(start, end), [])
            priority = probability + _EXTENSION_PRIORITY * bool(overlapping)
            candidates[start, end] = candidate._replace(priority=max(priority, candidate.priority))
            learned_types[candidate.mention] = entity_type

    is_covered = [False] * len(parse)
    for start, end in find_citation_spans(parse, {span for span, c in candidates.items() if c.spellings}):
        is_covered[start:end] = [True] * (end - start)
    selected = []
    for _, mention, spellings in sorted(candidates.values(), key=lambda candidate: -candidate.priority):
        if not any(is_covered[mention.start : mention.end]):
            is_covered[mention.start : mention.end] = [True] * (mention.end - mention.start)
            selected.append((mention, spellings))
    return sorted(selected, key=lambda name: name[0].start), learned_types


def _can_replace(
    parse: Parse, span: TaggedSpan, overlapping: dict[Mention, str], knowledge_base: KnowledgeBase
) -> bool:
    """Whether `span` is a name in place of the whole names that it overlaps, given with their known types."""
    _, term_end = TermExtender(parse, parse.entity_labels, ()).extend_span(span.start, span.end, False)
    if term_end > span.end:
        return False  # "dopamine" in "dopamine receptor"
    if not overlapping:
        is_class_noun = knowledge_base.name_index.is_class_noun(parse.get_surface(span.start, span.end))
        return not is_class_noun and is_name_candidate(parse, span.start, span.end)
    start, end = min(m.start for m in overlapping), max(m.end for m in overlapping)
    added_words = {*parse.lowercase_words[span.start : start], *parse.lowercase_words[end : span.end]}
    return (
        span.probability >= _MIN_EXTENSION_PROBABILITY
        and span.start <= start
        and end <= span.end
        and len(set(overlapping.values()) - {""}) <= 1  # "lidocaine seizures" relates two names
        and (len(overlapping) > 1 or not added_words <= QUALIFIERS)
    )


def _is_term(parse: Parse, mention: Mention) -> bool:
    """Whether `mention` is a date or a term such as "dopamine receptor", of which no part is a name."""
    last_word = parse.words[mention.end - 1]
    is_phrase = mention.end - mention.start > 1 and last_word.isalpha() and last_word.islower()
    return mention.entity_type == DATE or (is_phrase and mention.entity_type != AMOUNT)


def _is_modifier(parse: Parse, mention: Mention) -> bool:
    """Whether `mention` ends in an adjective of a later noun, as "optic" does in "optic nerve"."""
    last = mention.end - 1
    # The parser takes many rare nouns for adjectives, so the suffix must agree.
    is_adjective = parse.pos[last] in ("ADJ", "ADV") and parse.words[last].endswith(_ADJECTIVE_SUFFIXES)
    is_attributive = parse.deps[last] in ("amod", "advmod", "conj")
    return is_adjective and is_attributive and not parse.text.startswith("-", parse.ends[last])


def _link_learned_entities(
    parse: Parse,
    entities: list[Entity],
    learned_types: dict[Mention, str],
    tagger: Tagger,
    knowledge_base: KnowledgeBase,
) -> list[Entity]:
    """Type the entities, link the variants of known names, and merge the variants of new ones."""
    merged: dict[tuple[bool, str | NameKey], Entity] = {}
    for entity in entities:
        votes = Counter(learned_types[mention] for mention in entity.mentions if mention in learned_types)
        if tagger.is_exhaustive and not (votes or entity.is_known):
            continue
        type_name = votes.most_common(1)[0][0] if votes else ""
        is_common_noun = bool(votes) and type_name in tagger.common_noun_types
        if is_common_noun and not entity.is_known:
            # The first mention can be capitalized by its position.
            if any(parse.get_surface(m.start, m.end) == entity.name.lower() for m in entity.mentions):
                entity.name = entity.name.lower()
            entity.name = entity.name.rstrip("-")  # of "drug- and placebo-treated"
            linked_name = knowledge_base.name_index.find_entity(entity.name)
            entity.name, entity.is_known = linked_name or entity.name, linked_name is not None
        if is_common_noun and not entity.is_known and all(_is_modifier(parse, m) for m in entity.mentions):
            continue
        if entity.is_known:
            type_name = find_known_type(entity.name, knowledge_base, tagger.role_types) or type_name
        is_variable = is_common_noun and not entity.is_known and not entity.name.isupper()
        key = compute_name_key(entity.name) if is_variable else entity.name
        if (first := merged.setdefault((entity.is_known, key), entity)) is not entity:
            first.mentions = sorted(first.mentions + entity.mentions, key=lambda mention: mention.start)
        set_type(first, first.type_name or type_name, tagger)
    return list(merged.values())
