"""Measure an embedding's gain over the popularity baseline by graph density. `stats` uses the result.

python benchmarks/density.py DATA_DIRECTORY

Each graph's training split is subsampled at random. ComplEx trains at the "fast" preset, with dim=128.
WN18RR is split again, because a third of its test triples have their inverse in the training split.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
from common import print_row

from kge_pyg import KnowledgeGraph, evaluate, fit
from kge_pyg.data.corruption import TripleCorruptor

GRAPHS = {
    "fb15k-237": (0.25, 0.125, 0.0625),
    "codex-s": (1, 0.5, 0.25, 0.125),
    "umls": (1, 0.25, 0.125, 0.0625),
    "hetionet/edges-5k.sif.gz": (1,),
    "wn18rr": (1,),
    "wiki/kb.tsv.gz": (1,),
    "nell-sports/beliefs.tsv.gz": (1,),
}

print_row("Graph", "Fraction", "Entity density", "Median degree", "ComplEx", "Popularity")
for name, fractions in GRAPHS.items():
    graph = KnowledgeGraph.read(Path(sys.argv[1], name))
    if name == "wn18rr":
        graph = graph.merged().with_holdout()
    splits, rng = graph.splits, np.random.default_rng(0)
    corruptor = TripleCorruptor(
        splits["train"], graph.get_all_triples(), graph.num_entities, graph.num_relations, 0
    )
    for fraction in fractions:
        train = corruptor.apply_plan(corruptor.plan_removal(1 - fraction))[1]
        training_splits = {"train": train, "valid": rng.permutation(splits["valid"])[:500], "test": train[:0]}
        model = fit(replace(graph, splits=training_splits), "complex", preset="fast", dim=128)
        evaluation_splits = {
            "train": train,
            "valid": graph.get_all_triples(),
            "test": rng.permutation(splits["test"])[:3000],
        }
        metrics = evaluate(
            replace(model, graph=replace(graph, splits=evaluation_splits)),
            baseline=True,
        )
        degrees = np.bincount(train[:, ::2].ravel())
        mrr_values = (f"{mrr:.3f}" for mrr in (metrics["mrr"], metrics["popularity"]["mrr"]))
        print_row(
            name, fraction, f"{degrees[degrees > 0].mean():.1f}", np.median(degrees[degrees > 0]), *mrr_values
        )
