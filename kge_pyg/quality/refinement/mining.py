"""Mine an ontology from known facts. A rule's confidence is the fraction of its instances that hold."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl
from scipy import sparse
from scipy.sparse import csr_array

from kge_pyg.data.inputs import GraphSource, convert_to_graph
from kge_pyg.errors import InputError, format_option
from kge_pyg.files import is_path
from kge_pyg.memory import require_memory
from kge_pyg.ops.edge_type_counts import count_edge_types
from kge_pyg.options import accept_options
from kge_pyg.quality.cooccurrence import truncate_rows
from kge_pyg.quality.options import MiningOptions

from .atoms import build_atom_index, find_type_relation, list_known_facts, merge_same_entities
from .ontology import RULE_SCHEMA

_MIN_SUPPORT = 3
_PSEUDOCOUNT = 2  # Counterexamples added to every rule, so that few instances never give a confidence of 1.
_MIN_CONFIDENCE = {"implication": 0.05, "class": 0.5, "exclusion": 0.75}
_MAX_EXCLUSIVE_CLASSES = 1000  # The number of largest classes whose pairs are tested for exclusion.
_SAMPLE_SIZE = 1000  # Facts per relation that are used to count the instances of an exclusion.
_BYTES_PER_FACT, _BYTES_PER_SAMPLED_ROLE = 300, 50


@accept_options(MiningOptions)
def mine_rules(known: GraphSource, options: MiningOptions) -> pl.DataFrame:
    """Mine an ontology, or path rules, from the facts of all splits of a graph.

    >>> couples = [(f"p{n}", "spouse", f"p{n ^ 1}") for n in range(8)]
    >>> mine_rules(couples).filter(rule="symmetric").row(0)
    ('spouse', 'symmetric', None, 0.8, 8)

    Args:
        known: A path, a data frame, rows, a `KnowledgeGraph` or PyG data.

    Returns:
        The rules in descending order of confidence, with the columns first, rule, second, confidence and
        support. The confidence is `support / (instances + 2)`. With `paths`, the table is that of
        `Model.rules`, which `refine` does not read.
    """
    if options.paths:
        return _list_path_rules(known, options)
    graph = convert_to_graph(known, replace(options, holdout=0, target=None, type_facts=is_path(known)))
    type_relation = find_type_relation(options.type_relation, pl.Series(graph.relations.names))
    return mine_rules_from_facts(list_known_facts(graph, type_relation), type_relation)


def _list_path_rules(known: GraphSource, options: MiningOptions) -> pl.DataFrame:
    # These imports load Numba, which mining an ontology does not need.
    from kge_pyg.evidence.mining import choose_mining_budget, mine_path_rules
    from kge_pyg.evidence.typed_graph import build_typed_graph
    from kge_pyg.reranking.rule_text import build_path_rule_table

    if options.type_relation is not None:
        raise InputError(
            f"{format_option('type_relation')} has no effect with {format_option('paths', True)}."
        )
    graph = convert_to_graph(known, replace(options, holdout=0, target=None))
    triples, relations = graph.merged().splits["train"], graph.get_relation_ids(options.target)
    require_memory(_BYTES_PER_FACT * len(triples), "Mining rules", "Mine a subset of the relations.")
    typed_graph = build_typed_graph(triples, graph.num_entities, graph.num_relations)
    rules = mine_path_rules(typed_graph, choose_mining_budget(typed_graph), options.seed, relations)
    return build_path_rule_table(graph, rules)


def mine_rules_from_facts(facts: pl.DataFrame, type_relation: str) -> pl.DataFrame:
    """Mine the rules of a frame of triples, in time linear in its length."""
    _require_mining_memory(_BYTES_PER_FACT * len(facts))
    index = build_atom_index(facts.clear(), facts, facts.clear(), RULE_SCHEMA.to_frame(), type_relation)
    index = merge_same_entities(index, np.zeros(0))
    triples = np.stack(index.decode_keys(index.known_atoms), axis=1)
    entity_count, relation_count = len(index.entities), len(index.relations)
    is_type = triples[:, 1] == index.type_relation
    classes, class_ids = np.unique(triples[is_type, 2], return_inverse=True)
    memberships = _build_incidence(triples[is_type, 0], class_ids, (entity_count, len(classes)))
    triples = triples[~is_type & ~np.isin(triples[:, 1], index.same_relations)]
    counts = count_edge_types(triples, entity_count, relation_count)
    head_counts, tail_counts = counts[:, :relation_count], counts[:, relation_count:]
    roles = [head_counts.sign(), tail_counts.sign()]
    rules = pl.concat(
        [
            *_mine_relation_pairs(triples, roles, index.relations),
            _mine_functional_rules("functional", head_counts, index.relations),
            _mine_functional_rules("inverse functional", tail_counts, index.relations),
            *_mine_class_rules(memberships, roles, index.relations, index.entities.gather(classes)),
        ]
    )
    return rules.sort(-pl.col("confidence"), -pl.col("support"), "first", "rule", "second")


def _require_mining_memory(byte_count: int) -> None:
    advice = f"Mine a subset of the relations, or pass rules to refine with {format_option('ontology')}."
    require_memory(byte_count, "Mining rules", advice)


def _build_incidence(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, ...]) -> csr_array:
    return csr_array((np.ones(len(rows), dtype=np.int64), (rows, columns)), shape)


def _build_rules(
    kind: str, family: str, first: pl.Series, second: pl.Series | None, support: Any, instance_count: Any
) -> pl.DataFrame:
    """Return the rules of one kind that have the minimum support, and the minimum confidence of `family`."""
    confidence = np.round(support / (instance_count + _PSEUDOCOUNT), 4).clip(max=0.9999)
    rules = pl.DataFrame({"first": first}).with_columns(
        rule=pl.lit(kind),
        second=pl.lit(None, pl.String) if second is None else second,
        confidence=pl.Series(confidence, dtype=pl.Float64),
        support=pl.Series(support).cast(pl.Int64),
    )
    return rules.filter(pl.col("support") >= _MIN_SUPPORT, pl.col("confidence") >= _MIN_CONFIDENCE[family])


def _convert_reflexive_rules(rules: pl.DataFrame, unary_kind: str | None) -> pl.DataFrame:
    """Convert each rule with two equal arguments to `unary_kind`, or drop it if that is None."""
    is_reflexive = pl.col("first") == pl.col("second")
    return rules.with_columns(
        rule=pl.when(is_reflexive).then(pl.lit(unary_kind)).otherwise("rule"),
        second=pl.when(~is_reflexive).then("second"),
    ).drop_nulls("rule")


def _mine_relation_pairs(triples: np.ndarray, roles: list[csr_array], names: pl.Series) -> list[pl.DataFrame]:
    """Mine the implications and exclusions between two relations, in the same and the inverse direction."""
    head, relation, tail = triples.T
    fact_count, entity_count = len(triples), roles[0].shape[0]
    pair_keys = np.concatenate([head * entity_count + tail, tail * entity_count + head])
    pairs, pair_ids = np.unique(pair_keys, return_inverse=True)
    all_links = _build_incidence(pair_ids[:fact_count], relation, (len(pairs), len(names)))
    links = truncate_rows(all_links)
    is_truncated = all_links.sum(axis=0) > links.sum(axis=0)
    sizes = np.bincount(relation, minlength=len(names))

    order = np.random.default_rng(0).permutation(fact_count)
    ranks = pl.DataFrame({"relation": relation[order]}).select(pl.int_range(pl.len()).over("relation"))
    sample = order[ranks.to_series().to_numpy() < _SAMPLE_SIZE]
    sample_relations = _build_incidence(np.arange(len(sample)), relation[sample], (len(sample), len(names)))
    head_roles, tail_roles = map(truncate_rows, roles)
    role_counts = np.diff(head_roles.indptr) + np.diff(tail_roles.indptr)
    _require_mining_memory(_BYTES_PER_SAMPLED_ROLE * int(role_counts[triples[sample, ::2]].sum()))

    rules = []
    for is_inverse, implication, unary_implication, exclusion, unary_exclusion in (
        (False, "subrelation", None, "exclusive", None),
        (True, "implies inverse", "symmetric", "excludes inverse", "asymmetric"),
    ):
        # A self-loop is its own inverse, so it is no evidence about direction.
        rows = np.flatnonzero((head != tail) | (not is_inverse))
        premises = _build_incidence(pair_ids[is_inverse * fact_count + rows], relation[rows], links.shape)
        cooccurrences = (premises.T @ links).tocsr()
        support = cooccurrences.tocoo()
        first, second = names[support.row], names[support.col]
        mined = _build_rules(implication, "implication", first, second, support.data, sizes[support.row])
        rules.append(_convert_reflexive_rules(mined, unary_implication))

        # An instance of an exclusion is a fact whose entities both occur in the other relation too.
        heads, tails = (tail[sample], head[sample]) if is_inverse else (head[sample], tail[sample])
        instances = (sample_relations.T @ head_roles[heads].multiply(tail_roles[tails])).tocsr()
        instances -= instances.multiply((cooccurrences + cooccurrences.T) > 0)
        support = sparse.triu(instances.maximum(instances.T)).tocoo()
        # Two relations that were both truncated may co-occur although no co-occurrence was counted.
        counts = support.data * ~(is_truncated[support.row] & is_truncated[support.col])
        mined = _build_rules(exclusion, "exclusion", names[support.row], names[support.col], counts, counts)
        rules.append(_convert_reflexive_rules(mined, unary_exclusion))
    return rules


def _mine_functional_rules(kind: str, counts: csr_array, names: pl.Series) -> pl.DataFrame:
    """A fact supports the rule if it is its entity's only fact of the relation."""
    return _build_rules(kind, "exclusion", names, None, (counts == 1).sum(axis=0), counts.sum(axis=0))


