"""EASE (Steck 2019) for a relation between two kinds of entity, such as users and items."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_MAX_ITEMS = 4096  # The most frequent ones. The model has their square in weights.
_MAX_MODELS = 2
_MIN_DOMINANT_FRACTION = 0.3
_MIN_MEAN_ANSWERS = 2


class ItemModel(NamedTuple):
    """A linear model from the known answers of a query to its other answers."""

    items: np.ndarray  # sorted entity ids
    weights: np.ndarray  # [items, items], in float16


def fit_item_models(triples: np.ndarray, targets: Sequence[int]) -> dict[int, ItemModel]:
    """Return a model, by query type, for the largest bipartite many-to-many relations among `targets`.

    Without targets, a relation that holds a large fraction of `triples` counts as one.
    """
    counts = np.bincount(triples[:, 1], minlength=1 + max(targets, default=0))
    relations = targets or np.flatnonzero(counts >= _MIN_DOMINANT_FRACTION * len(triples)).tolist()
    models: dict[int, ItemModel] = {}
    for relation in sorted(relations, key=lambda relation: -counts[relation]):
        pairs = triples[triples[:, 1] == relation][:, ::2]
        heads, tails = np.unique(pairs[:, 0]), np.unique(pairs[:, 1])
        is_bipartite = np.isin(heads, tails).sum() < 0.1 * min(len(heads), len(tails))
        # Items are usually the tails. Where there are fewer heads, either side may be.
        for side in range(1 + (len(heads) < len(tails))):
            anchor_count = len((heads, tails)[side])
            if is_bipartite and len(pairs) >= _MIN_MEAN_ANSWERS * anchor_count and len(models) < _MAX_MODELS:
                models[2 * relation + side] = _fit_ease(pairs[:, side], pairs[:, 1 - side])
    return models


def _fit_ease(users: np.ndarray, items: np.ndarray) -> ItemModel:
    from scipy import linalg, sparse

    item_ids, item_counts = np.unique(items, return_counts=True)
    kept = np.sort(np.argsort(-item_counts, kind="stable")[:_MAX_ITEMS])
    interactions = sparse.csr_array((np.ones(len(users), np.float32), (users, items)))[:, item_ids[kept]]
    gram = (interactions.T @ interactions).toarray()
    gram[np.diag_indices(len(kept))] += np.clip(3 * item_counts[kept].mean(), 20, 500)
    inverse = linalg.inv(gram, overwrite_a=True, check_finite=False, assume_a="pos")
    weights = inverse / -inverse.diagonal()
    np.fill_diagonal(weights, 0)
    return ItemModel(item_ids[kept], weights.astype(np.float16, order="C"))


def score_items(
    model: ItemModel, query_index: np.ndarray, answers: np.ndarray, query_count: int
) -> np.ndarray:
    """Return the scores [queries, items], given each known answer and its query. Known ones get -inf."""
    from scipy import sparse

    columns = np.searchsorted(model.items, answers).clip(max=len(model.items) - 1)
    is_item = model.items[columns] == answers
    query_index, columns = query_index[is_item], columns[is_item]
    used, inverse = np.unique(columns, return_inverse=True)
    known = sparse.csr_array(
        (np.ones(len(inverse), np.float32), (query_index, inverse)), (query_count, len(used))
    )
    scores = known @ model.weights[used].astype(np.float32)
    scores[query_index, columns] = -np.inf
    return scores
