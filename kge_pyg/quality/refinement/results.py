"""Build the table of refined facts, with the columns of the candidates."""

import numpy as np
import polars as pl

from kge_pyg.data.triples import TRIPLE_ROLES
from kge_pyg.files.table import normalize_header

from .atoms import AtomIndex, locate_keys
from .candidates import RESULT_COLUMNS, Candidates
from .explanation import explain_changes, find_origins
from .grounding import Grounding
from .ontology import format_rules

_MAX_EVIDENCE_ITEMS = 20
_MIN_REPORTED_SHIFT = 0.01
_EVIDENCE_WORDS = ("evidence", "sentence", "pattern", "text", "doc", "document", "url", "source", "extractor")


def build_result_table(
    candidates: Candidates,
    index: AtomIndex,
    grounding: Grounding,
    embedding_shifts: np.ndarray,
    min_score: float,
) -> pl.DataFrame:
    """Solve `grounding`, and return one row per fact in descending order of score.

    `embedding_shifts` is the amount that an embedding added to the confidence of each candidate.
    """
    truths, duals = grounding.infer_truths()
    atoms, scores = grounding.atoms, truths.round(5)
    is_known, is_false = (locate_keys(keys, atoms) >= 0 for keys in (index.known_atoms, index.false_atoms))
    claim_atoms = locate_keys(atoms, index.merge_keys(index.claim_keys))
    claims = (
        pl.DataFrame({"atom": claim_atoms, "shift": embedding_shifts})
        .with_columns(input_score=candidates.claims["confidence"])
        .with_row_index("row")
        .filter(~candidates.claims["is_false"], ~is_false[claim_atoms])
        .sort("input_score", descending=True, maintain_order=True)
    )
    is_claimed = np.zeros(len(atoms), dtype=bool)
    is_claimed[claims["atom"].to_numpy()] = True
    origins = find_origins(grounding, duals, is_known | is_claimed)
    # A fact that follows from known facts alone is not listed.
    is_derived = np.zeros(len(atoms), dtype=bool)
    is_derived[origins["atom"].to_numpy()[is_claimed[origins["origin"].to_numpy()]]] = True
    listed = np.flatnonzero((is_claimed | (is_derived & (scores > 0))) & (scores >= min_score))
    listed = listed[np.argsort(-scores[listed], kind="stable")]

    facts = index.convert_to_frame(grounding.stated_keys[listed])
    facts = facts.with_columns(atom=listed, score=scores[listed], is_known=is_known[listed])
    main_origins = origins.unique("atom", keep="first").join(facts.select("atom"), on="atom")
    premises = index.convert_to_frame(grounding.stated_keys[main_origins["origin"].to_numpy()])
    for columns in (
        claims.unique("atom", keep="first").drop("row"),
        explain_changes(grounding, truths, duals, listed, format_rules(index.rules)),
        premises.select(main_origins["atom"], derived_from=pl.concat_str(pl.all(), separator=" | ")),
    ):
        facts = facts.join(columns, on="atom", how="left", maintain_order="left")

    origin_rows = origins.join(claims.select("row", origin="atom"), on="origin", maintain_order="left_right")
    input_rows = pl.concat(
        [
            claims.select("atom", "row", is_inverted=False, is_direct=True),
            origin_rows.select("atom", "row", "is_inverted", is_direct=False),
        ]
    ).join(facts.select("atom"), on="atom", how="semi", maintain_order="left")
    return (
        facts.with_columns(rules=_build_reasons_expression())
        .select(*TRIPLE_ROLES, *RESULT_COLUMNS)
        .hstack(_gather_extra_columns(candidates.extras.drop("relation"), input_rows, facts["atom"]))
        .select(list(dict.fromkeys([*candidates.column_order, *RESULT_COLUMNS])))
        .rename(candidates.role_headers)
    )


def prepend_known_facts(refined: pl.DataFrame, candidates: Candidates, index: AtomIndex) -> pl.DataFrame:
    """Prepend the known facts that `refined` does not list, with score 1."""
    known = index.convert_to_frame(index.known_keys).with_columns(score=1.0, rules=pl.lit(["known"]))
    known = known.rename(candidates.role_headers, strict=False)
    unlisted = known.join(refined, on=known.columns[:3], how="anti", maintain_order="left")
    return pl.concat([unlisted, refined], how="diagonal_relaxed").select(refined.columns)


def _build_reasons_expression() -> pl.Expr:
    other_reason = (
        pl.when("is_known")
        .then(pl.lit("known"))
        .when(pl.col("shift") >= _MIN_REPORTED_SHIFT)
        .then(pl.lit("raised by the embedding"))
        .when(pl.col("shift") <= -_MIN_REPORTED_SHIFT)
        .then(pl.lit("lowered by the embedding"))
    )
    rules = pl.col("rules").fill_null(pl.lit([], pl.List(pl.String)))
    return pl.concat_list(rules, other_reason).list.drop_nulls()


def _gather_extra_columns(
    extras: pl.DataFrame, input_rows: pl.DataFrame, atoms: pl.Series
) -> list[pl.Series]:
    """Give each fact the extra columns of its best input row. A derived fact takes only evidence columns."""
    best = atoms.to_frame().join(
        input_rows.unique("atom", keep="first"), on="atom", how="left", maintain_order="left"
    )
    direct_rows = best.select(pl.when("is_direct").then("row")).to_series()
    columns = []
    for column in extras:
        if normalize_header(column.name) not in _EVIDENCE_WORDS:
            columns.append(column.gather(direct_rows))
        elif column.dtype == pl.List:
            columns.append(_concatenate_evidence(column, input_rows, atoms))
        else:
            columns.append(_invert_evidence(column.gather(best["row"]), best["is_inverted"]))
    return columns


def _concatenate_evidence(lists: pl.Series, input_rows: pl.DataFrame, atoms: pl.Series) -> pl.Series:
    items = input_rows.select("atom", "is_inverted", item=lists.gather(input_rows["row"]))
    items = items.filter(pl.col("item").list.len() > 0).explode("item")
    items = items.select("atom", item=_invert_evidence(items["item"], items["is_inverted"]))
    grouped = items.group_by("atom").agg(pl.col("item").head(_MAX_EVIDENCE_ITEMS))
    grouped = atoms.to_frame().join(grouped, on="atom", how="left", maintain_order="left")
    return grouped["item"].fill_null(pl.lit([], lists.dtype)).alias(lists.name)


def _invert_evidence(evidence: pl.Series, is_inverted: pl.Series) -> pl.Series:
    """Where `is_inverted`, swap the fields `head_*` and `tail_*`, and the X and Y of a pattern."""
    is_inverted = is_inverted.fill_null(False)
    if not is_inverted.any():
        return evidence
    if evidence.name == "pattern" and evidence.dtype == pl.String:
        swapped = evidence.str.replace_all(r"\b[XY]\b", "\0${0}").str.replace_many(["\0X", "\0Y"], ["Y", "X"])
        return swapped.zip_with(is_inverted, evidence)
    if evidence.dtype != pl.Struct:
        return evidence
    fields, opposite_side = evidence.struct.unnest(), {"head": "tail", "tail": "head"}
    inverted_fields = []
    for field in fields:
        opposite = opposite_side.get(field.name[:4], field.name[:4]) + field.name[4:]
        if opposite != field.name and fields.schema.get(opposite) == field.dtype:
            inverted_fields.append(fields[opposite].zip_with(is_inverted, field).alias(field.name))
        else:
            inverted_fields.append(_invert_evidence(field, is_inverted))
    return pl.DataFrame(inverted_fields).to_struct(evidence.name)
