"""The quality and the time of `find_duplicates`, on graphs with planted duplicates and on clean ones."""

import csv
import gzip
import random
import string
import time
from collections import Counter
from dataclasses import replace
from itertools import product

import numpy as np
from common import create_parser, print_row
from database_graphs import GENERATORS, generate_graph

from kge_pyg import KnowledgeGraph, find_duplicates


def edit_letter(rng, name, edit):
    """Replace a random letter after the first, and the character after it, by `edit` of the two."""
    indices = [index for index in range(1, len(name)) if name[index].isalpha()]
    index = rng.choice(indices or [0])
    return name[:index] + edit(name[index], name[index + 1 : index + 2]) + name[index + 2 :]


def edit_any_character(rng, name):
    """Delete a character or swap two, whether they are letters or digits."""
    index = rng.randrange(max(len(name) - 1, 1))
    return (
        name[:index]
        + rng.choice([name[index + 1 : index + 2], name[index : index + 2][::-1]])
        + name[index + 2 :]
    )


def abbreviate_word(rng, name):
    longest = max(name.split(), key=len)
    return name.replace(longest, longest[:4] + ".", 1) if len(longest) > 6 and " " in name else name


def shuffle_words(rng, name):
    return " ".join(rng.sample(name.split(), len(name.split())))


def replace_letter(rng, name):
    return edit_letter(rng, name, lambda _, after: rng.choice(string.ascii_lowercase) + after)


DEVELOPMENT = [
    lambda rng, name: name.swapcase(),
    lambda rng, name: name.replace(" ", "-") if " " in name else f"{name[:-1]}-{name[-1]}",
    lambda rng, name: ", ".join(name.rsplit(" ", 1)[::-1]),
    lambda rng, name: edit_letter(rng, name, lambda letter, after: after + letter),
    lambda rng, name: edit_letter(rng, name, lambda _, after: after),
    lambda rng, name: f"{name} (human)",
    abbreviate_word,
]
HELD_OUT = [
    lambda rng, name: name.title().replace("e", "é").replace(" ", "_"),
    lambda rng, name: edit_letter(rng, name.lower(), lambda letter, after: 2 * letter + after),
    lambda rng, name: name + rng.choice([" protein", ", NOS", " [obsolete]"]),
    lambda rng, name: f"the {name}",
    lambda rng, name: f"{name}s",
    replace_letter,
    shuffle_words,
]
ALTERATIONS = {"development": DEVELOPMENT, "held out": HELD_OUT, "typos only": [edit_any_character]}
ALPHABETS = [
    str.maketrans(string.ascii_letters, letters + letters.upper())
    for letters in ("".join(random.Random(copy).sample(string.ascii_lowercase, 26)) for copy in range(10))
]


def read_rows(path):
    with gzip.open(path, "rt") as file:
        return list(csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE))[1:]


def build_graph(facts, nodes=None):
    """Return the graph of `facts`, with the (label, type) of each id in `nodes`."""
    graph = KnowledgeGraph.from_rows(facts, holdout=0)
    if nodes is None:
        return graph
    labels, types = zip(*(nodes[name] for name in graph.entities.ids), strict=True)
    return replace(graph, entities=replace(graph.entities, labels=list(labels), types=list(types)))


def alter_name(rng, name, alterations):
    variants = (rng.choice(alterations)(rng, name) for _ in range(50))
    return next((variant for variant in variants if variant != name), name)


