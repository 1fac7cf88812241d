"""Remove the typography of formatted documents: ligatures, footnote marks and hyphens at line ends."""

import re
import unicodedata
from functools import cached_property
from itertools import pairwise

from relext.languages.lexicon import is_known_word, rank_languages

SOFT_HYPHEN = "\xad"

_REPLACEMENTS = {
    **dict.fromkeys(map(ord, f"{SOFT_HYPHEN}\u200b\u2060\ufeff\0"), ""),
    **dict.fromkeys((0x2010, 0x2011), "-"),
    **{code: unicodedata.normalize("NFKC", chr(code)) for code in range(0xFB00, 0xFB07)},  # ligatures
}
_BRACKETED_MARK = re.compile(r"\[[^\[\]]{1,30}\]|[*†‡§]{1,3}")
_NUMERIC_MARK = re.compile(r"\d{1,3}(\s?[,–-]\s?\d{1,3})*,?")
# An exponent follows a number, a unit or an element symbol.
_WORD_END = re.compile(r"([^\W\d]{3}|[.,;:!?”’\"]|[^\W\d]\))$")
_LAST_FRAGMENT = re.compile(r"(?<![^\W\d_])[^\W\d_]*$")
_FIRST_FRAGMENT = re.compile(r"[^\W\d_]*")
_COMPOUND = re.compile(r"[^\W\d_]+(?:-[^\W\d_]+)*")
_UNSPACED_SCRIPT = re.compile(r"[\u3000-\u30ff\u3400-\u9fff\uff00-\uffef]{2}")
_CONJUNCTIONS = ("and", "or", "to", "und", "oder", "bzw")
_CLOSED_COMPOUND_LANGUAGES = ("da", "de", "fi", "nb", "nl", "sv")
_PREFIXES = ("co", "ex")
_MAX_FRAGMENT_LENGTH = 60
_LANGUAGE_SAMPLE_SIZE = 300  # words


def normalize_characters(text: str) -> str:
    """Remove invisible characters, and expand ligatures.

    >>> normalize_characters("\ufb01sh\\xadery")
    'fishery'
    """
    return text.translate(_REPLACEMENTS)


def is_footnote_mark(superscript: str, preceding_text: str) -> bool:
    """Whether the text `superscript` refers to a note, as opposed to an exponent or a charge."""
    mark = superscript.strip()
    return bool(
        _BRACKETED_MARK.fullmatch(mark)
        or (_NUMERIC_MARK.fullmatch(mark) and _WORD_END.search(preceding_text[-3:]))
    )


class LineJoiner:
    """Decides whether a hyphen at a line end is part of the word, by the document's words and a lexicon.

    Args:
        paragraphs: The lines of each paragraph of the document.
    """

    def __init__(self, paragraphs: list[list[str]]) -> None:
        self._words: dict[str, None] = {}
        self._compounds: set[tuple[str, str]] = set()
        self._breaks: list[tuple[str, str]] = []
        for lines in paragraphs:
            for previous, line in pairwise(["", *lines]):
                compounds = _COMPOUND.findall(normalize_characters(line).lower())
                # A fragment next to a line-end hyphen is no evidence of a word.
                start, stop = _has_final_hyphen(previous), len(compounds) - _has_final_hyphen(line)
                for compound in compounds[start:stop]:
                    self._words |= dict.fromkeys(parts := compound.split("-"))
                    self._compounds.update(pairwise(parts))
                if start:
                    self._breaks.append(_get_fragments(previous, line))

    def end_line(self, line: str, next_line: str) -> str:
        """Return `line` in the form that `next_line` is appended to: with a space, a hyphen or neither."""
        if not _has_final_hyphen(line):
            is_attached_dash = line[-1] in "–—/" and line[-2:-1].strip()
            return line if is_attached_dash or _UNSPACED_SCRIPT.match(line[-1] + next_line[0]) else f"{line} "
        left, right = _get_fragments(line, next_line)
        if line.endswith(SOFT_HYPHEN) or (left and right and self._is_one_word(left, right)):
            return line[:-1]
        return f"{line} " if right in _CONJUNCTIONS and next_line.startswith(f"{right} ") else line

    @cached_property
    def _language(self) -> str:
        return rank_languages(" ".join(list(self._words)[:_LANGUAGE_SAMPLE_SIZE]))[0][0]

    @cached_property
    def _is_hyphenated(self) -> bool:
        """Whether the document was set with automatic hyphenation: some line ends inside a word."""
        return any(
            right.islower() and (self._is_word(left + right) or not any(map(self._is_word, (left, right))))
            for left, right in self._breaks
            if left and not self._is_compound(left, right)
        )

    def _is_word(self, word: str) -> bool:
        forms = (word.lower(), word.capitalize())
        return forms[0] in self._words or any(is_known_word(form, self._language) for form in forms)

    def _is_compound(self, left: str, right: str) -> bool:
        """Whether the document has the hyphenated form, or else only the lexicon has any form of the word."""
        if (left.lower(), right.lower()) in self._compounds:
            return True
        is_listed = is_known_word(f"{left}-{right}".lower(), self._language) and len(right) > 2
        return is_listed and (left + right).lower() not in self._words

    def _is_one_word(self, left: str, right: str) -> bool:
        if self._is_compound(left, right):
            return False
        if (left + right).lower() in self._words or left in ("Mc", "Mac"):
            return True
        if (right[0].isupper() and not left.isupper()) or len(left) == 1 or not self._is_hyphenated:
            return False
        if self._is_word(left + right):
            return True
        if right in _CONJUNCTIONS or (left.isupper() and right.islower()):
            return False
        if self._language in _CLOSED_COMPOUND_LANGUAGES:
            return True
        if len(right) > 4 and right.endswith("ed") and self._is_word(right):  # "cisplatin-induced"
            return not self._is_word(left) and len(left) < 5
        if left.istitle():  # Many names consist of two words, as "Blackburn" does.
            return left.lower() not in self._words or not self._is_word(right) or len(right) < 4
        has_two_words = self._is_word(left) and self._is_word(right) and len(right) > 3
        return not (has_two_words and (len(left) > 2 or left in _PREFIXES))


def _has_final_hyphen(line: str) -> bool:
    return line.endswith(("-", "\u2010", SOFT_HYPHEN)) and (
        line[-2:-1].isalnum() or line[-2:-1] in (")", "]", "’")
    )


def _get_fragments(line: str, next_line: str) -> tuple[str, str]:
    """Return the letters before the final hyphen of `line`, and those at the start of `next_line`."""
    left = _LAST_FRAGMENT.search(normalize_characters(line[-_MAX_FRAGMENT_LENGTH:-1]))
    right = _FIRST_FRAGMENT.match(normalize_characters(next_line[:_MAX_FRAGMENT_LENGTH]))
    return left[0] if left else "", right[0] if right else ""
