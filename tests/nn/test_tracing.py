"""`torch.export` and `torch.compile` of every registered decoder and encoder."""

import pytest
import torch
from torch.export import Dim, export
from torch.testing import assert_close

from kge_pyg import nn
from kge_pyg.nn import GCNEncoder, SAGEEncoder

pytestmark = pytest.mark.filterwarnings("ignore")

DECODER_NAMES = sorted(
    name for name, cls in nn.DECODERS.items() if cls.__module__.startswith("kge_pyg.nn.decoders")
)
ENCODERS = {
    **{name: (cls, {}) for name, cls in nn.ENCODERS.items() if cls.__module__ == GCNEncoder.__module__},
    "sage-max": (SAGEEncoder, {"aggr": "max"}),
}
NODES, EDGES = Dim("nodes"), Dim("edges")
DYNAMIC_SHAPES = ({0: NODES}, {1: EDGES}, {0: EDGES})
RELATION_COUNT = 5
BACKENDS = ["eager", pytest.param("aot_eager", marks=pytest.mark.slow)]


def sample_inputs(node_count, edge_count):
    return (
        torch.randn(node_count, 8, requires_grad=True),
        torch.randint(node_count, (2, edge_count)),
        torch.randint(RELATION_COUNT, (edge_count,)),
    )


def build_module(name):
    if name in ENCODERS:
        encoder_class, options = ENCODERS[name]
        return encoder_class(8, 6, 2, num_relations=RELATION_COUNT, **options)
    decoder = nn.DECODERS[name](RELATION_COUNT, 8)
    torch.nn.init.normal_(decoder.rel_emb, std=0.5)
    return decoder


def assert_same_output_and_gradient(traced, module, inputs):
    actual, expected = traced(*inputs), module(*inputs)
    assert_close(actual, expected, atol=1e-4, rtol=1e-4)
    gradients = (torch.autograd.grad(output.sum(), inputs[0]) for output in (actual, expected))
    assert_close(*gradients, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("name", [*DECODER_NAMES, *ENCODERS])
def test_exported_module_accepts_other_sizes(name):
    module = build_module(name)
    exported = export(module, sample_inputs(7, 9), dynamic_shapes=DYNAMIC_SHAPES).module()
    for sizes in ((4, 1), (30, 200)):
        assert_same_output_and_gradient(exported, module, sample_inputs(*sizes))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", [*DECODER_NAMES, *ENCODERS])
def test_module_compiles_to_one_graph(name, backend):
    torch.compiler.reset()
    module = build_module(name)
    compiled = torch.compile(module, backend=backend, fullgraph=True)
    assert_same_output_and_gradient(compiled, module, sample_inputs(7, 40))


@pytest.mark.slow
@pytest.mark.parametrize("name", DECODER_NAMES)
def test_exported_candidate_scores_accept_other_sizes(name):
    class CandidateScorer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.decoder = build_module(name)

        def forward(self, z, edge_index, edge_type):
            tail_scores = self.decoder.score_tails(z, edge_index[0], edge_type)
            return tail_scores + self.decoder.score_heads(z, edge_index[1], edge_type)

    module = CandidateScorer()
    exported = export(module, sample_inputs(7, 9), dynamic_shapes=DYNAMIC_SHAPES).module()
    inputs = sample_inputs(30, 50)
    assert_close(exported(*inputs), module(*inputs), atol=1e-3, rtol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", DECODER_NAMES)
def test_kge_model_exports_and_compiles(name):
    torch.compiler.reset()
    model = getattr(nn, nn.DECODERS[name].__name__.removesuffix("Decoder"))(20, RELATION_COUNT, 8)
    example, batch = (tuple(torch.randint(RELATION_COUNT, (size,)) for _ in range(3)) for size in (9, 70))
    assert_close(export(model, example, dynamic_shapes=[{0: EDGES}] * 3).module()(*batch), model(*batch))
    compiled = torch.compile(model, backend="eager", fullgraph=True, dynamic=True)
    assert_close(compiled(*batch), model(*batch))
