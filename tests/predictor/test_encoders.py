import numpy as np
import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import GraphSAGE, RGCNConv

from kge_pyg import InputError, KnowledgeGraph, evaluate, fit, load
from kge_pyg.data import Vectors
from kge_pyg.nn import DECODERS, DistMultDecoder, GCNEncoder
from kge_pyg.predictor.configure import configure_factories
from kge_pyg.predictor.fit_options import FitOptions
from kge_pyg.training.settings import LOSSES

SCORERS = sorted(
    name for name, value in DECODERS.items() if value.__module__.startswith("kge_pyg.nn.decoders")
)
SHORT_RUN = {"dim": 16, "epochs": 15, "batch_size": 64}


def make_family_graph(prefix, permutation_seed, **options):
    """Return random parent triples, and the grandparent triples that they imply."""
    parent = np.random.default_rng(permutation_seed).permutation(150)
    rows = [(f"{prefix}{child}", "parent", f"{prefix}{parent[child]}") for child in range(150)]
    rows += [(f"{prefix}{child}", "grandparent", f"{prefix}{parent[parent[child]]}") for child in range(150)]
    return KnowledgeGraph.from_rows(rows, target="grandparent", holdout=0.3, **options)


def make_group_features(graph):
    names = graph.entities.names[::-1]
    return Vectors(names, [np.eye(12)[int(name[1:]) // 5] * 1990 for name in names])


@pytest.fixture(scope="module")
def path_model():
    return fit(
        make_family_graph("a", 0), encoder="path", inductive=True, dim=8, layers=2, epochs=4, batch_size=8
    )


@pytest.mark.parametrize(
    "options",
    [
        {"encoder": "gcn"},
        {"encoder": "sage", "aggr": "max", "inputs": "learned+structure"},
        {"encoder": "gcn", "neighbours": 3, "layers": 2},
        {"encoder": GCNEncoder(16, 16, num_relations=3), "epochs": 30},
    ],
    ids=["gcn", "max", "sampled", "built"],
)
def test_gnn_learns_planted_graph_and_reloads(planted, options, tmp_path):
    model = fit(planted, **SHORT_RUN | options)
    assert (result := evaluate(model))["mrr"] > 0.4
    model.save(tmp_path)
    loaded = load(tmp_path)
    assert evaluate(loaded) == result and np.array_equal(loaded.vectors().values, model.vectors().values)


@pytest.mark.parametrize(
    ("scorer", "loss"), [(name, LOSSES[index % 4]) for index, name in enumerate(SCORERS)]
)
def test_every_decoder_and_loss_updates_gnn_weights(planted, scorer, loss):
    model = fit(planted, scorer, encoder="sage", loss=loss, dim=16, epochs=1, batch_size=190)
    assert model.scorer == scorer and model.predictor.encoder.widen.weight.any()


class RGCN(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.nodes, self.conv = torch.nn.Parameter(torch.randn(60, 16)), RGCNConv(16, 16, 3)

    def forward(self, edge_index, edge_type):
        assert edge_type.max() < 3
        return self.conv(self.nodes, edge_index, edge_type)


@pytest.mark.parametrize("build_module", [RGCN, lambda: GraphSAGE(8, 16, 2)], ids=["own table", "untyped"])
def test_user_gnn_is_trained_in_place_and_receives_saved_weights(planted, build_module, tmp_path):
    module = build_module()
    initial_weight = next(module.parameters()).clone()
    model = fit(planted, "distmult", encoder=module, epochs=60, batch_size=128)
    assert evaluate(model)["mrr"] > 0.25 and not torch.equal(initial_weight, next(module.parameters()))
    assert not model.is_inductive
    model.save(tmp_path)
    with pytest.raises(InputError, match=rf"load\(path, {type(module).__name__}"):
        load(tmp_path)
    assert evaluate(load(tmp_path, build_module())) == evaluate(model)


def test_only_unmasked_training_triples_carry_messages(planted):
    class RecordingEncoder(torch.nn.Module):
        def forward(self, x, edge_index, edge_type):
            triples = torch.stack([edge_index[0], edge_type, edge_index[1]], 1)[edge_type < 3]
            calls.append((self.training, set(map(tuple, triples.tolist()))))
            return x

    calls, train = [], set(map(tuple, planted.train.tolist()))
    model = fit(
        planted, DistMultDecoder(3, 8), encoder=RecordingEncoder(), epochs=1, batch_size=len(train) // 4
    )
    masked_sets = [train - triples for is_training, triples in calls if is_training]
    assert set().union(*masked_sets) == train and sum(map(len, masked_sets)) == len(train)
    assert all(triples <= train for _, triples in calls)
    model.predictor.train().eval()
    calls.clear()
    evaluate(model)
    assert len(calls) == 1


def test_path_model_applies_learned_rule_to_unseen_entities(path_model, tmp_path):
    unseen = make_family_graph("b", 1)
    path_model.save(tmp_path / "model")
    unseen.write_splits(tmp_path / "unseen")
    model = load(tmp_path / "model")
    assert evaluate(model, tmp_path / "unseen")["mrr"] > 0.9
    head, relation, tail = unseen.to_frame(unseen.test).row(0)
    answers = model.on(unseen).predict(head, relation, include_known=True)
    assert answers["tail"][0] == tail and answers["probability"][0] > 0.5
    assert evaluate(model) == evaluate(path_model)
    assert all(150 not in weight.shape for weight in model.predictor.parameters())


def test_path_with_scorer_builds_ensemble_that_refit_preserves(planted, tmp_path):
    model = fit(planted, "hole", encoder="path", preset="fast", dim=4, layers=1, epochs=0.2, refit=True)
    model.save(tmp_path)
    loaded = load(tmp_path)
    assert (loaded.scorer, loaded.encoder) == ("path+hole", "path") and evaluate(model)["mrr"] > 0.4
    assert loaded.predict("e1", "r0").equals(model.predict("e1", "r0"))
    assert len(loaded.predictor.components[0].graph.triples) == len(planted.triples)
    assert len(loaded.vectors().values) == 60 and not loaded.is_inductive


@pytest.mark.parametrize(
    ("scorer", "overrides", "expected"),
    [(None, {"options": {}}, ["path", "table"]), ("complex", {}, ["table"]), (None, {"dim": 16}, ["table"])],
)
def test_best_preset_selects_path_only_without_other_choices(planted, scorer, overrides, expected):
    factories = configure_factories(planted, FitOptions(scorer, preset="best"), overrides)
    assert [factory.family for factory in factories] == expected


def test_path_model_handles_hub_self_loop_and_isolated_nodes():
    leaves = torch.arange(100_001)
    data = Data(edge_index=torch.stack([torch.zeros_like(leaves), leaves]), num_nodes=100_004)
    score_fn = fit(data, encoder="path", dim=4, epochs=1e-4, batch_size=4).predictor.build_score_fn("tail")
    assert score_fn(torch.tensor([0, 5, 100_003]), torch.zeros(3).long()).isfinite().all()


def test_feature_model_ranks_unseen_entities(planted, tmp_path):
    make_group_features(planted).write(tmp_path / "features.csv")
    settings = SHORT_RUN | {"epochs": 30, "batch_size": 128, "inputs": "features"}
    model = fit(planted, features=tmp_path / "features.csv", inductive=True, **settings)
    renamed = KnowledgeGraph.from_rows(
        [("x" + h[1:], r, "x" + t[1:]) for h, r, t in planted.to_frame().rows()]
    )
    assert evaluate(model, renamed, features=make_group_features(renamed))["mrr"] > 0.5
    with pytest.raises(InputError, match="Pass this graph's as 'features'"):
        evaluate(model, renamed)
    with pytest.raises(InputError, match="Expected 12 features"):
        model.on(renamed, features=torch.ones(60, 3))


def test_pyg_data_without_edge_types_supplies_features():
    data = Data(x=torch.randn(30, 5), edge_index=torch.randint(30, (2, 90)))
    model = fit(data, "distmult", encoder="gcn", dim=8, epochs=1)
    assert model.settings.inputs == "learned+features" and model.graph.num_relations == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": "gat"}, "gcn"),
        ({"encoder": GraphSAGE}, "a named Encoder class or a built module"),
        ({"features": Vectors(["e0"], [[1.0]])}, "miss 59 of the graph's 60 entities"),
        ({"features": torch.full((60, 2), torch.nan)}, "NaN"),
        ({"features": torch.ones(7, 2)}, "each of the 60"),
        ({"features": torch.ones(60, 2), "encoder": GraphSAGE(5, 4, 1)}, "in_channels=2"),
        ({"features": torch.ones(60, 2), "encoder": "path"}, "takes no features"),
        ({"encoder": GCNEncoder(4, 4, num_relations=2)}, "built for 2 relations"),
        ({"encoder": "path", "loss": "margin"}, "softmax loss only"),
        ({"encoder": "path", "n3": 0.1}, "has no 'n3'"),
        ({"encoder": "gcn", "aggr": "max"}, "gcn encoder has no 'aggr'"),
        ({"encoder": "sage", "frontier": 4}, "sage encoder has no 'frontier'"),
        ({"encoder": "table", "inductive": True}, "not inductive"),
        ({"encoder": "gcn", "inductive": True, "inputs": "learned"}, "no learned entity vectors"),
        ({"layers": 3}, "setting of an encoder"),
    ],
)
def test_invalid_encoder_option_raises(planted, options, message):
    with pytest.raises(InputError, match=message):
        fit(planted, epochs=1, **options)


def test_unsupported_graph_or_query_raises_with_advice(planted_model, path_model):
    unseen = make_family_graph("b", 1)
    for call, message in [
        (lambda: evaluate(planted_model, unseen), "inductive=True"),
        (lambda: planted_model.on(unseen), "inductive=True"),
        (lambda: planted_model.predict("b1", "r0"), "inductive=True"),
        (lambda: path_model.predict("b1", "parent"), r"model\.on"),
        (lambda: path_model.on([("x", "cousin", "y")]), "'cousin'.*'drop_relations'"),
        (path_model.vectors, "no vectors"),
        (lambda: evaluate(path_model, make_family_graph("a", 0, seed=1)), "was trained on"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_pyg_data_is_training_graph_only_if_edges_match(planted):
    data = planted.to_data()
    data.x = torch.randn(60, 3)
    model = fit(data, encoder="sage", inductive=True, refit=True, dim=8, epochs=1)
    assert "before the refit" in evaluate(model, data)["protocol"]
    with pytest.raises(InputError, match="trained on features"):
        model.on(Data(edge_index=torch.tensor([[0], [1]]), edge_type=torch.tensor([0]), num_nodes=20))


def test_results_are_independent_of_node_type_order():
    x = {"user": torch.randn(20, 2), "film": torch.randn(20, 2)}
    edge_index = torch.randint(20, (2, 150)).unique(dim=1)

    def make_splits(node_types):
        splits = [HeteroData({name: {"x": x[name]} for name in node_types}) for _ in range(3)]
        for offset, split in enumerate(splits):
            split["user", "rates", "film"].edge_index = edge_index[:, offset::3]
        return splits

    splits, reordered = make_splits(["user", "film"]), make_splits(["film", "user"])
    table, inductive = (
        fit(splits, dim=8, epochs=2),
        fit(splits, encoder="sage", inductive=True, dim=8, epochs=2),
    )
    assert evaluate(table, reordered) == evaluate(table, splits)
    expected, actual = (
        model.predict("user::1", "rates", "film::2")["score"][0]
        for model in (inductive, inductive.on(reordered))
    )
    assert actual == pytest.approx(expected, abs=1e-5)
