"""The KGE models, with PyG's classes as the reference."""

import pytest
import torch
import torch_geometric
from torch.testing import assert_close

from kge_pyg import InputError, nn

PYG_MODELS = [
    ("TransE", ()),
    ("TransE", (2.0, 2.0)),
    ("DistMult", (0.5,)),
    ("ComplEx", ()),
    ("RotatE", (3.0,)),
]
ADDITIONAL_MODELS = ["TransH", "TransR", "STransE", "RESCAL", "HolE", "ConvE", "CP", "TuckER"]


def sample_triples(count=64):
    return torch.randint(50, (count,)), torch.randint(4, (count,)), torch.randint(50, (count,))


def build_model_pair(name, *arguments, **keywords):
    """Return our model and PyG's, with the same weights."""
    reference = getattr(torch_geometric.nn, name)(50, 4, 10, *arguments, **keywords)
    model = getattr(nn, name)(50, 4, 10, *arguments, **keywords)
    model.load_state_dict(reference.state_dict())
    reference.load_state_dict(model.state_dict())
    return model, reference


@pytest.fixture(params=[0, 10**9], ids=["kernel", "torch"])
def gather_threshold(request, monkeypatch):
    monkeypatch.setattr("kge_pyg.ops.lookups._MIN_GATHER_VALUES", request.param)


@pytest.mark.parametrize(("name", "arguments"), PYG_MODELS)
def test_scores_and_metrics_match_pyg(name, arguments):
    (model, reference), batch = build_model_pair(name, *arguments), sample_triples()
    assert_close(model(*batch), reference(*batch), atol=1e-5, rtol=0)
    assert model.test(*batch, 20, k=3, log=False) == pytest.approx(reference.test(*batch, 20, k=3, log=False))
    assert repr(model) == repr(reference)


def test_second_derivatives_and_hooks_match_pyg(gather_threshold):
    models, batch, hook_calls = build_model_pair("ComplEx"), sample_triples(), []
    for model in models:
        model.rel_emb.register_forward_hook(lambda *_: hook_calls.append(1))
        (grad,) = torch.autograd.grad(model(*batch).sum(), model.node_emb.weight, create_graph=True)
        grad.square().sum().backward()
    assert_close(*(model.node_emb_im.weight.grad for model in models))
    assert len(hook_calls) == 2


@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize(("name", "arguments"), PYG_MODELS)
def test_training_loop_gives_same_weights_as_pyg(name, arguments, sparse, gather_threshold):
    models, triples = build_model_pair(name, *arguments, sparse=sparse), sample_triples()
    for model in models:
        torch.manual_seed(1)
        optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        for batch in model.loader(*triples, batch_size=21, shuffle=True):
            optimizer.zero_grad()
            model.loss(*batch).backward()
            optimizer.step()
    assert_close(*(model.state_dict() for model in models))


def test_index_broadcasting_matches_pyg():
    model, reference = build_model_pair("ComplEx")
    batch = (torch.randint(50, (6, 1)), torch.randint(4, (6, 1)), torch.randint(50, (1, 9)))
    assert_close(model(*batch), reference(*batch))


@pytest.mark.parametrize("name", ADDITIONAL_MODELS)
def test_training_loop_reduces_mean_rank(name):
    model, triples = getattr(nn, name)(50, 4, 16), sample_triples(30)
    optimizer, initial_rank = (
        torch.optim.Adam(model.parameters(), lr=0.03),
        model.test(*triples, 50, log=False)[0],
    )
    for _ in range(40):
        optimizer.zero_grad()
        model.loss(*triples).backward()
        optimizer.step()
    assert model.test(*triples, 50, log=False)[0] < initial_rank / 3


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ConvE", {"filters": 2}),
        ("TransH", {"p_norm": 1}),
        ("TransR", {"out_channels": 3, "squared": True}),
        ("STransE", {"out_channels": 5, "p_norm": 1}),
        ("TuckER", {"relation_channels": 3}),
    ],
)
def test_model_forwards_options_to_decoder(name, options):
    model, (head, relation, tail) = getattr(nn, name)(50, 4, 10, **options), sample_triples()
    decoder = getattr(nn, f"{name}Decoder")(4, 10, **options)
    decoder.load_state_dict(model.decoder.state_dict() | {"rel_emb": model.rel_emb.weight})
    expected = decoder(model.node_emb.weight, torch.stack([head, tail]), relation)
    assert_close(model(head, relation, tail), expected)


def test_ranking_uses_overridden_forward():
    class NegatedDistMult(nn.DistMult):
        def forward(self, *batch):
            return -super().forward(*batch)

    model, negated, batch = nn.DistMult(50, 4, 10), NegatedDistMult(50, 4, 10), sample_triples()
    negated.load_state_dict(model.state_dict())
    assert negated.test(*batch, 50, log=False)[0] == pytest.approx(49 - model.test(*batch, 50, log=False)[0])


def test_forward_rejects_invalid_ids():
    head, relation, tail = sample_triples()
    with pytest.raises(InputError, match="from 0 to 49 in 'tail_index'"):
        nn.ComplEx(50, 4, 10)(head, relation, tail + 50)
    with pytest.raises(InputError, match="one shape"):
        nn.ComplEx(50, 4, 10)(head, relation[:5], tail)


@pytest.mark.parametrize(("name", "attribute"), [("TransE", "p_norm"), ("RotatE", "margin")])
def test_reassigned_attribute_matches_pyg(name, attribute):
    models, batch = build_model_pair(name), sample_triples()
    for model in models:
        setattr(model, attribute, 2.0)
    assert_close(*(model(*batch) for model in models))


def test_functional_gradients_match_pyg_on_large_batch():
    batch = sample_triples(4000)

    def compute_gradients(model):
        parameters = dict(model.named_parameters())
        return torch.func.grad(lambda weights: torch.func.functional_call(model, weights, batch).sum())(
            parameters
        )

    assert_close(*map(compute_gradients, build_model_pair("ComplEx")), atol=1e-4, rtol=1e-4)
