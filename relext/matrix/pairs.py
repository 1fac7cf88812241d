"""Generate the candidate entity pairs of one document, each with its patterns."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from relext.knowledge_base import KnowledgeBase
from relext.mentions.coreference import add_anaphors, find_topic
from relext.mentions.mention import LITERAL_TYPES, PERSON, Entity, Mention
from relext.mentions.tokens import repair_tokens
from relext.parsing.document import Parse
from relext.patterns.notation import COOCCURRENCE_PATTERN, ELLIPSIS, mirror_pattern
from relext.patterns.statements import DocumentStatements, Statement, find_statements
from relext.tagging.annotations import align_tokens, find_document_entities

# Across sentences, a mention pairs with this many following mentions and with the document's topic.
_DOCUMENT_WINDOW_SIZE = 45
_LITERAL_WINDOW_SIZE = 6
_HEDGE_SENTENCE_COUNT = 1


@dataclass(slots=True)
class Pair:
    """Two entity indices in order of first mention. In the patterns, X is `first`.

    `distance` is the number of mentions between the two `closest_mentions`.
    """

    first: int
    second: int
    closest_mentions: tuple[Mention, Mention]
    distance: int
    statements: list[Statement] = field(default_factory=list)
    patterns: list[str] = field(default_factory=list)
    unasserted_patterns: list[str] = field(default_factory=list)

    def get_pattern(self, statement: Statement) -> str:
        return statement.pattern if statement.entities[0] == self.first else mirror_pattern(statement.pattern)


@dataclass(slots=True)
class DocumentPairs:
    id: str
    parse: Parse
    entities: list[Entity]
    topic: Entity | None
    syntax: DocumentStatements
    pairs: list[Pair]


def find_pairs(document_id: str, parse: Parse, knowledge_base: KnowledgeBase) -> DocumentPairs:
    parse = align_tokens(repair_tokens(parse, knowledge_base.gazetteer))
    entities = find_document_entities(parse, knowledge_base)
    topic = find_topic(parse, entities)
    add_anaphors(parse, entities, topic)
    roles: list[Collection[str]] = [knowledge_base.role_counts.get(entity.name, ()) for entity in entities]
    syntax = find_statements(parse, entities, roles)
    pairs = _find_nearby_pairs(parse, entities, topic, syntax)
    excluded, neutral = set(), set()
    for statement in syntax.statements:
        first, second = key = min(statement.entities), max(statement.entities)
        mentions = statement.mentions if statement.entities == key else statement.mentions[::-1]
        if key not in pairs:
            pairs[key] = Pair(first, second, mentions, statement.mentions_between)
        pair = pairs[key]
        if statement.is_neutral:
            neutral.add(key)
            continue
        if statement.is_asserted:
            pair.statements.append(statement)
        else:
            excluded.add(key)
        patterns = pair.patterns if statement.is_asserted else pair.unasserted_patterns
        if statement.pattern and (pattern := pair.get_pattern(statement)) not in patterns:
            patterns.append(pattern)

    for key in neutral:
        if not pairs[key].statements and any(len(entities[index].mentions) == 1 for index in key):
            excluded.add(key)
    off_topic = _find_off_topic_mentions(entities, topic, syntax)
    for key, pair in pairs.items():
        has_topic = any(entities[index] is topic for index in key)
        if has_topic and not pair.statements and not off_topic.isdisjoint(pair.closest_mentions):
            excluded.add(key)
    kept = [pair for key, pair in pairs.items() if pair.patterns or key not in excluded]
    for pair in kept:
        if not pair.patterns:
            pair.patterns.append(_make_cross_sentence_pattern(pair, entities, topic, syntax))
    return DocumentPairs(document_id, parse, entities, topic, syntax, kept)


def _find_off_topic_mentions(
    entities: list[Entity], topic: Entity | None, syntax: DocumentStatements
) -> set[Mention]:
    """Return the mentions in clauses whose subject is a person other than the topic."""
    if topic is None or topic.entity_type != PERSON:
        return set()
    return {
        statement.mentions[1]
        for statement in syntax.statements
        if (subject := entities[statement.entities[0]]) is not topic
        and subject.entity_type == PERSON
        and statement.pattern.endswith(syntax.governor_phrases[statement.mentions[1]])
    }


def _find_nearby_pairs(
    parse: Parse, entities: list[Entity], topic: Entity | None, syntax: DocumentStatements
) -> dict[tuple[int, int], Pair]:
    """Return the pairs of entities with mentions in one window, by increasing distance."""
    mentions = [(mention, index) for index, entity in enumerate(entities) for mention in entity.mentions]
    mentions.sort(key=lambda pair: pair[0].start)
    is_literal = [entity.entity_type in LITERAL_TYPES for entity in entities]
    unasserted = syntax.unasserted_mentions
    pairs: dict[tuple[int, int], Pair] = {}

    def is_hedged(one: Mention, a: int, other: Mention, b: int) -> bool:
        """Whether a hedged clause may be about the pair: its implicit subject is near, or is the topic."""
        sentence_distance = parse.sentence_indices[other.start] - parse.sentence_indices[one.start]
        return sentence_distance <= _HEDGE_SENTENCE_COUNT or topic in (entities[a], entities[b])

    window: Sequence[tuple[Mention, int] | None] = mentions
    for distance in range(min(_DOCUMENT_WINDOW_SIZE, len(mentions) - 1)):
        if distance == _LITERAL_WINDOW_SIZE:
            window = [None if is_literal[pair[1]] else pair for pair in mentions]
        for left, right in zip(window, window[distance + 1 :], strict=False):
            if left is None or right is None:
                continue
            (one, a), (other, b) = left, right
            key = (a, b) if a < b else (b, a)
            if key in pairs or a == b or (is_literal[a] and is_literal[b]):
                continue
            if not ((one in unasserted or other in unasserted) and is_hedged(one, a, other, b)):
                pairs[key] = Pair(*key, (one, other) if a < b else (other, one), distance)
    topic_position = None
    for position, (other, b) in enumerate(mentions):
        if other in unasserted:
            continue
        if entities[b] is topic:
            topic_position = position
        elif topic_position is not None:
            (one, a), distance = mentions[topic_position], position - topic_position - 1
            key = (a, b) if a < b else (b, a)
            if key not in pairs or distance < pairs[key].distance:
                pairs[key] = Pair(*key, (one, other) if a < b else (other, one), distance)
    return pairs


def _make_cross_sentence_pattern(
    pair: Pair, entities: list[Entity], topic: Entity | None, syntax: DocumentStatements
) -> str:
    """Return a pattern with the topic as the implicit subject, such as `X … released in Y`."""
    if entities[pair.first] is topic:
        return f"X {ELLIPSIS} {syntax.governor_phrases[pair.closest_mentions[1]]}"
    if entities[pair.second] is topic:
        return mirror_pattern(f"X {ELLIPSIS} {syntax.governor_phrases[pair.closest_mentions[0]]}")
    return COOCCURRENCE_PATTERN
