"""Pair the right conjuncts under "respectively" and in gapped clauses, and find mere lists of names."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import combinations, pairwise, product

from relext.mentions.mention import LITERAL_TYPES, LOCATION_TYPES
from relext.patterns.gapping import find_gapped_clauses
from relext.patterns.shapes import MAX_LIST_LENGTH, MODIFIERS, NAME_PHRASE, SentenceShape

type MentionPair = tuple[int, int]

_ITEM = rf"{MODIFIERS}(?:M(?:[Nn](?![MDJ]))?|[NnJ]x?)"
_LIST = re.compile(
    # Two items of two parts each come first: "Lyon, France and Madrid, Spain".
    rf"(?P<parallel>{NAME_PHRASE}([PO,]){NAME_PHRASE},?&P?{NAME_PHRASE}\2{NAME_PHRASE}(?!&))"
    rf"|{_ITEM}(?:,P?{_ITEM}){{0,{MAX_LIST_LENGTH}}},?[&/]P?{_ITEM}"
)
_SEPARATOR = re.compile(r",?[&/]|,")
_CONJUNCTION = re.compile(r",?&")
_VERBLESS_LIST = re.compile(rf"{_ITEM}(?:[,.]{_ITEM}){{2,}}")
_VERBLESS_SEPARATOR = re.compile(r"[,.]")
_FINITE_VERB = re.compile(r"[ABV]|Mn")


@dataclass(slots=True)
class Coordination:
    """Pairs of mention indices, in order. `sources` maps a pair to the parallel one whose patterns it has.

    The sentence relates no pair in `mismatched`, and only enumerates those in `listed`.
    """

    sources: dict[MentionPair, MentionPair] = field(default_factory=dict)
    mismatched: set[MentionPair] = field(default_factory=set)
    listed: set[MentionPair] = field(default_factory=set)


def analyze_coordination(shape: SentenceShape) -> Coordination:
    coordination, codes = Coordination(), shape.codes
    lists = list(_find_lists(shape)) if "&" in codes or "/" in codes else []
    if len(lists) > 1:
        _align_respective_lists(shape, lists, coordination)
    if "V" in codes or "n" in codes:
        _align_gapped_clauses(shape, coordination)
    if not _FINITE_VERB.search(codes):
        lists += (_split_items(shape, match, _VERBLESS_SEPARATOR) for match in _VERBLESS_LIST.finditer(codes))
    for items in lists:
        if len(items) > 2 or "/" in codes[items[0].stop : items[1].start]:
            _add_listed_pairs(shape, items, coordination)
    coordination.listed -= coordination.sources.keys()
    return coordination


def _find_lists(shape: SentenceShape) -> Iterator[list[range]]:
    """Yield the units of each item of each list."""
    for match in _LIST.finditer(shape.codes):
        items = _split_items(shape, match, _CONJUNCTION if match["parallel"] else _SEPARATOR)
        # In "born in Leeds, to Ann and Tom", another preposition starts the list.
        preposition = shape.get_word(match.start() - 1) if match.start() else ""
        for index in reversed(range(1, len(items) - 1)):
            if shape.codes[items[index].start] == "P" and shape.get_word(items[index].start) != preposition:
                items = items[index:]
                break
        yield items


def _split_items(shape: SentenceShape, match: re.Match[str], separator: re.Pattern[str]) -> list[range]:
    inner_bounds = [unit for found in separator.finditer(shape.codes, *match.span()) for unit in found.span()]
    bounds = [match.start(), *inner_bounds, match.end()]
    return list(map(range, bounds[::2], bounds[1::2]))


def _add_listed_pairs(shape: SentenceShape, items: list[range], coordination: Coordination) -> None:
    # "Acme and its founder Tom Hill" relates its items.
    items = [item for item in items if shape.parse.tags[shape.tokens[item.start]] != "PRP$"]
    heads = [index for item in items for index in shape.list_heads(item.start, item.stop)[-1:]]
    for position, first in enumerate(heads):
        for second in heads[position + 1 : position + MAX_LIST_LENGTH]:
            types = shape.mentions[first].entity_type, shape.mentions[second].entity_type
            # The commas of "Turin, Italy and Paris" and "Tom Hill, 1940, and" may mark appositions.
            is_apposition = second - first <= 2 and second != heads[-1] and types[1] in LOCATION_TYPES
            if not (is_apposition or types[0] in LITERAL_TYPES or types[1] in LITERAL_TYPES):
                coordination.listed.add((first, second))


def _align_respective_lists(
    shape: SentenceShape, lists: list[list[range]], coordination: Coordination
) -> None:
    cues = [
        u for u, code in enumerate(shape.codes) if code in "RJ" and shape.get_word(u).startswith("respective")
    ]
    for previous_cue, cue in pairwise([-1, *cues]):
        group = [items for items in lists if previous_cue < items[0].start < cue]
        if len(group) == 1:  # "A and B were respectively born in C and D"
            group += [items for items in lists if items[0].start > cue][:1]
        # A longer list has taken in a preceding phrase: "In 1990, A and B".
        length = min(map(len, group), default=0)
        for left, right in combinations([items[-length:] for items in group[-4:]], 2):
            for (i, one), (j, other) in product(enumerate(left), enumerate(right)):
                if i != j:
                    ones, others = (shape.list_mentions(item.start, item.stop) for item in (one, other))
                    coordination.mismatched.update(product(ones, others))
            heads = [
                [shape.list_heads(item.start, item.stop) for item in pair]
                for pair in zip(left, right, strict=True)
            ]
            if pairs := [(firsts[0], seconds[0]) for firsts, seconds in heads if firsts and seconds]:
                # The parser often links only the first or the last items.
                coordination.sources[pairs[0]] = pairs[-1]
                coordination.sources.update((pair, pairs[0]) for pair in pairs[1:])


def _align_gapped_clauses(shape: SentenceShape, coordination: Coordination) -> None:
    for clause in find_gapped_clauses(shape):
        coordination.mismatched.update(product(clause.excluded, clause.remnants))
        for (first, first_source), (second, second_source) in combinations(clause.correlates.items(), 2):
            if second in clause.remnants and first_source < second_source:
                coordination.sources[first, second] = first_source, second_source
