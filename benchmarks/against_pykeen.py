"""Compare training and evaluation on FB15k-237 with PyKEEN.

`agreement` ranks the whole test split with both tools, on the same trained ComplEx weights.
`scorers` times each scorer at equal dim, batch size and negatives. PyKEEN is too slow for whole splits
there, so its rate comes from growing samples, without its fixed costs; kge-pyg's includes them.
"""

import logging
import warnings

import pykeen.models
import torch
from common import SCORERS, create_parser, load_kernels, print_row, read_graph, time_call
from pykeen.evaluation import RankBasedEvaluator
from pykeen.training import SLCWATrainingLoop
from pykeen.triples import CoreTriplesFactory

from kge_pyg import evaluate, fit, nn

DIM, BATCH_SIZE, NEGATIVES = 128, 512, 64
EVALUATION_BATCH_SIZE = 16  # Larger batches make PyKEEN slower on a CPU.
PEER_ARGUMENTS = {
    "complex": {"embedding_dim": DIM // 2},
    "conve": {"output_channels": 4},
    "cp": {"embedding_dim": DIM // 2, "rank": 1},
    "rotate": {"embedding_dim": DIM // 2},
    "transe": {"scoring_fct_norm": 2},
    "transr": {"relation_dim": DIM, "scoring_fct_norm": 2},
    "tucker": {"relation_dim": 64},
}


def create_factory(graph, triples, use_inverses=False):
    return CoreTriplesFactory.create(
        triples, graph.num_entities, graph.num_relations, create_inverse_triples=use_inverses
    )


def compute_peer_mrr(model, graph, triples):
    filters = [graph.train, graph.valid, graph.test]
    results = RankBasedEvaluator().evaluate(
        model, triples, batch_size=EVALUATION_BATCH_SIZE, additional_filter_triples=filters, use_tqdm=False
    )
    return results.get_metric("both.realistic.inverse_harmonic_mean_rank")


def measure_marginal_rate(run_workload, start, limit):
    """Return items per second, from the time added by doubling the item count, once that exceeds 1 s."""
    run_workload(start)
    count, seconds = start, time_call(run_workload, start)[1]
    while True:
        doubled_seconds = time_call(run_workload, 2 * count)[1]
        if doubled_seconds - seconds > 1 or 4 * count > limit:
            return count / (doubled_seconds - seconds)
        count, seconds = 2 * count, doubled_seconds


def check_agreement(graph):
    model = nn.ComplEx(graph.num_entities, graph.num_relations, DIM)
    fit(graph, model, preset="fast", epochs=3)
    peer = pykeen.models.ComplEx(
        triples_factory=create_factory(graph, graph.train), embedding_dim=DIM, random_seed=0
    )
    for representations, name in (
        (peer.entity_representations, "node_emb"),
        (peer.relation_representations, "rel_emb"),
    ):
        pairs = torch.stack([part.weight.detach() for part in model.get_embeddings(name)], dim=-1)
        next(representations.parameters()).data.copy_(pairs.flatten(1))
    metrics, seconds = time_call(evaluate, model, graph)
    mrr, peer_seconds = time_call(compute_peer_mrr, peer, graph, graph.test)
    print_row("kge-pyg", f"MRR {metrics['mrr']:.6f}", f"{seconds:.2f} s")
    print_row("PyKEEN", f"MRR {mrr:.6f}", f"{peer_seconds:.1f} s", f"{peer_seconds / seconds:.0f}x")


def compare_scorer(graph, scorer):
    load_kernels(scorer)
    merged_graph = graph.merged()
    model, seconds = time_call(
        fit, merged_graph, scorer, dim=DIM, batch_size=BATCH_SIZE, negatives=NEGATIVES, epochs=1
    )
    our_rates = [
        len(merged_graph.train) / seconds,
        len(graph.test) / time_call(evaluate, model.predictor, graph)[1],
    ]

    use_inverses = scorer == "conve"  # Without them, PyKEEN runs the convolution on every candidate head.
    peer = pykeen.models.model_resolver.make(
        scorer,
        {"embedding_dim": DIM, "random_seed": 0} | PEER_ARGUMENTS.get(scorer, {}),
        triples_factory=create_factory(graph, graph.train, use_inverses),
    )

    def train_peer(count):
        sample = create_factory(graph, graph.train[: count // (1 + use_inverses)], use_inverses)
        loop = SLCWATrainingLoop(
            model=peer,
            triples_factory=sample,
            optimizer="adagrad",
            negative_sampler_kwargs={"num_negs_per_pos": NEGATIVES},
            automatic_memory_optimization=False,
        )
        loop.train(sample, num_epochs=1, batch_size=BATCH_SIZE, use_tqdm=False)

    peer_rates = [
        measure_marginal_rate(train_peer, BATCH_SIZE, len(graph.train)),
        measure_marginal_rate(
            lambda count: compute_peer_mrr(peer, graph, graph.test[:count]),
            EVALUATION_BATCH_SIZE,
            len(graph.test),
        ),
    ]
    print_row(
        scorer, *(f"{a:,.0f} | {b:,.0f} | {a / b:.0f}x" for a, b in zip(our_rates, peer_rates, strict=True))
    )


parser = create_parser(__doc__)
parser.add_argument("part", choices=["agreement", "scorers"])
parser.add_argument("--scorers", nargs="+", default=[name for name in SCORERS if name != "stranse"])
arguments = parser.parse_args()
logging.disable(logging.WARNING)
warnings.simplefilter("ignore")
if arguments.part == "agreement":
    check_agreement(read_graph(arguments, "fb15k-237"))
else:
    print_row("scorer", "training, triples/s", "PyKEEN", "ratio", "evaluation, triples/s", "PyKEEN", "ratio")
    for name in arguments.scorers:
        compare_scorer(read_graph(arguments, "fb15k-237"), name)
