"""The `robustness` function."""

import json
import logging
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from kge_pyg.data.corruption import check_fraction
from kge_pyg.data.graph import KnowledgeGraph
from kge_pyg.data.inputs import GraphSource, convert_to_graph
from kge_pyg.data.storage import convert_to_name_list
from kge_pyg.errors import InputError, format_option
from kge_pyg.files import PathLike, check_writable, write_table
from kge_pyg.memory import require_memory
from kge_pyg.nn import TransEDecoder
from kge_pyg.options import accept_options
from kge_pyg.predictor.evaluate import evaluate
from kge_pyg.predictor.factory import resolve_decoder_class
from kge_pyg.predictor.fit import fit
from kge_pyg.predictor.identity import compute_graph_checksum
from kge_pyg.predictor.run_journal import RunJournal, execute_runs
from kge_pyg.quality.options import RobustnessOptions
from kge_pyg.training.recipes import derive_table_settings, get_graph_shape
from kge_pyg.training.settings import Settings

from .design import EXPERIMENTS, ExperimentDesign, ExperimentPoint
from .plots import plot_experiment

logger = logging.getLogger(__name__)

_TABLE_NAME = "results.csv"
_RESULT_NAMES = (_TABLE_NAME, *(f"{experiment}.png" for experiment in EXPERIMENTS))
_RANKING_METRICS = ("mrr", "hits@1", "hits@10")
_DENSITIES = ("entity_density", "relation_density")
_BYTES_PER_TRIPLE, _BYTES_PER_RUN = 40, 2000  # For each seed.


class _Run(NamedTuple):
    design: ExperimentDesign
    point: ExperimentPoint
    scorer: str

    @property
    def name(self) -> str:
        return f"{self.scorer}, seed {self.design.seed}, {self.point.graph_name}"


@accept_options(RobustnessOptions, overrides=[Settings])
def robustness(data: GraphSource, out: PathLike, options: RobustnessOptions, **settings: Any) -> pl.DataFrame:
    """Train on increasingly sparse and noisy copies of a graph (Pujara, Augustine and Getoor 2017).

    Args:
        data: A path, a data frame, rows, a `KnowledgeGraph` or PyG data. It needs a test split.
        out: The output directory for the table, four plots and a journal of the finished runs. A later call
            resumes from the journal, and may add scorers or seeds.

    Returns:
        One row for each experiment, scorer and point, with metrics averaged over the seeds.
    """
    shares = sorted({check_fraction("shares", share) for share in options.shares} - {0})
    if not shares or shares[-1] == 1:
        raise InputError(
            f"Expected {format_option('shares')} to be above 0 and below 1, got {options.shares}."
        )
    scorers = list(
        dict.fromkeys(resolve_decoder_class(name).name for name in convert_to_name_list(options.scorers))
    )
    if not scorers:
        raise InputError(f"Expected {format_option('scorers')} to name at least one decoder.")
    check_writable(out)
    graph = convert_to_graph(data, options)
    if not len(graph.on_targets(graph.test)):
        raise InputError(f"The graph has no test triples. Pass {format_option('holdout', 0.1)}.")
    point_count = 7 * (len(shares) + 1)
    require_memory(
        options.seeds * (_BYTES_PER_TRIPLE * len(graph.train) + _BYTES_PER_RUN * point_count * len(scorers)),
        f"Running experiments with {options.seeds:,} seeds",
        f"Decrease {format_option('seeds')}.",
    )
    fingerprint = json.dumps(
        [compute_graph_checksum(graph), options.preset, settings], sort_keys=True, default=str
    )
    journal = RunJournal(out, fingerprint, _RESULT_NAMES, [data, options])

    designs = [ExperimentDesign(graph, shares, options.seed + offset) for offset in range(options.seeds)]
    runs = [
        _Run(design, point, scorer) for design in designs for point in design.points for scorer in scorers
    ]
    jobs = {run.name: partial(_execute_run, run, options, settings) for run in runs}
    execute_runs(jobs, journal, options.progress)

    rows = pl.DataFrame([_build_row(run, journal) for run in runs], schema_overrides={"noise": pl.Float64})
    table = _average_over_seeds(rows)
    _report_unreached_shares(table, len(graph.train))
    plot_writers = {f"{name}.png": partial(plot_experiment, table, name) for name in EXPERIMENTS}
    journal.write_results({_TABLE_NAME: partial(write_table, table), **plot_writers})
    return table


