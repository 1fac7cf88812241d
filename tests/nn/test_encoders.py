import copy
import typing
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.explain import Explainer, GNNExplainer, GraphMaskExplainer, PGExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks
from torch_geometric.nn import GAE, GCNConv, SAGEConv, to_hetero, to_hetero_with_bases
from torch_geometric.utils import erdos_renyi_graph

from kge_pyg import InputError, fit
from kge_pyg.nn import ComplExDecoder, GCNEncoder, GCNLayer, SAGEEncoder, SAGELayer

parametrize_encoders = pytest.mark.parametrize(
    "build_encoder", [GCNEncoder, SAGEEncoder, partial(SAGEEncoder, aggr="max")], ids=["gcn", "mean", "max"]
)


@pytest.fixture
def graph():
    """Node features, edges and edge types. The last two nodes are isolated."""
    edge_index = erdos_renyi_graph(12, 0.3, directed=True)
    return torch.randn(14, 6), edge_index, torch.randint(3, edge_index.shape[1:])


def test_untyped_gcn_layer_matches_pyg(graph):
    layer, reference = GCNLayer(6, 5), GCNConv(6, 5)
    reference.load_state_dict(layer.state_dict())
    assert_close(layer(*graph[:2]), reference(*graph[:2]))


def test_untyped_sage_layer_matches_pyg(graph):
    layer, reference = SAGELayer(6, 5), SAGEConv(6, 5)
    reference.load_state_dict(
        {"lin_l.weight": layer.lin.weight, "lin_l.bias": layer.bias, "lin_r.weight": layer.lin_root.weight}
    )
    assert_close(layer(*graph[:2]), reference(*graph[:2]))


@parametrize_encoders
def test_messages_depend_on_relation_and_direction(build_encoder):
    encoder, x, edge_index = (
        build_encoder(4, 4, 1, num_relations=2),
        torch.ones(2, 4),
        torch.tensor([[0], [1]]),
    )
    first, second = (encoder(x, edge_index, torch.tensor([relation])) for relation in (0, 1))
    assert (first != second).all() and (first[0] != first[1]).all()
    assert_close(encoder(x, edge_index.flip(0), torch.tensor([0])), first.flip(0))


@parametrize_encoders
def test_explainer_preserves_output_and_learns_edge_mask(build_encoder, graph):
    encoder, (x, edge_index, edge_type) = build_encoder(6, 8, num_relations=3), graph
    expected, mask = encoder(*graph), torch.ones(len(edge_type))
    set_masks(encoder, mask, edge_index, apply_sigmoid=False)
    assert_close(encoder(*graph), expected)
    clear_masks(encoder)
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(encoder, GNNExplainer(epochs=3), "model", config, edge_mask_type="object")
    explanation = explainer(x, edge_index, index=int(edge_index[1, 0]), edge_type=edge_type)
    assert explanation.edge_mask.shape == mask.shape and explanation.edge_mask.any()


@pytest.mark.filterwarnings("ignore:Converting a tensor")
@pytest.mark.parametrize("module_class", [GCNLayer, SAGELayer, GCNEncoder, SAGEEncoder])
@pytest.mark.parametrize("algorithm_class", [GNNExplainer, PGExplainer, GraphMaskExplainer])
def test_explainer_algorithm_gives_edge_mask(module_class, algorithm_class, graph):
    x, edge_index, edge_type = graph
    model, index = module_class(6, 6, num_relations=3), int(edge_index[1, 0])
    options = {"num_layers": getattr(model, "num_layers", 1), "log": False}
    algorithm = algorithm_class(epochs=2, **options if algorithm_class is GraphMaskExplainer else {})
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, algorithm, "phenomenon", config, edge_mask_type="object")
    arguments = {"target": torch.arange(14) % 6, "index": index, "edge_type": edge_type}
    for epoch in range(2 if algorithm_class is PGExplainer else 0):
        algorithm.train(epoch, model, x, edge_index, **arguments)
    edge_mask = explainer(x, edge_index, **arguments).edge_mask
    assert edge_mask.shape == edge_type.shape and ((edge_mask >= 0) & (edge_mask <= 1)).all()


RATES, RATED_BY, FOLLOWS = (
    ("user", "rates", "film"),
    ("film", "rated_by", "user"),
    ("user", "follows", "user"),
)
METADATA = (["user", "film"], [RATES, RATED_BY, FOLLOWS])


@pytest.fixture
def hetero_graph():
    rates = torch.stack([torch.randint(9, (20,)), torch.randint(5, (20,))])
    edge_index_dict = {RATES: rates, RATED_BY: rates.flip(0), FOLLOWS: torch.randint(9, (2, 12))}
    return {"user": torch.randn(9, 6), "film": torch.randn(5, 4)}, edge_index_dict


def test_bipartite_layers_match_reference(hetero_graph):
    x, edge_index = tuple(hetero_graph[0].values()), hetero_graph[1][RATES]
    layer, reference = SAGELayer(-1, 5), SAGEConv((6, 4), 5)
    actual = layer(x, edge_index)
    reference.load_state_dict(
        {"lin_l.weight": layer.lin.weight, "lin_l.bias": layer.bias, "lin_r.weight": layer.lin_root.weight}
    )
    assert_close(actual, reference(x, edge_index))
    layer, matrix = GCNLayer(6, 5), torch.zeros(9, 5).index_put_(tuple(edge_index), torch.ones(20), True)
    matrix /= torch.outer(matrix.sum(dim=1), matrix.sum(dim=0)).clamp(min=1).sqrt()
    assert_close(layer(x, edge_index), matrix.T @ layer.lin(x[0]))


