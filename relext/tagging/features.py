"""The tagger's input: sparse features of words and tokens, and the candidate spans.

The feature strings are the vocabulary of stored taggers, so their format must not change.
"""

import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from relext.mentions.word_lists import FUNCTION_WORDS
from relext.parsing.document import Parse

MAX_SPAN_LENGTH = 7
STEM_LENGTH = 5  # words with a common prefix of this length count as forms of one word
_CHUNK_TOKEN_COUNT = 1000
_MAX_WORD_LENGTH = 40
_WORD_CACHE_SIZE = 100_000
_INNER_FUNCTION_WORDS = ("of", "the", "a")
_CLAUSE_PUNCTUATION = frozenset(".,;:()[]!?")
_REPETITION = re.compile(r"(.)\1+")


class Chunk(NamedTuple):
    """Consecutive sentences of a document: the context that the network sees."""

    parse: Parse
    tokens: range


class EncodedChunk(NamedTuple):
    """The arrays of a chunk, in which its first token has the index 0.

    `word_features` has the feature ids of each distinct word, and `word_indices` indexes it by token.
    Tokens with the same `group_indices` are equal but for case. `spans` are [start, end) rows.
    """

    word_features: list[np.ndarray]
    word_indices: np.ndarray
    group_indices: np.ndarray
    token_features: np.ndarray
    heads: np.ndarray
    spans: np.ndarray


def split_chunks(parse: Parse) -> Iterator[Chunk]:
    start = 0
    for sentence in parse.sentences:
        if sentence.stop - start >= _CHUNK_TOKEN_COUNT or sentence.stop == len(parse):
            yield Chunk(parse, range(start, sentence.stop))
            start = sentence.stop


def list_word_features(word: str) -> list[str]:
    """Return a word's identity, shape, length and character n-grams."""
    word = word[-_MAX_WORD_LENGTH:]
    shape = "".join("A" if c.isupper() else "a" if c.isalpha() else "0" if c.isdigit() else c for c in word)
    padded = f"<{word.lower()}>"
    ngrams = {padded[index : index + size] for size in (3, 4) for index in range(len(padded) - size + 1)}
    ngrams |= {padded, padded[:6], padded[-6:], padded[-7:]}
    return [f"shape {_REPETITION.sub(r'\1', shape)}", f"length {min(len(word), 12)}", *sorted(ngrams)]


def list_token_features(chunk: Chunk) -> list[tuple[str, ...]]:
    """Return each token's tag, dependency label, NER label, frequency in the chunk, and position."""
    parse, tokens = chunk
    words = parse.lowercase_words
    counts = Counter(words[tokens.start : tokens.stop])
    title = parse.sentences[parse.sentence_indices[tokens.start]]
    title_words = set(words[title.start : title.stop])
    return [
        (
            f"tag {parse.tags[token]}",
            f"dep {parse.deps[token]}",
            f"ner {parse.entity_labels[token]}",
            f"count {min(counts[words[token]], 6)} {words[token] in title_words}",
            f"position {token in title} {parse.is_sentence_start(token)} {_has_space_after(parse, token)}",
        )
        for token in tokens
    ]


class ChunkEncoder:
    """Maps features to their ids in `feature_ids`, and any other feature to 0."""

    def __init__(self, feature_ids: Mapping[str, int]) -> None:
        self._feature_ids = feature_ids
        self._encode_word = lru_cache(_WORD_CACHE_SIZE)(self._encode_features_of_word)
        self._encode_token = lru_cache(_WORD_CACHE_SIZE)(self._encode_features)

    def encode_chunk(self, chunk: Chunk) -> EncodedChunk:
        parse, tokens = chunk
        selection = slice(tokens.start, tokens.stop)
        word_ids: dict[str, int] = {}
        word_indices = np.array([word_ids.setdefault(word, len(word_ids)) for word in parse.words[selection]])
        group_ids: dict[str, int] = {}
        groups = np.array([group_ids.setdefault(word.lower(), len(group_ids)) for word in word_ids])
        return EncodedChunk(
            list(map(self._encode_word, word_ids)),
            word_indices,
            groups[word_indices],
            np.array(list(map(self._encode_token, list_token_features(chunk)))),
            (np.array(parse.heads[selection]) - tokens.start).clip(0, len(tokens) - 1),
            _list_spans(chunk),
        )

    def _encode_features(self, features: tuple[str, ...]) -> list[int]:
        return [self._feature_ids.get(feature, 0) for feature in features]

    def _encode_features_of_word(self, word: str) -> np.ndarray:
        return np.array([self._feature_ids.get(feature, 0) for feature in list_word_features(word)])


def _has_space_after(parse: Parse, token: int) -> bool:
    return token + 1 == len(parse) or parse.starts[token + 1] > parse.ends[token]


def _list_spans(chunk: Chunk) -> np.ndarray:
    """Return the spans within one clause that start and end with a content word, and are not a number."""
    parse, tokens = chunk
    spans = []
    starts: list[int] = []
    for token in tokens:
        word = parse.lowercase_words[token]
        if token and parse.sentence_indices[token] != parse.sentence_indices[token - 1]:
            starts = []
        if word in FUNCTION_WORDS:
            starts = starts if word in _INNER_FUNCTION_WORDS else []
        elif word in _CLAUSE_PUNCTUATION:
            starts = [] if _has_space_after(parse, token) else starts
        elif word.isalpha() or any(map(str.isalnum, word)):
            starts = [start for start in starts if token - start < MAX_SPAN_LENGTH]
            spans += [(start, token + 1) for start in starts]
            starts.append(token)
            if word.islower():
                spans.append((token, token + 1))
    return np.array(spans, int).reshape(-1, 2) - tokens.start