def _derive_short_settings(graph: KnowledgeGraph, scorer: str) -> dict[str, Any]:
    """Return overrides of the preset "fast" that give every scorer the same short run, based on TransE's."""
    reference = derive_table_settings(TransEDecoder, get_graph_shape(graph), "fast", "softmax", {})
    dim = max(16, reference.dim // 4) if resolve_decoder_class(scorer).grouped else reference.dim
    return {"dim": dim, "epochs": 0.6 * reference.epochs, "negatives": reference.negatives}


def _execute_run(run: _Run, options: RobustnessOptions, settings: dict[str, Any]) -> dict[str, Any]:
    """Train and evaluate. The run on the unmodified graph also returns the MRR of each relation."""
    design, point, scorer = run
    graph = design.build_training_graph(point)
    if not options.preset:
        settings = _derive_short_settings(graph, scorer) | settings
    preset = options.preset or "fast"
    model = fit(
        graph, scorer, preset=preset, seed=design.seed, device=options.device, progress=False, **settings
    )
    result = evaluate(
        replace(model, graph=design.build_test_graph(point)), by_relation=True, device=options.device
    )
    metrics = {key: result[key] for key in (*_RANKING_METRICS, "triples")}
    metrics["entity_density"] = 2 * len(graph.train) / len(np.unique(graph.splits["train"][:, ::2]))
    metrics["relation_density"] = len(graph.train) / len(np.unique(graph.splits["train"][:, 1]))
    if point.graph_name == design.points[0].graph_name:
        metrics["relations"] = [
            [graph.relations.index(row["relation"]), row["triples"], row["mrr"]]
            for row in result["relations"]
        ]
    return metrics


def _build_row(run: _Run, journal: RunJournal) -> dict[str, Any]:
    point, metrics = run.point, journal.runs[run.name]
    # Relations differ in difficulty, so the baseline is the clean model's MRR on the remaining relations.
    baseline = journal.runs[run._replace(point=run.design.points[0]).name]["relations"]
    if point.relations is not None:
        remaining = set(point.relations)
        baseline = [row for row in baseline if row[0] in remaining]
    baseline_count = sum(count for _, count, _ in baseline)
    return {
        "experiment": point.experiment,
        "scorer": run.scorer,
        "share": point.share,
        "noise": point.noise,
        "triples": sum(point.plan),
        "corrupted": point.plan.corrupted_count,
        "test_triples": metrics["triples"],
        **{key: metrics[key] for key in (*_DENSITIES, *_RANKING_METRICS)},
        "clean_mrr": sum(count * mrr for _, count, mrr in baseline) / baseline_count if baseline else None,
    }


def _average_over_seeds(rows: pl.DataFrame) -> pl.DataFrame:
    relative_mrr = pl.col("mrr") / pl.col("clean_mrr")
    return rows.group_by("experiment", "scorer", "noise", "share", maintain_order=True).agg(
        pl.col("triples", "corrupted", "test_triples").mean().round().cast(pl.Int64),
        pl.col(*_DENSITIES, *_RANKING_METRICS).mean(),
        mrr_sd=pl.col("mrr").std(),
        mrr_kept=relative_mrr.mean(),
        mrr_kept_sd=relative_mrr.std(),
    )


def _report_unreached_shares(table: pl.DataFrame, triple_count: int) -> None:
    reasons = {
        "sparse": "the other triples keep an entity or a relation in the training split",
        "stable": "the relations are too few or too unequal in size",
    }
    for experiment, reason in reasons.items():
        last = table.filter(experiment=experiment).sort("share").row(-1, named=True)
        if abs((removed := 1 - last["triples"] / triple_count) - last["share"]) > 0.05:
            message = "The %s experiment removes %.0f%% of the triples, not %.0f%%: %s."
            logger.warning(message, experiment, 100 * removed, 100 * last["share"], reason)
