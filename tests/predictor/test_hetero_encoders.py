"""`fit`, `evaluate` and `load` with modules that take `x_dict` and `edge_index_dict`."""

import polars as pl
import pytest
import torch
import torch_geometric.transforms as T
from torch_geometric.data import HeteroData
from torch_geometric.nn import GraphSAGE, HANConv, HeteroConv, HGTConv, Linear, SAGEConv, to_hetero

from kge_pyg import InputError, KnowledgeGraph, evaluate, fit, load
from kge_pyg.nn import SAGEEncoder

RATES, REVERSE = ("user", "rates", "film"), ("film", "rev_rates", "user")
METADATA = (["user", "film"], [RATES, REVERSE])
SHORT_RUN = {"epochs": 0.5, "batch_size": 100}


def build_splits(user_count=60):
    """Each user rates films of one of six genres. Only films have features."""
    data, film_genres = HeteroData(), torch.arange(48) % 6
    data["user"].num_nodes, data["film"].x = user_count, torch.eye(6)[film_genres]
    likes_genre = torch.arange(user_count)[:, None] % 6 == film_genres
    data[RATES].edge_index = (likes_genre & (torch.rand(user_count, 48) < 0.7)).nonzero().T
    return T.RandomLinkSplit(edge_types=RATES, rev_edge_types=REVERSE)(T.ToUndirected()(data))


class HGT(torch.nn.Module):
    def __init__(self, metadata):
        super().__init__()
        self.lins = torch.nn.ModuleDict({name: Linear(-1, 16) for name in metadata[0]})
        self.conv = HGTConv(16, 16, metadata, heads=2)

    def forward(self, x, edge_index):
        return self.conv({name: self.lins[name](value) for name, value in x.items()}, edge_index)


class RecordingEncoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.film_lin, self.user_lin, self.calls = torch.nn.Linear(6, 4), torch.nn.Linear(3, 4), []

    def forward(self, x_dict, edge_index_dict):
        self.calls.append((self.training, x_dict, edge_index_dict))
        return {"film": self.film_lin(x_dict["film"]), "user": self.user_lin(x_dict["user"])}


def collect_pairs(edge_index):
    return set(map(tuple, edge_index.T.tolist()))


MODULE_BUILDERS = {
    "to_hetero": lambda: to_hetero(GraphSAGE(-1, 16, 2), METADATA),
    "own encoder": lambda: to_hetero(SAGEEncoder(-1, 16, 2), METADATA),
    "hgt": lambda: HGT(METADATA),
    "han": lambda: HANConv({"user": 5, "film": 6}, 16, METADATA),
    "hetero_conv": lambda: HeteroConv({RATES: SAGEConv((5, 6), 16), REVERSE: SAGEConv((6, 5), 16)}),
    "one direction": lambda: HGTConv(-1, 16, (METADATA[0], [RATES])),
}


@pytest.mark.parametrize(
    ("name", "options"), [*((name, {}) for name in MODULE_BUILDERS), ("to_hetero", {"neighbours": 6})]
)
def test_module_beats_popularity_and_reloads(name, options, tmp_path):
    splits = build_splits()
    model = fit(splits, "distmult", encoder=MODULE_BUILDERS[name](), epochs=5, batch_size=100, **options)
    metrics = evaluate(model, baseline=True)
    assert metrics["mrr"] > 2 * metrics["popularity"]["mrr"]
    model.save(tmp_path)
    with pytest.raises(InputError, match=rf"load\(path, {model.encoder}\("):
        load(tmp_path)
    assert evaluate(load(tmp_path, MODULE_BUILDERS[name]()), splits, baseline=True) == metrics