def split_entities(facts, nodes, alterations, *, count=500, min_degree=4, seed=0):
    """Move half of the facts of `count` entities to new ones. Return the facts, the nodes and the pairs."""
    rng, degrees = random.Random(seed), Counter(name for fact in facts for name in fact[::2])
    chosen = rng.sample(sorted(name for name in degrees if degrees[name] >= min_degree), count)
    copies = {name: f"N{rng.getrandbits(48)}" for name in chosen}
    moves = {
        name: rng.sample([0, 1], degrees[name], counts=[(degrees[name] + 1) // 2, degrees[name] // 2])
        for name in chosen
    }

    def select_id(name):
        return copies[name] if name in copies and moves[name].pop() else name

    facts = [(select_id(head), relation, select_id(tail)) for head, relation, tail in facts]
    added = {
        copy: (alter_name(rng, nodes[name][0], alterations), nodes[name][1]) for name, copy in copies.items()
    }
    return facts, nodes | added, {frozenset(pair) for pair in copies.items()}


def mark_correct(found, expected):
    return np.array([frozenset(pair) in expected for pair in found.select("first", "second").rows()], bool)


def measure_quality(found, expected):
    """Return precision, recall and F1 from a probability of 0.5."""
    is_correct = mark_correct(found.filter(found["probability"] >= 0.5), expected)
    hits, count = is_correct.sum(), len(is_correct)
    return [
        f"{value:.3f}"
        for value in (hits / max(count, 1), hits / len(expected), 2 * hits / (count + len(expected)))
    ]


def measure_calibration(found, expected):
    """Return the count, the mean probability and the fraction of planted pairs in each bin."""
    probabilities, is_correct = found["probability"].to_numpy(), mark_correct(found, expected)
    bins = np.digitize(probabilities, [0.3, 0.5, 0.7, 0.9])
    masks = [bins == index for index in np.unique(bins)]
    return [
        f"{mask.sum()}: {probabilities[mask].mean():.2f} / {is_correct[mask].mean():.2f}" for mask in masks
    ]


def report_splits(facts, nodes, data):
    print_row("alterations", "minimum degree", "precision", "recall", "F1", "F1 by names", "calibration")
    for name, min_degree in [*((name, 4) for name in ALTERATIONS), ("held out", 2), ("held out", 10)]:
        *parts, expected = split_entities(facts, nodes, ALTERATIONS[name], min_degree=min_degree, seed=1)
        graph = build_graph(*parts)
        found = find_duplicates(graph, min_probability=0.1)
        by_names = measure_quality(find_duplicates(graph, names_only=True), expected)[2]
        calibration = "; ".join(measure_calibration(found, expected))
        print_row(name, min_degree, *measure_quality(found, expected), by_names, calibration)


def report_two_graphs(facts, nodes, data):
    """Match two samples of 70% of the facts. The second has other ids and relations, and altered names."""
    rng = random.Random(1)
    ids = {name: f"N{rng.getrandbits(48)}" for name in nodes}
    other_nodes = {
        ids[name]: (alter_name(rng, label, HELD_OUT) if rng.random() < 0.5 else label, kind)
        for name, (label, kind) in nodes.items()
    }
    first = build_graph([fact for fact in facts if rng.random() < 0.7], nodes)
    other_facts = [
        (ids[tail], f"inverse {name}", ids[head]) for head, name, tail in facts if rng.random() < 0.7
    ]
    second = build_graph(other_facts, other_nodes)
    present = set(second.entities.ids)
    expected = {frozenset((name, ids[name])) for name in first.entities.ids if ids[name] in present}
    for names_only in (False, True):
        found = find_duplicates(first, second, names_only=names_only)
        print_row("two graphs", f"{names_only=}", len(expected), *measure_quality(found, expected))


def report_opaque_ids(facts, nodes, data):
    """Copy 80% of the facts of 500 entities to new ids, with no labels."""
    rng, degrees = random.Random(1), Counter(name for fact in facts for name in fact[::2])
    for min_degree in (4, 10):
        chosen = rng.sample(sorted(name for name in degrees if degrees[name] >= min_degree), 500)
        copies = {name: f"N{rng.getrandbits(48)}" for name in chosen}
        added = [(copies.get(head, head), name, copies.get(tail, tail)) for head, name, tail in facts]
        found = find_duplicates(facts + [fact for fact in added if rng.random() < 0.8], min_probability=0.1)
        expected = set(map(frozenset, copies.items()))
        print_row(
            "opaque ids", min_degree, *measure_quality(found, expected), *measure_calibration(found, expected)
        )


def report_clean_graphs(facts, nodes, data):
    graphs = {"hetionet": build_graph(facts, nodes), "hetionet, ids only": build_graph(facts)}
    graphs["hetionet, names as ids"] = build_graph([(nodes[h][0], name, nodes[t][0]) for h, name, t in facts])
    for name in ("wn18rr", "fb15k-237"):
        graph = KnowledgeGraph.read(data / name, names=data / "entity-text" / f"{name}.tsv.gz")
        graphs[name] = graph
        graphs[f"{name}, no descriptions"] = replace(
            graph, entities=replace(graph.entities, descriptions=None)
        )
    graphs |= {name: build_graph(generate_graph(name, 2000, 0)) for name in GENERATORS}
    for name, graph in graphs.items():
        print_row(name, graph.num_entities, len(find_duplicates(graph)))


def permute_letters(label, copy):
    """Return `label` in the copy's own alphabet. The copies then crowd the space of short gene symbols."""
    return label.translate(ALPHABETS[copy])


def prefix_number(label, copy):
    return f"{copy} {label}"


def report_time(facts, nodes, data, renamers=(prefix_number, permute_letters)):
    """Time 1 and 10 disjoint copies of Hetionet, with two ways to give each copy its own names."""
    facts, nodes, _ = split_entities(facts, nodes, DEVELOPMENT)
    find_duplicates(generate_graph("company", 100, 0))  # Imports are not timed.
    for rename, copy_count in product(renamers, (1, 10)):
        all_facts, all_nodes = [], {}
        for copy in range(copy_count):
            all_facts += [(f"{head}/{copy}", name, f"{tail}/{copy}") for head, name, tail in facts]
            all_nodes |= {
                f"{name}/{copy}": (rename(label, copy), kind) for name, (label, kind) in nodes.items()
            }
        graph = build_graph(all_facts, all_nodes)
        start = time.process_time()
        found = find_duplicates(graph)
        print_row(
            rename.__name__, graph.num_entities, len(found), f"{time.process_time() - start:.1f} CPU seconds"
        )


def read_hetionet(data):
    nodes = {name: (label, kind) for name, label, kind in read_rows(data / "hetionet" / "nodes.tsv.gz")}
    return list(map(tuple, read_rows(data / "hetionet" / "edges-5k.sif.gz"))), nodes


REPORTS = {
    "splits": report_splits,
    "two": report_two_graphs,
    "opaque": report_opaque_ids,
    "clean": report_clean_graphs,
    "time": report_time,
}

if __name__ == "__main__":
    parser = create_parser(__doc__, require_data=True)
    parser.add_argument("reports", nargs="*", choices=REPORTS, help="by default, all")
    arguments = parser.parse_args()
    hetionet = read_hetionet(arguments.data)
    for report in arguments.reports or REPORTS:
        REPORTS[report](*hetionet, arguments.data)
