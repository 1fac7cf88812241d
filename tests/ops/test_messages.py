import pytest
import torch
from torch.testing import assert_close
from torch_geometric.utils import scatter

from kge_pyg.ops import messages
from kge_pyg.ops.messages import MessageEdges, max_pool_messages, sum_messages


def sample_edges(count):
    return MessageEdges(*(torch.randint(size, (count,)) for size in (30, 4, 18)), 20, torch.rand(count))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=["kernel", "torch"])
@pytest.mark.parametrize("channels", [1, 33])
@pytest.mark.parametrize("aggregate", [sum_messages, max_pool_messages])
def test_aggregation_and_gradients_match_scatter(aggregate, channels, dtype, threads, monkeypatch):
    monkeypatch.setattr(messages, "_MAX_CHUNK_VALUES", 64)
    edges = sample_edges(200)
    x, rel = (torch.randn(row_count, channels, dtype=dtype, requires_grad=True) for row_count in (30, 4))
    edge_messages = x[edges.source] * rel[edges.edge_type]
    if aggregate is sum_messages:
        expected = scatter(edge_messages * edges.weight[:, None].to(dtype), edges.target, dim_size=20)
    else:
        expected = scatter(edge_messages, edges.target, dim_size=20, reduce="max")
    actual, grad = aggregate(x, rel, edges), torch.randn(20, channels, dtype=dtype)
    assert_close(actual, expected)
    assert_close(*(torch.autograd.grad(output, (x, rel), grad) for output in (actual, expected)))


@pytest.mark.parametrize("aggregate", [sum_messages, max_pool_messages])
def test_aggregation_without_edges_returns_zeros(aggregate):
    assert torch.equal(aggregate(torch.randn(30, 3), torch.randn(4, 3), sample_edges(0)), torch.zeros(20, 3))
