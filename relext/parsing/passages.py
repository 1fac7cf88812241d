"""Split a text into cleaned passages for the parser, with the source offset of each character."""

import re
from collections.abc import Iterator
from typing import NamedTuple

MAX_PASSAGE_LENGTH = 10_000
# spaCy's tokenizer takes quadratic time in the length of a run of characters without white space.
MAX_RUN_LENGTH = 500
# Part of the parse cache's key. Increment it when a text gives other passages.
PASSAGE_FORMAT = 2
_MAX_CAPTION_RATIO = 0.85

# A blank line, a heading or a list item ends a sentence, with or without a full stop.
_PARAGRAPH_BREAK = re.compile(
    r"\n[^\S\n]*\n|^[^\S\n]{0,8}(?:[-*+>]|\d{1,2}\.(?= [A-Z]))[^\S\n]|^#{1,6} (.*)$", re.MULTILINE
)
_LONE_CARRIAGE_RETURN = re.compile(r"\r(?!\n)")
_MARKUP = (
    r"\*+|`+|(?<!\w)_+|(?<!_)_++(?!\w)|!?\[(?=[^\[\]\n]{0,200}\]\()|\]\([^()\s]{0,2000}\)|[\ufeff\u200b\xad]"
)
# "malaria[4]", "malaria.4 It" and "malaria⁴", but not "[3H]nicotine", "benzo[a]pyrene" or "km²".
_FOOTNOTE_MARK = (
    r"(?<=\S) ?(?:\[(?:\^?\d{1,3}(?: ?[,–-] ?\d{1,3}){0,20}|[a-z]"
    r"|(?:note|nb) \d{1,2}|[a-z]{4,13} needed|edit)\])"
    r"{1,20}(?![\w(\[]|-\w)|(?<=[a-z]{3}[.,])\d{1,3}(?:[,–-]\d{1,3}){0,20}(?=\s+[A-Z]|\s*$)"
    r"|(?:(?<=[^\W\d]{3})|(?<=[A-Z]{2}\d)|(?<=[.,;)]))[⁰¹²³⁴-⁹][⁰¹²³⁴-⁹,˒]{0,20}(?<!,)(?![\w⁺⁻])|(?<=\S)[†‡]"
)
_NOISE = re.compile(rf"(?P<space>[\s\x00]{{2,}}|[^\S ]|\x00)|{_FOOTNOTE_MARK}|{_MARKUP}")
_LINE_BEFORE_CAPITAL = re.compile(r"^[^\S\n]*+(\S.{0,150})\n(?=[^\S\n]*+([^\W\d_a-z]\S*)(.*))", re.MULTILINE)
_CAPTION_LABEL = re.compile(
    r"(?:Fig(?:ure|\.)|Table) \d+[.:]|(?:Photo|Image|Picture|Credit|Source)(?: credit)?(?::| by)"
)
_FINITE_VERB = re.compile(r"\b(?:is|are|was|were|has|have|had|(?<!, )[a-z]+ed)\b")
_LONG_RUN = re.compile(rf"(?<!\S)\S{{{MAX_RUN_LENGTH + 1},}}")
_SYMBOL_RUN = re.compile(r"[\W_]{20,}")


class Passage(NamedTuple):
    text: str
    offsets: list[int]


def normalize_line_ends(text: str) -> str:
    """Replace each lone carriage return with a line feed, which preserves offsets."""
    return _LONE_CARRIAGE_RETURN.sub("\n", text)


def split_passages(text: str) -> Iterator[Passage]:
    """Yield paragraphs of bounded length, with single spaces and without Markdown markup or footnote marks.

    >>> [passage.text for passage in split_passages("# News\\n**Acme** bought\\n[Beta](http://b.example).")]
    ['News', 'Acme bought Beta.']
    """
    text = normalize_line_ends(text)
    paragraphs = (part for span in _split_paragraphs(text) for part in _split_captions(text, *span))
    for start, paragraph_end in paragraphs:
        while start < paragraph_end:
            end = _find_passage_end(text, start, paragraph_end)
            cleaned_text, offsets = _clean_passage(text, start, end)
            for part in _split_long_runs(cleaned_text):
                if cleaned_text[part].strip():
                    yield Passage(cleaned_text[part], offsets[part])
            start = end


def _split_paragraphs(text: str) -> Iterator[tuple[int, int]]:
    start = 0
    for match in _PARAGRAPH_BREAK.finditer(text):
        yield start, match.start()
        if match[1]:
            yield match.span(1)
        start = match.end()
    yield start, len(text)


def _split_captions(text: str, start: int, end: int) -> Iterator[tuple[int, int]]:
    """Split a paragraph after each caption or heading that has its own line, but no full stop."""
    for match in _LINE_BEFORE_CAPITAL.finditer(text, start, end):
        line = match[1].rstrip()
        previous_text = text[max(match.start() - 3, start) : match.start()].rstrip()
        is_sentence_start = not previous_text or previous_text[-1] in '.!?"”'
        if is_sentence_start and _is_caption(line, match[2], len(match[2]) + len(match[3])):
            yield start, match.end()
            start = match.end()
    yield start, end


def _is_caption(line: str, next_word: str, next_line_length: int) -> bool:
    if _CAPTION_LABEL.match(line):
        return True
    last_word = line.split()[-1].strip("*_)")
    if not last_word[-1:].isalnum() or _FINITE_VERB.search(line):
        return False
    # Wrapping would not have broken a line that had room for the next word.
    ratio = (len(line) + 1 + len(next_word)) / next_line_length
    if last_word.islower():  # it may be a verb or a preposition
        return len(last_word) > 3 and ratio < _MAX_CAPTION_RATIO / 2
    return ratio < _MAX_CAPTION_RATIO


def _find_passage_end(text: str, start: int, paragraph_end: int) -> int:
    limit = start + MAX_PASSAGE_LENGTH
    if paragraph_end <= limit:
        return paragraph_end
    for boundary in (". ", ".\n", "\n", " "):
        index = text.rfind(boundary, start + MAX_PASSAGE_LENGTH // 2, limit)
        if index >= 0:
            return index + len(boundary)
    return limit


def _split_long_runs(text: str) -> Iterator[slice]:
    """Partition `text` so that no part has a run over `MAX_RUN_LENGTH`.

    Within such a run, a sequence of symbols is dropped like a horizontal rule, and the rest is chunked.
    """
    start = 0
    for run in _LONG_RUN.finditer(text):
        chunk_start = run.start()
        gaps = [match.span() for match in _SYMBOL_RUN.finditer(text, *run.span())]
        for gap_start, gap_end in [*gaps, (run.end(), None)]:
            for end in range(chunk_start + MAX_RUN_LENGTH, gap_start, MAX_RUN_LENGTH):
                yield slice(start, end)
                start = end
            if gap_end is not None:
                # The full stop of a preceding sentence stays with it.
                yield slice(start, gap_start + (text[gap_start] in ".?!"))
                start = chunk_start = gap_end
    yield slice(start, len(text))


def _clean_passage(text: str, start: int, end: int) -> Passage:
    segments: list[str] = []
    offsets: list[int] = []

    def append_segment(segment: str, offset: int) -> None:
        if not segments or segments[-1].endswith(" "):
            offset += len(segment) - len(segment := segment.lstrip(" "))
        if segment:
            segments.append(segment)
            offsets.extend(range(offset, offset + len(segment)))

    for match in _NOISE.finditer(text, start, end):
        append_segment(text[start : match.start()], start)
        if match["space"]:
            append_segment(" ", match.start())
        start = match.end()
    append_segment(text[start:end], start)
    return Passage("".join(segments), offsets)
