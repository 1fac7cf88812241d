"""The conformance suite. Every built-in decoder is tested by being registered."""

import copy
import inspect
import itertools

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.nn import GAE, VGAE, InnerProductDecoder

from kge_pyg import InputError, evaluate, fit, load, nn

BUILT_IN_DECODERS = [cls for cls in nn.DECODERS.values() if cls.__module__.startswith("kge_pyg.nn.decoders")]
EDGE_INDEX, EDGE_TYPE = torch.tensor([[0, 1], [2, 3]]), torch.tensor([0, 1])

parametrize_decoders = pytest.mark.parametrize("decoder_class", BUILT_IN_DECODERS, ids=lambda cls: cls.name)


def convert_to_complex(x):
    return torch.complex(*x.chunk(2))


def score_transh(decoder, h, r, t):
    translation, normal = r.chunk(2)
    projection = torch.eye(len(h)) - torch.outer(normal, normal) / normal.dot(normal)
    return -(h @ projection + translation - t @ projection).norm(p=decoder.metric.p_norm)


def score_transr(decoder, h, r, t):
    matrices = r[decoder.out_channels :].view(-1, len(h), decoder.out_channels)
    return -(h @ matrices[0] + r[: decoder.out_channels] - t @ matrices[-1]).norm(p=decoder.metric.p_norm)


