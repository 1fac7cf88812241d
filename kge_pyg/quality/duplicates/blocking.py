"""Candidate pairs from blocking keys. Each name has a bounded number of keys, and each key of partners."""

from collections.abc import Iterator, Sequence
from zlib import crc32

import numpy as np

from kge_pyg.ops.ranges import expand_ranges

from .names import MAX_AFFIX_WORDS, Name, build_acronym

_WINDOW_SIZE, _WEAK_WINDOW_SIZE = 25, 3  # The partners of a name among those that follow it in a block.
_MAX_KEY_CHARACTERS, _MAX_KEY_WORDS = 120, 12
_HASH_BASE = 0x9E3779B97F4A7C15  # Odd, so it is invertible modulo 2**64.


def encode_characters(strings: Sequence[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the code point, the string index and the offset of each character of `strings`."""
    lengths = np.fromiter(map(len, strings), np.int64, len(strings))
    owners, offsets = expand_ranges(np.zeros_like(lengths), lengths)
    return np.frombuffer("".join(strings).encode("utf-32-le"), np.uint32).astype(np.uint64), owners, offsets


def find_name_candidates(names: list[Name]) -> np.ndarray:
    """Return the distinct pairs [n, 2] of indices, lower first, whose names may be variants of each other."""
    entities = np.arange(len(names))
    keys = [name.key for name in names]
    order = np.array(sorted(entities.tolist(), key=keys.__getitem__), np.int64)
    ranks = np.argsort(order)
    # A truncated name sorts next to its source.
    parts = [np.stack([order[:-1], order[1:]], axis=1)]
    # Numbers are never typos, so a series such as "employee 17" has no block.
    salts = np.array([crc32("".join(name.numbers).encode()) for name in names], np.uint64)
    reordered = np.flatnonzero([name.key != name.sorted_key for name in names])
    owners, hashes = _hash_deletions([*keys, *(names[index].sorted_key for index in reordered)])
    owners = np.append(entities, reordered)[owners]
    parts.append(_pair_within_blocks(owners, hashes ^ salts[owners], ranks, _WINDOW_SIZE))
    for list_keys, window_size in ((_list_whole_keys, _WINDOW_SIZE), (_list_initial_keys, _WEAK_WINDOW_SIZE)):
        rows = [(index, crc32(key.encode())) for index, name in enumerate(names) for key in list_keys(name)]
        owners, hashes = np.array(rows, np.int64).reshape(-1, 2).T
        parts.append(_pair_within_blocks(owners, hashes, ranks, window_size))
    holders: dict[str, list[int]] = {}
    for index, key in enumerate(keys):
        holders.setdefault(key, []).append(index)
    shortened = [
        (index, source)
        for index, name in enumerate(names)
        for key in _list_shortened_keys(name)
        for source in holders.get(key, [])[:_WINDOW_SIZE]
    ]
    pairs = np.sort(np.concatenate([*parts, np.array(shortened, np.int64).reshape(-1, 2)]), axis=1)
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    return np.stack(np.divmod(np.unique(pairs[:, 0] * len(names) + pairs[:, 1]), len(names)), axis=1)


def _list_whole_keys(name: Name) -> tuple[str, str]:
    return name.key or name.text, name.sorted_key or name.text


def _list_shortened_keys(name: Name) -> Iterator[str]:
    """Yield the keys of the names that this one extends or spells out."""
    words = name.words
    for count in range(1, min(MAX_AFFIX_WORDS + 1, len(words))):
        yield from ("".join(words[:-count]), "".join(words[count:]))
    if len(words) == 3:
        yield words[0] + words[2]
    if acronym := build_acronym(name):
        yield acronym


def _list_initial_keys(name: Name) -> Iterator[str]:
    """Yield keys that survive abbreviation: the initials with one whole word, or all words but one."""
    words = name.words
    if 1 < len(words) <= _MAX_KEY_WORDS:
        initials = "".join([word[0] for word in words] + name.numbers)
        yield f"{initials} {words[0]}"
        yield f"{initials} {words[-1]}"
        for index in range(len(words) if len(words) > 2 else 0):
            yield " ".join([initials, *words[:index], *words[index + 1 :]])


def _hash_deletions(keys: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return (key index, hash) for each key, and for each string that lacks one of its characters."""
    characters, owners, offsets = encode_characters([key[:_MAX_KEY_CHARACTERS] for key in keys])
    powers = np.array([pow(_HASH_BASE, index + 1, 2**64) for index in range(_MAX_KEY_CHARACTERS)], np.uint64)
    sums = np.append(np.uint64(0), (characters * powers[offsets]).cumsum())
    starts = np.arange(len(characters)) - offsets
    stops = starts + np.bincount(owners)[owners]
    suffixes = (sums[stops] - sums[1:]) * np.uint64(pow(_HASH_BASE, -1, 2**64))
    is_first = offsets == 0
    whole = (sums[stops] - sums[starts])[is_first]
    return np.append(owners, owners[is_first]), np.append(sums[:-1] - sums[starts] + suffixes, whole)


def _pair_within_blocks(
    owners: np.ndarray, hashes: np.ndarray, ranks: np.ndarray, window_size: int
) -> np.ndarray:
    """Pair each owner with the next `window_size` owners of its hash, in the order of `ranks`."""
    order = np.lexsort([ranks[owners], hashes])
    owners, hashes = owners[order], hashes[order]
    partner_counts = np.searchsorted(hashes, hashes, side="right") - np.arange(1, len(hashes) + 1)
    rows, partners = expand_ranges(np.arange(1, len(hashes) + 1), np.minimum(partner_counts, window_size))
    return np.stack([owners[rows], owners[partners]], axis=1)
