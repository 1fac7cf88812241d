"""Thresholding, five embeddings and refine on the facts extracted from the wiki dev documents.

relext extract MODEL WIKI/dev.jsonl.gz --min-score 0.01 --out facts.jsonl
python benchmarks/refine_quality.py facts.jsonl WIKI SCORE_FACTS.py --threshold THE_EXTRACTORS_OWN

An external script does the scoring. As in Pujara et al. (2017), each embedding trains on the known facts and
on the candidates that pass the threshold, and then scores every candidate. Its threshold is the best of four
on the first half of the documents. refine's defaults were chosen there too, so the second half is reported
separately.
"""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import torch

from kge_pyg import KnowledgeGraph, fit, refine
from kge_pyg.predictor.scoring import score_triples
from kge_pyg.quality.options import RefineOptions

TRIPLE_COLUMNS = ["head", "relation", "tail"]


class Evaluator:
    def __init__(self, script, data_directory, temporary_directory):
        self.command, self.data_directory, self.temporary_directory = (
            [sys.executable, script],
            data_directory,
            temporary_directory,
        )
        gold = gzip.decompress((data_directory / "dev.gold.jsonl.gz").read_bytes()).splitlines()
        middle = len(gold) // 2
        for part, documents in {"all": gold, "first": gold[:middle], "second": gold[middle:]}.items():
            (temporary_directory / part).write_bytes(b"\n".join(documents))

    def __call__(self, facts, metric, *parts):
        facts.select(*TRIPLE_COLUMNS, "score", "evidence").write_ndjson(self.temporary_directory / "facts")
        calls = (
            [
                self.temporary_directory / "facts",
                self.temporary_directory / part,
                self.data_directory / "kb.tsv.gz",
            ]
            for part in parts
        )
        return [json.loads(subprocess.check_output(self.command + call))[metric] for call in calls]

    def print_row(self, method, ranked, kept):
        metrics = self(ranked, "average_precision", "all", "second") + self(kept, "f1", "all", "second")
        print(f"| {method} | " + " | ".join(f"{metric:.4f}" for metric in metrics) + " |", flush=True)


def rank_by_embedding(model, facts):
    """A fact with a name that is not in the training graph ranks last."""
    entities, relations = model.graph.entities, model.graph.relations
    ids = np.stack(
        [
            entities.find_indices(facts["head"]),
            relations.find_indices(facts["relation"]),
            entities.find_indices(facts["tail"]),
        ],
        1,
    )
    scores, is_resolved = np.full(len(facts), -1e9), (ids >= 0).all(axis=1)
    scores[is_resolved] = score_triples(model.predictor, torch.from_numpy(ids[is_resolved])).numpy()
    return facts.with_columns(score=scores).sort("score", descending=True)


def compare_methods(options, evaluator):
    spans = pl.struct(pl.element().struct.field("doc", "head_span", "tail_span"))
    facts = pl.read_ndjson(options.facts).with_columns(pl.col("evidence").list.eval(spans))
    known = KnowledgeGraph.read(options.data_directory / "kb.tsv.gz", holdout=0)
    passed = facts.filter(pl.col("score") >= options.threshold)

    def evaluate_refine(method, **keywords):
        result = refine(facts, known=known, min_score=0.01, **keywords)
        evaluator.print_row(method, result, result.filter(pl.col("score") >= RefineOptions.min_score))

    print("| Method | Average precision | second half | F1 | second half |")
    evaluator.print_row("thresholding", facts, passed)
    evaluate_refine("refine")
    evaluate_refine("refine, fit=0", weights={"fit": 0})
    graph = KnowledgeGraph.from_frame(pl.concat([known.to_frame(), passed.select(TRIPLE_COLUMNS)]), holdout=0)
    for scorer in options.scorers:
        model = fit(graph, scorer, preset="fast")
        ranked = rank_by_embedding(model, facts)
        selections = [ranked.head(round(factor * len(passed))) for factor in (0.7, 1, 1.5, 2.5)]
        evaluator.print_row(
            scorer, ranked, max(selections, key=lambda selection: evaluator(selection, "f1", "first"))
        )
    if options.scorers:
        evaluate_refine(f"refine with {scorer} as the embedding", embedding=model)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for name in ("facts", "data_directory", "script"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--threshold", type=float, required=True)
    parser.add_argument("--scorers", nargs="*", default=["transe", "transh", "hole", "stranse", "complex"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary_directory:
        compare_methods(
            arguments, Evaluator(arguments.script, arguments.data_directory, Path(temporary_directory))
        )
