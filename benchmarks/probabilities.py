"""Measure whether probabilities can be trusted.

`databases`: generated graphs, whole and with a tenth of their facts hidden from the product.
`countries`: the ranks of the missing mirrors.
`classify`: CoDEx-S's checked triples. The model's graph has neither the test split nor the false triples.
`missing`: how many of FB15k-237's likeliest missing facts are test facts, which the model's graph lacks.
"""

import logging
import random
from collections import Counter, defaultdict
from dataclasses import replace

import numpy as np
from common import create_parser, print_row, read_graph, time_call
from database_graphs import GENERATORS, generate_graph

from kge_pyg import fit, load
from kge_pyg.predictor.probability.reliability import compute_calibration_error

TRIPLE_COLUMNS = ["head", "relation", "tail"]


def find_one_valued_relations(facts):
    counts, by_relation = Counter(fact[:2] for fact in facts), defaultdict(list)
    for (_, relation), count in counts.items():
        by_relation[relation].append(count)
    return {relation for relation, values in by_relation.items() if np.mean(values) < 1.05}


def measure_consistency(model, facts, seed):
    """Return how the model treats second values, known facts, wrong values, reversals and loops."""
    rng, known, one_valued = random.Random(seed), set(facts), find_one_valued_relations(facts)
    answered = {fact[:2] for fact in facts if fact[1] in one_valued}
    listed = model.predict(top=50).select(TRIPLE_COLUMNS).rows()
    second_values = model.predict(queries=[(*query, "?") for query in sorted(answered)], top=3)
    tails = defaultdict(list)
    for _, relation, tail in facts:
        tails[relation].append(tail)
    wrong = [(head, relation, rng.choice(tails[relation])) for head, relation, _ in facts]
    claims = {
        "known": facts,
        "wrong values": [triple for triple in wrong if triple not in known and triple[1] in one_valued],
        "wrong, many-valued": [
            triple for triple in wrong if triple not in known and triple[1] not in one_valued
        ],
        "reversed": [fact[::-1] for fact in facts if fact[::-1] not in known],
        "loops": [(head, relation, head) for head, relation, _ in facts],
    }
    return {
        "second values in 50": sum(triple[:2] in answered for triple in listed),
        "highest second value": second_values["probability"].max(),
        **{f"true: {name}": model.classify(rows)["label"].mean() for name, rows in claims.items()},
    }


def measure_recovery(model, hidden):
    listed = model.predict(top=2 * len(hidden))
    likely = listed.filter(listed["probability"] >= 0.5)
    hit_count = sum(triple in hidden for triple in likely.select(TRIPLE_COLUMNS).rows())
    return {
        "hidden": len(hidden),
        "from .5": len(likely),
        "hidden of those": hit_count / max(1, len(likely)),
        "expected": likely["probability"].mean() or 0,
    }


def fit_database_model(facts, arguments, seed):
    return fit(facts, arguments.scorer, seed=seed, progress=False)


def benchmark_databases(arguments):
    for index, (name, size) in enumerate((name, size) for size in arguments.sizes for name in GENERATORS):
        seed = arguments.seed + index
        facts = generate_graph(name, size, seed)
        metrics = measure_consistency(fit_database_model(facts, arguments, seed), facts, seed)
        hidden = set(random.Random(seed).sample(facts, len(facts) // 10))
        metrics |= measure_recovery(
            fit_database_model([fact for fact in facts if fact not in hidden], arguments, seed), hidden
        )
        print_row(name, f"{len(facts)} facts", *(f"{key} {value:.3g}" for key, value in metrics.items()))


def benchmark_countries(arguments):
    model = fit(arguments.data / "countries" / "facts.tsv", arguments.scorer, progress=False)
    facts = set(model.graph.to_frame().select(TRIPLE_COLUMNS).rows())
    listed = model.predict(top=20).select(*TRIPLE_COLUMNS, "probability").rows()
    print_row("mirrors in the top 20", sum(row[2::-1] in facts for row in listed))
    for row in listed:
        print_row(*row[:3], f"{row[3]:.3f}")


def load_without_test(arguments, name):
    """Return a model whose graph lacks the test split and the false triples, and the whole graph."""
    model = load(arguments.model) if arguments.model else fit(read_graph(arguments, name), arguments.scorer)
    graph = model.graph
    splits = graph.splits | {"test": graph.splits["test"][:0]}
    return replace(model, graph=replace(graph, splits=splits, false_triples={}), calibrators={}), graph


def benchmark_classify(arguments):
    model, directory = load_without_test(arguments, "codex-s")[0], arguments.data / "codex-s"
    print_row("calibration", "accuracy", "calibration error")
    for calibrate in (None, (directory / "valid.txt", directory / "valid_negatives.txt")):
        positives, negatives = (
            model.classify(directory / name, calibrate=calibrate)["probability"].to_numpy()
            for name in ("test.txt", "test_negatives.txt")
        )
        probability = np.concatenate([positives, negatives])
        truth = np.arange(len(probability)) < len(positives)
        metrics = ((probability >= 0.5) == truth).mean(), compute_calibration_error(probability, truth)
        print_row("files" if calibrate else "default", *(f"{metric:.3f}" for metric in metrics))


def benchmark_missing(arguments):
    model, graph = load_without_test(arguments, "fb15k-237")
    print_row("calibration", f"{time_call(model.calibrate)[1]:.1f} s")
    facts, seconds = time_call(model.predict, top=1000)
    hit_count = len(facts.join(graph.to_frame(graph.test), TRIPLE_COLUMNS))
    print_row(
        "the top 1,000",
        f"{seconds:.1f} s",
        f"{hit_count} are test facts",
        f"{facts['probability'].sum():.0f} expected true",
    )


if __name__ == "__main__":
    functions = (benchmark_databases, benchmark_countries, benchmark_classify, benchmark_missing)
    parts = {function.__name__.removeprefix("benchmark_"): function for function in functions}
    parser = create_parser(__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--model", help="a saved model, in place of training one")
    parser.add_argument("--scorer", help="a plain table of this scorer, in place of the default model")
    parser.add_argument("--sizes", type=int, nargs="+", default=[50, 150, 500])
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    parts[arguments.part](arguments)
