"""Find proper names: sequences of capitalized words, with the connectors and numbers that belong to them.

The NER model often truncates a name or merges two, so its spans are only evidence for each boundary.
"""

import re
from collections.abc import Iterator

from relext.mentions.connectors import extend_over_connector, extend_over_hyphen
from relext.mentions.context import MAX_NAME_LENGTH, NATIONALITY, NUMERIC_TYPES, NameContext
from relext.mentions.gazetteer import is_name_candidate
from relext.mentions.mention import PERSON, Span
from relext.mentions.word_lists import (
    AMBIGUOUS_TITLES,
    APOSTROPHES,
    COMPANY_SUFFIXES,
    FUNCTION_WORDS,
    HEAD_NOUNS,
    HYPHENS,
    JOB_TITLES,
    LEGAL_SUFFIXES,
    MONTHS,
    NAME_SUFFIXES,
    NUMBERED_NOUNS,
    PERSONAL_TITLES,
    POSSESSIVES,
    QUOTES,
    TITLE_MODIFIERS,
    WEEKDAYS,
    make_word_set,
)

_TITLE_WORDS = PERSONAL_TITLES | AMBIGUOUS_TITLES | TITLE_MODIFIERS
_AFFIXES = _TITLE_WORDS | COMPANY_SUFFIXES | NAME_SUFFIXES | MONTHS | WEEKDAYS
_ROYAL_TITLES = make_word_set("emperor empress king prince princess queen")
_POST_NOMINALS = make_word_set("cbe dbe frs kbe mbe md mp obe phd qc")
_PROFESSION = re.compile(r"\w+ologists?")
_SENTENCE_OPENERS = make_word_set(
    "after an as at for from he her his in its she that the their they this to when with"
)
_LOWERCASE_HEADS = make_word_set("dynasty earthquake peninsula railway river station")
_REGION_MODIFIERS = make_word_set("african central east latin native north south west")
_STREET_NOUNS = make_word_set("avenue boulevard road street")
_UNITS = make_word_set("- – % / g iu kg mg microg ml mm mmol mug units")


def find_proper_names(context: NameContext) -> Iterator[Span]:
    parse, end = context.parse, 0
    for start in sorted(context.name_words):
        if start < end or _is_function_word(context, start):
            continue
        limit = min(start + MAX_NAME_LENGTH, parse.sentences[parse.sentence_indices[start]].stop)
        end = start + 1
        while end < limit and end < (next_end := _extend_name(context, start, end)) <= limit:
            end = next_end
        is_affix = all(context.get_word(token) in _AFFIXES for token in range(start, end))
        if not is_affix and is_name_candidate(parse, start, end):
            yield _include_prefix(context, start, end), end


def _is_function_word(context: NameContext, token: int) -> bool:
    """Whether `token` is a capitalized function word, which can continue a name but not start one."""
    parse, word = context.parse, context.parse.words[token]
    if word.lower() not in FUNCTION_WORDS or not word.istitle():
        return False
    is_informative = not parse.is_sentence_start(token) and parse.words[token - 1] != ":"
    is_named = is_informative or context.types[token] == PERSON  # "Will Smith"
    return word in ("The", "A", "I") or not (is_named and token + 1 in context.name_words)


def _extend_name(context: NameContext, start: int, end: int) -> int:
    """Return the next end of the name [`start`, `end`), or `end` if it is complete."""
    if end in context.reserved_tokens:
        return end
    if end in context.name_words:
        return end + (not _is_boundary(context, start, end))
    word, previous = context.parse.words[end], context.get_word(end - 1)
    if word in HYPHENS or word == "–":
        return extend_over_hyphen(context, start, end)
    if word in _LOWERCASE_HEADS:
        return end + ((start, end) not in context.known_spans and context.types[end - 1] != NATIONALITY)
    if word.isdigit():
        return end + _is_designator(context, start, end)
    if word in QUOTES and context.get_word(end + 2) in QUOTES:  # a nickname
        return end + 4 * ({end + 1, end + 3} <= context.name_words)
    if word in APOSTROPHES and context.is_attached(end) and previous.endswith("in"):  # "Blowin'"
        return end + 1
    if word == "!" and context.is_attached(end) and context.get_tag(end + 1) in ("IN", "CC", ","):  # "Yahoo!"
        return end + context.parse.words[end + 1].islower()
    if word in POSSESSIVES and _is_final_possessive(context, start, end):
        return end + 1
    if word == "." and previous in ("st", "mt", "ft"):
        return end + 2 * (end + 1 in context.name_words)
    return extend_over_connector(context, start, end)


def _is_final_possessive(context: NameContext, start: int, token: int) -> bool:
    """Whether nothing is possessed, so that 's ends an unknown name such as "McDonald's"."""
    if (start, token) in context.known_spans or token - start > 1 or context.get_tag(token) != "POS":
        return False
    following = context.parse.words[token + 1 : token + 5]
    if following[:1] == ["and"] and not POSSESSIVES.isdisjoint(following):  # "Acme's and Beta's profits"
        token += 1 + next(index for index, word in enumerate(following) if word in POSSESSIVES)
    return context.get_tag(token + 1) in ("", ".", ",", "CC", "IN", "VBD", "VBZ")