@parametrize_encoders
def test_to_hetero_sums_one_layer_for_each_edge_type(build_encoder, hetero_graph):
    encoder = to_hetero(build_encoder(-1, 8, 2, dropout=0.5), METADATA).eval()
    x_dict, edge_index_dict = hetero_graph
    for depth, convs in enumerate(encoder.convs):
        user, film = (x_dict[name].relu() if depth else x_dict[name] for name in METADATA[0])
        x_dict = {
            "film": convs["__".join(RATES)]((user, film), edge_index_dict[RATES]),
            "user": convs["__".join(RATED_BY)]((film, user), edge_index_dict[RATED_BY])
            + convs["__".join(FOLLOWS)](user, edge_index_dict[FOLLOWS]),
        }
    assert_close(encoder(*hetero_graph), x_dict)
    config = {"mode": "regression", "task_level": "node", "return_type": "raw"}

    class FilmModel(torch.nn.ModuleList):
        def forward(self, x_dict, edge_index_dict):
            return self[0](x_dict, edge_index_dict)["film"]

    explainer = Explainer(FilmModel([encoder]), GNNExplainer(2), "model", config, edge_mask_type="object")
    assert explainer(*hetero_graph, index=int(edge_index_dict[RATES][1, 0]))[RATES].edge_mask.any()


def test_to_hetero_with_bases_trains_edge_type_weights(hetero_graph):
    class OneLayer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = SAGELayer(8, 8)

        def forward(self, x, edge_index):
            return self.conv(x, edge_index)

    encoder = to_hetero_with_bases(OneLayer(), METADATA, num_bases=2, in_channels={"x": 8})
    torch.cat(list(encoder(*hetero_graph).values())).sum().backward()
    assert encoder.conv.convs[0].edge_type_weight.grad.all()


def test_to_hetero_rejects_relational_encoder():
    with pytest.raises(InputError, match="num_relations=0 under to_hetero"):
        to_hetero(SAGEEncoder(4, 4, num_relations=2), METADATA)


@parametrize_encoders
def test_autograd_saves_no_per_edge_messages(build_encoder):
    edge_index, saved_sizes = torch.randint(20, (2, 5000)), []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved_sizes.append(t.numel()) or t, lambda t: t):
        build_encoder(16, 16, num_relations=2)(torch.randn(20, 16), edge_index, edge_index[0] % 2)
    assert max(saved_sizes) <= 2 * 5000


@parametrize_encoders
def test_lazy_encoder_trains_in_gae_and_converts_to_double(build_encoder, graph):
    x, edge_index, edge_type = graph
    model = GAE(build_encoder(-1, 8, num_relations=3), ComplExDecoder(3, 8))
    z = model.encode(*graph)
    model.decode(z, edge_index, edge_type).sum().backward()
    assert all(parameter.grad.any() for parameter in model.parameters())
    assert_close(copy.deepcopy(model).double().encode(x.double(), edge_index, edge_type).float(), z)


@parametrize_encoders
def test_arguments_rebuild_lazy_encoder(build_encoder, graph):
    encoder = build_encoder(-1, 8, 3, 5, num_relations=3)
    expected = encoder(*graph)
    rebuilt = type(encoder)(**encoder.arguments)
    rebuilt.load_state_dict(encoder.state_dict())
    assert rebuilt.in_channels == 6
    assert_close(rebuilt(*graph), expected)


@parametrize_encoders
def test_output_is_bounded_with_hub_self_loop_and_isolated_nodes(build_encoder):
    leaves = torch.arange(100_001)
    edge_index = torch.stack([torch.zeros_like(leaves), leaves])
    z = build_encoder(2, 4, num_relations=2)(torch.randn(100_005, 2), edge_index, leaves % 2)
    assert z.isfinite().all() and z.abs().max() < 1e3


@pytest.mark.parametrize(
    ("corrupt_arguments", "message"),
    [
        (lambda x, edges, types: (x, edges + 5, types), "ids from 0 to 13"),
        (lambda x, edges, types: (x, edges, types + 1), "ids from 0 to 2"),
        (lambda x, edges, types: (x, edges, types[1:]), "'edge_type' for each"),
        (lambda x, edges, types: (x, edges), "has 3 relations"),
        (lambda x, edges, types: (x[:, :2], edges, types), r"\[num_nodes, 6\]"),
        (lambda x, edges, types: (x, edges.T, types), r"\[2, num_edges\]"),
        (lambda x, edges, types: (None, edges, types), "Expected 'x'"),
    ],
)
def test_forward_rejects_invalid_tensors(corrupt_arguments, message, graph):
    with pytest.raises(InputError, match=message):
        GCNEncoder(6, 4, num_relations=3)(*corrupt_arguments(*graph))


@pytest.fixture
def incompatible_pyg(monkeypatch):
    """Make `type_params` a required argument of `typing._eval_type`, as it is in Python 3.15."""
    original = typing._eval_type

    def _eval_type(value, global_names, local_names, type_params, **options):
        return original(value, global_names, local_names, type_params, **options)

    monkeypatch.setattr(typing, "_eval_type", _eval_type)


@pytest.mark.parametrize("module_class", [GCNLayer, SAGELayer, GCNEncoder, SAGEEncoder])
def test_incompatible_pyg_error_names_python_version(module_class, incompatible_pyg):
    with pytest.raises(InputError, match=r"PyG .* cannot build .* Use Python 3\.14"):
        module_class(4, 4)


@pytest.mark.parametrize("encoder", ["gcn", "sage"])
def test_fit_reports_incompatible_pyg(encoder, planted, incompatible_pyg):
    with pytest.raises(InputError, match=r"^PyG .* Use Python 3\.14"):
        fit(planted, encoder=encoder, epochs=1)
