"""Vectors for new entities, as means of the known entities that their facts and text point to."""

import torch
from torch import Tensor

from kge_pyg.entity_text.encoding import center_vectors
from kge_pyg.errors import InputError
from kge_pyg.nn.entity_table import EntityTable
from kge_pyg.nn.link_predictor import LinkPredictor
from kge_pyg.nn.predictor import Predictor
from kge_pyg.ops.filter_index import SIDES, convert_to_queries
from kge_pyg.ops.messages import sum_rows
from kge_pyg.ops.ranking import choose_query_batch_size
from kge_pyg.predictor.storage import ModelState
from kge_pyg.predictor.text_stage import has_text_features
from kge_pyg.predictor.transfer import transfer_predictor

_PROXY_COUNT = 16
_TEXT_INVERSE_TEMPERATURE = 20.0


def extend_predictor(source: ModelState, target: ModelState, facts: Tensor) -> Predictor:
    """Return the predictor of `source` for the entities of `target`, which has further ones and `facts`."""
    graph = target.graph if source.holdout_scores is None else target.graph.merged()
    features = target.text_model.sentence_vectors if target.text_model and has_text_features(source) else None
    components = []
    for component in source.predictor.components:
        if component.is_inductive and (features is not None or component.get_features() is None):
            components.append(transfer_predictor(component, source.graph, graph, features, None))
        elif isinstance(component, LinkPredictor) and not component.is_sharded:
            table = EntityTable(_impute_vectors(component, source.graph.num_entities, target, facts))
            components.append(LinkPredictor(table, component.decoder, reciprocal=component.reciprocal))
        else:
            raise InputError(
                f"A {type(component).__name__} cannot take new entities. Train a model with a named scorer, "
                "and load it in a single process."
            )
    return source.predictor.replace_components(components).eval()


@torch.no_grad()
def _impute_vectors(predictor: LinkPredictor, known_count: int, target: ModelState, facts: Tensor) -> Tensor:
    """Return the known entities' vectors, then for each new entity the mean vector of its proxies.

    Each fact gives a softmax over the known entities that could take the new entity's place in it. So does
    the cosine of its text.
    """
    new_count = target.graph.num_entities - known_count
    batch_size = choose_query_batch_size(known_count)
    parts = []

    def add_proxies(entities: Tensor, logits: Tensor) -> None:
        values, proxies = logits[:, :known_count].topk(min(_PROXY_COUNT, known_count))
        parts.append(
            (entities.repeat_interleave(proxies.size(1)), proxies.ravel(), values.softmax(dim=1).ravel())
        )

    for side in SIDES:
        queries = torch.stack(convert_to_queries(facts, side), dim=1)
        queries = queries[(queries[:, 0] < known_count) & (queries[:, 2] >= known_count)]
        score_fn = predictor.build_score_fn(side)
        for anchor, relation, entity in (batch.T for batch in queries.split(batch_size) if len(batch)):
            add_proxies(entity, score_fn(anchor, relation).float().scatter_(1, anchor[:, None], -1e9))
    if (text_model := target.text_model) is not None:
        texts = center_vectors(text_model.vectors, text_model.mean)
        for entities in (known_count + texts[known_count:].any(dim=1).nonzero()[:, 0]).split(batch_size):
            add_proxies(entities, _TEXT_INVERSE_TEMPERATURE * texts[entities] @ texts.T)

    vectors = predictor.get_entity_vectors()[:known_count]
    means = vectors.new_zeros(new_count, vectors.size(1))
    if parts:
        entities, proxies, weights = map(torch.cat, zip(*parts, strict=True))
        rows = entities - known_count
        means = sum_rows(vectors, proxies, rows, new_count, weights / rows.bincount(weights)[rows])
    return torch.cat([vectors, means])