def _is_boundary(context: NameContext, start: int, token: int) -> bool:
    """Whether the adjacent capitalized words before and at `token` belong to different names."""
    previous, word = context.get_word(token - 1), context.get_word(token)
    run_end = context.find_run_end(token)
    if word in FUNCTION_WORDS and context.parse.words[token].istitle() and run_end == token + 1:
        return word in _SENTENCE_OPENERS
    if previous in LEGAL_SUFFIXES and token - start > 1:
        return not context.has_head_noun(token, run_end)
    if word in COMPANY_SUFFIXES or word in NAME_SUFFIXES or {word, previous} <= _TITLE_WORDS:
        return False
    is_institution = context.get_word(run_end - 1) in HEAD_NOUNS and context.types[token] != PERSON
    if not is_institution and (is_title := _is_title_boundary(context, start, token, run_end)) is not None:
        return is_title
    return _separates_names(context, start, token, run_end)


def _is_title_boundary(context: NameContext, start: int, token: int, run_end: int) -> bool | None:
    """Whether a person's title ends or starts at `token`, or None if neither word is a title."""
    previous, is_person = context.get_word(token - 1), context.types[token] == PERSON
    if "best" in context.parse.lowercase_words[start:token]:  # an award: "Best Supporting Actress"
        return False
    if previous in PERSONAL_TITLES or _PROFESSION.fullmatch(previous):
        return True
    if previous in TITLE_MODIFIERS and token - start > 1 and context.get_word(token - 2) in JOB_TITLES:
        return True  # "Chief Executive", "Attorney General"
    if context.get_word(token) in _POST_NOMINALS and token - start > 1:
        return True
    if previous in _ROYAL_TITLES and (token - 1 == start or run_end - token > 1):
        return context.types[token] != "ORG" or not context.share_ner_span(token - 1, token)
    if previous in AMBIGUOUS_TITLES:
        earlier = token - 2 - (context.get_word(token - 2) in HYPHENS)  # "Lieutenant-General"
        return is_person if token - 1 == start else context.get_word(earlier) in _TITLE_WORDS
    words = (context.get_word(index) for index in range(token, run_end))
    if next((word for word in words if word not in TITLE_MODIFIERS), "") in JOB_TITLES:
        return not (is_person and context.share_ner_span(token - 1, token))  # a surname: "Bryan Singer"
    return None


def _separates_names(context: NameContext, start: int, token: int, run_end: int) -> bool:
    parse, left_type, right_type = context.parse, context.types[token - 1], context.types[token]
    known_length = context.get_known_end(token) - token
    is_left_known = (start, token) in context.known_spans
    is_ner_boundary = not context.share_ner_span(token - 1, token)
    if left_type == NATIONALITY and token == start + 1:  # "Dutch Philips"
        if is_ner_boundary:
            return right_type in (PERSON, NATIONALITY) or known_length > 0
        return is_left_known and known_length > 0 and context.get_word(start) not in _REGION_MODIFIERS
    is_left_name = is_left_known or (is_ner_boundary and left_type not in ("", PERSON))
    if right_type == PERSON and is_ner_boundary and run_end - token > 1:
        is_common_noun = parse.pos[token - 1] != "PROPN" or context.has_head_noun(token - 1, token)
        return is_common_noun or (is_left_name and left_type != PERSON)
    if known_length > 1 and token + known_length >= run_end and not context.has_head_noun(token, run_end):
        if is_left_name and (token - start > 1 or (is_ner_boundary and left_type in ("GPE", "LOC"))):
            return True
        return is_ner_boundary and parse.is_sentence_start(token - 1) and not left_type
    # An introductory phrase without its comma: "In Leeds Acme built".
    is_object = parse.deps[token - 1] == "pobj" and parse.deps[run_end - 1].startswith("nsubj")
    return is_object and is_ner_boundary


def _is_designator(context: NameContext, start: int, token: int) -> bool:
    """Whether the number `token` ends the name, as in "Route 66" and "Apollo 11"."""
    parse = context.parse
    if context.get_word(token - 1) in NUMBERED_NOUNS:
        return True
    is_quantity = context.get_word(token + 1) in _UNITS or context.get_tag(token + 1) == "NNS"
    if is_quantity or (context.types[token - 1] in (PERSON, "GPE") and len(parse.words[token]) == 4):
        return False
    is_modifier = parse.deps[token] == "nummod" and start <= parse.heads[token] < token
    return is_modifier or (
        context.share_ner_span(token - 1, token) and context.types[token] not in NUMERIC_TYPES
    )


def _include_prefix(context: NameContext, start: int, end: int) -> int:
    """Return the start of the name with a leading particle, year or ordinal: "the 2012 Summer Games"."""
    parse, previous = context.parse, start - 1
    if previous < 1 or previous in context.reserved_tokens:
        return start
    word = parse.words[previous]
    if word in ("van", "von", "de") and parse.language == "en" and parse.pos[previous] != "NOUN":
        return previous - (parse.words[previous - 1] in ("van", "von"))
    if not word.rstrip("stndrh").isdigit():
        return start
    if context.get_word(end - 1) in _STREET_NOUNS or context.get_word(start) == "century":
        return previous
    is_modifier = parse.deps[previous] in ("nummod", "amod") and start <= parse.heads[previous] < end
    is_joined = is_modifier or context.share_ner_span(previous, start)
    return previous if is_joined and context.get_word(previous - 1) in ("the", "and") else start
