"""Time reading a large TSV against PyKEEN's `TriplesFactory.from_path`, each in a new process.

python benchmarks/reading.py [--triples 10000000] [--file FACTS.tsv]
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl


def write_graph(path, count):
    """Write random facts over a tenth as many entities and 200 relations, with skewed degrees."""
    rng = np.random.default_rng(0)
    heads, tails = (count // 10 * rng.random((2, count)) ** 2).astype(np.int64)
    ids = pl.DataFrame({"head": heads, "relation": rng.integers(200, size=count), "tail": tails})
    names = ids.select(
        pl.format("entity/Q{}", "head").alias("head"),
        pl.format("relation/P{}", "relation").alias("relation"),
        pl.format("entity/Q{}", "tail").alias("tail"),
    )
    names.write_csv(path, separator="\t", include_header=False)


def time_kge_pyg(path):
    from kge_pyg.data import KnowledgeGraph

    start = time.perf_counter()
    kg = KnowledgeGraph.read(path, holdout=0)
    read_time = time.perf_counter()
    kg.with_holdout()
    return {
        "read": read_time - start,
        "split": time.perf_counter() - read_time,
        "triples": len(kg.train),
        "peak": get_peak_gigabytes(),
    }


def time_pykeen(path):
    from pykeen.triples import TriplesFactory

    start = time.perf_counter()
    factory = TriplesFactory.from_path(path)
    return {"read": time.perf_counter() - start, "triples": factory.num_triples, "peak": get_peak_gigabytes()}


def get_peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def run_in_new_process(function, *arguments):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, arguments)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--triples", type=int, default=10_000_000, help="the size of the random graph")
    parser.add_argument("--file", type=Path, help="a TSV with no header, in place of the random graph")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        path = arguments.file or Path(directory) / "facts.tsv"
        if arguments.file is None:
            run_in_new_process(write_graph, path, arguments.triples)
        result = run_in_new_process(time_kge_pyg, path)
        print(
            f"kge-pyg: {result['triples']:,} triples in {result['read']:.1f} s, "
            f"leak-free split in {result['split']:.1f} s, peak {result['peak']:.1f} GB",
            flush=True,
        )
        peer = run_in_new_process(time_pykeen, path)
    print(f"PyKEEN:  {peer['triples']:,} triples in {peer['read']:.1f} s, peak {peer['peak']:.1f} GB")
    print(f"Reading is {peer['read'] / result['read']:.1f} times as fast.")


if __name__ == "__main__":
    main()
