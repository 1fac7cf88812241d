import inspect
import pickle

import pytest
import torch
import torch_geometric
from torch_geometric.datasets import KarateClub

from kge_pyg import InputError
from kge_pyg.nn import Node2Vec

PATH_EDGES = torch.tensor([[0, 1, 2], [1, 2, 3]])


def list_defaults(cls):
    return [(name, parameter.default) for name, parameter in inspect.signature(cls).parameters.items()]


def test_signature_and_state_match_pyg():
    assert list_defaults(Node2Vec) == [*list_defaults(torch_geometric.nn.Node2Vec), ("edge_weight", None)]
    model = Node2Vec(PATH_EDGES, 8, 4, 3, num_nodes=6)
    assert list(model.state_dict()) == ["embedding.weight"] and repr(model) == "Node2Vec(6, 8)"
    assert model().shape == (6, 8) and model(torch.tensor([1])).shape == (1, 8)


def test_windows_and_loss_match_reference_formula():
    model = Node2Vec(PATH_EDGES, 8, walk_length=4, context_size=3, num_negative_samples=2)
    pos_rw, neg_rw = model.sample([0])
    assert pos_rw.tolist() == [[0, 1, 2], [1, 2, 3]] and neg_rw.shape == (4, 3) and pos_rw.dtype == torch.long

    def compute_probabilities(windows):
        return (model(windows[:, :1]) * model(windows[:, 1:])).sum(dim=2).double().sigmoid()

    expected = -compute_probabilities(pos_rw).log().mean() - (1 - compute_probabilities(neg_rw)).log().mean()
    assert model.loss(pos_rw, neg_rw).item() == pytest.approx(expected.item(), rel=1e-5)


def test_walk_padding_gets_no_gradient():
    model = Node2Vec(PATH_EDGES, 8, walk_length=4, context_size=3, num_nodes=5)
    pos_rw = model.pos_sample(torch.tensor([2, 4]))
    model.loss(pos_rw, pos_rw[:0]).backward()
    assert model.embedding.weight.grad.any(dim=1).tolist() == [False, False, True, True, False]


def test_training_loop_separates_communities():
    data = KarateClub()[0]
    model = Node2Vec(data.edge_index, 8, 8, 4, walks_per_node=10, q=2, sparse=True)
    optimizer = torch.optim.SparseAdam(list(model.parameters()), lr=0.1)
    for _ in range(30):
        for pos_rw, neg_rw in model.loader(batch_size=17, shuffle=True):
            optimizer.zero_grad()
            model.loss(pos_rw, neg_rw).backward()
            optimizer.step()
    assert model.test(model()[::2], data.y[::2], model()[1::2], data.y[1::2], max_iter=150) > 0.75


@pytest.mark.filterwarnings("ignore:.*use of fork")
def test_loader_workers_follow_torch_seed():
    # The default start method pickles the model, but then spends seconds on imports in each worker.
    model = pickle.loads(pickle.dumps(Node2Vec(KarateClub()[0].edge_index, 8, 8, 8, p=0.5)))

    def sample_epoch():
        loader = model.loader(batch_size=17, num_workers=1, multiprocessing_context="fork")
        return torch.cat([pos_rw for pos_rw, _ in loader])

    torch.manual_seed(1)
    first, second = sample_epoch(), sample_epoch()
    torch.manual_seed(1)
    assert torch.equal(first, sample_epoch()) and not torch.equal(first, second)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"context_size": 4}, "'context_size' from 2 to walk_length=3"),
        ({"num_nodes": 3}, "edge_index"),
        ({"embedding_dim": 10**14}, r"needs about 1,600\.0 TB"),
        ({"walk_length": 10**14}, "Decrease .*walk_length=100000000000000"),
    ],
)
def test_constructor_rejects_invalid_arguments(options, message):
    with pytest.raises(InputError, match=message):
        Node2Vec(PATH_EDGES, **{"embedding_dim": 8, "walk_length": 3, "context_size": 2} | options)
