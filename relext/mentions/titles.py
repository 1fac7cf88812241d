"""Find the titles of works, which contain function words, by the quotes and cue words around them."""

from collections.abc import Iterator

from relext.mentions.context import NATIONALITY, NameContext
from relext.mentions.gazetteer import is_name_candidate
from relext.mentions.mention import DATE, PERSON, Span
from relext.mentions.word_lists import (
    APOSTROPHES,
    FUNCTION_WORDS,
    HYPHENS,
    NAME_PARTICLES,
    PERSONAL_TITLES,
    POSSESSIVES,
    QUOTES,
    make_word_set,
)

_MAX_TITLE_LENGTH = 12
_WORK_NOUNS = make_word_set(
    """album ballet book comedy documentary drama entitled episode film game memoir movie musical novel
    novella opera play poem sequel series show single sitcom song story thriller titled"""
)
_CONNECTORS = NAME_PARTICLES | POSSESSIVES | APOSTROPHES | HYPHENS
_CONNECTORS |= make_word_set("of the vs. vs n 'n' : m re ll ve 'm 're 'll 've")
# These also join a title to another name: "the film Jaws in New York".
_AMBIGUOUS_CONNECTORS = make_word_set("a and at by for from in into on or to with")
_TITLE_OPENERS = frozenset(map(str.title, FUNCTION_WORDS)) - {"I", "May", "Will"}
_FOREIGN_ARTICLES = make_word_set("Das Der El Il La Las Le Les Los Un Una Une")
_OPENING_QUOTES, _CLOSING_QUOTES = QUOTES | {"‘", "«"}, QUOTES | {"’", "»"}
_CLAUSE_WORDS = FUNCTION_WORDS - _CONNECTORS - _AMBIGUOUS_CONNECTORS - {"an", "as", "no"}


def find_titles(context: NameContext) -> Iterator[Span]:
    words, closing = context.parse.words, -1
    if is_english := context.parse.language == "en":
        yield from _find_leading_title(context)
    for token, word in enumerate(words[:-1]):
        if word in _OPENING_QUOTES:
            if token > closing and (end := _find_quoted_title_end(context, token + 1)):
                closing = end + (words[end] not in _CLOSING_QUOTES)
                yield token + 1, end
        elif word[0].isupper() and is_english and token and (end := _find_cued_title_end(context, token)):
            yield token, end


def _find_quoted_title_end(context: NameContext, start: int) -> int | None:
    parse, words = context.parse, context.parse.words
    tokens = range(start, min(start + _MAX_TITLE_LENGTH + 1, len(words)))
    closing = next((token for token in tokens if words[token] in _CLOSING_QUOTES), start)
    end = closing - (words[closing - 1] in ",.")
    if end <= start or not words[start][0].isupper() or any(word in ".;" for word in words[start:end]):
        return None
    lowercase = [token for token in range(start, end) if words[token].islower() and words[token].isalpha()]
    if all(words[token] in FUNCTION_WORDS or words[token] in _CONNECTORS for token in lowercase):
        return end
    # A title in sentence case must be distinguished from quoted speech.
    is_speech = end < closing or (start > 1 and parse.lemmas[start - 2] in ("say", ",", ":"))
    is_clause = any(words[t] in _CLAUSE_WORDS or parse.tags[t] in ("VBZ", "VBD", "VBN") for t in lowercase)
    has_known_name = any(context.get_known_end(t) > t and context.types[t] for t in range(start, end))
    return end if context.is_attached(start) and not (is_speech or is_clause or has_known_name) else None


