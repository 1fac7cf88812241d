import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.nn import SAGEConv, to_hetero
from torch_geometric.transforms import RandomLinkSplit

from kge_pyg.data import AddInverseEdges, KnowledgeGraph
from kge_pyg.errors import InputError

TRIPLES = torch.tensor([[3, 1, 0], [0, 0, 1], [1, 1, 2], [2, 0, 3]])
TRAIN, VALID, TEST = TRIPLES[:2], TRIPLES[2:3], TRIPLES[3:]


def create_edge_attributes(triples, prefix="edge"):
    return {f"{prefix}_index": triples[:, ::2].T, f"{prefix}_type": triples[:, 1]}


def create_labelled_data(triples):
    with_false = torch.cat([triples, torch.tensor([[4, 0, 4]])])
    return Data(
        **create_edge_attributes(TRAIN),
        **create_edge_attributes(with_false, "edge_label"),
        edge_label=torch.tensor([1.0] * len(triples) + [0]),
    )


def convert_to_set(triples):
    return set(map(tuple, triples.tolist()))


SPLIT_FORMATS = {
    "one each": [Data(**create_edge_attributes(part)) for part in (TRAIN, VALID, TEST)],
    "masks": [
        Data(
            **create_edge_attributes(TRIPLES),
            **{
                f"{name}_mask": torch.tensor([0, 0, 1, 2]) == index
                for index, name in enumerate(["train", "val", "test"])
            },
        )
    ],
    "named": [
        Data(
            **create_edge_attributes(TRIPLES),
            **create_edge_attributes(TRAIN, "train_edge"),
            **create_edge_attributes(VALID, "valid_edge"),
            **create_edge_attributes(TEST, "test_edge"),
        )
    ],
    "labelled": [create_labelled_data(TRAIN), create_labelled_data(VALID), create_labelled_data(TEST)],
    "labelled apart from messages": [
        Data(**create_edge_attributes(TRAIN[:1]), **create_edge_attributes(TRAIN[1:], "edge_label")),
        create_labelled_data(VALID),
        create_labelled_data(TEST),
    ],
}


@pytest.mark.parametrize("parts", SPLIT_FORMATS.values(), ids=SPLIT_FORMATS)
def test_from_pyg_preserves_ids_and_order(parts):
    graph = KnowledgeGraph.from_pyg(*parts)
    assert [part.tolist() for part in (graph.train, graph.valid, graph.test)] == [
        TRAIN.tolist(),
        VALID.tolist(),
        TEST.tolist(),
    ]
    assert (graph.num_entities, graph.num_relations, graph.given_splits) == (4, 2, True)


def test_from_pyg_ignores_node_masks():
    mask = torch.tensor([1, 1, 0, 0]).bool()
    data = Data(torch.ones(4, 1), TRIPLES[:, ::2].T, y=torch.zeros(4), train_mask=mask, test_mask=~mask)
    graph = KnowledgeGraph.from_pyg(data)
    assert (len(graph.train), graph.num_relations, graph.given_splits) == (4, 1, False)
    assert KnowledgeGraph.from_pyg(Data(**create_edge_attributes(TRIPLES), num_nodes=9)).num_entities == 9


@pytest.mark.parametrize("options", [{}, {"split_labels": True}, {"disjoint_train_ratio": 0.5}])
def test_from_pyg_drops_sampled_negatives(options):
    edge_index = torch.stack([torch.arange(50), torch.arange(50).roll(1)])
    parts = RandomLinkSplit(0.1, 0.2, **options)(Data(edge_index=edge_index, num_nodes=50))
    graph = KnowledgeGraph.from_pyg(*parts)
    assert (len(graph.train), len(graph.valid), len(graph.test)) == (35, 5, 10)
    assert convert_to_set(graph.triples[:, ::2]) == convert_to_set(edge_index.T)
    assert torch.equal(KnowledgeGraph.from_pyg(parts[2]).test, graph.test)


