"""The weights of an ensemble's components."""

from collections.abc import Sequence

import numpy as np
import torch

from kge_pyg.data.graph import KnowledgeGraph
from kge_pyg.nn import Predictor
from kge_pyg.ops.calibration import fit_softmax
from kge_pyg.ops.filter_index import SIDES, FilterIndex, convert_to_queries
from kge_pyg.ops.ranking import check_scores, choose_query_batch_size
from kge_pyg.predictor.scoring import sample_rows

_SCORE_BUDGET = 1 << 22
_MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE = 16, 1000


@torch.no_grad()
def fit_ensemble_weights(predictors: Sequence[Predictor], graph: KnowledgeGraph, seed: int) -> list[float]:
    """Return the weights of the predictors' scores that maximize the validation softmax likelihood."""
    num_entities = predictors[0].num_entities
    sample_size = int(np.clip(_SCORE_BUDGET // num_entities, _MIN_SAMPLE_SIZE, _MAX_SAMPLE_SIZE))
    triples = sample_rows(graph.on_targets(graph.valid), sample_size, seed)
    prior = torch.full((len(predictors),), 1 / len(predictors))
    if not len(triples):
        return prior.tolist()
    facts, scores, masks, answers = torch.cat([graph.train, graph.valid]), [], [], []
    for side in SIDES:
        anchor, relation, answer = convert_to_queries(triples, side)
        batches = torch.arange(len(triples)).split(choose_query_batch_size(num_entities))
        score_fns = [predictor.build_score_fn(side) for predictor in predictors]
        parts = [
            torch.cat([fn(anchor[rows], relation[rows]).float().cpu() for rows in batches])
            for fn in score_fns
        ]
        check_scores(torch.cat(parts))
        is_candidate = torch.ones(len(triples), num_entities, dtype=torch.bool)
        is_candidate[FilterIndex(facts, side, num_entities, triples).find_answers(anchor, relation)] = False
        is_candidate[torch.arange(len(triples)), answer] = True
        scores.append(torch.stack(parts))
        masks.append(is_candidate)
        answers.append(answer)
    weights = fit_softmax(torch.cat(scores, dim=1), torch.cat(masks), torch.cat(answers), prior)
    return weights.clamp(min=1e-3).tolist()