def _find_cued_title_end(context: NameContext, start: int) -> int | None:
    """Return the end of a title that starts with "The" or "Off", follows "the film", or precedes "(1997)"."""
    parse, words = context.parse, context.parse.words
    previous = words[start - 1]
    if previous[0].isupper() or previous in HYPHENS or parse.is_sentence_start(start):
        return None
    if words[start] in _FOREIGN_ARTICLES and words[start + 1].islower():
        end = _find_foreign_title_end(words, start + 1)
        return end if end > start + 1 else None
    cue = start - 1 - (previous == "," and start > 1)
    follows_cue = words[cue] in _WORK_NOUNS and (parse.pos[cue] != "VERB" or words[cue].endswith("ed"))
    has_opener = words[start] in _TITLE_OPENERS and previous not in (":", ".", *QUOTES)
    if not (follows_cue or has_opener or (previous in (",", "in", "and") and context.types[start] != PERSON)):
        return None
    end = _find_title_end(context, start, is_greedy=False)
    if not (follows_cue or has_opener):
        return end if _is_year_in_parentheses(words[end : end + 3]) else None
    greedy_end = _find_title_end(context, start, is_greedy=True)
    end = greedy_end if _is_year_in_parentheses(words[greedy_end : greedy_end + 3]) else end
    return end if end > start + 1 and not (has_opener and (start + 1, end) in context.known_spans) else None


def _find_title_end(context: NameContext, start: int, *, is_greedy: bool) -> int:
    """Return the end of the last capitalized word. Unless `is_greedy`, stop before another name."""
    parse, end, is_ambiguous = context.parse, start + 1, False
    sentence_end = parse.sentences[parse.sentence_indices[start]].stop
    for token in range(start + 1, min(start + _MAX_TITLE_LENGTH, sentence_end)):
        word = parse.words[token]
        if word[0].isupper() or (word.isdigit() and len(word) < 3 and token == end):
            is_name = context.types[token] in (PERSON, "GPE", "ORG", DATE, NATIONALITY) or word == "The"
            is_name |= context.get_known_end(token) > token + 1
            if token in context.reserved_tokens or (is_ambiguous and is_name and not is_greedy):
                break
            end, is_ambiguous = token + 1, False
        elif word in _AMBIGUOUS_CONNECTORS or word == "the":
            is_list = word in ("and", "or") and context.get_word(token + 1) != "the"
            if not is_greedy and (is_list or (start, token) in context.known_spans):
                break
            is_ambiguous |= word != "the"
        elif word not in _CONNECTORS:
            break
    return end


def _find_foreign_title_end(words: list[str], end: int) -> int:
    """Return the end of the words from `end` that are not evidently English."""
    for word in words[end : end + _MAX_TITLE_LENGTH]:
        if not word.isalpha() or (word in FUNCTION_WORDS and word != "no") or word.endswith("ed"):
            break
        end += 1
    return end


def _is_year_in_parentheses(words: list[str]) -> bool:
    return words[::2] == ["(", ")"] and len(words[1]) == 4 and words[1].isdigit()


def _find_leading_title(context: NameContext) -> Iterator[Span]:
    """Yield the name that a document defines in its first words, as in "Out of the Blue is a"."""
    parse, words = context.parse, context.parse.words
    if not words or not words[0][0].isalnum() or words[0].islower():
        return
    start, end = int(words[0] == "The"), _find_title_end(context, 0, is_greedy=True)
    has_known_start = context.get_known_end(0) > 1 or context.get_known_end(1) > 1
    if words[0] in _FOREIGN_ARTICLES:
        end = _find_foreign_title_end(words, end)
    elif context.get_word(end) in ("?", "!") or (
        context.get_tag(end) in ("NN", "NNP", "FW") and context.get_known_end(start) == start < end
    ):
        end += 1  # "Hang Tuah station is a"
    is_copula = context.get_word(end) in ("is", "was") and context.get_word(end + 1) in ("a", "an", "the")
    if start == end or not (
        is_copula or (context.get_word(end) == "(" and (end - start > 1 or parse.tags[start] != "NN"))
    ):
        return
    # "Tom Hill of Acme is a" and "Acme in Leeds is a" have two names, and "Professor Hill is a" has a prefix.
    has_known_end = context.get_known_end(0) and any(context.get_known_end(t) == end for t in range(end))
    has_name = has_known_start or has_known_end or PERSON in context.types[start:end]
    is_phrase = any(word in FUNCTION_WORDS or word in POSSESSIVES for word in words[start:end])
    has_prefix = any(context.get_word(token) in PERSONAL_TITLES for token in range(start, end - 1))
    if not (has_prefix or (is_phrase and has_name)) and is_name_candidate(parse, start, end):
        yield start, end
