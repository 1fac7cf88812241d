"""Find capitalized text that names no entity: citations, figure labels, credits and section labels."""

import re
from bisect import bisect_left
from collections.abc import Container, Iterator

from relext.mentions.mention import Span
from relext.mentions.word_lists import MONTHS
from relext.parsing.document import Parse

_SURNAME = r"(?:(?:van|von|de|der|del|da|di|le)\s){0,2}[A-ZÀ-ÞĀ-Ž][^\W\d]{1,30}(?:['’-][^\W\d]{1,30})?"
_AUTHOR = rf"(?:[A-Z]\.\s?){{0,3}}{_SURNAME}(?:,?\s(?:[A-Z]\.?){{1,3}}(?![^\W\d]))?"
_AUTHORS = rf"{_AUTHOR}(?:(?:,\s{_AUTHOR}){{0,5}},?\s(?:and|&)\s{_AUTHOR})?"
_YEAR = r"(?:1[6-9]|20)\d\d[a-z]?"
_YEARS = rf"{_YEAR}(?:,\s?{_YEAR}){{0,5}}(?:[,:]\s?(?:pp?\.\s?)?\d{{1,4}}(?:[-–]\d{{1,4}})?)?"
_ET_AL = r"\s+(?:et\.?\s+al\b\.?|and\s+(?:colleagues|co-?workers)(?=\s\())"
_REPORTING_VERBS = "argued|concluded|demonstrated|described|found|noted|observed|proposed|reported|showed"
_SECTION = (
    r"(?:abstract|aims?|background|case(?: report| summary)?|conclusions?|design|discussion|findings"
    r"|hypothesis|introduction|key ?words|materials?|methods?|objectives?|patients|purpose|results|setting)"
)
# Each pattern runs only if the text has one of its substrings, which is faster to test.
_PATTERNS = [
    (
        ("et al", "et\nal", "et. al", "workers (", "colleagues ("),
        rf"\b{_AUTHORS}{_ET_AL}(?:,?\s[(\[]?{_YEARS})?",
    ),
    (
        ("(", "["),
        r"[(\[;]\s?(?:(?:see(?: also)?|e\.g\.,?|cf\.|reviewed (?:in|by))\s)?"
        rf"(?P<authors>{_AUTHORS}),?\s{_YEARS}(?=[;)\]])",
    ),
    (
        tuple(f") {verb}" for verb in _REPORTING_VERBS.split("|")),
        rf"\b{_AUTHORS}\s\({_YEAR}\)(?=\s(?:{_REPORTING_VERBS})\b)",
    ),
    (
        ("Fig", "Table"),
        r"\b(?:Supplementary\s)?(?:Fig(?:ure)?s?\.?|Tables?)\s?(?:S?\d{1,2}[A-Za-z]?|[IVX]{1,4})\b",
    ),
    (
        ("Photo", "Image", "Picture", "Credit", "Source:"),
        r"\b(?:Photo(?:graph)?|Image|Picture|Credit|Source)(?: credit| source)?(?::| by| courtesy of)"
        r"(?:[ /]{1,3}(?:[A-Z][\w&'’-]*|via|for|the))*",
    ),
    ((":",), rf"\b(?=[A-Z])(?i:{_SECTION}(?:(?: and |/){_SECTION})?):"),
]
_COMPILED_PATTERNS = [(substrings, re.compile(pattern)) for substrings, pattern in _PATTERNS]


def find_citation_spans(parse: Parse, known_spans: Container[Span]) -> Iterator[Span]:
    for substrings, pattern in _COMPILED_PATTERNS:
        if not any(substring in parse.text for substring in substrings):
            continue
        for match in pattern.finditer(parse.text):
            start, end = (bisect_left(parse.starts, offset) for offset in match.span())
            if "authors" in pattern.groupindex:
                first, last = (bisect_left(parse.starts, offset) for offset in match.span("authors"))
                # "(May 2004)" is a date, and "(Oslo, 2004)" may be a known location and a year.
                if first == last or parse.lowercase_words[first] in MONTHS or (first, last) in known_spans:
                    continue
            yield start, end