def _mine_class_rules(
    memberships: csr_array, roles: list[csr_array], relations: pl.Series, classes: pl.Series
) -> list[pl.DataFrame]:
    """Mine domains, ranges, subclasses and exclusive classes."""
    is_typed = (memberships.sum(axis=1) > 0).astype(np.int64)
    sizes, main_memberships = memberships.sum(axis=0), truncate_rows(memberships)
    rules = []
    for kind, side_roles in zip(("domain", "range"), roles, strict=True):
        support = (side_roles.T @ main_memberships).tocoo()
        # An entity with no type is no counterexample, unless most of the relation's entities have none.
        counts = np.maximum(is_typed @ side_roles, side_roles.sum(axis=0) / 2)[support.row]
        rules.append(
            _build_rules(kind, "class", relations[support.row], classes[support.col], support.data, counts)
        )
    support = (memberships.T @ main_memberships).tocoo()
    first, second = classes[support.row], classes[support.col]
    mined = _build_rules("subclass", "class", first, second, support.data, sizes[support.row])
    rules.append(_convert_reflexive_rules(mined, None))

    # The support of two disjoint classes is their expected overlap if membership were independent.
    largest = np.argsort(-sizes, kind="stable")[:_MAX_EXCLUSIVE_CLASSES]
    is_disjoint = (memberships[:, largest].T @ memberships[:, largest]).toarray() == 0
    expected_overlap = np.outer(sizes[largest], sizes[largest]) / max(1, is_typed.sum())
    rows, columns = np.nonzero(np.triu(is_disjoint) & (expected_overlap >= _MIN_SUPPORT))
    counts = expected_overlap[rows, columns].round()
    first, second = classes[largest[rows]], classes[largest[columns]]
    return [*rules, _build_rules("exclusive", "class", first, second, counts, counts)]
