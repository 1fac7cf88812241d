"""Node classification from each method's default vectors.

    python benchmarks/node_quality.py --data DIRECTORY [--graphs blogcatalog] [--methods node2vec line]

DIRECTORY holds blogcatalog/{edges,labels}.tsv.gz, dblp/{triples,labels}.tsv.gz and
airports/NAME.{edgelist,labels.txt}.
"""

import argparse
import time
from pathlib import Path

import numpy as np
from common import print_row
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import ShuffleSplit
from sklearn.multiclass import OneVsRestClassifier

from kge_pyg import embed
from kge_pyg.embedding import convert_to_network
from kge_pyg.files import convert_to_table

GENERAL_METHODS = ["node2vec", "deepwalk", "ultimatewalk", "line", "autoencoder", "graphsage", "gcn", "svd"]
# The edges, the labels, the methods and the number of splits. The small graphs need many.
GRAPHS = {
    "blogcatalog": ("blogcatalog/edges.tsv.gz", "blogcatalog/labels.tsv.gz", GENERAL_METHODS, 5),
    "dblp": ("dblp/triples.tsv.gz", "dblp/labels.tsv.gz", ["metapath2vec", "node2vec"], 5),
    "brazil": ("airports/brazil.edgelist", "airports/brazil.labels.txt", ["struc2vec", "node2vec"], 100),
    "usa": ("airports/usa.edgelist", "airports/usa.labels.txt", ["struc2vec", "node2vec"], 50),
}
SETTINGS = {"metapath2vec": {"metapath": "written_by,published_in,published_in,written_by"}}


def compute_micro_f1(vectors, labels_path, splits=5):
    """One-vs-rest logistic regression on 90% of the nodes. Each test node gets its true label count.

    Where each node has one label, that is the accuracy.
    """
    pairs = convert_to_table(labels_path, header_words=["node", "label"]).rows
    (names, nodes), (classes, labels) = (np.unique(column.to_list(), return_inverse=True) for column in pairs)
    features, truth = vectors.lookup(names), np.zeros((len(names), len(classes)), dtype=bool)
    truth[nodes, labels] = True
    scores = []
    for train, test in ShuffleSplit(splits, test_size=0.1, random_state=0).split(features):
        classifier = OneVsRestClassifier(LogisticRegression(max_iter=500)).fit(features[train], truth[train])
        ranks = (-classifier.decision_function(features[test])).argsort(axis=1).argsort(axis=1)
        predicted = ranks < truth[test].sum(axis=1, keepdims=True)
        scores.append((predicted & truth[test]).sum() / truth[test].sum())
    return np.mean(scores)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--graphs", nargs="+", default=list(GRAPHS), choices=GRAPHS)
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    arguments = parser.parse_args()
    for method in ("node2vec", "autoencoder"):  # Loads the kernels, so that this is not timed.
        embed([(0, 1)], method, dim=2)
    print_row("Graph", "Method", "Seed", "Micro-F1", "CPU s")
    for name in arguments.graphs:
        edges, labels, methods, splits = GRAPHS[name]
        network = convert_to_network(arguments.data / edges)
        for method in arguments.methods or methods:
            for seed in arguments.seeds:
                start = time.process_time()
                vectors = embed(network, method, seed=seed, **SETTINGS.get(method, {})).vectors_
                seconds = time.process_time() - start
                score = compute_micro_f1(vectors, arguments.data / labels, splits)
                print_row(name, method, seed, f"{score:.3f}", f"{seconds:.1f}")


if __name__ == "__main__":
    main()
