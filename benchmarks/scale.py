"""Time a large synthetic graph with skewed degrees, from its file to predictions.

python benchmarks/scale.py write FILE --triples 10000000
python benchmarks/scale.py run FILE [--epochs N] [--rerank]
torchrun --standalone --nproc-per-node 2 benchmarks/scale.py run FILE [--epochs N]

`run` takes any graph, such as FB15k-237. Only for a graph from `write` does it count planted facts.
"""

import argparse
import resource
import tempfile
import time

import numpy as np
import polars as pl
import psutil
from common import print_row, time_call

from kge_pyg import KnowledgeGraph, evaluate, fit
from kge_pyg.cli.console import is_distributed
from kge_pyg.ops.workers import SINGLE_PROCESS, join_workers

GROUPS, RELATIONS = 100, 20


def write_graph(path, count):
    """Write a graph with a tenth as many entities as triples. Relation r links group g to g + r + 1."""
    rng = np.random.default_rng(0)
    relation, group = rng.integers(RELATIONS, size=count), rng.integers(GROUPS, size=count)
    members = (count // 10 // GROUPS * rng.random((2, count)) ** 2).astype(np.int64)
    head, tail = members * GROUPS + [group, (group + relation + 1) % GROUPS]
    ids = pl.DataFrame({"head": head, "relation": relation, "tail": tail})
    prefixes = {"head": "entity/Q", "relation": "relation/P", "tail": "entity/Q"}
    names = ids.select(pl.format(prefix + "{}", name).alias(name) for name, prefix in prefixes.items())
    names.write_csv(path, separator="\t", include_header=False)


def compute_planted_fraction(facts):
    head, relation, tail = (
        facts[name].str.extract(r"(\d+)").cast(int) for name in ("head", "relation", "tail")
    )
    return ((head + relation + 1 - tail) % GROUPS == 0).mean()


def format_peak_memory():
    return f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9:.2f} GB"


def run_benchmark(path, preset, settings):
    workers = join_workers() if is_distributed() else SINGLE_PROCESS

    def print_stage(*cells):
        print_row(f"worker {workers.rank}", *cells, format_peak_memory())

    print_stage("imports", f"{psutil.Process().memory_info().rss / 1e9:.2f} GB")
    graph, seconds = time_call(KnowledgeGraph.read, path)
    print_stage(graph, f"read and split in {seconds:.1f} s")
    cpu_start = time.process_time()
    model, seconds = time_call(fit, graph, preset=preset, distributed=workers.count > 1, **settings)
    cpu_seconds, processed_triples = time.process_time() - cpu_start, model.settings.epochs * len(graph.train)
    minimum_gigabytes = (2 * 4 * graph.num_entities * model.settings.dim + 24 * len(graph.train)) / 1e9
    print_stage(
        f"{model.settings.epochs} epochs, dim={model.settings.dim}",
        f"{seconds:.1f} s ({cpu_seconds:.1f} of CPU)",
        f"{1e6 * seconds / processed_triples:.2f} us per triple",
        f"{1e6 * cpu_seconds / processed_triples:.2f} us of CPU",
        f"weights, Adagrad and triples {minimum_gigabytes:.2f} GB",
    )
    metrics, seconds = time_call(evaluate, model, baseline=True)
    print_stage(
        f"test MRR {metrics['mrr']:.4f}", f"popularity {metrics['popularity']['mrr']:.4f}", f"{seconds:.1f} s"
    )
    with tempfile.TemporaryDirectory() as directory:
        print_stage(f"saved in {time_call(model.save, workers.gather_objects(directory)[0])[1]:.1f} s")
    if graph.entities.names[0].startswith("entity/Q"):
        queries = graph.to_frame(graph.test[:: len(graph.test) // 200]).with_columns(tail=pl.lit("?"))
        facts, seconds = time_call(model.predict, queries=queries)
        print_stage(
            f"{compute_planted_fraction(facts):.1%} of {len(facts)} predictions are planted",
            f"{seconds:.1f} s",
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["write", "run"])
    parser.add_argument("file")
    parser.add_argument("--triples", type=int, default=10_000_000)
    parser.add_argument("--preset", default="fast")
    parser.add_argument("--epochs", type=float)
    parser.add_argument("--rerank", action="store_true")
    arguments = parser.parse_args()
    if arguments.action == "write":
        write_graph(arguments.file, arguments.triples)
    else:
        settings = {"epochs": arguments.epochs} if arguments.epochs else {}
        run_benchmark(arguments.file, arguments.preset, settings | {"rerank": arguments.rerank})
