"""Find dates in a text, match them across spellings, and format them as the knowledge base does."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from string import ascii_letters
from typing import NamedTuple

from relext.mentions.word_lists import MONTH_NAMES
from relext.parsing.document import Parse

_MONTH_NUMBERS = {name[:3].lower(): number for number, name in enumerate(MONTH_NAMES, start=1)}
# German, Spanish, French, Italian, Portuguese and Dutch.
_FOREIGN_MONTHS = (
    "januar enero janvier gennaio janeiro januari",
    "februar febrero février febbraio fevereiro februari",
    "märz marzo mars março maart",
    "april abril avril aprile",
    "mai mayo maggio maio mei",
    "juni junio juin giugno junho",
    "juli julio juillet luglio julho",
    "august agosto août augustus",
    "september septiembre septembre settembre setembro",
    "oktober octubre octobre ottobre outubro",
    "november noviembre novembre novembro",
    "dezember diciembre décembre dicembre dezembro december",
)
_FOREIGN_MONTH_NUMBERS = {
    name: n for n, names in enumerate(_FOREIGN_MONTHS, start=1) for name in names.split()
}
_FOREIGN_DATE = re.compile(
    rf"\b(?P<day>\d\d?)(?:\.|er)?\s+(?:de\s+)?(?P<month>{'|'.join(_FOREIGN_MONTH_NUMBERS)})\s+(?:de\s+)?(?P<year>\d{{4}})\b",
    re.IGNORECASE,
)
_MONTH = rf"(?:{'|'.join(MONTH_NAMES)}|(?:Sept|{'|'.join(name[:3] for name in MONTH_NAMES)})\b\.?)"
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_YEAR = r"\d{3,4}"
_DAY_AND_MONTH = rf"(?:{_DAY}[-–])?{_DAY}\s+(?:of\s+)?{_MONTH}|{_MONTH}\s+{_DAY}"
_DATE_IN_TEXT = re.compile(
    r"\b(?=[\dJFMASOND])"  # rejects most positions before the alternatives are tried
    rf"(?:\d{{4}}[-/]\d\d[-/]\d\d|\d\d?[./]\d\d?[./]\d{{4}}|(?:{_DAY_AND_MONTH}|{_MONTH}),?\s+{_YEAR}"
    rf"|{_DAY_AND_MONTH}|\d{{1,4}}\s+(?:BCE?|AD|CE)|(?P<year>1\d{{3}}|20\d\d))\b"
)
_DATE_FORMS = [
    re.compile(form, re.IGNORECASE)
    for form in (
        r"\+?(?P<year>\d{4})[-/](?P<month>\d\d?)[-/](?P<day>\d\d?)(?:[T ]00:00(?::00[.0]*)?(?:Z|\+00:00)?)?",
        r"(?P<year>\d{4})-(?P<month>\d\d)",
        rf"(?:(?P<day>{_DAY})[\s-]+(?:of\s+)?)?(?P<month>{_MONTH}),?[\s-]+(?P<year>{_YEAR})",
        rf"(?P<month>{_MONTH})\s+(?P<day>{_DAY}),?\s+(?P<year>{_YEAR})",
    )
]
_NUMERIC_FORMS = [
    re.compile(r"(?P<day>\d\d?)[-./](?P<month>\d\d?)[-./](?P<year>\d{4})"),
    re.compile(r"(?P<month>\d\d?)[-/](?P<day>\d\d?)[-/](?P<year>\d{4})"),
]


class Date(NamedTuple):
    """`day` is 0 for a whole month."""

    year: int
    month: int
    day: int


def find_date_spans(parse: Parse, token_types: list[str]) -> Iterator[tuple[int, int]]:
    """Yield the token spans of dates and years. `token_types` has each token's NER label."""
    if parse.language != "en":
        yield from filter(
            None, (_find_token_span(parse, *m.span()) for m in _FOREIGN_DATE.finditer(parse.text))
        )
    for match in _DATE_IN_TEXT.finditer(parse.text):
        if (span := _find_token_span(parse, *match.span())) is None:
            continue
        is_quantity = token_types[span[0]] != "DATE" and parse.tags[parse.heads[span[0]]] == "NNS"
        if not (match["year"] and is_quantity):
            yield span


