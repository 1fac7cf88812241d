"""Select the sentence that supports a fact, with the offsets of its head and tail."""

from collections.abc import Callable
from typing import TypedDict

from relext.matrix.pairs import DocumentPairs, Pair
from relext.mentions.mention import Mention
from relext.parsing.document import Parse
from relext.patterns.notation import ELLIPSIS, mirror_pattern

_MAX_CONTEXT_TOKENS = 50

type PatternScorer = Callable[[list[str]], list[float]]


class Evidence(TypedDict):
    """In `pattern`, X is the head. Spans are character offsets into the document; marks, into `sentence`."""

    doc: str
    page: int | None
    sentence: str
    pattern: str
    score: float
    stated: bool
    head_span: list[int]
    tail_span: list[int]
    head_mark: list[int]
    tail_mark: list[int]


def select_mentions(
    pair: Pair, is_reversed: bool, score_patterns: PatternScorer
) -> tuple[str, Mention, Mention]:
    """Return the pattern with the highest score, or else the shortest, and its mentions of head and tail."""
    mentions_by_pattern: dict[str, tuple[Mention, Mention]] = {}
    for statement in pair.statements:
        mentions = statement.mentions if statement.entities[0] == pair.first else statement.mentions[::-1]
        if statement.pattern:
            mentions_by_pattern.setdefault(pair.get_pattern(statement), mentions)
    mentions_by_pattern = mentions_by_pattern or {pair.patterns[0]: pair.closest_mentions}
    if is_reversed:
        mentions_by_pattern = {
            mirror_pattern(pattern): (tail, head) for pattern, (head, tail) in mentions_by_pattern.items()
        }
    patterns = sorted(mentions_by_pattern, key=len)
    if len(patterns) > 1:
        scores = score_patterns(patterns)
        patterns = [patterns[scores.index(max(scores))]]
    return patterns[0], *mentions_by_pattern[patterns[0]]


def find_evidence(
    document: DocumentPairs,
    pair: Pair,
    is_reversed: bool,
    score_patterns: PatternScorer,
    score: float,
    is_stated: bool,
) -> Evidence:
    pattern, head, tail = select_mentions(pair, is_reversed, score_patterns)
    parse = document.parse
    sentence, marks = _build_excerpt(parse, *sorted((head, tail), key=lambda mention: mention.start))
    return Evidence(
        doc=document.id,
        page=parse.metadata.get_page(parse.starts[min(head.start, tail.start)]),
        sentence=sentence,
        pattern=pattern,
        score=score,
        stated=is_stated,
        head_span=list(parse.get_offsets(head.start, head.end)),
        tail_span=list(parse.get_offsets(tail.start, tail.end)),
        head_mark=marks[head.start > tail.start],
        tail_mark=marks[head.start < tail.start],
    )


def _build_excerpt(parse: Parse, first: Mention, second: Mention) -> tuple[str, list[list[int]]]:
    """Return the one or two sentences that contain the mentions, and each mention's offsets in them."""
    start, first_end = _get_context_span(parse, first)
    second_start, end = _get_context_span(parse, second)
    first_span = parse.get_offsets(first.start, first.end)
    second_span = parse.get_offsets(second.start, second.end)
    if second_start <= first_end:
        sentence, shift = parse.text[start:end], start
    else:
        prefix = f"{parse.text[start:first_end]} {ELLIPSIS} "
        sentence, shift = prefix + parse.text[second_start:end], second_start - len(prefix)
    return sentence, [[offset - start for offset in first_span], [offset - shift for offset in second_span]]


def _get_context_span(parse: Parse, mention: Mention) -> tuple[int, int]:
    start = parse.sentences[parse.sentence_indices[mention.start]].start
    end = parse.sentences[parse.sentence_indices[mention.end - 1]].stop
    return parse.get_offsets(
        max(start, mention.start - _MAX_CONTEXT_TOKENS), min(end, mention.end + _MAX_CONTEXT_TOKENS)
    )
