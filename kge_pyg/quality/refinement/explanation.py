"""Attribute each change of a truth value to rules, and each derived fact to stated facts."""

import numpy as np
import polars as pl

from .grounding import SOURCE_RULE, Grounding

_MIN_RELATIVE_EFFECT = 0.05  # The prior on one consequence changes a truth value by less.
_MAX_LABELS_PER_ATOM = 20


def explain_changes(
    grounding: Grounding, truths: np.ndarray, duals: np.ndarray, atoms: np.ndarray, rule_names: pl.Series
) -> pl.DataFrame:
    """List the rules that changed each of `atoms`, strongest first, such as "raised by spouse symmetric".

    An atom that was lowered through its consequences also lists the exclusions that lowered those.
    """
    hinges, implications = grounding.hinges, grounding.implications
    is_implication = pl.col("row") < len(implications.rule)
    source_rows = np.flatnonzero((hinges.rule == SOURCE_RULE) & (duals > 0))
    curvatures = grounding.priors - hinges.weight[source_rows] @ hinges.matrix[source_rows]
    rows = np.flatnonzero((hinges.rule != SOURCE_RULE) & (duals > 0))
    entries = hinges.matrix[rows].tocoo()
    rows, columns = rows[entries.row], entries.col.astype(np.int64)
    effects = duals[rows] / curvatures[columns] / np.maximum(truths[columns], 0.01)
    changes = (
        pl.DataFrame(
            {"atom": columns, "rule": hinges.rule[rows], "is_increase": entries.data < 0, "row": rows}
        )
        .with_columns(strength=effects)
        .filter(np.isin(columns, grounding.free_atoms, kind="table"))
        .filter(pl.col("strength").sum().over("atom", "rule", "is_increase") >= _MIN_RELATIVE_EFFECT)
    )

    rows = changes.filter(~pl.col("is_increase"), is_implication)["row"].to_numpy()
    edges = pl.DataFrame({"atom": implications.premise[rows], "source": implications.conclusion[rows]})
    exclusions = changes.filter(~is_implication).select("atom", label="rule", is_inverted=False).unique()
    causes = _propagate_labels(exclusions, edges.with_columns(is_inverted=False, strength=duals[rows]))
    causes = causes.select("atom", rule="label", is_increase=False, strength=0.0)
    changes = pl.concat([changes.drop("row"), causes], how="vertical_relaxed")
    changes = (
        changes.filter(np.isin(changes["atom"].to_numpy(), atoms, kind="table"))
        .group_by("atom", "rule", "is_increase")
        .agg(pl.col("strength").sum().round(3))
        .sort("atom", "strength", "rule", "is_increase", descending=[False, True, False, True])
    )
    prefix = pl.when("is_increase").then(pl.lit("raised by ")).otherwise(pl.lit("lowered by "))
    changes = changes.select("atom", rules=prefix + rule_names.gather(changes["rule"]))
    return changes.group_by("atom", maintain_order=True).agg("rules")


def find_origins(grounding: Grounding, duals: np.ndarray, is_stated: np.ndarray) -> pl.DataFrame:
    """List the stated atoms from which each derived atom follows, strongest first.

    The columns are atom, origin and is_inverted, which is whether the origin's tail is the atom's head.
    """
    premise, conclusion, *_, is_inverted = grounding.implications
    duals, max_duals = duals[: len(premise)], np.zeros(len(is_stated))
    np.maximum.at(max_duals, conclusion, duals)
    is_relevant = ~is_stated[conclusion] & (duals > _MIN_RELATIVE_EFFECT * max_duals[conclusion])
    edges = pl.DataFrame(
        {"atom": conclusion, "source": premise, "is_inverted": is_inverted, "strength": duals}
    )
    stated = pl.DataFrame({"atom": np.flatnonzero(is_stated)}).with_columns(label="atom", is_inverted=False)
    return _propagate_labels(stated, edges.filter(is_relevant)).rename({"label": "origin"})


def _propagate_labels(labels: pl.DataFrame, edges: pl.DataFrame) -> pl.DataFrame:
    """Copy `labels` along `edges` from source to atom, breadth first, with stronger edges first."""
    is_within_limit = pl.int_range(pl.len()).over("atom") < _MAX_LABELS_PER_ATOM
    propagated = labels.clear()
    while len(labels):
        labels = (
            edges.join(labels, left_on="source", right_on="atom")
            .sort("atom", -pl.col("strength").round(6), "label", "is_inverted", "is_inverted_right")
            .select("atom", "label", is_inverted=pl.col("is_inverted") ^ pl.col("is_inverted_right"))
            .unique(["atom", "label"], keep="first", maintain_order=True)
            .join(propagated, on=["atom", "label"], how="anti", maintain_order="left")
            .filter(is_within_limit)
        )
        propagated = pl.concat([propagated, labels])
    return propagated.filter(is_within_limit)
