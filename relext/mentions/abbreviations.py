"""Resolve the abbreviations that a document defines, as in "tumor necrosis factor (TNF)".

The long form is found by aligning letters from the right (Schwartz and Hearst 2003).
"""

import re
from collections.abc import Iterator

from relext.mentions.gazetteer import Gazetteer, Spelling, compute_match_key
from relext.mentions.mention import LITERAL_TYPES, Mention
from relext.mentions.terms import QUALIFIERS
from relext.mentions.word_lists import FUNCTION_WORDS, HYPHENS
from relext.parsing.document import Parse

type Name = tuple[Mention, list[Spelling]]

_SHORT_FORM = re.compile(r"(?=.*[A-Z].*[A-Z\d]|\d.*[A-Z]|[A-Z][a-z]{1,2}$)[^\W_][\w.&/-]{1,9}")
_INNER_FUNCTION_WORDS = {"of", "and", "for", "the", "on"}
_LINKING_PARTICIPLES = {"associated", "induced", "mediated", "related", "treated"}
_MAX_LONG_FORM_LENGTH = 12


def resolve_abbreviations(parse: Parse, names: list[Name], gazetteer: Gazetteer) -> list[Name]:
    """Return `names` with each long form as one name, whose spellings its abbreviation shares."""
    by_start = {name[0].start: name for name in names}
    by_end = {name[0].end: name for name in names}
    definitions: dict[str, Name] = {}
    for short_name, start, end in _find_definitions(parse, names):
        short_form = parse.get_surface(short_name[0].start, short_name[0].end)
        long_name = by_end.get(end)
        if not (long_name and _covers_long_form(parse, long_name, start)):
            if not _is_single_term(parse, start, end):
                if long_name is None:
                    continue
            elif any(by_end[t][0].start < start for t in range(start + 1, end) if t in by_end):
                continue  # it would cut an earlier name
            else:
                for token in range(start, end):
                    by_start.pop(token, None)
                long_name = by_start[start] = Mention(start, end, short_name[0].entity_type), []
        mention, spellings = long_name
        long_form = parse.get_surface(mention.start, mention.end)
        if not spellings:
            spellings = [s for s in short_name[1] if not _has_other_meaning(s, long_form, gazetteer)]
            by_start[mention.start] = mention, spellings
        definitions.setdefault(short_form.removesuffix("s"), (mention, spellings))
    if not definitions:
        return names
    for start, (mention, _) in by_start.items():
        if definition := definitions.get(parse.get_surface(start, mention.end).removesuffix("s")):
            long_mention, spellings = definition
            full_name = parse.get_surface(long_mention.start, long_mention.end)
            by_start[start] = (
                Mention(start, mention.end, long_mention.entity_type, True, full_name),
                spellings,
            )
    return [name for _, name in sorted(by_start.items())]


def _find_definitions(parse: Parse, names: list[Name]) -> Iterator[tuple[Name, int, int]]:
    """Yield each abbreviation that is inside or before a parenthesis, with the span of its long form."""
    words = parse.words
    for name in names:
        start, end = name[0].start, name[0].end
        is_inside = start > 1 and words[start - 1] == "(" and words[end : end + 1] in ([")"], [";"], [","])
        if not (is_inside or words[end : end + 1] == ["("]) or name[0].entity_type in LITERAL_TYPES:
            continue
        if not _SHORT_FORM.fullmatch(short_form := parse.get_surface(start, end)):
            continue
        if is_inside:
            first, last = max(start - 1 - _MAX_LONG_FORM_LENGTH, 0), start - 1
        elif ")" in (following := words[end : end + _MAX_LONG_FORM_LENGTH]):
            first, last = end + 1, end + following.index(")")
        else:
            continue
        index = find_long_form_start(short_form, parse.lowercase_words[first:last])
        if index is not None and (is_inside or (index == 0 and last - first > 1)):
            yield name, first + index, last


def find_long_form_start(short_form: str, words: list[str]) -> int | None:
    """Return the index from which the lowercase `words` spell out `short_form`, or None.

    >>> find_long_form_start("TNF", ["the", "tumor", "necrosis", "factor"])
    1
    """
    letters = [letter for letter in compute_match_key(short_form.removesuffix("s")) if letter.isalnum()]
    max_word_count, word_count = min(len(letters) + 5, 2 * len(letters)), 0
    for index in reversed(range(len(words))):
        word = compute_match_key(words[index])
        word_count += words[index] not in HYPHENS
        if word_count > max_word_count or words[index] in ("(", ")", ".", ";", ":"):
            return None
        for position in reversed(range(len(word))):
            is_initial = position == 0 and words[index] not in FUNCTION_WORDS
            if word[position] == letters[-1] and (len(letters) > 1 or is_initial):
                letters.pop()
                if not letters:
                    return index if sum(map(len, words[index:])) > len(short_form) else None
    return None


def _covers_long_form(parse: Parse, name: Name, start: int) -> bool:
    """Whether the name has all words of the long form, except qualifiers before a known name."""
    mention, spellings = name
    missing_words = parse.lowercase_words[start : mention.start]
    return not missing_words or (bool(spellings) and QUALIFIERS.issuperset(missing_words))


def _is_single_term(parse: Parse, start: int, end: int) -> bool:
    """Whether a long form is one name. "Heparin-induced thrombocytopenia" relates two."""
    words = set(parse.lowercase_words[start:end])
    has_verb = any(tag in ("VBZ", "VBD") for tag in parse.tags[start + 1 : end]) and not words & HYPHENS
    return (
        not has_verb
        and words.isdisjoint({",", *_LINKING_PARTICIPLES})
        and words & FUNCTION_WORDS <= _INNER_FUNCTION_WORDS
    )


def _has_other_meaning(spelling: Spelling, long_form: str, gazetteer: Gazetteer) -> bool:
    """Whether the known abbreviation `spelling` stands for a name that shares no word with `long_form`."""
    words = gazetteer.own_names.get(spelling.entity, "").lower().split()
    is_expansion = find_long_form_start(spelling.text, words) is not None
    return is_expansion and {word[:5] for word in words}.isdisjoint(w[:5] for w in long_form.lower().split())
