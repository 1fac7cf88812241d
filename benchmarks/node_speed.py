"""Time BlogCatalog from edge list to vector file, against PecanPy and gensim. Each run is a new process.

    python -m venv peers && peers/bin/pip install pecanpy gensim      # PecanPy needs NumPy 1
    python benchmarks/node_speed.py --data DIRECTORY --peers peers/bin/python

The peers get PecanPy's fastest mode for p = q = 1. "usual" is their defaults, 10 walks of 80 nodes and a
window of 10; "ours" is the walks and the window that kge-pyg chooses for this graph.
"""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import print_row
from node_quality import compute_micro_f1

from kge_pyg.data import Vectors

PEERS_SCRIPT = Path(__file__).resolve().parent / "timing" / "peers.py"
WALKS = {"usual": (10, 80, 10), "ours": (40, 16, 3)}


def time_command(command, threads, directory):
    """Return a command's wall time and CPU time in seconds."""
    limits = dict.fromkeys(["OMP_NUM_THREADS", "NUMBA_NUM_THREADS"], str(threads))
    start, before = time.perf_counter(), os.times()
    subprocess.run(
        list(map(str, command)), check=True, capture_output=True, cwd=directory, env=os.environ | limits
    )
    return time.perf_counter() - start, sum(os.times()[2:4]) - sum(before[2:4])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="the directory that holds blogcatalog/")
    parser.add_argument("--peers", help="a Python that has PecanPy and gensim")
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--methods", nargs="+", default=["node2vec", "deepwalk"])
    arguments = parser.parse_args()
    source, threads = arguments.data / "blogcatalog", arguments.threads
    with tempfile.TemporaryDirectory() as directory:
        edges, out = Path(directory, "edges.tsv"), Path(directory, "peer.txt")
        edges.write_bytes(gzip.decompress((source / "edges.tsv.gz").read_bytes()))
        embed_command = [sys.executable, "-m", "kge_pyg", "embed", edges, "--out", out]
        time_command([*embed_command, "--walks-per-node", 1], threads, directory)  # Compiles the kernels.
        print_row("Method", "Tool", "Micro-F1", "Seconds", "CPU s")
        for method in arguments.methods:
            commands = {"kge-pyg": [*embed_command, "--method", method]}
            for name, walks in WALKS.items() if arguments.peers else ():
                commands[f"peer, {name}"] = [
                    Path(arguments.peers).absolute(),
                    PEERS_SCRIPT,
                    "walks",
                    method,
                    *walks,
                ]
            for tool, command in commands.items():
                times = [f"{seconds:.1f}" for seconds in time_command(command, threads, directory)]
                print_row(
                    method,
                    tool,
                    f"{compute_micro_f1(Vectors.read(out), source / 'labels.tsv.gz'):.3f}",
                    *times,
                )


if __name__ == "__main__":
    main()
