"""The atom index: integer keys for candidates, known facts and rules, with same-entity groups."""

import logging
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from kge_pyg.data.graph import KnowledgeGraph
from kge_pyg.data.readers.spellings import find_name_indices, index_names
from kge_pyg.data.triples import TRIPLE_ROLES, find_run_starts
from kge_pyg.data.vocabulary import Vocabulary, get_local_name
from kge_pyg.errors import InputError
from kge_pyg.files.table import normalize_header

from .ontology import RULE_KINDS, format_rules
from .same_entities import find_representatives, is_same_relation

logger = logging.getLogger(__name__)

TRIPLE_SCHEMA = pl.Schema(dict.fromkeys(TRIPLE_ROLES, pl.String))
_TYPE_WORDS = ("type", "instanceof", "isa", "a", "hastype", "generalizations")
_MERGE_THRESHOLD = 0.5  # A link merges two names if its confidence is greater.


@dataclass(frozen=True)
class AtomIndex:
    """Encodes each fact as one integer, its key. Classes are entities, and an entity's type is a fact.

    A stated key has the names that the input uses. A merged key has the representatives of their same-entity
    groups, and identifies an atom: one variable of the problem.

    Attributes:
        same_relations: The relations whose facts link two names of one entity.
        claim_keys: The stated key of each row of the candidates.
        known_keys, false_keys: The sorted stated keys of the facts that are fixed at 1 and at 0.
        rules: The ontology, with the indices of its names in `first_relation`, `first_entity` and so on.
        representatives: The lowest index in each entity's same-entity group.
        link_uncertainty: For a merged entity, 1 minus the confidence of its strongest link; otherwise 0.
    """

    entities: pl.Series
    relations: pl.Series
    type_relation: int
    same_relations: list[int]
    claim_keys: np.ndarray
    known_keys: np.ndarray
    false_keys: np.ndarray
    rules: pl.DataFrame
    representatives: np.ndarray
    link_uncertainty: np.ndarray

    @cached_property
    def has_groups(self) -> bool:
        return bool((self.representatives != np.arange(len(self.entities))).any())

    @cached_property
    def known_atoms(self) -> np.ndarray:
        return np.unique(self.merge_keys(self.known_keys))

    @cached_property
    def false_atoms(self) -> np.ndarray:
        """The sorted merged keys of the false facts. A known fact is never false."""
        return np.setdiff1d(self.merge_keys(self.false_keys), self.known_atoms)

    def encode_keys(self, head: np.ndarray, relation: np.ndarray | int, tail: np.ndarray) -> np.ndarray:
        return (head * len(self.relations) + relation) * len(self.entities) + tail

    def decode_keys(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        quotient, tail = np.divmod(keys, len(self.entities))
        head, relation = np.divmod(quotient, len(self.relations))
        return head, relation, tail

    def merge_keys(self, keys: np.ndarray) -> np.ndarray:
        """Replace the entities in `keys` by their representatives. Same-entity links keep their names."""
        if not self.has_groups:
            return keys
        head, relation, tail = self.decode_keys(keys)
        merged = self.encode_keys(self.representatives[head], relation, self.representatives[tail])
        return np.where(np.isin(relation, self.same_relations), keys, merged)

    def convert_to_frame(self, keys: np.ndarray) -> pl.DataFrame:
        head, relation, tail = self.decode_keys(keys)
        names = [self.entities.gather(head), self.relations.gather(relation), self.entities.gather(tail)]
        return pl.DataFrame(dict(zip(TRIPLE_ROLES, names, strict=True)))


def reduce_by_max(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct `keys` in ascending order, and the maximum of each one's `values`."""
    order = np.argsort(keys)
    starts = np.flatnonzero(find_run_starts(keys[order]))
    return keys[order[starts]], np.maximum.reduceat(values[order], starts) if len(keys) else values


def locate_keys(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return the index of each of `keys` in `sorted_keys`, or -1."""
    if not len(sorted_keys):
        return np.full(len(keys), -1)
    indices = np.searchsorted(sorted_keys, keys).clip(max=len(sorted_keys) - 1)
    return np.where(sorted_keys[indices] == keys, indices, -1)


def find_type_relation(requested: str | None, relations: pl.Series) -> str:
    """Return the relation that gives an entity's class: `requested`, or one with a conventional name."""
    names = relations.unique().sort().to_list()
    if requested is not None:
        return names[Vocabulary(names, kind="relation").index(requested)]
    names_by_word = {normalize_header(get_local_name(name)): name for name in names}
    return next((names_by_word[word] for word in _TYPE_WORDS if word in names_by_word), "type")


def list_known_facts(graph: KnowledgeGraph, type_relation: str) -> pl.DataFrame:
    """Return the facts of all splits by name. Entity types become facts of `type_relation`."""
    triples, entities = graph.get_all_triples(), graph.entities
    ids, relations = (pl.Series(names, dtype=pl.String) for names in (entities.ids, graph.relations.names))
    names = [ids.gather(triples[:, 0]), relations.gather(triples[:, 1]), ids.gather(triples[:, 2])]
    facts = pl.DataFrame(dict(zip(TRIPLE_ROLES, names, strict=True)))
    if entities.types is None or type_relation in graph.relations.names:
        return facts
    type_facts = [
        (entity_id, type_relation, type_name)
        for entity_id, name, main_type in zip(entities.ids, entities.names, entities.types, strict=True)
        for type_name in (main_type, *entities.further_types.get(name, ()))
        if type_name
    ]
    return pl.concat([facts, pl.DataFrame(type_facts, TRIPLE_SCHEMA, orient="row")])


def build_atom_index(
    claims: pl.DataFrame,
    known_facts: pl.DataFrame,
    false_facts: pl.DataFrame,
    rules: pl.DataFrame,
    type_relation: str,
) -> AtomIndex:
    """Index the names in three frames of triples and in `rules`. No entities are merged yet."""
    facts = pl.concat(frame.select(TRIPLE_ROLES) for frame in (claims, known_facts, false_facts))
    entities, entity_ids = index_names(pl.concat([facts["head"], facts["tail"]]))
    relations, relation_ids = index_names(pl.concat([facts["relation"], pl.Series([type_relation])]))
    stated_relation_count = len(relations)
    entities, rules = _index_rule_names(rules, "entity", entities)
    relations, rules = _index_rule_names(rules, "relation", relations)
    _report_unused_rules(rules, stated_relation_count)
    if len(entities) ** 2 * len(relations) >= 2**63:
        raise InputError(
            f"{len(entities):,} entities and {len(relations):,} relations exceed the range of a 64-bit key. "
            "Refine fewer relations at a time."
        )
    heads, tails = np.split(entity_ids.astype(np.int64), 2)
    keys = (heads * len(relations) + relation_ids[:-1]) * len(entities) + tails
    claim_keys, known_keys, false_keys = np.split(keys, np.cumsum([len(claims), len(known_facts)]))
    return AtomIndex(
        entities,
        relations,
        type_relation=int(relation_ids[-1]),
        same_relations=[relation for relation, name in enumerate(relations) if is_same_relation(name)],
        claim_keys=claim_keys,
        known_keys=np.unique(known_keys),
        false_keys=np.unique(false_keys),
        rules=rules,
        representatives=np.arange(len(entities)),
        link_uncertainty=np.zeros(len(entities)),
    )


def merge_same_entities(index: AtomIndex, claim_confidences: np.ndarray) -> AtomIndex:
    """Group the entities into the connected components of the same-entity facts and rules."""
    is_false = locate_keys(index.false_keys, index.claim_keys) >= 0
    head, relation, tail = index.decode_keys(np.concatenate([index.claim_keys, index.known_keys]))
    confidence = np.concatenate([np.where(is_false, 0, claim_confidences), np.ones(len(index.known_keys))])
    is_link = np.isin(relation, index.same_relations)
    declared = index.rules.filter(rule="same").select("first_entity", "second_entity", "confidence")
    first, second, confidence = (
        np.concatenate([stated[is_link], column.to_numpy()])
        for stated, column in zip((head, tail, confidence), declared, strict=True)
    )
    is_merging = (confidence > _MERGE_THRESHOLD) & (first != second)
    first, second, confidence = first[is_merging], second[is_merging], confidence[is_merging]

    linked, best_confidence = reduce_by_max(np.concatenate([first, second]), np.tile(confidence, 2))
    uncertainty = np.zeros(len(index.entities))
    uncertainty[linked] = 1 - best_confidence
    representatives = find_representatives(first, second, len(index.entities))
    return replace(index, representatives=representatives, link_uncertainty=uncertainty)


def _index_rule_names(rules: pl.DataFrame, space: str, names: pl.Series) -> tuple[pl.Series, pl.DataFrame]:
    """Add the columns `first_{space}` and `second_{space}`, where `space` is "entity" or "relation".

    A name that no fact has is appended to `names`, because a rule can derive facts with it.
    """
    argument_types = ("class", "entity", "either") if space == "entity" else ("relation", "either")
    arguments = {}
    for side in ("first", "second"):
        kinds = [name for name, kind in RULE_KINDS.items() if getattr(kind, side) in argument_types]
        arguments[side] = rules.select(pl.when(pl.col("rule").is_in(kinds)).then(side)).to_series()
    rule_names = pl.concat(arguments.values()).drop_nulls().unique().sort()
    indices = _match_names(rule_names, names)
    absent = np.flatnonzero(indices < 0)
    indices[absent] = len(names) + np.arange(len(absent))
    for side, column in arguments.items():
        indexed = column.replace_strict(rule_names, pl.Series(indices), default=None, return_dtype=pl.Int64)
        rules = rules.with_columns(indexed.cast(pl.Int64).alias(f"{side}_{space}"))
    return pl.concat([names, rule_names.gather(absent)]), rules


def _report_unused_rules(rules: pl.DataFrame, stated_relation_count: int) -> None:
    """Log the rules whose first relation is in no fact and no conclusion. It is probably misspelled."""
    is_bidirectional = pl.col("rule").is_in(["inverse", "equivalent relation"])
    reversed_rules = rules.filter(is_bidirectional, pl.col("second_relation") < stated_relation_count)
    concluded = pl.concat([rules["second_relation"], reversed_rules["first_relation"]]).drop_nulls()
    first = pl.col("first_relation")
    unused = rules.filter(
        first >= stated_relation_count, ~first.is_in(concluded.implode()), pl.col("rule") != "exclusive"
    )
    if len(unused):
        message = "%s rules are about a relation that no fact has, such as: %s."
        logger.info(message, f"{len(unused):,}", format_rules(unused)[0])


def _match_names(queries: pl.Series, names: pl.Series) -> np.ndarray:
    """Return each query's index in `names`, or -1. An IRI also matches the only name with its local name."""
    indices = find_name_indices(queries, names)
    unmatched = {int(row): queries[int(row)] for row in np.flatnonzero(indices < 0)}
    if not unmatched:
        return indices
    local_names = names.str.extract(r"([^/#:]*)$")
    indices_by_local_name = defaultdict(list)
    for index in local_names.is_in([get_local_name(query) for query in unmatched.values()]).arg_true():
        indices_by_local_name[local_names[index]].append(index)
    for row, query in unmatched.items():
        # Two different names in the same notation are different entities.
        matches = [
            index
            for index in indices_by_local_name[get_local_name(query)]
            if _get_notation(names[index]) != _get_notation(query)
        ]
        if len(matches) == 1:
            indices[row] = matches[0]
    return indices


def _get_notation(name: str) -> str:
    return "iri" if "://" in name else "prefixed" if ":" in name else "plain"
