"""Conversion of users' modules to predictors."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import Embedding
from torch_geometric.nn import InnerProductDecoder, kge

from kge_pyg.errors import InputError
from kge_pyg.nn.decoder import Decoder
from kge_pyg.nn.decoders.complex import ComplExDecoder
from kge_pyg.nn.decoders.distmult import DistMultDecoder
from kge_pyg.nn.decoders.rotate import RotatEDecoder
from kge_pyg.nn.decoders.transe import TransEDecoder
from kge_pyg.nn.entity_table import EntityTable
from kge_pyg.nn.kge_base import KGEModel
from kge_pyg.nn.link_predictor import LinkPredictor
from kge_pyg.nn.module_predictor import ModulePredictor
from kge_pyg.nn.predictor import Predictor, unwrap_compiled
from kge_pyg.ops.checks import check_vectors, describe_value


def convert_to_predictor(module: Any) -> Predictor:
    """Return a predictor with the scores of `module`. After training it, call `copy_weights_back`."""
    module = unwrap_compiled(module)
    if isinstance(module, Predictor):
        return module
    if not isinstance(module, kge.KGEModel):
        raise InputError(
            f"Expected a trained model, a KGEModel, or vectors with a decoder, got {describe_value(module)}."
        )
    entities, relations = _get_embeddings(module, "node_emb"), _get_embeddings(module, "rel_emb")
    are_tables = all(type(part) is Embedding and part.max_norm is None for part in entities + relations)
    decoder = _build_equivalent_decoder(module) if are_tables else None
    if decoder is None:
        return ModulePredictor(module)
    table = EntityTable(torch.cat([part.weight for part in entities], dim=1))
    table.requires_grad_(all(part.weight.requires_grad for part in entities))
    relation_rows = torch.cat([part.weight.detach() for part in relations], dim=1)
    decoder.rel_emb = torch.nn.Parameter(relation_rows, all(part.weight.requires_grad for part in relations))
    return LinkPredictor(table, decoder)


def convert_to_decoder(decoder: Any, z: Any) -> Decoder:
    """Return `decoder`, or for PyG's `InnerProductDecoder` a `Decoder` with the same scores on `z`."""
    decoder = unwrap_compiled(decoder)
    while isinstance(z, Mapping | tuple | list) and z:
        z = next(iter(z.values() if isinstance(z, Mapping) else z))
    if type(decoder) is InnerProductDecoder and isinstance(z, Tensor):
        with torch.random.fork_rng(devices=[]):
            decoder = DistMultDecoder(1, z.size(-1)).to(z.device)
        torch.nn.init.ones_(decoder.rel_emb)
    if not isinstance(decoder, Decoder):
        raise InputError(
            f"Expected a built decoder, such as ComplExDecoder(3, 64), got {describe_value(decoder)}."
        )
    return decoder


def build_vector_predictor(z: Tensor, decoder: Decoder) -> LinkPredictor:
    """Return a predictor that ranks the vectors `z` with `decoder`, in at least float32."""
    check_vectors("z", z, decoder.hidden_channels)
    dtype = torch.promote_types(z.dtype, torch.float32)
    if decoder.rel_emb.dtype != dtype:
        decoder = copy.deepcopy(decoder).to(dtype)
    return LinkPredictor(EntityTable(z.to(dtype)), decoder)


def copy_weights_back(predictor: Predictor, module: torch.nn.Module) -> None:
    """Copy the weights of the result of `convert_to_predictor(module)` into `module`."""
    for weight, trained in _pair_weights(predictor, module):
        weight.detach().copy_(trained)


def share_weights(predictor: Predictor, module: torch.nn.Module) -> None:
    """Make the weights of `module` views of those of the result of `convert_to_predictor(module)`."""
    for weight, trained in _pair_weights(predictor, module):
        weight.data = trained


def _pair_weights(predictor: Predictor, module: torch.nn.Module) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each weight of `module` of which `predictor` holds a copy, with a view of that copy."""
    if predictor is module or (decoder := predictor.get_decoder()) is None:
        return
    for name, trained in (("node_emb", predictor.get_entity_vectors()), ("rel_emb", decoder.rel_emb)):
        weights = [embedding.weight for embedding in _get_embeddings(module, name)]
        yield from zip(weights, trained.detach().chunk(len(weights), dim=1), strict=True)
    if isinstance(module, KGEModel):
        state = decoder.state_dict()
        yield from ((weight, state[key]) for key, weight in module.decoder.state_dict(keep_vars=True).items())


def _get_embeddings(module: torch.nn.Module, name: str) -> list[Embedding]:
    return [getattr(module, key) for key in (name, f"{name}_im") if hasattr(module, key)]


def _build_equivalent_decoder(model: kge.KGEModel) -> Decoder | None:
    """Return a decoder with the formula of `model.forward`, or None if that formula is unknown."""
    forward, num_relations, channels = type(model).forward, model.num_relations, model.hidden_channels
    if forward is KGEModel.forward and model.decoder_class is not None:
        return copy.deepcopy(model.synchronize_decoder())
    with torch.random.fork_rng(devices=[]):
        if forward is kge.ComplEx.forward:
            return ComplExDecoder(num_relations, 2 * channels)
        if forward is kge.DistMult.forward:
            return DistMultDecoder(num_relations, channels)
        if forward is kge.RotatE.forward:
            return RotatEDecoder(num_relations, 2 * channels, margin=model.margin)
        if forward is kge.TransE.forward:
            return TransEDecoder(num_relations, channels, normalize=True, p_norm=model.p_norm)
    return None
