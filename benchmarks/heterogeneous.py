"""Heterogeneous PyG modules trained by `fit` with the fast preset, beside popularity."""

import time

import torch
import torch_geometric.transforms as T
from common import create_parser, print_row
from torch_geometric import seed_everything
from torch_geometric.data import HeteroData
from torch_geometric.nn import GraphSAGE, HGTConv, to_hetero

from kge_pyg import KnowledgeGraph, evaluate, fit

RATES = ("user", "rates", "movie")


def build_ratings(user_count=1000, movie_count=600, ratings_per_user=20):
    """Sample ratings from hidden tastes and popularity. Movies have noisy features, and users have none."""
    tastes, traits = torch.randn(user_count, 8), torch.randn(movie_count, 8)
    logits = 0.7 * tastes @ traits.T + torch.randn(movie_count)
    movies = logits.softmax(dim=1).multinomial(ratings_per_user).flatten()
    data = HeteroData()
    data["user"].num_nodes, data["movie"].x = user_count, traits + 0.5 * torch.randn_like(traits)
    data[RATES].edge_index = torch.stack(
        [torch.arange(user_count).repeat_interleave(ratings_per_user), movies]
    )
    split = T.RandomLinkSplit(edge_types=RATES, rev_edge_types=("movie", "rev_rates", "user"))
    return split(T.ToUndirected()(data))


def report_run(name, data, encoder, **candidates):
    start = time.process_time()
    model = fit(data, "distmult", encoder=encoder, preset="fast")
    seconds = round(time.process_time() - start)
    metrics = evaluate(model, baseline=True, **candidates)
    results = (metrics, metrics["popularity"])
    print_row(
        name, *("{:.3f} ({:.3f} to {:.3f})".format(r["mrr"], *r["mrr_interval"]) for r in results), seconds
    )


directory = create_parser(__doc__, require_data=True).parse_args().data / "hetionet"
seed_everything(0)
print_row("model", "test MRR", "popularity", "CPU seconds")
splits = build_ratings()
report_run("GraphSAGE, ratings", splits, to_hetero(GraphSAGE(-1, 32, 2), splits[0].metadata()))
report_run("HGT, ratings", splits, HGTConv({"user": 32, "movie": 8}, 32, splits[0].metadata(), heads=2))
graph = KnowledgeGraph.read(directory / "edges-5k.sif.gz", names=directory / "nodes.tsv.gz", target="CtD")
metadata = T.ToUndirected()(graph.to_hetero_data("train")).metadata()
encoder = HGTConv(32, 32, metadata, heads=2)
report_run("HGT, Hetionet", graph, encoder, head_candidates="Compound", tail_candidates="Disease")
