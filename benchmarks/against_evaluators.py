"""Compare `evaluate` with OGB, PyKEEN and scikit-learn on the same weights. It needs the extra `peers`."""

import sys

import torch
from common import create_parser, read_graph
from sklearn.metrics import average_precision_score, roc_auc_score

from kge_pyg import evaluate, fit, nn

sys.modules["outdated"] = None  # Otherwise importing ogb asks PyPI for a newer version.


def compare_with_ogb(model, graph):
    from ogb.linkproppred import Evaluator

    head, relation, tail = graph.test.T
    negatives = torch.randint(graph.num_entities, (2, len(head), 500))
    result = evaluate(model, graph, head_candidates=negatives[0], tail_candidates=negatives[1])
    positives = model(head, relation, tail)
    head, relation, tail = (ids.repeat_interleave(500) for ids in (head, relation, tail))
    scores = torch.cat(
        [model(negatives[0].flatten(), relation, tail), model(head, relation, negatives[1].flatten())]
    )
    lists = Evaluator("ogbl-wikikg2").eval(
        {"y_pred_pos": positives.repeat(2), "y_pred_neg": scores.view(-1, 500)}
    )
    for name, values in lists.items():
        yield f"ogbl-wikikg2 {name}", result[name.removesuffix("_list")], values.double().mean().item()

    false_triples = graph.get_false_triples("test")
    result = evaluate(model, graph, negatives=false_triples, hits=[20, 50])
    inputs = {"y_pred_pos": positives, "y_pred_neg": model(*false_triples.T)}
    for dataset, name, peer_name in (
        ("ogbl-ddi", "pooled_hits@20", "hits@20"),
        ("ogbl-collab", "pooled_hits@50", "hits@50"),
        ("ogbl-vessel", "auroc", "rocauc"),
    ):
        yield f"{dataset} {peer_name}", result[name], Evaluator(dataset).eval(inputs)[peer_name]
    scores = torch.cat(list(inputs.values()))
    labels = torch.arange(len(scores)) < len(positives)
    yield "scikit-learn auroc", result["auroc"], roc_auc_score(labels, scores)
    yield (
        "scikit-learn average_precision",
        result["average_precision"],
        average_precision_score(labels, scores),
    )


def compare_with_pykeen(model, graph):
    from pykeen.evaluation import RankBasedEvaluator
    from pykeen.models import DistMult
    from pykeen.triples import CoreTriplesFactory

    factory = CoreTriplesFactory(graph.train, graph.num_entities, graph.num_relations)
    peer = DistMult(triples_factory=factory, embedding_dim=model.hidden_channels, random_seed=0)
    next(peer.entity_representations.parameters()).copy_(model.node_emb.weight)
    next(peer.relation_representations.parameters()).copy_(model.rel_emb.weight)
    other_facts = [graph.train, graph.valid]
    results = {
        True: RankBasedEvaluator().evaluate(
            peer, graph.test, 256, additional_filter_triples=other_facts, use_tqdm=False
        )
    }
    evaluator = RankBasedEvaluator(filtered=False)  # Its `evaluate` fails without a filter in PyKEEN 1.11.
    for side, column in (("head", 0), ("tail", 2)):
        scores = peer.predict(graph.test, side)
        evaluator.process_scores_(graph.test, side, scores, scores.gather(1, graph.test[:, [column]]))
    results[False] = evaluator.finalize()
    for filtered, expected in results.items():
        for side in ("both", "head", "tail"):
            result = evaluate(model, graph, side=side, filtered=filtered, hits=5)
            for name in ("mrr", "mean_rank", "hits@1", "hits@3", "hits@5", "hits@10"):
                yield f"PyKEEN {filtered=} {side}.{name}", result[name], expected.get_metric(f"{side}.{name}")


if __name__ == "__main__":
    torch.manual_seed(0)
    graph = read_graph(create_parser(__doc__).parse_args(), "codex-s")
    fit(graph, model := nn.DistMult(graph.num_entities, graph.num_relations, 64), epochs=3)
    with torch.no_grad():
        # Multiples of 1/8 make every score exact in any order of summation, and give ties.
        for weight in model.parameters():
            weight.mul_(8).round_().div_(8)
        rows = [*compare_with_ogb(model, graph), *compare_with_pykeen(model, graph)]
    for name, value, expected in rows:
        print(f"{name:42} {value:12.7f} {expected:12.7f}")
    largest = max(abs(value / expected - 1) for _, value, expected in rows)
    print(f"Largest relative difference of {len(rows)} figures: {largest:.1e}")
