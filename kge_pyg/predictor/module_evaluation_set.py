"""The evaluation set of a user's module, or of entity vectors with a decoder. Both use the data's indices."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import HeteroData

from kge_pyg.data.graph import KnowledgeGraph
from kge_pyg.data.inputs import convert_to_graph, group_entities_by_node_type
from kge_pyg.data.options import GraphOptions
from kge_pyg.data.pyg_detection import get_pyg_splits, is_hetero_data
from kge_pyg.errors import InputError
from kge_pyg.files import is_path
from kge_pyg.nn import Decoder
from kge_pyg.nn.adapters import build_vector_predictor, convert_to_decoder, convert_to_predictor
from kge_pyg.ops.checks import check_vectors, describe_value
from kge_pyg.options import get_changed_options
from kge_pyg.predictor.evaluate_options import EvaluateOptions
from kge_pyg.predictor.evaluation_set import (
    EvaluationSet,
    check_triple_order,
    collect_pyg_facts,
    describe_source,
)


def build_module_evaluation_set(module: Any, options: EvaluateOptions) -> EvaluationSet:
    """Select a split of `options.data`. With `options.decoder`, `module` is the entity vectors."""
    data = options.data
    if data is None:
        raise InputError("Expected the data to evaluate on: only a model from fit or load holds its own.")
    if options.holdout is not None:
        raise InputError("A new holdout could contain this module's training triples. Omit 'holdout'.")
    check_triple_order(options)
    graph = convert_to_graph(data, GraphOptions(**get_changed_options(options, GraphOptions)))
    pyg_splits, targets = get_pyg_splits(data), graph.get_relation_ids(options.target) or graph.targets
    if not (isinstance(data, KnowledgeGraph) or pyg_splits or graph.given_splits):
        raise InputError(
            f"{data if is_path(data) else 'The table'} has no splits, and a new holdout could contain this "
            "module's training triples. Pass the KnowledgeGraph that it was trained with."
        )
    triples, relation_map = graph.on_targets(graph.get_split(options.split), targets), None
    if options.decoder is None:
        predictor = convert_to_predictor(module)
    else:
        decoder, vectors = convert_to_decoder(options.decoder, module), module
        if is_hetero_data(data):
            if decoder.num_relations != graph.num_relations:
                relation_map = _map_held_out_relations(graph, decoder)
                triples = triples[relation_map[triples[:, 1]] >= 0]
            vectors = _stack_node_vectors(vectors, pyg_splits[0], graph, triples, decoder.hidden_channels)
        predictor = build_vector_predictor(vectors, decoder)
    relation_count = 0 if relation_map is not None else int(triples[:, 1].numpy().max(initial=-1)) + 1
    predictor.check_size(graph.num_entities, relation_count)
    filter_triples = collect_pyg_facts(graph) if pyg_splits else graph.triples
    source = describe_source(f"{options.split} split", graph, targets)
    return EvaluationSet(
        predictor, graph, triples, filter_triples, source, is_hetero_data(data), relation_map, targets=targets
    )


def _stack_node_vectors(
    z: Any, data: HeteroData, graph: KnowledgeGraph, triples: Tensor, channels: int
) -> Tensor:
    """Build one table from a dict of vectors by node type, or from an edge type's (source, target) pair."""
    members = group_entities_by_node_type(data, graph)
    endpoint_types = [
        name
        for slot in (0, 2)
        for name, indices in members.items()
        if torch.isin(triples[:, slot], indices).any()
    ]
    node_types = list(dict.fromkeys(endpoint_types))
    if isinstance(z, Tensor) and len(node_types) == 1:
        z = {node_types[0]: z}
    if isinstance(z, tuple | list) and len(z) == len(node_types) == len(endpoint_types) == 2:
        z = dict(zip(node_types, z, strict=True))
    if not isinstance(z, Mapping) or not z or any(name not in z for name in node_types):
        raise InputError(
            f"Expected a dict of vectors for the node types {node_types}, got {describe_value(z)}."
        )
    table = next(iter(z.values())).new_zeros(graph.num_entities, channels)
    for name in node_types:
        check_vectors(f"z[{name!r}]", z[name], channels)
        if len(z[name]) != len(members[name]):
            raise InputError(
                f"Expected vectors for {len(members[name])} nodes of type {name!r}, got {len(z[name])}. "
                "Set num_nodes on the node store if the last nodes have no edges."
            )
        table[members[name]] = z[name].detach()
    return table


def _map_held_out_relations(graph: KnowledgeGraph, decoder: Decoder) -> Tensor:
    """Map the edge types that have held-out edges to the decoder's relations, and the others to -1."""
    relations = torch.cat([graph.valid, graph.test])[:, 1].unique()
    if decoder.num_relations != len(relations):
        raise InputError(
            f"Expected a decoder with one relation for each of the {graph.num_relations} edge types, or for "
            f"each of the {len(relations)} with held-out edges, got {decoder.num_relations}."
        )
    return torch.full((graph.num_relations,), -1).index_put_((relations,), torch.arange(len(relations)))
