"""Ground the rules by which facts cannot all be true. Instances that cannot be violated are omitted.

A conflict between facts that use two names of one entity depends on the link between the names. Its hinge
has the link's uncertainty as slack, and at most the weight `same`.
"""

import numpy as np
import polars as pl
from scipy import sparse

from .atoms import AtomIndex
from .solver import Hinges, concatenate_hinges
from .weights import Weights

_MAX_PAIRWISE_FACTS = 64  # An entity pair with more facts is joined through the rules, not with itself.


def ground_exclusions(
    index: AtomIndex, weights: Weights, stated_keys: np.ndarray, upper_bounds: np.ndarray
) -> Hinges:
    """Return the exclusion hinges over atoms, given each atom's stated key and maximum truth value."""
    rules = index.rules.with_row_index("rule_index").filter(pl.col("confidence") > 0)
    rules = rules.with_columns(weight=weights.compute_exclusion_weight(rules["confidence"].to_numpy()))
    head, relation, tail = index.decode_keys(index.merge_keys(stated_keys))
    head_name, _, tail_name = index.decode_keys(stated_keys)
    columns = {"head": head, "tail": tail, "head_name": head_name, "tail_name": tail_name}
    facts = pl.DataFrame(columns | {"predicate": relation, "bound": upper_bounds}).with_row_index("atom")
    uncertainty = pl.lit(pl.Series(index.link_uncertainty))
    representatives = pl.lit(pl.Series(index.representatives))

    def select_rules(*kinds: str) -> pl.DataFrame:
        return rules.filter(pl.col("rule").is_in(kinds))

    def build_hinges(instances: pl.DataFrame, atom_columns: list[str], *name_pairs: list[str]) -> Hinges:
        """Bound the sum of `atom_columns`, given the pairs of names that each instance equates."""
        is_linked = [pl.col(first) != pl.col(second) for first, second in name_pairs]
        slack = pl.sum_horizontal(
            differs * pl.max_horizontal(map(uncertainty.gather, names))
            for differs, names in zip(is_linked, name_pairs, strict=True)
        )
        instances = instances.with_columns(slack=slack, is_linked=pl.any_horizontal(is_linked))
        terms = [(instances[column].to_numpy(), 1.0) for column in atom_columns]
        return Hinges.from_terms(terms, len(facts), *_get_parameters(instances, len(terms) - 1, weights))

    relations = {
        "first": pl.col("first_relation"),
        "second": pl.coalesce("second_relation", "first_relation"),
    }
    classes = {side: representatives.gather(f"{side}_entity") for side in ("first", "second")}
    # A type fact is a unary predicate of its head.
    types = facts.filter(predicate=index.type_relation).with_columns(predicate="tail", tail=0, tail_name=0)
    types = types.cast(facts.schema)
    inverted = facts.with_columns(head="tail", tail="head", head_name="tail_name", tail_name="head_name")
    conflicts = [
        _find_conflicts(facts, facts, select_rules("exclusive").with_columns(**relations)),
        _find_conflicts(types, types, select_rules("exclusive").with_columns(**classes)),
        _find_conflicts(
            facts, inverted, select_rules("excludes inverse", "asymmetric").with_columns(**relations)
        ),
    ]
    loops = facts.filter(pl.col("head") == pl.col("tail")).join(
        select_rules("irreflexive"), left_on="predicate", right_on="first_relation", maintain_order="left"
    )
    return concatenate_hinges(
        [
            build_hinges(
                pl.concat(conflicts).sort("atom", "other_atom", "rule_index"),
                ["atom", "other_atom"],
                ["head_name", "head_name_right"],
                ["tail_name", "tail_name_right"],
            ),
            build_hinges(loops, ["atom"], ["head_name", "tail_name"]),
            _ground_functional_rules(facts, "head", select_rules("functional"), uncertainty, weights),
            _ground_functional_rules(facts, "tail", select_rules("inverse functional"), uncertainty, weights),
        ]
    )


