"""Time and peak memory of each method, from a file to a file, on random graphs with hubs. For Linux.

python benchmarks/node_scale.py [--edges 250000 1000000] [--methods svd line]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from common import print_row

from kge_pyg.embedding import METHODS

SETTINGS = {"metapath2vec": ["--metapath", "linked_to"], "node2vec": ["--p", "0.5", "--q", "2"]}


def write_graph(path, edge_count):
    """A tenth as many nodes as edges. Targets follow a power law, so the first node has 2% of the edges."""
    rng, node_count = np.random.default_rng(0), edge_count // 10
    endpoints = {
        "source": rng.integers(node_count, size=edge_count),
        "target": (node_count * rng.random(edge_count) ** 3).astype(int),
    }
    pl.DataFrame(endpoints).write_csv(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--edges", nargs="+", type=int, default=[250_000, 1_000_000])
    parser.add_argument("--methods", nargs="+", default=list(METHODS))
    arguments = parser.parse_args()
    print_row("Edges", "Method", "CPU s", "Peak MB")
    with tempfile.TemporaryDirectory() as directory:
        graph_path, out = Path(directory, "edges.csv"), Path(directory, "vectors.npz")
        for edge_count in arguments.edges:
            write_graph(graph_path, edge_count)
            for method in arguments.methods:
                options = ["--method", method, "--out", out, *SETTINGS.get(method, [])]
                command = [sys.executable, "-m", "kge_pyg", "embed", graph_path, *options]
                process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
                _, status, usage = os.wait4(process.pid, 0)
                seconds = f"{usage.ru_utime + usage.ru_stime:.0f}"
                cells = ["failed"] if status else [seconds, usage.ru_maxrss // 1000]
                print_row(f"{edge_count:,}", method, *cells)


if __name__ == "__main__":
    main()
