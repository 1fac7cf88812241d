"""Measure how well the anomaly score of `decompose` detects darpa's attacks, against count baselines.

python benchmarks/tensor_anomalies.py --data DIRECTORY [--seeds 5]

The score's weights were chosen on June and on the odd days of July, so July's even days are separate.
"""

import polars as pl
from common import create_parser, print_row, time_call
from sklearn.metrics import roc_auc_score

from kge_pyg import decompose

MODES = ["source", "target", "time"]


def print_aucs(name, cells):
    aucs = [
        roc_auc_score(subset["attack"], subset["score"], sample_weight=weights)
        for subset in (cells, cells.filter(pl.col("time").str.contains(r"-07-\d[02468]")))
        for weights in (None, subset["count"])
    ]
    print_row(name, *(f"{auc:.4f}" for auc in aucs))


if __name__ == "__main__":
    parser = create_parser(__doc__, require_data=True)
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    path = arguments.data / "darpa" / "connections.tsv.gz"
    labelled, count = pl.read_csv(path, separator="\t"), pl.col("count")
    print_row("score", "AUC over cells", "by connections", "July's even days: cells", "connections")
    print_aucs("the cell's count", labelled.with_columns(score=count))
    in_minute, minutes = count.sum().over("source", "time"), pl.col("time").n_unique().over("source")
    print_aucs(
        "a source's count in the minute / its active minutes",
        labelled.with_columns(score=in_minute / minutes),
    )
    for seed in range(arguments.seeds):
        result, seconds = time_call(
            decompose, path, MODES, value="count", time_bin="1min", rank=16, seed=seed
        )
        print_aucs(f"decompose, seed {seed}, {seconds:.1f} s", labelled.join(result.anomalies, on=MODES))
