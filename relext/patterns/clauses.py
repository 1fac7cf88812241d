"""Read simple clauses from their word order, for the sentences that the parser gets wrong.

A clause gets the pattern that a correct parse gives, so "Imatinib inhibits ABL1" is `X inhibit Y` even if
the parser takes "ABL1" for an adverbial or "inhibits" for a noun.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from relext.patterns.negation import has_cue_word
from relext.patterns.shapes import MAX_LIST_LENGTH, MODIFIERS, NAME_PHRASE, SentenceShape

_ITEM = rf"{MODIFIERS}[MNn]"
_NAMES = rf"{_ITEM}(?:,{_ITEM}){{0,{MAX_LIST_LENGTH}}},?[&/]{_ITEM}|{NAME_PHRASE}"
_SUBJECT = re.compile(rf"R?,?(?P<names>{_NAMES})(?:,[^,.&]{{1,12}},(?=[ABRVJNn])|,?W)?(?=[ABRVJNn])")
_PREDICATE = re.compile(
    rf"(?P<auxiliaries>[ABR]{{0,4}})(?P<verb>[VJNn])R?(?:D?J{{0,2}}(?P<noun>[Nn])(?=[PO]))??(?P<preposition>[PO])?"
    rf"(?P<names>{_NAMES})(?P<classifier>[Nn])?(?=[,.&/PSWx]|R[,.&P]|$)"
)
_CONJUNCTION = re.compile(r",?[&S]|,")
_CLAUSE_START = re.compile(r"^[PRGV][^,.S]{0,12},|[.S]|,&")
_PARTICIPLE = re.compile(
    rf"M-V(?P<names>[JN]{{0,3}}M(?:(?:,[JN]?M){{0,{MAX_LIST_LENGTH}}},?&[JN]?M)?)(?![-'MNn])"
)
_MAX_CONTEXT_LENGTH = 8
_SILENT_E = re.compile(r"(?:[^aeiou]at|[iy]z|[aeiou]s|[^c]c|v|[aiu]r|[^aeiou]ot|[aiu]d|g|[^aeiou]in)$")


class Clause(NamedTuple):
    """`pattern` holds between each of `subjects` and each of `objects`, which are mention indices.

    It has `{x}` and `{y}` for them. `has_cue` is set if a negation or a hedge directly precedes `verb`, and
    `follows_cue` if one precedes the subject.
    """

    subjects: list[int]
    verb: int
    objects: list[int]
    pattern: str
    has_cue: bool = False
    follows_cue: bool = False


def find_clauses(shape: SentenceShape) -> Iterator[Clause]:
    end = 0
    for start in (0, *(boundary.end() for boundary in _CLAUSE_START.finditer(shape.codes))):
        if start >= end:
            for clause, clause_end in _read_clauses(shape, start):
                end = clause_end
                yield clause
    for match in _PARTICIPLE.finditer(shape.codes):  # "morphine-induced nausea"
        verb = shape.tokens[match.start() + 2]
        subjects, objects = [shape.mention_indices[match.start()]], shape.list_heads(*match.span("names"))
        yield Clause(subjects, verb, objects, f"{_lemmatize_verb(shape, verb)}, {{x}} {{y}}")


def _read_clauses(shape: SentenceShape, position: int) -> Iterator[tuple[Clause, int]]:
    """Yield the clauses from the unit `position` that conjunctions join, each with its end."""
    codes, subject, follows_cue = shape.codes, None, False
    while True:
        predicate = subject and _PREDICATE.match(codes, position)
        next_subject = _SUBJECT.match(codes, position)
        if next_subject and (own_predicate := _PREDICATE.match(codes, next_subject.end())):
            subject, predicate = next_subject, own_predicate
            # Only "that" and "whether" put a clause in the scope of the words before it.
            is_embedded = position > 0 and shape.get_word(position - 1) in ("that", "whether", "if", "unless")
            context_start = max(position - _MAX_CONTEXT_LENGTH * is_embedded, 0)
            context_start = max(
                context_start, *(codes.rfind(code, context_start, position) for code in ",.&")
            )
            context = range(shape.tokens[context_start], shape.tokens[subject.end("names") - 1])
            follows_cue = has_cue_word(shape.parse, context)
        if not (subject and predicate and (pattern := _format_predicate(shape, subject, predicate))):
            return
        verb = shape.tokens[predicate.start("verb")]
        has_cue = has_cue_word(shape.parse, range(shape.tokens[predicate.start()], verb))
        subjects, objects = (shape.list_heads(*match.span("names")) for match in (subject, predicate))
        yield Clause(subjects, verb, objects, pattern, has_cue, follows_cue), predicate.end()
        if not (conjunction := _CONJUNCTION.match(codes, predicate.end())):
            return
        position = conjunction.end()
        # "May bind A and inhibit B" hedges both verbs.
        follows_cue |= has_cue and conjunction[0] == "&"


def _format_predicate(shape: SentenceShape, subject: re.Match[str], predicate: re.Match[str]) -> str | None:
    """Return the pattern in the notation of dependency paths, or None if the words may be no predicate."""
    auxiliaries, verb = predicate["auxiliaries"], shape.tokens[predicate.start("verb")]
    word, lemma = shape.parse.lowercase_words[verb], _lemmatize_verb(shape, verb)
    is_participle = word.endswith("ed") or shape.parse.tags[verb] == "VBN"
    if not word.isalpha() or ("B" in auxiliaries and not is_participle):
        return None
    if predicate["verb"] != "V" and not auxiliaries.strip("R"):
        # "Acme chief Tom Hill" has no verb, and "Acme shares in Helix fell" has another.
        is_finite = predicate["verb"] == "n" or "&" in subject["names"]
        has_other_verb = re.match(r"[^,.&SW]{0,12}[ABV]", shape.codes[predicate.end() : predicate.end() + 13])
        if not is_finite or has_other_verb or predicate["preposition"] == "O":
            return None
    tail = "{y}"
    if predicate["classifier"]:
        tail += f" {shape.parse.lemmas[shape.tokens[predicate.start('classifier')]]}"
    preposition = shape.get_word(predicate.start("preposition")) if predicate["preposition"] else ""
    noun = shape.parse.lemmas[shape.tokens[predicate.start("noun")]] if predicate["noun"] else ""
    if is_participle and preposition == "by" and not noun and "A" not in auxiliaries.rpartition("B")[2]:
        return f"{tail} {lemma} {{x}}"
    if "B" in auxiliaries:
        return f"{{x}} was {word} {preposition} {tail}" if preposition and not noun else None
    if is_participle and preposition and not (auxiliaries or noun):  # "Acme, based in Leeds" may be passive
        return None
    return " ".join(filter(None, ("{x}", lemma, noun, preposition, tail)))


def _lemmatize_verb(shape: SentenceShape, verb: int) -> str:
    """Return the lemma, which the lemmatizer gives only if the tagger recognized an inflected verb."""
    word, lemma = shape.parse.lowercase_words[verb], shape.parse.lemmas[verb]
    if lemma != word and shape.parse.pos[verb] == "VERB":
        return lemma
    if word.endswith(("ies", "ied")):
        return f"{word[:-3]}y"
    if word.endswith("ed") and not word.endswith("eed"):
        return word[:-1] if _SILENT_E.search(word[:-2]) else word[:-2]
    return re.sub(r"(?<=ss|sh|ch)es$|(?<=x)es$|(?<!s)s$", "", word)