def _find_token_span(parse: Parse, start_offset: int, end_offset: int) -> tuple[int, int] | None:
    start, end = bisect_left(parse.starts, start_offset), bisect_left(parse.ends, end_offset) + 1
    is_aligned = start < end <= len(parse) and parse.get_offsets(start, end) == (start_offset, end_offset)
    return (start, end) if is_aligned else None


class DateIndex:
    """The dates among `names`, and their most frequent format for a day and for a month."""

    def __init__(self, names: Iterable[str]) -> None:
        names = [name for name in names if any(map(str.isdigit, name[:1] + name[-1:]))]
        # 04/03/1998 is read in the order that fits more of the names.
        counts = [sum(bool(_match_date(n, [form])) for n in names) for form in _NUMERIC_FORMS]
        forms = [form for form, count in zip(_NUMERIC_FORMS, counts, strict=True) if count == max(counts)]
        self._names: dict[Date, list[str]] = {}
        templates = Counter[tuple[bool, str]]()
        for name in names:
            if matched := _match_date(name, forms):
                date, match = matched
                self._names.setdefault(date, []).append(name)
                if match.re is not _FOREIGN_DATE:  # a template has only English month names
                    templates[bool(date.day), _make_template(match)] += 1
        self._templates = dict(key for key, _ in reversed(templates.most_common()))

    def find_names(self, text: str) -> list[str]:
        """Return the names that denote the same date as `text`."""
        date = parse_date(text)
        return self._names.get(date, []) if date else []

    def format_date(self, text: str) -> str:
        """Return `text` in the most frequent format, or unchanged if there is none.

        >>> DateIndex(["1987-06-05"]).format_date("March 4, 1998")
        '1998-03-04'
        """
        date = parse_date(text)
        if date is None or (template := self._templates.get(bool(date.day))) is None:
            return text
        suffixes = {} if 11 <= date.day <= 13 else {1: "st", 2: "nd", 3: "rd"}
        ordinal = f"{date.day}{suffixes.get(date.day % 10, 'th')}"
        return template.format(**date._asdict(), name=MONTH_NAMES[date.month - 1], ordinal=ordinal)


def parse_date(text: str) -> Date | None:
    """Return the day or month that `text` denotes, or None if it is no date or is ambiguous.

    >>> parse_date("4th of Mar. 1998"), parse_date("04/03/1998")
    (Date(year=1998, month=3, day=4), None)
    """
    matched = None if text.isdigit() else _match_date(text, _NUMERIC_FORMS)
    return matched[0] if matched else None


def _match_date(text: str, numeric_forms: list[re.Pattern[str]]) -> tuple[Date, re.Match[str]] | None:
    readings = {}
    for form in (_FOREIGN_DATE, *_DATE_FORMS, *numeric_forms):
        if match := form.fullmatch(text):
            name = match["month"].lower()
            month = (
                int(name)
                if name.isdigit()
                else _FOREIGN_MONTH_NUMBERS.get(name) or _MONTH_NUMBERS.get(name[:3], 0)
            )
            day = int((match.groupdict().get("day") or "0").rstrip(ascii_letters))
            if 1 <= month <= 12 and day <= 31:
                readings[Date(int(match["year"]), month, day)] = match
    return readings.popitem() if len(readings) == 1 else None


def _make_template(match: re.Match[str]) -> str:
    """Return the format string that reproduces the date in `match`."""
    values = {name: value for name, value in match.groupdict().items() if value}
    month, day = values["month"], values.get("day", "")
    is_padded = day.startswith("0") or (month.isdigit() and len(month) == 2 and len(day) != 1)
    fields = {
        "year": "{year}",
        "month": "{month:02}" if is_padded else "{month}",
        "day": "{day:02}" if is_padded else "{day}" if day.isdigit() else "{ordinal}",
    }
    if not month.isdigit():
        fields["month"] = "{name}" if month.title() in MONTH_NAMES else "{name:.3}" + "." * month.count(".")
    template = match.string
    for name in sorted(values, key=match.start, reverse=True):
        template = template[: match.start(name)] + fields[name] + template[match.end(name) :]
    return template