def _find_conflicts(facts: pl.DataFrame, others: pl.DataFrame, rules: pl.DataFrame) -> pl.DataFrame:
    """Join `facts` with the `others` of the same head and tail whose predicate a rule excludes."""
    rules = rules.select("rule_index", "weight", "first", "second").drop_nulls()
    rules = pl.concat([rules, rules.with_columns(first="second", second="first")])
    rules = rules.sort("weight", "rule_index").unique(["first", "second"], keep="last")
    has_rule = pl.col("predicate").is_in(rules["first"].implode())
    # If two truth values sum to more than 1, one of them is greater than 0.5.
    facts = facts.filter(has_rule, pl.col("bound") > 0.5).rename({"predicate": "first"})
    others = others.filter(has_rule).rename({"predicate": "second"})
    others = others.with_columns(pair_size=pl.len().over("head", "tail"))
    is_large_pair = pl.col("pair_size") > _MAX_PAIRWISE_FACTS
    can_violate = pl.col("bound") + pl.col("bound_right") > 1
    by_pair = facts.join(others.filter(~is_large_pair), on=["head", "tail"]).filter(can_violate)
    by_rule = facts.join(others.filter(is_large_pair).join(rules, on="second"), on=["head", "tail", "first"])
    conflicts = [by_pair.join(rules, on=["first", "second"]), by_rule.filter(can_violate)]
    atoms = ("atom", "atom_right")
    return (
        pl.concat(conflicts, how="diagonal")
        .with_columns(atom=pl.min_horizontal(atoms), other_atom=pl.max_horizontal(atoms))
        .unique(["atom", "other_atom"])
    )


def _ground_functional_rules(
    facts: pl.DataFrame, side: str, rules: pl.DataFrame, uncertainty: pl.Expr, weights: Weights
) -> Hinges:
    """Bound the sum of an entity's values by 1, with one hinge for any number of values."""
    group, name = ["rule_index", side], f"{side}_name"
    members = facts.join(rules.select("rule_index", "weight", predicate="first_relation"), on="predicate")
    groups = (
        members.group_by(group)
        .agg(
            pl.col("atom").sort(),
            pl.col("weight").first(),
            pl.col("bound").sum(),
            is_linked=pl.col(name).min() != pl.col(name).max(),
        )
        .filter(pl.col("bound") > 1)
    )
    # Each name but one adds the uncertainty as slack, or the sum of its own values if that is smaller.
    slacks = (
        members.join(groups.filter("is_linked"), on=group, how="semi")
        .sort("atom")
        .group_by(*group, name, maintain_order=True)
        .agg(pl.col("bound").sum())
        .with_columns(uncertainty=uncertainty.gather(name))
        .with_columns(slack=pl.min_horizontal("bound", pl.col("uncertainty").max().over(group)))
        .group_by(group)
        .agg(pl.col("slack").sum() - pl.col("slack").max())
    )
    groups = groups.join(slacks, on=group, how="left").with_columns(pl.col("slack").fill_null(0)).sort(group)
    indptr = np.concatenate([[0], groups["atom"].list.len().to_numpy().cumsum()]).astype(np.int32)
    atoms = groups["atom"].explode().drop_nulls().to_numpy().astype(np.int32)
    matrix = sparse.csr_array((np.ones(len(atoms)), atoms, indptr), (len(groups), len(facts)))
    return Hinges(matrix, *_get_parameters(groups, 1, weights))


def _get_parameters(
    instances: pl.DataFrame, max_sum: int, weights: Weights
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the offset, weight and rule of hinges that bound a sum by `max_sum` plus the slack."""
    weight = instances["weight"].to_numpy()
    weight = np.where(instances["is_linked"].to_numpy(), np.minimum(weight, weights.same), weight)
    return -max_sum - instances["slack"].to_numpy(), weight, instances["rule_index"].to_numpy()
