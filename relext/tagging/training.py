"""Decide whether a corpus needs a tagger, and train one on the dictionary's matches."""

from __future__ import annotations

import heapq
import logging
import random
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np

from kge_pyg.files import normalize_header
from relext.knowledge_base import KnowledgeBase
from relext.mentions.tokens import repair_tokens
from relext.parsing.document import Parse
from relext.tagging.entity_types import find_known_type, infer_role_types
from relext.tagging.features import (
    STEM_LENGTH,
    Chunk,
    ChunkEncoder,
    list_token_features,
    list_word_features,
    split_chunks,
)
from relext.tagging.tagger import Tagger

logger = logging.getLogger("relext")

_MAX_SAMPLE_TOKENS = 400_000
_DECISION_CHUNK_COUNT = 200
# NER and capitalization find the other names, so a tagger pays only for lowercase ones.
_MIN_LOWERCASE_SHARE = 0.2
_MIN_LOWERCASE_ENTITY_COUNT = 20
_MIN_ENTITIES_PER_TYPE = 10
_MIN_FEATURE_CHUNK_COUNT = 2
_MIN_GENERAL_STEM_COUNT = 8
_NOMINAL_POS = ("NOUN", "PROPN", "ADJ", "X")


class _Match(NamedTuple):
    start: int
    end: int
    entity: str
    is_lowercase: bool


def add_tagger(
    parses: Iterable[Parse], knowledge_base: KnowledgeBase, seed: int, relation_types: Collection[str] = ()
) -> KnowledgeBase:
    """Return `knowledge_base` with a tagger, or unchanged if NER and capitalization find its names.

    `relation_types` are the head and tail types of the relations without facts, or "" for any type.
    """
    documents = _sample_documents(parses, seed)
    first_chunks = list(islice(chain.from_iterable(map(split_chunks, documents)), _DECISION_CHUNK_COUNT))
    first_matches = chain.from_iterable(_find_matches(first_chunks, knowledge_base))
    is_lowercase = _find_lowercase_entities(first_matches)
    if sum(is_lowercase.values()) <= _MIN_LOWERCASE_SHARE * len(is_lowercase):
        return knowledge_base

    chunks = [c for parse in documents for c in split_chunks(repair_tokens(parse, knowledge_base.gazetteer))]
    matches = _find_matches(chunks, knowledge_base)
    is_lowercase = _find_lowercase_entities(chain.from_iterable(matches))
    role_types = infer_role_types(knowledge_base, is_lowercase)
    entity_types = {entity: find_known_type(entity, knowledge_base, role_types) for entity in is_lowercase}
    type_by_key = {normalize_header(name): name for name in sorted(set(entity_types.values()))}
    joined_types = {type_by_key.get(normalize_header(name), name) for name in relation_types}
    joined_types |= {entity_types[entity] for entity in entity_types if entity in knowledge_base.adjacency}
    counts = Counter(entity_types.values())
    lowercase_counts = Counter(entity_types[entity] for entity in entity_types if is_lowercase[entity])
    eligible_types = joined_types if joined_types and "" not in joined_types else counts.keys()
    types = sorted(name for name in eligible_types if counts[name] >= _MIN_ENTITIES_PER_TYPE)
    types = [name for name in types if name] or types
    # An entity without a type is a name of any of the types.
    if not types or sum(lowercase_counts[name] for name in {*types, ""}) < _MIN_LOWERCASE_ENTITY_COUNT:
        return knowledge_base

    from relext.tagging.fitting import ANY_TYPE, TrainingChunk, fit_network  # imports torch

    labels = {"": ANY_TYPE} | {name: index for index, name in enumerate(types, start=1)}
    features = _build_vocabulary(chunks)
    encoder = ChunkEncoder({feature: index for index, feature in enumerate(features)})
    training_chunks = [
        TrainingChunk(
            encoder.encode_chunk(chunk),
            chunk.parse.lowercase_words[chunk.tokens.start : chunk.tokens.stop],
            {(m.start, m.end): labels.get(entity_types[m.entity], 0) for m in chunk_matches},
        )
        for chunk, chunk_matches in zip(chunks, matches, strict=True)
    ]
    weights = fit_network(training_chunks, np.array(list(features.values())), len(types), seed)
    if weights is None:
        logger.info("The known names are too few or too diverse to learn the names that they lack.")
        return knowledge_base
    common_noun_types = [name for name in types if 2 * lowercase_counts[name] > counts[name]]
    # A role without a match, such as one of dates, is filled by other mentions.
    is_exhaustive = (
        bool(joined_types)
        and joined_types <= set(common_noun_types) - {""}
        and all(side + role[1:] in role_types for role in role_types for side in "<>")
    )
    logger.info("Learned to find new names from %s known entities.", f"{len(entity_types):,}")
    tagger = Tagger(weights, list(features), types, common_noun_types, role_types, is_exhaustive)
    return replace(knowledge_base, tagger=tagger)


