"""Benchmarks of the encoders.

`inductive`: train on one graph and rank the test split of another, whose entities are all new.
`cora`: node classification, and link prediction inside PyG's GAE. Epochs are chosen on validation.
`layer`: forward and backward of one relation-aware layer on FB15k-237, compared with PyG's RGCNConv.
`sampled`: peak memory of sampled training on a million edges.
"""

import resource
import shutil
import statistics
import tempfile
import time

import torch
import torch.nn.functional as F
import torch_geometric.transforms as T
from common import create_parser, print_row, read_graph, time_call
from torch_geometric import seed_everything
from torch_geometric.data import Data
from torch_geometric.datasets import Planetoid
from torch_geometric.nn import GAE, RGCNConv

from kge_pyg import evaluate, fit
from kge_pyg.nn import GCNEncoder, GCNLayer, SAGEEncoder, SAGELayer


def format_range(values):
    return f"{statistics.mean(values):.4f} ({min(values):.3f} to {max(values):.3f})"


def benchmark_inductive(arguments):
    seen, unseen = (read_graph(arguments, f"fb237-inductive/{name}") for name in ("seen", "unseen"))
    print_row("encoder", "test MRR, three seeds", "CPU seconds per run")
    for encoder in ("path", "sage", "gcn"):
        start = time.process_time()
        models = [fit(seen, encoder=encoder, inductive=True, seed=seed) for seed in range(3)]
        seconds = (time.process_time() - start) / 3
        print_row(
            encoder, format_range([evaluate(model, unseen)["mrr"] for model in models]), f"{seconds:.0f}"
        )


def train_and_select(model, compute_loss, compute_metrics, epochs, weight_decay):
    """Return the test metric of the epoch with the best validation metric."""
    optimizer, history = torch.optim.Adam(model.parameters(), lr=0.01, weight_decay=weight_decay), []
    for _ in range(epochs // 5):
        for _ in range(5):
            optimizer.zero_grad()
            compute_loss(model.train()).backward()
            optimizer.step()
        with torch.no_grad():
            history.append(compute_metrics(model.eval()))
    return max(history, key=lambda pair: pair[0])[1]


def classify_nodes(encoder_class, data):
    def compute_loss(model):
        return F.cross_entropy(model(data.x, data.edge_index)[data.train_mask], data.y[data.train_mask])

    def compute_accuracies(model):
        is_correct = model(data.x, data.edge_index).argmax(dim=1) == data.y
        return [float(is_correct[mask].float().mean()) for mask in (data.val_mask, data.test_mask)]

    return train_and_select(
        encoder_class(data.num_features, 64, out_channels=7, dropout=0.7),
        compute_loss,
        compute_accuracies,
        200,
        1e-3,
    )


def predict_links(encoder_class, data):
    split = T.RandomLinkSplit(
        0.05, 0.1, is_undirected=True, split_labels=True, add_negative_train_samples=False
    )
    train, *held_out = split(data)

    def compute_loss(model):
        return model.recon_loss(model.encode(train.x, train.edge_index), train.pos_edge_label_index)

    def compute_aucs(model):
        z = model.encode(train.x, train.edge_index)
        return [model.test(z, part.pos_edge_label_index, part.neg_edge_label_index)[0] for part in held_out]

    return train_and_select(
        GAE(encoder_class(data.num_features, 64, num_layers=1)), compute_loss, compute_aucs, 100, 0
    )


def benchmark_cora(arguments):
    with tempfile.TemporaryDirectory() as directory:
        if arguments.data:
            shutil.copytree(arguments.data / "cora", directory, dirs_exist_ok=True)
        data = Planetoid(directory, "Cora", transform=T.NormalizeFeatures())[0]
    for task, encoder_class in [
        (classify_nodes, GCNEncoder),
        (classify_nodes, SAGEEncoder),
        (predict_links, GCNEncoder),
    ]:
        scores = []
        for seed in range(5):
            seed_everything(seed)
            scores.append(task(encoder_class, data))
        print_row(task.__name__, encoder_class.name, format_range(scores))


def benchmark_layer(arguments):
    graph = read_graph(arguments, "fb15k-237")
    head, relation, tail = graph.train.T
    edge_index = torch.stack([torch.cat([head, tail]), torch.cat([tail, head])])
    edge_type, type_count = torch.cat([relation, relation + graph.num_relations]), 2 * graph.num_relations
    for channels in (32, 128):
        x, seconds = torch.randn(graph.num_entities, channels, requires_grad=True), {}
        for name, module in {
            "RGCNConv": RGCNConv(channels, channels, type_count),
            "gcn": GCNLayer(channels, channels, type_count),
            "sage": SAGELayer(channels, channels, type_count),
            "sage, max": SAGELayer(channels, channels, type_count, "max"),
        }.items():

            def run_step(module=module, x=x):
                module(x, edge_index, edge_type).square().sum().backward()

            seconds[name] = min(time_call(run_step)[1] for _ in range(2 if name == "RGCNConv" else 5))
            print_row(
                channels,
                name,
                f"{1000 * seconds[name]:.0f} ms",
                f"{seconds['RGCNConv'] / seconds[name]:.0f}x",
            )


def benchmark_sampled(arguments):
    """100,000 entities with skewed degrees. Relation r links each of 100 groups to the r + 1st after it."""
    seed_everything(0)
    relation, group = torch.randint(10, (1_000_000,)), torch.randint(100, (1_000_000,))
    edge_index = (torch.rand(2, 1_000_000) ** 3 * 1000).long() * 100 + torch.stack(
        [group, (group + relation + 1) % 100]
    )
    data = Data(edge_index=edge_index, edge_type=relation, num_nodes=100_000)
    peaks = []

    def record_peak():
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)

    record_peak()
    for epochs in (0.05, 0.25):
        model, seconds = time_call(fit, data, encoder="sage", dim=128, layers=2, neighbours=5, epochs=epochs)
        del model
        record_peak()
        print_row(
            f"{epochs} epochs", f"{seconds:.0f} s", f"peak {peaks[-1]} MB", f"{peaks[0]} MB before training"
        )


if __name__ == "__main__":
    functions = (benchmark_inductive, benchmark_cora, benchmark_layer, benchmark_sampled)
    parts = {function.__name__.removeprefix("benchmark_"): function for function in functions}
    parser = create_parser(__doc__)
    parser.add_argument("part", choices=parts)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)
