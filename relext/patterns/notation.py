"""The string form of a pattern, which is also its column name, and its n-gram features."""

import re
from functools import lru_cache

from relext.mentions.mention import LITERAL_TYPES, Mention
from relext.mentions.word_lists import FUNCTION_WORDS

ELLIPSIS = "…"
COOCCURRENCE_PATTERN = f"X {ELLIPSIS} Y"

_SLOT = re.compile(r"\b[XY]\b")
_TYPED_SLOT = re.compile(r"\b([XY]) (\((?:date|amount)\))")
_WORD = re.compile(r"[^\s,;]+|[,;]")
_OPTIONAL_WORDS = {"a", "an", "the", "be", "is", "are", "was", "were"}
_STOP_WORDS = FUNCTION_WORDS | {"X", "Y", "Z", ",", ";", ELLIPSIS}


def format_slot(letter: str, mention: Mention) -> str:
    """Return the placeholder `letter`, with the type of a date or amount: `X was born in Y (date)`."""
    return f"{letter} ({mention.entity_type.lower()})" if mention.entity_type in LITERAL_TYPES else letter


@lru_cache(maxsize=200_000)
def mirror_pattern(pattern: str) -> str:
    """Swap the placeholders X and Y.

    >>> mirror_pattern("X buy stake in Y")
    'Y buy stake in X'
    """
    return _SLOT.sub(lambda match: "Y" if match[0] == "X" else "X", pattern)


@lru_cache(maxsize=200_000)
def orient_pattern(pattern: str) -> tuple[str, bool]:
    """Return the form of `pattern` in which X comes first, and whether it was mirrored."""
    first = _SLOT.search(pattern)
    return (mirror_pattern(pattern), True) if first and first[0] == "Y" else (pattern, False)


def normalize_pattern(pattern: str) -> str:
    """Return a lookup key that ignores case, articles, copulas and omitted placeholders.

    >>> normalize_pattern("X is historian at Y") == normalize_pattern("a historian at")
    True
    """
    words = [word for word in _WORD.findall(pattern) if word.lower() not in _OPTIONAL_WORDS]
    words = words if "X" in words or "Y" in words else ["X", *words, "Y"]
    return " ".join(word if word in ("X", "Y") else word.lower() for word in words)


@lru_cache(maxsize=200_000)
def list_pattern_ngrams(pattern: str) -> tuple[str, ...]:
    """Return the features of an oriented pattern: itself, and each content word's unigram and bigram.

    Each n-gram is prefixed with the number of placeholders before it. Function words have no unigram, so
    "die in" and "born in" share no feature.

    >>> list_pattern_ngrams("X buy stake in Y")
    ('X buy stake in Y', '1 buy', '1 buy stake', '1 stake', '1 stake in')
    """
    prefix, untyped = "", pattern
    if "(" in pattern:
        prefix = "".join(f"{letter}{slot_type} " for letter, slot_type in _TYPED_SLOT.findall(pattern))
        untyped = _TYPED_SLOT.sub(r"\1", pattern)
    prefix += f"{ELLIPSIS} " * (ELLIPSIS in pattern)
    words = _WORD.findall(untyped)
    ngrams, slot_count = [pattern], 0
    for word, next_word in zip(words, [*words[1:], ""], strict=False):
        slot_count += word in ("X", "Y")
        if word not in _STOP_WORDS:
            ngrams += [f"{prefix}{slot_count} {word}", f"{prefix}{slot_count} {word} {next_word}"]
    return tuple(ngrams)
