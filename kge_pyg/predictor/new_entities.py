"""Extension of a trained model to entities that are given by their text or a few facts, with no training."""

from __future__ import annotations

import logging
from dataclasses import replace
from typing import TYPE_CHECKING, cast

import numpy as np
import torch
from torch import Tensor

from kge_pyg.data.entity_texts import extract_entity_texts
from kge_pyg.data.graph import KnowledgeGraph
from kge_pyg.data.options import TableOptions
from kge_pyg.data.triple_rows import read_triple_rows
from kge_pyg.data.triple_sets import build_overlap_mask
from kge_pyg.data.triples import build_entity_mask
from kge_pyg.data.vocabulary import Vocabulary
from kge_pyg.errors import InputError, format_option
from kge_pyg.predictor.calibration import fit_calibrators
from kge_pyg.predictor.imputation import extend_predictor
from kge_pyg.predictor.options import PredictOptions
from kge_pyg.predictor.storage import ModelState

if TYPE_CHECKING:
    import polars as pl

    from kge_pyg.predictor.scoring import TrainedModel

logger = logging.getLogger(__name__)


def replace_graph[M: ModelState](model: M, graph: KnowledgeGraph, triples: Tensor) -> M:
    """Return `model` with the text vectors of `graph`, and with `triples` as the re-ranker's evidence."""
    text_model = model.text_model and model.text_model.transfer_to_entities(graph.entities)
    reranker = model.reranker and replace(
        model.reranker, graph=graph, triples=triples, num_entities=graph.num_entities, text_model=text_model
    )
    return replace(
        model, graph=graph, calibrators=dict(model.calibrators), reranker=reranker, text_model=text_model
    )


def add_new_entities[M: ModelState](model: M, options: PredictOptions) -> M:
    """Return a copy of `model` that knows the new entities and facts of `options`, if there are any."""
    if options.description is None and options.new_entities is None and options.facts is None:
        return model
    if options.head is None and options.tail is None and options.queries is None:
        raise InputError(
            f"A new entity must be the head or the tail of the query, or be in {format_option('queries')}."
        )
    graph = replace(model.graph, entities=_declare_entities(model.graph.entities, options))
    facts = torch.zeros(0, 3, dtype=torch.long)
    if options.facts is not None:
        graph, facts = _read_facts(graph, options)
    _check_evidence(model, graph, facts)

    fit_calibrators(trained := cast("TrainedModel", model))
    facts = facts[~build_overlap_mask(facts, model.graph.triples)]
    splits = graph.splits | {"train": np.concatenate([graph.splits["train"], facts.numpy()])}
    graph = replace(graph, splits=splits, split_weights=None)
    extended = replace_graph(model, graph, torch.cat([trained.trained_triples, facts]))
    extended.predictor = extend_predictor(model, extended, facts)
    return extended


def _declare_entities(entities: Vocabulary, options: PredictOptions) -> Vocabulary:
    """Append the entities of `options.new_entities` and `options.description`."""
    if options.new_entities is not None:
        from kge_pyg.data.readers.new_entities import read_new_entities  # Imports Polars.

        entities = _append_entities(entities, read_new_entities(options.new_entities, options.encoding))
    if options.description is None:
        return entities
    names = [str(name) for name in (options.head, options.tail) if name is not None]
    if len(names) == 2:
        names = [name for name in names if not entities.find_matches(name)]
    if len(names) != 1 or not names[0].strip():
        raise InputError(
            f"{format_option('description')} describes one new entity, which must be the head or the tail. "
            f"For several, use {format_option('new_entities')}."
        )
    _check_ids_are_new(entities, names)
    return entities.append_items(names, {"descriptions": [options.description]})


def _append_entities(entities: Vocabulary, rows: pl.DataFrame) -> Vocabulary:
    _check_ids_are_new(entities, names := rows["id"].to_list())
    columns = {f"{role}s": rows[role].to_list() for role in ("label", "type", "description")}
    return entities.append_items(names, columns)


def _check_ids_are_new(entities: Vocabulary, names: list[str]) -> None:
    if len(known := (indices := entities.find_indices(names))[indices >= 0]):
        raise InputError(
            f"The model already has the entity {entities.describe_item(known[0])}, and needs no description "
            "of it. If this is another entity, give it another id."
        )


def _read_facts(graph: KnowledgeGraph, options: PredictOptions) -> tuple[KnowledgeGraph, Tensor]:
    """Return `graph` with the entities that only `options.facts` name, and the distinct true facts."""
    from kge_pyg.data.readers.graph_reader import GraphReader  # Imports Polars.

    table_options = TableOptions(encoding=options.encoding)
    facts = GraphReader(table_options, read_weights=False).read_facts(options.facts)
    names = dict.fromkeys(facts.rows.select("head", "tail").to_numpy().ravel())
    new_names = [name for name in names if not graph.entities.find_matches(name)]
    if queried := {str(name) for name in (options.head, options.tail) if name is not None}:
        new_names = [name for name in new_names if name in queried]  # Any other one is likely misspelled.
    elif new_names:
        examples = ", ".join(map(repr, new_names[:5]))
        logger.info("%s has %d new entities, such as %s.", facts.source, len(new_names), examples)
    graph = replace(graph, entities=graph.entities.append_items(new_names))
    rows = read_triple_rows(graph, facts.rows, TableOptions())
    if reasons := list(filter(None, rows.reasons)):
        raise InputError(
            f"Cannot use {len(reasons)} of the facts in {facts.source} ({'; '.join(reasons[:3])}). Correct "
            f"the names, or list further new entities in {format_option('new_entities')}."
        )
    return graph, rows.ids[~rows.is_false & ~rows.is_undecided].unique(dim=0)


def _check_evidence(model: ModelState, graph: KnowledgeGraph, facts: Tensor) -> None:
    """Raise `InputError` if a new entity has neither a fact nor text that the model can read."""
    has_evidence = build_entity_mask(facts.numpy(), graph.num_entities)
    has_evidence[: model.graph.num_entities] = True
    if model.text_model is not None:
        has_evidence |= (extract_entity_texts(graph.entities).to_numpy() != "").any(axis=1)
    if not has_evidence.all():
        name = graph.entities.names[has_evidence.argmin()]
        remedy = "a description" if model.text_model else "train with --text (in Python, text=True)"
        raise InputError(
            f"The model has no evidence about the new entity {name!r}. Give "
            f"{format_option('facts')} about it, or {remedy}."
        )
