"""The default link predictor: its quality and time beside the plain table, popularity and EASE.

commands     Runs `train` with and without the re-ranker side by side, on one thread each.
sparse       Keeps a tenth of each graph's facts, and compares with ranking by popularity.
recommender  Recall@10 on a synthetic user-item graph with side facts, beside EASE at its best penalty.
latency      Times `predict` on the saved FB15k-237 model that --model names.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import polars as pl
from common import create_parser, print_row, read_graph, time_call

import kge_pyg

GRAPHS = ["fb15k-237", "wn18rr", "nell23k", "wd-singer", "codex-s", "umls"]


def run_command(*arguments):
    command = [sys.executable, "-m", "kge_pyg", *map(str, arguments), "--json"]
    return json.loads(subprocess.check_output(command, env=os.environ | {"OMP_NUM_THREADS": "1"}))


def compare_commands(arguments):
    directory = arguments.model or Path(tempfile.mkdtemp())
    print_row("Graph", "Preset", "Table: MRR", "seconds", "Re-ranked: MRR", "seconds", "Ratio")
    for name in arguments.graphs:

        def train_and_evaluate(flag, name=name):
            out = directory / f"{name}-{arguments.preset}{flag}"
            train = "train", arguments.data / name, "--preset", arguments.preset, flag, "--out", out
            seconds = time_call(run_command, *train)[1]
            return run_command("evaluate", out)["mrr"], seconds

        with ThreadPoolExecutor(2) as pool:
            table, reranked = pool.map(train_and_evaluate, ["--no-rerank", "--rerank"])
        cells = [cell for mrr, seconds in (table, reranked) for cell in (f"{mrr:.4f}", f"{seconds:.1f}")]
        print_row(name, arguments.preset, *cells, f"{reranked[1] / table[1]:.2f}")


def compare_on_sparse_graphs(arguments):
    print_row("Graph", "Test triples", "Default", "Popularity", "Re-ranked")
    for name in arguments.graphs:
        facts = read_graph(arguments, name).to_frame().select("head", "relation", "tail")
        model = kge_pyg.fit(facts.sample(fraction=0.1, seed=0), holdout=0.2, preset=arguments.preset)
        result = kge_pyg.evaluate(model, baseline=True)
        mrrs = f"{result['mrr']:.3f}", f"{result['popularity']['mrr']:.3f}"
        print_row(name, result["triples"], *mrrs, model.reranker is not None)


def generate_interactions(user_count=2000, item_count=800, genre_count=20):
    """Return likes that follow latent tastes and a skewed popularity, and each item's genre."""
    rng = np.random.default_rng(0)
    genre = rng.integers(genre_count, size=item_count)
    items = rng.normal(size=(genre_count, 12))[genre] + rng.normal(size=(item_count, 12))
    utility = 0.45 * rng.normal(size=(user_count, 12)) @ items.T + 1.2 * rng.normal(size=item_count)
    order = np.argsort(-(utility + rng.gumbel(size=utility.shape)), axis=1)
    counts = rng.lognormal(2.8, 0.7, user_count).clip(3, 200).astype(int)
    rows = [
        (f"user{user}", "likes", f"item{item}")
        for user, count in enumerate(counts)
        for item in order[user, :count]
    ]
    return rows + [(f"item{item}", "genre", f"genre{value}") for item, value in enumerate(genre)]


def compare_with_ease(arguments):
    graph = kge_pyg.KnowledgeGraph.from_rows(generate_interactions(), target="likes", holdout=0.2)
    train, valid, test = (
        graph.on_targets(graph.get_split(name)).numpy() for name in ("train", "valid", "test")
    )
    users, items = np.unique(test[:, 0]), np.unique(train[:, 2])

    def build_matrix(triples):
        matrix = np.zeros((graph.num_entities,) * 2, np.float32)
        matrix[triples[:, 0], triples[:, 2]] = 1
        return matrix[:, items]

    def compute_recall(scores):
        best = np.argsort(-(scores - 1e9 * (build_matrix(train) + build_matrix(valid))[users]), axis=1)[
            :, :10
        ]
        expected = build_matrix(test)[users]
        return np.mean(np.take_along_axis(expected, best, axis=1).sum(axis=1) / expected.sum(axis=1))

    def score_by_ease(penalty):
        x = build_matrix(train)
        inverse = np.linalg.inv(x.T @ x + penalty * np.eye(len(items)))
        return x[users] @ (np.eye(len(items)) - inverse / inverse.diagonal())

    print_row(
        "EASE",
        *(f"{penalty}: {compute_recall(score_by_ease(penalty)):.4f}" for penalty in (30, 100, 300, 1000)),
    )
    model = kge_pyg.fit(graph, preset=arguments.preset)
    anchors = graph.test.new_tensor(users)
    for label, predictor in (("Table", model.predictor), ("Default", model.ranker)):
        scores = predictor.build_score_fn("tail")(anchors, anchors * 0 + graph.targets[0])
        print_row(label, f"{compute_recall(scores.detach().numpy()[:, items]):.4f}")


def time_predictions(arguments):
    model = kge_pyg.load(arguments.model)
    queries = (
        model.graph.to_frame(model.graph.test)
        .select("head", "relation", tail=pl.lit("?"))
        .unique(maintain_order=True)
    )
    seconds = [time_call(model.predict, head, relation)[1] for head, relation, _ in queries.head(200).rows()]
    print_row("First predict, ms", f"{1e3 * seconds[0]:.0f}")
    print_row(
        "One predict, median and 95th percentile, ms", *(1e3 * np.percentile(seconds, [50, 95])).round(1)
    )
    for _ in range(2):
        print_row("Queries per second", f"{len(queries) / time_call(model.predict, queries=queries)[1]:.0f}")


PARTS = {
    "commands": compare_commands,
    "sparse": compare_on_sparse_graphs,
    "recommender": compare_with_ease,
    "latency": time_predictions,
}

if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("--graphs", nargs="+", default=GRAPHS)
    parser.add_argument("--preset", default="default")
    parser.add_argument("--model", type=Path, help="for commands, a directory in which to keep the models")
    arguments = parser.parse_args()
    PARTS[arguments.part](arguments)