def _sample_documents(parses: Iterable[Parse], seed: int) -> list[Parse]:
    """Return a uniform sample of about `_MAX_SAMPLE_TOKENS` tokens, in random order."""
    rng = random.Random(seed)
    heap: list[tuple[float, int, Parse]] = []
    token_count = 0
    for index, parse in enumerate(parses):
        heapq.heappush(heap, (rng.random(), index, parse))
        token_count += len(parse)
        while token_count - len(heap[0][2]) >= _MAX_SAMPLE_TOKENS:
            token_count -= len(heapq.heappop(heap)[2])
    return [parse for _, _, parse in sorted(heap)]


def _find_matches(chunks: list[Chunk], knowledge_base: KnowledgeBase) -> list[list[_Match]]:
    """Return the longest dictionary matches of each chunk, with token indices relative to it."""
    matches_by_start: dict[int, dict[int, _Match]] = {}
    for parse in {id(chunk.parse): chunk.parse for chunk in chunks}.values():
        by_start = matches_by_start[id(parse)] = {}
        is_covered = [False] * len(parse)
        found = knowledge_base.gazetteer.find_matches(parse)
        for start, end, spellings in sorted(found, key=lambda match: match[0] - match[1]):
            if not any(is_covered[start:end]):
                is_covered[start:end] = [True] * (end - start)
                entity = min(spellings, key=lambda spelling: spelling.is_alias).entity
                by_start[start] = _Match(start, end, entity, parse.get_surface(start, end).islower())
    return [
        [
            match._replace(start=match.start - tokens.start, end=match.end - tokens.start)
            for match in filter(None, map(matches_by_start[id(parse)].get, tokens))
        ]
        for parse, tokens in chunks
    ]


def _find_lowercase_entities(matches: Iterable[_Match]) -> dict[str, bool]:
    """Return for each matched entity whether one of its mentions is in lowercase."""
    is_lowercase: dict[str, bool] = {}
    for match in matches:
        is_lowercase[match.entity] = match.is_lowercase or is_lowercase.get(match.entity, False)
    return is_lowercase


def _build_vocabulary(chunks: list[Chunk]) -> dict[str, bool]:
    """Return the frequent features, and whether each is general. The first stands for all rare features."""
    word_counts, nominal_counts, counts = Counter[str](), Counter[str](), Counter[str]()
    for chunk in chunks:
        parse, tokens = chunk
        word_counts.update({parse.words[token] for token in tokens})
        nominal_counts.update({parse.words[token] for token in tokens if parse.pos[token] in _NOMINAL_POS})
        counts.update(chain.from_iterable(set(list_token_features(chunk))))
    general_features = set(counts)
    stems: dict[str, set[str]] = defaultdict(set)
    for word, count in word_counts.items():
        features = list_word_features(word)
        counts.update(features * min(count, _MIN_FEATURE_CHUNK_COUNT))
        for feature in features:
            stems[feature].add(word.lower()[:STEM_LENGTH])
        if count >= _MIN_GENERAL_STEM_COUNT and 2 * nominal_counts[word] < count:  # a context word
            general_features.add(f"<{word.lower()}>")
    general_features |= {feature for feature in stems if len(stems[feature]) >= _MIN_GENERAL_STEM_COUNT}
    frequent = sorted(feature for feature, count in counts.items() if count >= _MIN_FEATURE_CHUNK_COUNT)
    return {feature: feature in general_features for feature in ["", *frequent]}
