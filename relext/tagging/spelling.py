"""Keys that are equal for the variants of a name, and an index that links variants to known entities."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import combinations

from relext.mentions.gazetteer import Spelling, compute_match_key

type NameKey = tuple[str, ...]

_WORD = re.compile(r"[^\W_]+[+']*")
_POSSESSIVE = re.compile(r"['’]s\b")
_IGNORED_WORDS = ("of", "the", "in")
_MIN_STEMMED_LENGTH = 5
# British spellings, then plurals, then the adjective and agent forms of a noun. Results need not be words.
_STEM_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"[ao]e(?=\w\w)", "e"),
        (r"(?<=\w\w)our", "or"),
        (r"sulph", "sulf"),
        (r"(?<=\w\w[iy])s(?=e[ds]?$|ation|ing$)", "z"),
        (r"ies$", "y"),
        (r"(?<![isu])s$|(?<=ss|sh|ch)es$", ""),
        (r"(?<=[aeoy])(?:sis|se)$", "se"),
        (r"(?<=[st])i(?:ve|on)$", "i"),
        (r"(?<=\w{4})(?:icity|ic|ia|y)$", "y"),
    )
]
_MIN_MISSPELLED_LENGTH = 9
_MAX_SYNONYM_NAME_COUNT = 50
_MIN_SYNONYM_ENTITY_COUNT = 2
_MIN_CLASS_SIZE = 4


@lru_cache(maxsize=100_000)
def _stem_word(word: str) -> str:
    stem = compute_match_key(word)
    if len(stem) < _MIN_STEMMED_LENGTH:
        return stem
    for pattern, replacement in _STEM_RULES:
        stem = pattern.sub(replacement, stem)
    return stem


def compute_name_key(name: str) -> NameKey:
    """Return a key of a common-noun name that ignores inflection, British spelling and word order.

    >>> compute_name_key("Tumours of the liver") == compute_name_key("liver tumor")
    True
    """
    stems = [_stem_word(w) for w in _WORD.findall(_POSSESSIVE.sub("", name)) if w not in _IGNORED_WORDS]
    # The order matters around a number or a letter: "2-chloro-4-nitro" is not "4-chloro-2-nitro".
    is_ordered = sum(len(stem) < 3 or not stem.isalpha() for stem in stems) > 1
    return tuple(stems if is_ordered else sorted(stems))


class NameIndex:
    """Links a name by a number of hash lookups that is independent of the dictionary's size."""

    def __init__(self, spellings: Iterable[Spelling]) -> None:
        self._entities: dict[NameKey, set[str]] = defaultdict(set)
        keys_by_entity: dict[str, set[NameKey]] = defaultdict(set)
        for spelling in spellings:
            if not spelling.text.isupper():  # an acronym has no variants, and "AIDS" is not "aids"
                key = compute_name_key(spelling.text)
                self._entities[key].add(spelling.entity)
                keys_by_entity[spelling.entity].add(key)
        self._entity_counts = Counter(
            stem for keys in keys_by_entity.values() for stem in {stem for key in keys for stem in key}
        )
        self._alphabet = sorted({c for stem in self._entity_counts for c in stem if c.islower()})
        self._synonyms = self._find_synonyms(keys_by_entity.values())

    def find_entity(self, name: str) -> str | None:
        """Return the only entity that has `name` as a variant, with one typo, or with one synonym."""
        key = compute_name_key(name)
        entities = self._entities.get(key) or {
            entity for variant in self._generate_variants(key) for entity in self._entities.get(variant, ())
        }
        return next(iter(entities)) if len(entities) == 1 and not name.isupper() else None

    def is_class_noun(self, name: str) -> bool:
        """Whether `name` is one word of many known names, but is none itself: "syndrome", "acid"."""
        key = compute_name_key(name)
        return len(key) == 1 and key not in self._entities and self._entity_counts[key[0]] >= _MIN_CLASS_SIZE

    def _generate_variants(self, key: NameKey) -> Iterator[NameKey]:
        for index, stem in enumerate(key):
            synonyms = self._synonyms.get(stem, ()) if len(key) > 1 else ()
            for replacement in (*synonyms, *self._find_corrections(stem)):
                yield _replace_stem(key, index, replacement)

    def _find_corrections(self, stem: str) -> set[str]:
        """Return the known stems that differ by one inserted, deleted or transposed inner letter.

        A substituted letter or a prefix changes the meaning: "dysphagia" and "dysphasia", "methanol".
        """
        if stem in self._entity_counts or len(stem) < _MIN_MISSPELLED_LENGTH or not stem.isalpha():
            return set()
        edits = set()
        for index in range(2, len(stem) + 1):
            prefix, suffix = stem[:index], stem[index:]
            edits |= {prefix + suffix[1:], prefix + suffix[1:2] + suffix[:1] + suffix[2:]}
            edits |= {prefix + letter + suffix for letter in self._alphabet}
        return edits & self._entity_counts.keys()

    def _find_synonyms(self, key_sets: Iterable[set[NameKey]]) -> dict[str, list[str]]:
        """Return the words that replace each other in the names of several entities: renal and kidney."""
        counts = Counter[tuple[str, ...]]()
        for keys in key_sets:
            phrases = sorted(key for key in keys if len(key) > 1)[:_MAX_SYNONYM_NAME_COUNT]
            differences = (
                {*one} ^ {*other} for one, other in combinations(phrases, 2) if len(one) == len(other)
            )
            counts.update({tuple(sorted(stems)) for stems in differences if len(stems) == 2})
        synonyms = defaultdict(list)
        for (one, other), count in counts.items():
            if count >= _MIN_SYNONYM_ENTITY_COUNT and min(len(one), len(other)) > 3:
                synonyms[one].append(other)
                synonyms[other].append(one)
        return synonyms


def _replace_stem(key: NameKey, index: int, stem: str) -> NameKey:
    stems = [*key[:index], stem, *key[index + 1 :]]
    return tuple(sorted(stems) if list(key) == sorted(key) else stems)
