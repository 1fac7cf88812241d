"""Encode an English sentence as one character for each word or mention, to match it with regular expressions.

This shallow grammar uses word order and closed word classes, which stay right where the parse is wrong.

| M | a mention      | D | determiner       | J | adjective or number  | N | noun | n | plural noun or verb |
| V | verb           | G | gerund           | B | a form of "be"       | A | other auxiliary | R | adverb |
| P | preposition    | O | "of"             | & | and                  | / | or, nor |
| W | relative word  | S | subordinator     | ' | possessive           | . | clause end | x | other |
"""

from bisect import bisect_left
from collections.abc import Collection
from functools import lru_cache

from relext.mentions.mention import Mention
from relext.mentions.word_lists import make_word_set
from relext.parsing.document import Parse

_CLOSED_CLASSES = {
    word: code
    for code, words in {
        "D": "a an the this these those both either neither his her its their our",
        "B": "am is are was were be been being",
        "A": "has have had do does did can ca cannot could may might must shall should will wo would",
        "R": "not n't n’t never also no longer",
        "O": "of",
        "&": "and /",
        "/": "or nor",
        "W": "which who",
        "S": "that because although though while whereas when whether if unless but",
        "'": "'s ’s",
        ",": ",",
        "-": "- ‐",
        ".": ". ; : ? !",
    }.items()
    for word in make_word_set(words)
}
_CODES_BY_TAG = {"IN": "P", "TO": "P", "RP": "P", "DT": "D", "CD": "J", "VBG": "G", "NNS": "n"}
_CODES_BY_TAG_PREFIX = {"VB": "V", "NN": "N", "JJ": "J", "RB": "R"}
_MAX_PARENTHESIS_LENGTH = 30
# The bounds keep matching linear in the length of a sentence.
MAX_LIST_LENGTH = 30
MODIFIERS = r"D?(?:M['-]|-?[JN]|(?<=-)[VG]){0,6}"
NAME_PHRASE = rf"{MODIFIERS}M"


class SentenceShape:
    """`codes[i]` is the class of the unit that starts at `tokens[i]`. Parentheses are left out.

    `mention_indices` maps a unit with the code M to its index in `mentions`, and in `roles`, which has the
    roles of its entity in the knowledge base.
    """

    def __init__(
        self, parse: Parse, sentence: range, mentions: list[Mention], roles: list[Collection[str]]
    ) -> None:
        self.parse, self.mentions, self.roles = parse, mentions, roles
        self.tokens: list[int] = []
        self.mention_indices: dict[int, int] = {}
        self._mention_starts = [mention.start for mention in mentions]
        index_by_start = {start: index for index, start in enumerate(self._mention_starts)}
        codes: list[str] = []
        words, tags, end = parse.lowercase_words, parse.tags, 0
        for token in sentence:
            if token < end:
                continue
            word = words[token]
            if word == "(" and ")" in (following := words[token : token + _MAX_PARENTHESIS_LENGTH]):
                end = token + following.index(")") + 1
            elif token in index_by_start and tags[token] != "PRP$":
                self.mention_indices[len(codes)] = index_by_start[token]
                end = mentions[index_by_start[token]].end
                codes.append("M")
                self.tokens.append(token)
            elif word not in '"“”':
                codes.append(_classify_word(word, tags[token]))
                self.tokens.append(token)
        self.codes = "".join(codes)
        self.tokens.append(max(sentence.stop, end))

    def get_word(self, unit: int) -> str:
        return self.parse.lowercase_words[self.tokens[unit]]

    def list_head_units(self, start: int, end: int) -> list[int]:
        """Return the mentions among the units [`start`, `end`), except possessors and modifiers."""
        codes = self.codes
        return [u for u in range(start, end) if codes[u] == "M" and codes[u + 1 : u + 2] not in ("'", "-")]

    def list_heads(self, start: int, end: int) -> list[int]:
        """Return `list_head_units` as mention indices."""
        return [self.mention_indices[unit] for unit in self.list_head_units(start, end)]

    def list_mentions(self, start: int, end: int) -> range:
        """Return the indices of all mentions of the units [`start`, `end`), also those in parentheses."""
        first, last = (bisect_left(self._mention_starts, self.tokens[unit]) for unit in (start, end))
        return range(first, last)


@lru_cache(maxsize=100_000)
def _classify_word(word: str, tag: str) -> str:
    if word in _CLOSED_CLASSES:
        return _CLOSED_CLASSES[word]
    code = _CODES_BY_TAG.get(tag) or _CODES_BY_TAG_PREFIX.get(tag[:2], "x")
    # Between rare names, the tagger often takes a verb for a noun or an adjective.
    if code in "NJRx" and word.isalpha() and len(word) > 3:
        if word.endswith("ed") and not word.endswith("eed"):
            return "V"
        if word.endswith("s") and not word.endswith(("ss", "us", "is", "ys")):
            return "n"
    return code
