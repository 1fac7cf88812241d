"""The evidence on a document's tokens that the rules for name boundaries share."""

from collections.abc import Collection

from relext.mentions.mention import AMOUNT, DATE, Span
from relext.mentions.word_lists import (
    FUNCTION_WORDS,
    HEAD_NOUNS,
    MONTHS,
    NUMBERED_NOUNS,
    WEEKDAYS,
    make_word_set,
)
from relext.parsing.document import Parse

NUMERIC_TYPES = frozenset({"CARDINAL", "ORDINAL", "TIME", DATE, AMOUNT})
NATIONALITY = "NORP"
MAX_NAME_LENGTH = 16
_HEADLINE_VERBS = make_word_set(
    """Acquire Acquired Acquires Appoints Beats Bought Buy Buys Causes Hires Inhibits Joins Launches Leaves
    Marries Meets Names Opens Prevents Sell Sells Signs Sues Treats Visits Wins"""
)
_SENTENCE_ADVERBS = make_word_set("born earlier however instead later meanwhile soon today yesterday")


class NameContext:
    """`types` has each token's NER label, and `name_words` the tokens that can be a word of a proper name.

    `reserved_tokens` belong to a date or a citation, and so to no name.
    """

    def __init__(
        self, parse: Parse, types: list[str], known_spans: Collection[Span], reserved_tokens: set[int]
    ) -> None:
        self.parse, self.types, self.known_spans = parse, types, known_spans
        self.reserved_tokens = reserved_tokens
        self._ner_ends = {token: end for start, end, _ in parse.entities for token in range(start, end)}
        self._known_ends = dict(sorted(known_spans))
        tokens = [
            t
            for t, (a, b) in enumerate(zip(parse.words, parse.lowercase_words, strict=True))
            if a != b or types[t]
        ]
        self._proper_nouns = {parse.words[t] for t in tokens if parse.pos[t] == "PROPN"}
        self.name_words = set(filter(self._is_name_word, tokens)) - reserved_tokens

    def get_word(self, token: int) -> str:
        """Return the lowercase word without the full stop of an abbreviation, or "" outside the document."""
        words = self.parse.lowercase_words
        return words[token].removesuffix(".") if 0 <= token < len(words) else ""

    def get_tag(self, token: int) -> str:
        return self.parse.tags[token] if token < len(self.parse) else ""

    def get_known_end(self, start: int) -> int:
        """Return the end of the longest known name from `start`, or `start` if there is none."""
        return self._known_ends.get(start, start)

    def find_run_end(self, token: int) -> int:
        """Return the end of the consecutive name words from `token`."""
        limit = token + MAX_NAME_LENGTH
        while token < limit and token in self.name_words:
            token += 1
        return token

    def is_attached(self, token: int) -> bool:
        """Whether no space precedes `token`."""
        return self.parse.ends[token - 1] == self.parse.starts[token]

    def share_ner_span(self, first: int, last: int) -> bool:
        return last < self._ner_ends.get(first, 0)

    def has_head_noun(self, start: int, end: int) -> bool:
        return not HEAD_NOUNS.isdisjoint(self.parse.lowercase_words[start:end])

    def _is_name_word(self, token: int) -> bool:
        parse, entity_type = self.parse, self.types[token]
        word, lowercase_word = parse.words[token], parse.lowercase_words[token]
        is_named = bool(entity_type) and entity_type not in NUMERIC_TYPES
        if word == lowercase_word:  # a symbol such as p53, or a script without case
            is_common_word = word.isalpha() and word.islower()
            return is_named and not is_common_word and word.isalnum() and not word.isdigit()
        if entity_type == AMOUNT:
            return False
        if entity_type in NUMERIC_TYPES and (lowercase_word in MONTHS or lowercase_word in WEEKDAYS):
            return False
        if not word[0].isupper():  # "eBay", but not "pH"
            return is_named or (word[0].isalnum() and len(word) > 3)
        if word in _HEADLINE_VERBS and self._is_in_headline(token):
            return False
        is_proper_noun = is_named or parse.pos[token] == "PROPN"
        if parse.language == "de":  # German capitalizes every noun
            return is_proper_noun and parse.pos[token] != "DET"
        if word.isalpha() and word.istitle() and parse.is_sentence_start(token):
            is_proper_noun |= word in self._proper_nouns or lowercase_word in NUMBERED_NOUNS
            return is_proper_noun and not self._is_adverbial(token)
        return True

    def _is_in_headline(self, token: int) -> bool:
        """Whether `token` is inside a sentence in title case, such as "Acme Buys Beta"."""
        sentence = self.parse.sentences[self.parse.sentence_indices[token]]
        words = self.parse.words[sentence.start : min(sentence.stop, sentence.start + 2 * MAX_NAME_LENGTH)]
        return token > sentence.start and not any(
            word.islower() and word not in FUNCTION_WORDS for word in words
        )

    def _is_adverbial(self, token: int) -> bool:
        """Whether a sentence-initial word only precedes a name, as in "Yesterday Acme"."""
        parse, word = self.parse, self.parse.lowercase_words[token]
        is_followed_by_name = token + 1 < len(parse) and parse.words[token + 1][0].isupper()
        is_derived = word.endswith(("ly", "ed", "ing")) and parse.tags[token] in ("RB", "VBN", "VBG")
        return is_followed_by_name and (is_derived or word in _SENTENCE_ADVERBS or parse.tags[token] == "IN")
