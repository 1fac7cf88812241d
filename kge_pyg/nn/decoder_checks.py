"""The conformance checks that every decoder must pass, including a user's."""

import copy
import json
from typing import Any

import torch
from torch import Tensor
from torch.testing import assert_close

from kge_pyg.nn.decoder import Decoder
from kge_pyg.nn.exact_square_loss import has_exact_square_loss, square_loss

_NUM_ENTITIES, _NUM_RELATIONS, _HIDDEN_CHANNELS = 5, 3, 6


def check_decoder(decoder_class: type[Decoder], **options: Any) -> None:
    """Check that a decoder's hooks, gradients and serialization agree with its formula.

    Args:
        decoder_class: The class, built as `decoder_class(num_relations, hidden_channels, **options)`.
        **options: Further constructor arguments.

    Raises:
        AssertionError: A check failed. The message names the requirement.
    """
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        decoder = decoder_class(_NUM_RELATIONS, _HIDDEN_CHANNELS, **options).double().eval()
        for parameter in decoder.parameters():
            torch.nn.init.normal_(parameter, std=0.5)
        z = torch.randn(_NUM_ENTITIES, _HIDDEN_CHANNELS, dtype=torch.float64)
        triples = torch.cartesian_prod(*map(torch.arange, (_NUM_ENTITIES, _NUM_RELATIONS, _NUM_ENTITIES)))
        triples = triples[torch.randperm(len(triples))]
        for check in (_check_derived_scores, _check_hooks, _check_gradients, _check_serialization):
            check(decoder, z, triples)


def _score_triples(decoder: Decoder, z: Tensor, triples: Tensor) -> Tensor:
    return decoder(z, triples[:, ::2].T, triples[:, 1])


def _assert_requirement(actual: Tensor, expected: Tensor, requirement: str) -> None:
    assert_close(actual, expected, atol=1e-5, rtol=1e-6, msg=lambda detail: f"{requirement}\n{detail}")


def _check_derived_scores(decoder: Decoder, z: Tensor, triples: Tensor) -> None:
    head, relation, tail = triples.unbind(dim=1)
    scores, rows = _score_triples(decoder, z, triples), torch.arange(len(triples))
    unbatched_scores = torch.cat([_score_triples(decoder, z, triple) for triple in triples.split(1)])
    _assert_requirement(unbatched_scores, scores, "A triple's score must not depend on its batch.")
    tail_scores = decoder.score_tails(z, head, relation)[rows, tail]
    _assert_requirement(tail_scores, scores, "score_tails must match forward.")
    head_scores = decoder.score_heads(z, tail, relation)[rows, head]
    _assert_requirement(head_scores, scores, "score_heads must match forward: see inverse.")
    empty_scores = _score_triples(decoder, z, triples[:0])
    _assert_requirement(empty_scores, scores[:0], "An empty batch must give an empty result.")


def _check_hooks(decoder: Decoder, z: Tensor, triples: Tensor) -> None:
    head, relation, tail = triples.unbind(dim=1)
    scores = _score_triples(decoder, z, triples)
    if decoder.relation_query is not None:
        relation_scores = (decoder.relation_query(z[head], z[tail]) * decoder.rel_emb[relation]).sum(dim=1)
        _assert_requirement(relation_scores, scores, "relation_query(head, tail) . rel must be the score.")
    if has_exact_square_loss(decoder):
        labels = (torch.arange(len(triples)) < 9).double()
        loss = square_loss(decoder, z, triples[:9, ::2].T, triples[:9, 1])
        _assert_requirement(loss, (scores - labels).square().sum(), "square_loss must be exact: see linear.")


def _check_gradients(decoder: Decoder, z: Tensor, triples: Tensor) -> None:
    head, relation, tail = triples[:7].unbind(dim=1)

    def compute_scores(z: Tensor, *parameters: Tensor) -> tuple[Tensor, ...]:
        # gradcheck perturbs the parameters in place, so the decoder sees each change.
        tails, heads = decoder.score_tails(z, head, relation), decoder.score_heads(z, tail, relation)
        return _score_triples(decoder, z, triples[:7]), tails, heads

    inputs = (z.clone().requires_grad_(), *decoder.parameters())
    if not torch.autograd.gradcheck(compute_scores, inputs, fast_mode=True, raise_exception=False):
        raise AssertionError("Gradients must match finite differences.")


def _check_serialization(decoder: Decoder, z: Tensor, triples: Tensor) -> None:
    arguments = json.loads(json.dumps(decoder.arguments))
    rebuilt = type(decoder)(*arguments["args"], **arguments["kwargs"]).double().eval()
    rebuilt.load_state_dict(decoder.state_dict())
    expected = _score_triples(decoder, z, triples)
    for clone in (rebuilt, copy.deepcopy(decoder)):
        scores = _score_triples(clone, z, triples)
        _assert_requirement(scores, expected, "The arguments and state_dict must restore the scores.")
