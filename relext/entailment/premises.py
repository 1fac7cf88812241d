"""The text that the entailment model reads for a pair of mentions."""

from collections.abc import Sequence
from typing import NamedTuple

from relext.matrix.pairs import DocumentPairs
from relext.mentions.mention import LITERAL_TYPES, Entity, Mention
from relext.parsing.document import Parse

# Distant words cost time and change little, since the parse has already excluded hedged statements.
_MARGIN_TOKENS = 5
_MAX_GAP_TOKENS = 40
_MAX_PLAIN_TOKENS = 16


class Premise(NamedTuple):
    """A passage, and the names that it uses for the head and the tail."""

    text: str
    head: str
    tail: str

    def swap_names(self) -> Premise:
        return Premise(self.text, self.tail, self.head)


def build_premise(
    document: DocumentPairs, head: int, tail: int, mentions: Sequence[Mention]
) -> Premise | None:
    """Return the words around the `mentions` of head and tail, or None unless they are in one sentence."""
    parse = document.parse
    names = [
        _get_name(parse, document.entities[entity], mention)
        for entity, mention in zip((head, tail), mentions, strict=True)
    ]
    (first, first_name), (second, second_name) = sorted(
        zip(mentions, names, strict=True), key=lambda item: item[0].start
    )
    sentence = parse.sentences[parse.sentence_indices[first.start]]
    if second.start not in sentence or not 0 <= second.start - first.end <= _MAX_GAP_TOKENS:
        return None
    start, end = parse.get_offsets(
        max(sentence.start, first.start - _MARGIN_TOKENS),
        max(min(sentence.stop, second.end + _MARGIN_TOKENS), second.end),
    )
    (first_start, first_end), (second_start, second_end) = (
        parse.get_offsets(mention.start, mention.end) for mention in (first, second)
    )
    text = parse.text
    first_name, second_name = (
        name + "'s" * (not mention.is_name and parse.tags[mention.start] == "PRP$")
        for mention, name in ((first, first_name), (second, second_name))
    )
    parts = (
        text[start:first_start],
        first_name,
        text[first_end:second_start],
        second_name,
        text[second_end:end],
    )
    return Premise(" ".join("".join(parts).split()), *names)


def is_plain_sentence(document: DocumentPairs, mention: Mention) -> bool:
    """Whether the sentence of `mention` is short, and names at most two entities."""
    sentence = document.parse.sentences[document.parse.sentence_indices[mention.start]]
    entities = (e for e in document.entities if e.entity_type not in LITERAL_TYPES)
    return (
        len(sentence) <= _MAX_PLAIN_TOKENS
        and sum(any(m.start in sentence for m in e.mentions) for e in entities) <= 2
    )


def _get_name(parse: Parse, entity: Entity, mention: Mention) -> str:
    """Return the text of `mention`, or for a pronoun that of the entity's first mention."""
    name = mention if mention.is_name else entity.mentions[0]
    return parse.get_surface(name.start, name.end)
