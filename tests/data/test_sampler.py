import inspect
import pickle

import pytest
import torch
from torch_geometric.data import Data, HeteroData
from torch_geometric.loader import LinkNeighborLoader, NeighborLoader
from torch_geometric.nn import GraphSAGE
from torch_geometric.sampler import NegativeSampling
from torch_geometric.utils import is_undirected, subgraph

from kge_pyg import InputError
from kge_pyg.data import NeighborSampler
from kge_pyg.data.sampler import _forward_sampling_options


def build_loader(loader_class, data, num_neighbors, **options):
    sampler = pickle.loads(pickle.dumps(NeighborSampler(data, num_neighbors)))  # As a spawned worker gets it.
    return loader_class(data, num_neighbors, neighbor_sampler=sampler, **options)


@pytest.fixture
def data():
    """A random graph in which `edge_type` is the edge id."""
    return Data(x=torch.randn(60, 4), edge_index=torch.randint(55, (2, 400)), edge_type=torch.arange(400))


def test_full_neighborhoods_give_full_graph_output(data):
    model = GraphSAGE(4, 8, 2)
    expected = model(data.x, data.edge_index)
    for batch in build_loader(NeighborLoader, data, [-1, -1], batch_size=7, shuffle=True):
        seeds = batch.n_id[: batch.batch_size]
        torch.testing.assert_close(model(batch.x, batch.edge_index)[: len(seeds)], expected[seeds])


def test_sampled_edges_are_distinct_and_uniform(data):
    node, sample_counts = data.edge_index[1].mode().values, torch.zeros(400)
    is_incoming = data.edge_index[1] == node
    for batch in build_loader(NeighborLoader, data, [3, 2], input_nodes=node.repeat(600), batch_size=1):
        assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.edge_type])
        assert len(batch.e_id.unique()) == len(batch.e_id) == sum(batch.num_sampled_edges)
        sample_counts[batch.e_id[: batch.num_sampled_edges[0]]] += 1
    assert sample_counts.sum() == sample_counts[is_incoming].sum() == 1800
    assert (sample_counts[is_incoming] / (1800 / is_incoming.sum()) - 1).abs().max() < 0.3


@pytest.mark.filterwarnings("ignore:.*use of fork")
@pytest.mark.parametrize("worker_options", [{}, {"num_workers": 1, "multiprocessing_context": "fork"}])
def test_link_batches_have_labels_and_negatives(data, worker_options):
    loader = build_loader(
        LinkNeighborLoader, data, [2], batch_size=200, neg_sampling_ratio=0.5, **worker_options
    )
    assert len(loader) == 2
    for batch in loader:
        assert batch.edge_label.tolist() == [1] * 200 + [0] * 100
        assert torch.equal(batch.n_id[batch.edge_label_index[:, :200]], data.edge_index[:, batch.input_id])


def test_heterogeneous_batches_preserve_node_and_edge_types():
    data, rates = HeteroData(), ("user", "rates", "film")
    data["user"].num_nodes, data["film"].num_nodes = 30, 8
    data[rates].edge_index = torch.stack([torch.randint(30, (90,)), torch.randint(8, (90,))])
    data["film", "rated_by", "user"].edge_index = data[rates].edge_index.flip(0)
    options = {"edge_label_index": rates, "batch_size": 5, "neg_sampling": NegativeSampling("triplet", 2)}
    for batch in build_loader(LinkNeighborLoader, data, [3, 2], **options):
        for edge_type, store in batch.edge_items():
            endpoints = [batch[edge_type[2 * side]].n_id[store.edge_index[side]] for side in (0, 1)]
            assert torch.equal(torch.stack(endpoints), data[edge_type].edge_index[:, store.e_id])
        films = batch["film"]
        assert torch.equal(films.n_id[films.dst_pos_index], data[rates].edge_index[1, batch[rates].input_id])
        assert films.dst_neg_index.shape == (5, 2)
    batch = next(iter(build_loader(NeighborLoader, data, [2], input_nodes="film", batch_size=3)))
    assert batch["film"].n_id.tolist() == [0, 1, 2] and batch[rates].num_edges == 6


def test_sampler_rejects_invalid_input(data):
    with pytest.raises(InputError, match=r"like \[10, 5\]"):
        NeighborSampler(data, 10)
    with pytest.raises(InputError, match="ids from 0 to 59"):
        next(iter(build_loader(NeighborLoader, data, [2], input_nodes=torch.tensor([60]))))