def score_conve(decoder, h, r, t):
    height, width = decoder.image_height, decoder.image_width
    image = torch.zeros(2, height + 2, width + 2)
    for i in range(len(h)):
        image[:, 1 + i // width, 1 + i % width] = torch.stack([h[i], r[i]])
    features = [
        (decoder.conv.weight * image[:, y : y + 3, x : x + 3]).sum(dim=(1, 2, 3)) + decoder.conv.bias
        for y, x in itertools.product(range(height), range(width))
    ]
    return decoder.lin(torch.nn.functional.gelu(torch.cat(features))).dot(t)


def score_complex(decoder, h, r, t):
    return (convert_to_complex(h) * convert_to_complex(r) * convert_to_complex(t).conj()).sum().real


def score_rotate(decoder, h, r, t):
    return -(convert_to_complex(h) * (1j * r).exp() - convert_to_complex(t)).abs().norm()


REFERENCE_FORMULAS = {
    "complex": score_complex,
    "conve": score_conve,
    "cp": lambda _, h, r, t: (h.chunk(2)[0] * r * t.chunk(2)[1]).sum(),
    "distmult": lambda _, h, r, t: h @ r.diag() @ t,
    "hole": lambda _, h, r, t: sum(r[k] * h.dot(t.roll(-k)) for k in range(len(h))),
    "rescal": lambda _, h, r, t: h @ r.view(len(h), len(h)) @ t,
    "rotate": score_rotate,
    "stranse": score_transr,
    "transe": lambda decoder, h, r, t: -(h + r - t).norm(p=decoder.metric.p_norm),
    "transh": score_transh,
    "transr": score_transr,
    "tucker": lambda decoder, h, r, t: torch.einsum("rht,h,r,t->", decoder.core, h, r, t),
}
CONFIGURATIONS = [(decoder_class, 6, {}) for decoder_class in BUILT_IN_DECODERS] + [
    (nn.TransEDecoder, 6, {"p_norm": 1}),
    (nn.TransHDecoder, 6, {"p_norm": 1}),
    (nn.TransRDecoder, 6, {"out_channels": 3}),
    (nn.STransEDecoder, 6, {"out_channels": 9, "p_norm": 1}),
    (nn.TuckERDecoder, 6, {"relation_channels": 2}),
    (nn.ConvEDecoder, 7, {}),
    (nn.ConvEDecoder, 1, {}),
    (nn.HolEDecoder, 7, {}),
]


@pytest.mark.parametrize(
    ("decoder_class", "channels", "options"),
    CONFIGURATIONS,
    ids=lambda value: getattr(value, "name", str(value)),
)
@torch.no_grad()
def test_scores_match_reference_formula(decoder_class, channels, options):
    decoder, formula = decoder_class(3, channels, **options), REFERENCE_FORMULAS[decoder_class.name]
    for parameter in decoder.parameters():
        parameter.normal_(std=0.7)
    source, target = torch.randn(4, channels), torch.randn(5, channels)
    triples = torch.cartesian_prod(torch.arange(4), torch.arange(3), torch.arange(5))
    head, relation, tail = triples.T
    expected = torch.stack(
        [formula(decoder, source[h], decoder.rel_emb[r], target[t]) for h, r, t in triples]
    )
    z, rows = (source, target), torch.arange(len(triples))
    for scores in (
        decoder(z, torch.stack([head, tail]), relation),
        decoder.score_tails(z, head, relation)[rows, tail],
        decoder.score_heads(z, tail, relation)[rows, head],
    ):
        assert_close(scores, expected, atol=1e-4, rtol=1e-4)


@parametrize_decoders
def test_check_decoder_accepts_built_in_decoder(decoder_class):
    nn.check_decoder(decoder_class)


def test_check_decoder_accepts_distance_options():
    nn.check_decoder(nn.TransEDecoder, normalize=True, p_norm=1)
    nn.check_decoder(nn.TransRDecoder, squared=True, margin=3.0, out_channels=4)


@parametrize_decoders
@torch.no_grad()
def test_chunked_candidate_scores_keep_order(decoder_class):
    decoder, z = decoder_class(3, 4), torch.randn(4500, 4)
    relation, edge_index = torch.randint(3, (20,)), torch.randint(4500, (2, 20))
    (head, tail), expected, rows = edge_index, decoder(z, edge_index, relation), torch.arange(20)
    assert_close(decoder.score_tails(z, head, relation)[rows, tail], expected, atol=1e-4, rtol=1e-4)
    assert_close(decoder.score_heads(z, tail, relation)[rows, head], expected, atol=1e-4, rtol=1e-4)


@parametrize_decoders
def test_fit_learns_planted_graph_and_round_trips(decoder_class, planted, tmp_path):
    model = fit(planted, decoder_class.name, dim=48, epochs=40)
    metrics = evaluate(model)
    assert metrics["mrr"] > 0.55  # Random ranking gives 0.08, and a symmetric formula cannot reach 1.
    model.save(tmp_path)
    assert evaluate(load(tmp_path)) == metrics


@parametrize_decoders
@pytest.mark.parametrize("autoencoder_class", [GAE, VGAE])
def test_decoder_trains_inside_autoencoder(decoder_class, autoencoder_class):
    class LinearEncoder(torch.nn.Linear):
        def forward(self, x):
            z = super().forward(x)
            return (z, torch.full_like(z, -3)) if autoencoder_class is VGAE else z

    positives, negatives = (
        torch.tensor([[0, 1, 2, 3], [4, 5, 6, 7]]),
        torch.tensor([[3, 2, 1, 0], [11, 10, 9, 8]]),
    )
    model = autoencoder_class(LinearEncoder(12, 8), decoder_class(1, 8))
    optimizer, losses = torch.optim.Adam(model.parameters(), lr=0.02), []
    for _ in range(15):
        optimizer.zero_grad()
        loss = model.recon_loss(model.encode(torch.eye(12)), positives, negatives)
        (loss + 1e-4 * model.decoder.rel_emb.pow(2).mean()).backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < losses[0]


@parametrize_decoders
@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_decoder_supports_dtype(decoder_class, dtype):
    decoder, z, edge_index = decoder_class(2, 8), torch.randn(6, 8), torch.randint(6, (2, 9))
    relation = torch.randint(2, (9,))
    scores = copy.deepcopy(decoder).to(dtype)(z.to(dtype), edge_index, relation)
    assert scores.dtype == dtype
    assert_close(scores.float(), decoder(z, edge_index, relation), atol=0.15, rtol=0.05)


@pytest.mark.parametrize("name", ["complex", "distmult", "hole", "rescal", "tucker"])
def test_bilinear_decoder_starts_as_inner_product(name):
    z, random_state = torch.randn(9, 8), torch.get_rng_state()
    model = GAE(torch.nn.Identity(), nn.DECODERS[name](1, 8))
    assert_close(model.decoder.forward_all(z), InnerProductDecoder().forward_all(z))
    assert torch.equal(torch.get_rng_state(), random_state)  # A seed gives the encoder the same weights.


@parametrize_decoders
def test_initial_relations_differ_and_preserve_similarity(decoder_class):
    z, decoder = torch.randn(30, 16).repeat(1, 2) / 2, decoder_class(3, 32)  # CP compares the two halves.
    expected = decoder.metric.score_all(z, z)
    scores = [decoder.forward_all(z, relation, sigmoid=False) for relation in range(3)]
    assert all(torch.stack([expected.flatten(), item.flatten()]).corrcoef()[0, 1] > 0.9 for item in scores)
    assert not torch.allclose(scores[0], scores[1])


def test_fit_and_subclass_keep_random_relations():
    class UniformDecoder(nn.DistMultDecoder):
        def reset_relations(self, rel):
            rel.uniform_(5, 6)

    assert UniformDecoder(1, 8).rel_emb.min() >= 5
    torch.manual_seed(1)
    expected = torch.nn.init.xavier_uniform_(torch.empty(2, 8))
    torch.manual_seed(1)
    assert torch.equal(nn.DistMultDecoder.create_for_table(2, 8).rel_emb, expected)


def test_fit_randomizes_only_untrained_relations(planted):
    untrained, assigned = nn.DistMultDecoder(3, 8), nn.DistMultDecoder(3, 8)
    assigned.rel_emb.data.fill_(1)
    for decoder in (untrained, assigned):
        fit(planted, decoder, epochs=0.1, relation_lr=0)
    assert untrained.rel_emb.min() < 0 and (assigned.rel_emb == 1).all()


@parametrize_decoders
def test_forward_all_matches_forward(decoder_class):
    decoder, z = decoder_class(3, 4), (torch.randn(5, 4), torch.randn(6, 4))
    torch.nn.init.normal_(decoder.rel_emb)
    pairs = torch.cartesian_prod(torch.arange(5), torch.arange(6)).T
    expected = decoder(z, pairs, torch.full((30,), 2)).view(5, 6)
    assert_close(decoder.forward_all(z, 2, sigmoid=False), expected, atol=1e-4, rtol=1e-4)
    assert_close(decoder.forward_all(z, torch.tensor(2)), expected.sigmoid(), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("edge_type", "message"),
    [(None, "has 2 relations"), (2, "got 2"), (False, "bool"), (EDGE_TYPE, "one relation")],
)
def test_forward_all_rejects_invalid_relation(edge_type, message):
    with pytest.raises(InputError, match=message):
        nn.DistMultDecoder(2, 4).forward_all(torch.zeros(2, 4), edge_type)


@pytest.mark.filterwarnings("ignore")
def test_compiled_decoder_rejects_out_of_range_ids():
    decoder = torch.compile(nn.DistMultDecoder(2, 4), backend="eager")
    with pytest.raises(RuntimeError, match="out of range"):
        decoder(torch.zeros(4, 4), EDGE_INDEX, -EDGE_TYPE)


def score_triple(decoder, h, r, t):
    decoder.rel_emb.data = torch.tensor([r], dtype=torch.float)
    return decoder(torch.tensor([h, t], dtype=torch.float), torch.tensor([[0], [1]])).item()


@pytest.mark.parametrize("p_norm", [1, 2])
def test_transe_matches_worked_values(p_norm):
    decoder = nn.TransEDecoder(1, 3, p_norm=p_norm)
    assert score_triple(decoder, (1, 0, 0), (0, 1, 0), (1, 1, 0)) == 0
    assert score_triple(decoder, (1, 0, 0), (0, 0, 1), (0, 0, 1)) == -1


def test_rescal_matches_worked_value():
    assert score_triple(nn.RESCALDecoder(1, 2), (1, 0), (1, 1, 1, 1), (0, 1)) == 1


@pytest.mark.parametrize(
    ("decoder_class", "expected"), [(nn.DistMultDecoder, (63, 63)), (nn.ComplExDecoder, (35, 67))]
)
def test_only_complex_distinguishes_direction(decoder_class, expected):
    decoder, (h, r, t) = decoder_class(1, 2), ((1, 2), (3, 4), (5, 6))
    assert (score_triple(decoder, h, r, t), score_triple(decoder, t, r, h)) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((torch.zeros(4, 5), EDGE_INDEX, EDGE_TYPE), r"shape \[num_nodes, 4\]"),
        ((torch.zeros(4, 4).long(), EDGE_INDEX, EDGE_TYPE), "floating-point"),
        ((torch.zeros(3, 4), EDGE_INDEX, EDGE_TYPE), r"from 0 to 2 in 'edge_index\[1\]', got 3"),
        ((torch.zeros(4, 4), -EDGE_INDEX, EDGE_TYPE), "got -3"),
        ((torch.zeros(4, 4), EDGE_INDEX.float(), EDGE_TYPE), "torch.long"),
        ((torch.zeros(4, 4), EDGE_INDEX.flatten(), EDGE_TYPE), r"\[2, num_edges\]"),
        ((torch.zeros(4, 4), EDGE_INDEX, EDGE_TYPE + 1), "from 0 to 1 in 'edge_type', got 2"),
        ((torch.zeros(4, 4), EDGE_INDEX, EDGE_TYPE[:1]), "same length"),
        ((torch.zeros(4, 4), EDGE_INDEX), "has 2 relations"),
    ],
)
def test_forward_rejects_invalid_tensors(arguments, message):
    with pytest.raises(InputError, match=message):
        nn.DistMultDecoder(2, 4)(*arguments)