def test_refuses_labelled_edges_without_types():
    data = Data(
        edge_index=torch.stack([torch.arange(50), torch.arange(50).roll(1)]),
        edge_type=torch.arange(50) % 3,
        num_nodes=51,
    )
    with pytest.raises(InputError, match="RandomLinkSplit loses the relations"):
        KnowledgeGraph.from_pyg(*RandomLinkSplit()(data))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Data(**create_edge_attributes(TRIPLES), num_nodes=3), "id 3, but num_nodes is 3"),
        (Data(**create_edge_attributes(-TRIPLES)), "non-negative integers"),
        (Data(**create_edge_attributes(TRIPLES.float())), "non-negative integers"),
        (Data(edge_index=TRIPLES), r"shape \[2, num_edges\], got \[4, 3\]"),
        (Data(edge_index=TRIPLES[:, ::2].T, edge_type=TRAIN[:, 1]), r"edge_type of shape \[4\]"),
        (Data(num_nodes=3), "no edges"),
        (TRIPLES, "Expected a PyG Data"),
    ],
)
def test_refuses_invalid_pyg_data(data, message):
    with pytest.raises(InputError, match=message):
        KnowledgeGraph.from_pyg(data)


def test_converts_hetero_data_to_typed_graph():
    data = HeteroData()
    data["user"].num_nodes, data["film"].x = 2, torch.ones(10, 1)
    data["user", "to", "film"].edge_index = torch.stack([torch.arange(10) % 2, torch.arange(10)])
    data["film", "to", "user"].edge_index = data["user", "film"].edge_index.flip(0)
    split = RandomLinkSplit(
        0.1, 0.2, edge_types=("user", "to", "film"), rev_edge_types=("film", "to", "user")
    )
    graph = KnowledgeGraph.from_pyg(*split(data))
    assert graph.entities.types == ["user"] * 2 + ["film"] * 10
    assert (len(graph.train), len(graph.valid), len(graph.test)) == (14, 1, 2)
    assert {("user::1", "user__to__film", "film::3")} < set(graph.to_frame().rows())


class Encoder(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = SAGEConv(2, 5)

    def forward(self, x, edge_index):
        return self.conv(x, edge_index)


@pytest.fixture
def film_graph():
    rows = [
        {
            "head": f"{kind}{n}",
            "head_type": kind,
            "relation": relation,
            "tail": f"g{(n + step) % 9}",
            "tail_type": "genre (tv)",
            "weight": step,
        }
        for kind in ("film", "type")
        for step, relation in enumerate(["/film/genre", "film.genre", "keys"], start=1)
        for n in range(9)
    ]
    return KnowledgeGraph.from_rows(rows, holdout=0.3)


@pytest.mark.parametrize("convert", [KnowledgeGraph.to_data, KnowledgeGraph.to_hetero_data])
def test_round_trips_pyg_conversion_without_leakage(film_graph, convert):
    data = convert(film_graph)
    assert sum(store.edge_index.size(1) for store in data.edge_stores) == len(film_graph.train)
    restored = KnowledgeGraph.from_pyg(data, like=film_graph)
    for name in ("train", "valid", "test"):
        assert set(
            zip(
                restored.to_frame(restored.get_split(name)).rows(),
                restored.weights(name).tolist(),
                strict=True,
            )
        ) == set(
            zip(
                film_graph.to_frame(film_graph.get_split(name)).rows(),
                film_graph.weights(name).tolist(),
                strict=True,
            )
        )
    assert convert_to_set(KnowledgeGraph.from_pyg(convert(film_graph, "test")).train) == convert_to_set(
        film_graph.test
    )


def test_hetero_data_supports_to_hetero(film_graph):
    data = film_graph.to_hetero_data()
    restored = KnowledgeGraph.from_pyg(data)
    assert (restored.relations.names, restored.entities.types) == (
        film_graph.relations.names,
        film_graph.entities.types,
    )
    with pytest.warns(UserWarning, match="do not get updated"):
        model = to_hetero(Encoder(), data.metadata())
    features = {name: torch.ones(store.num_nodes, 2) for name, store in data.node_items()}
    assert model(features, data.edge_index_dict)["genre_tv"].shape == (9, 5)


def test_offsets_types_of_inverse_edges():
    parallel = torch.tensor([[0, 1, 1], [0, 2, 1]])
    data = Data(
        **create_edge_attributes(parallel),
        **create_edge_attributes(parallel, "test_edge"),
        edge_weight=torch.tensor([1.0, 2.0]),
        num_nodes=2,
        num_relations=4,
    )
    both = AddInverseEdges()(data)
    assert (both.edge_index.tolist(), both.edge_type.tolist()) == ([[0, 0, 1, 1], [1, 1, 0, 0]], [1, 2, 5, 6])
    assert (both.edge_weight.tolist(), len(both.test_edge_type), len(data.edge_type)) == ([1, 2, 1, 2], 2, 2)
    with pytest.raises(InputError, match="Add inverses once"):
        AddInverseEdges()(both)
