"""Hard negatives: false claims of the kinds that people and extractors make."""

import numpy as np
import torch
from torch import Tensor

from kge_pyg.data.corruption import corrupt_within_relation
from kge_pyg.data.triple_sets import build_overlap_mask
from kge_pyg.predictor.probability.estimator import ProbabilityEstimator
from kge_pyg.predictor.scoring import HEAD, RELATION, TAIL, add_omitted_mirrors, iterate_triple_batches

_CONFUSION_RANKS, _MIN_MEAN_ANSWERS = 10, 2.5
# The model's confusions; another entity in that role, which is often a second value; reversals; loops.
_KIND_SHARES = (0.6, 0.3, 0.07, 0.03)


def sample_hard_negatives(
    estimator: ProbabilityEstimator, positives: Tensor, facts: Tensor, rng: np.random.Generator
) -> Tensor:
    """Return up to as many false variants of `positives` as there are of those. None is among `facts`."""
    facts = add_omitted_mirrors(estimator.model.graph, facts)
    # A claim is more often true in a relation whose queries have many answers, so it gets fewer negatives.
    counts, relations = estimator.constraints.cardinalities, positives[:, RELATION]
    types = (2 * relations + estimator.calibrator.asks_head[relations]).numpy()
    weights = np.maximum(counts.compute_mean_answers(types), _MIN_MEAN_ANSWERS) ** -2.5
    # Systematic resampling adds little noise.
    grid = (np.arange(len(positives)) + rng.random()) / len(positives)
    positives = positives[
        np.searchsorted(weights.cumsum() / weights.sum(), grid).clip(max=len(positives) - 1)
    ]
    kinds = torch.from_numpy(rng.choice(len(_KIND_SHARES), len(positives), p=_KIND_SHARES))
    negatives, slots = positives.clone(), estimator.get_slots(positives)
    for slot in (HEAD, TAIL):
        selected = ((kinds == 0) & (slots == slot)).nonzero()[:, 0]
        batches = iterate_triple_batches(estimator.model, positives[selected], slot, estimator.out_of_fold)
        for batch, indices, rows in batches:
            entities = estimator.summarize_batch(batch, slot).top_entities[:, :_CONFUSION_RANKS]
            negatives[selected[indices], slot] = entities[
                rows, rng.integers(entities.size(1), size=len(rows))
            ]
    negatives[kinds == 2] = positives[kinds == 2].flip(1)
    negatives[kinds == 3, TAIL] = positives[kinds == 3, HEAD]
    is_unusable = (negatives < 0).any(dim=1) | build_overlap_mask(negatives, facts)
    num_relations = estimator.model.graph.num_relations
    corrupted = corrupt_within_relation(positives[is_unusable].numpy(), facts.numpy(), num_relations, rng)
    return torch.cat([negatives[~is_unusable], torch.from_numpy(corrupted)])
