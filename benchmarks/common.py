"""Helpers that the benchmark scripts share."""

import argparse
import time
from pathlib import Path

SCORERS = "complex rescal tucker distmult cp hole rotate conve stranse transe transh transr".split()  # noqa: SIM905


def create_parser(description, *, require_data=False):
    """Return an argument parser with the option `--data`."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    help_text = "a directory of datasets" + ("" if require_data else "; by default they are downloaded")
    parser.add_argument("--data", type=Path, required=require_data, help=help_text)
    return parser


def read_graph(arguments, name):
    from kge_pyg import KnowledgeGraph

    return KnowledgeGraph.read(arguments.data / name if arguments.data else name)


def time_call(function, *arguments, **keywords):
    """Return the result of the call and its wall time in seconds."""
    start = time.perf_counter()
    return function(*arguments, **keywords), time.perf_counter() - start


def load_kernels(scorer="complex"):
    """Train a small model, so that loading the compiled kernels is not timed."""
    from kge_pyg import KnowledgeGraph, fit

    rows = [(f"e{i % 97}", f"r{i % 3}", f"e{i % 89}") for i in range(2000)]
    fit(
        KnowledgeGraph.from_rows(rows), scorer, dim=256, epochs=1, batch_size=500
    )  # Large enough for threads.


def print_row(*cells):
    """Print one row of a Markdown table."""
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)