@pytest.mark.parametrize("negatives", [NegativeSampling("binary", 1.5), NegativeSampling("triplet", 2)])
def test_disjoint_link_batch_has_one_subgraph_for_each_seed(data, negatives):
    model = GraphSAGE(4, 8, 2)
    options = {"batch_size": 6, "disjoint": True, "neg_sampling": negatives}
    batch = next(iter(build_loader(LinkNeighborLoader, data, [-1, -1], **options)))
    assert torch.equal(*batch.batch[batch.edge_index])
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    if negatives.is_binary():
        examples = batch.edge_label_index.T
    else:
        examples = torch.column_stack([batch.src_index, batch.dst_pos_index, batch.dst_neg_index])
    assert torch.equal(batch.n_id[examples[:6, :2]].T, data.edge_index[:, :6])
    assert len(examples.unique()) == examples.numel()
    assert (batch.batch[examples] == torch.arange(len(examples))[:, None] % 6).all()
    expected = model(data.x, data.edge_index)[batch.n_id[examples]]
    torch.testing.assert_close(model(batch.x, batch.edge_index)[examples], expected)


def test_heterogeneous_batch_is_disjoint_and_bidirectional():
    data, rates, reverse = HeteroData(), ("user", "rates", "film"), ("film", "rev_rates", "user")
    data["film"].num_nodes, data["user"].num_nodes = 8, 30
    data[rates].edge_index = torch.stack([torch.randint(30, (90,)), torch.randint(8, (90,))])
    data[reverse].edge_index = data[rates].edge_index.flip(0)
    options = {"edge_label_index": rates, "batch_size": 5, "disjoint": True, "subgraph_type": "bidirectional"}
    batch = next(iter(build_loader(LinkNeighborLoader, data, [3, 2], **options)))
    (user, film), users, films = batch[rates].edge_index, batch["user"], batch["film"]
    assert torch.equal(batch[reverse].edge_index, batch[rates].edge_index.flip(0))
    assert torch.equal(users.batch[user], films.batch[film])
    assert users.batch[:5].tolist() == films.batch[:5].tolist() == [0, 1, 2, 3, 4]
    assert torch.isin(
        users.n_id[user] * 8 + films.n_id[film], torch.tensor([8, 1]) @ data[rates].edge_index
    ).all()


@pytest.mark.parametrize("loader_class", [NeighborLoader, LinkNeighborLoader])
def test_loader_options_apply_to_that_loader_only(data, loader_class):
    sampler = NeighborSampler(data, [30])

    def sample_batch(**options):
        return next(iter(loader_class(data, [30], neighbor_sampler=sampler, batch_size=3, **options)))

    assert is_undirected(sample_batch(subgraph_type="bidirectional").edge_index)
    for options in ({"subgraph_type": "induced"}, {"directed": False}):
        batch = sample_batch(**options)
        expected = subgraph(batch.n_id, data.edge_index, data.edge_type, num_nodes=60)[1]
        assert torch.equal(batch.e_id.sort().values, expected)
    batch = sample_batch(replace=True)
    assert set(batch.edge_index[1].bincount().tolist()) == {30}
    assert torch.equal(batch.n_id[batch.edge_index], data.edge_index[:, batch.e_id])
    batch = sample_batch()
    assert len(batch.e_id.unique()) == batch.num_edges and not is_undirected(batch.edge_index)


@pytest.mark.parametrize(
    "options",
    [{"time_attr": "time"}, {"weight_attr": "weight"}, {"subgraph_type": "both"}, {"num_neighbors": [3]}],
)
def test_loader_rejects_unsupported_option_by_name(data, options):
    with pytest.raises(InputError, match=next(iter(options))):
        NeighborLoader(data, neighbor_sampler=NeighborSampler(data, [2]), **{"num_neighbors": [2]} | options)


def test_call_without_our_sampler_reaches_the_constructor_unchanged():
    class Loader:
        def __init__(self, data, num_neighbors, neighbor_sampler=None, **kwargs):
            self.arguments = data, num_neighbors, neighbor_sampler, kwargs

    specification = inspect.getfullargspec(Loader.__init__)
    _forward_sampling_options(Loader)
    assert inspect.getfullargspec(Loader.__init__) == specification
    assert Loader(1, None, "other", time_attr="t").arguments == (1, None, "other", {"time_attr": "t"})
    with pytest.raises(TypeError, match=r"Loader.__init__\(\) missing 1 required positional"):
        Loader(1)