@pytest.mark.parametrize("decoder_class", [nn.ComplExDecoder, nn.RotatEDecoder, nn.CPDecoder])
def test_constructor_rejects_odd_channels(decoder_class):
    with pytest.raises(InputError, match="even embedding size, got 7"):
        decoder_class(2, 7)


def test_check_decoder_detects_wrong_inverse():
    class WrongInverseDecoder(nn.Decoder):
        def query(self, head, rel):
            return head.roll(1, dims=-1) * rel

        def inverse(self, rel):
            return rel

    with pytest.raises(AssertionError, match="see inverse"):
        nn.check_decoder(WrongInverseDecoder)


def test_new_formula_resets_inherited_hooks():
    class RolledDecoder(nn.DistMultDecoder):
        def query(self, head, rel):
            return head.roll(1, dims=-1).tanh() * rel

    assert (RolledDecoder.inverse, RolledDecoder.relation_query, RolledDecoder.linear) == (None, None, False)
    nn.check_decoder(RolledDecoder)


def test_registry_rejects_built_in_name():
    with pytest.raises(InputError, match="built-in"):

        class DuplicateDecoder(nn.DistMultDecoder, name="complex"):
            pass


def test_link_predictor_rejects_overridden_forward():
    class NegatedDecoder(nn.DistMultDecoder):
        def forward(self, *arguments):
            return -super().forward(*arguments)

    with pytest.raises(InputError, match="overrides forward"):
        nn.LinkPredictor(nn.EntityTable(torch.zeros(3, 4)), NegatedDecoder(1, 4))


@parametrize_decoders
def test_signature_and_docstring_list_constructor_parameters(decoder_class):
    model_class = getattr(nn, decoder_class.__name__.removesuffix("Decoder"))
    for cls in (decoder_class, model_class):
        parameters = inspect.signature(cls).parameters.values()
        assert [p.name for p in parameters] == list(inspect.signature(cls.__init__).parameters)[1:]
        assert all(p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY) for p in parameters)
        assert [p.name for p in parameters if f"    {p.name}: " not in cls.__doc__] == []