def test_module_receives_features_and_unmasked_training_edges():
    splits, module = build_splits(), RecordingEncoder()
    fit(splits, "distmult", encoder=module, **SHORT_RUN)
    train_pairs = collect_pairs(splits[0][RATES].edge_index)
    for is_training, x_dict, edge_index_dict in module.calls:
        assert torch.equal(x_dict["film"], splits[0]["film"].x) and x_dict["user"].shape == (60, 3)
        pairs = collect_pairs(edge_index_dict[RATES])
        assert pairs < train_pairs if is_training else pairs == train_pairs
        assert collect_pairs(edge_index_dict[REVERSE].flip(0)) == pairs  # The reverse would leak the answer.


@pytest.mark.parametrize("is_pyg", [False, True])
def test_typed_graph_supplies_reverse_edge_types(is_pyg, tmp_path):
    rows = [(f"u{i % 12}", "rates", f"f{i % 7}") for i in range(60)]
    rows += [(f"u{i}", "follows", f"u{i + 1}") for i in range(11)]
    ids = [f"u{i}" for i in range(12)] + [f"f{i}" for i in range(7)]
    names = tmp_path / "names.csv"
    pl.DataFrame({"id": ids, "type": ["user"] * 12 + ["film"] * 7}).write_csv(names)
    graph = KnowledgeGraph.from_rows(rows, names=names, holdout=0.2)
    data = T.ToUndirected()(graph.to_hetero_data("train"))
    module, calls = to_hetero(GraphSAGE(-1, 8, 1), data.metadata()), []
    module.register_forward_pre_hook(lambda _, arguments: calls.append(arguments))
    features = {"film": torch.randn(7, 3)}
    source = (data, graph.to_hetero_data("valid"), graph.to_hetero_data("test")) if is_pyg else graph
    model = fit(source, encoder=module, features=features, **SHORT_RUN)
    x_dict, edge_index_dict = calls[0]
    assert torch.equal(x_dict["film"], features["film"]) and len(model.graph.test) == len(graph.test)
    assert {key: collect_pairs(value) for key, value in edge_index_dict.items()} == {
        key: collect_pairs(value) for key, value in data.edge_index_dict.items()
    }


def test_integer_features_reach_embedding_as_ids():
    class IdEncoder(torch.nn.Embedding):
        def forward(self, x_dict, edge_index_dict):
            return {"user": super().forward(x_dict["user"]), "film": x_dict["film"]}

    splits = build_splits()
    splits[0]["user"].x = torch.arange(60)
    model = fit(splits, "distmult", encoder=(module := IdEncoder(60, 6)), **SHORT_RUN)
    assert torch.equal(torch.as_tensor(model.vectors().values[:60]), module.weight) and not model.is_inductive


def test_inductive_model_ranks_another_graph():
    module = MODULE_BUILDERS["to_hetero"]()
    model = fit(build_splits(), "distmult", encoder=module, inductive=True, epochs=5, batch_size=100)
    metrics = evaluate(model, build_splits(user_count=80), baseline=True)
    assert metrics["mrr"] > 2 * metrics["popularity"]["mrr"]


@pytest.mark.parametrize(
    ("build_module", "options", "message"),
    [
        (lambda: to_hetero(GraphSAGE(9, 4, 1), METADATA), {}, r"'film': \[48, 6\]"),
        (lambda: HGT((["user", "movie"], [])), {}, "film"),
        (
            lambda: HeteroConv(
                {key: SAGEConv((-1, -1), 4) for key in (RATES, REVERSE, ("user", "x", "user"))}
            ),
            {},
            "lazy",
        ),
        (lambda: HeteroConv({RATES: SAGEConv((-1, -1), 4), REVERSE: SAGEConv((-1, -1), 5)}), {}, "one size"),
        (RecordingEncoder, {"inputs": "features"}, r"\['user'\] have no features"),
        (RecordingEncoder, {"features": {"movie": torch.ones(48, 6)}}, "node type"),
        (RecordingEncoder, {"features": {"film": torch.ones(5, 6)}}, "48 nodes of type 'film'"),
    ],
)
def test_mismatched_module_or_features_raise(build_module, options, message):
    with pytest.raises(InputError, match=message):
        fit(build_splits(), "distmult", encoder=build_module(), **SHORT_RUN | options)
